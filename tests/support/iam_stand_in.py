"""IAM and STS on loopback, for what moto lacks: last-accessed reports, and snapshots in pages."""

import uuid
from urllib.parse import parse_qsl, quote

import pytest

from detector.util.durations import format_time
from tests.support.proxy import Proxy
from tests.support.records import ACCOUNT, GOOD


def error(code, status=400):
    body = f"<ErrorResponse><Error><Code>{code}</Code><Message>no</Message></Error></ErrorResponse>"
    return status, {}, body.encode()


DENIED, THROTTLED = error("AccessDenied", 403), error("Throttling")


def _xml(**fields):
    return "".join(f"<{name}>{value}</{name}>" for name, value in fields.items())


def _page(items, request, key):
    """One item a page, as IAM may give fewer than were asked for."""
    at = int(request.get("Marker", 0))
    more = {"IsTruncated": "true", "Marker": at + 1} if items[at + 1 :] else {}
    return _xml(**{key: "".join(_xml(member=item) for item in items[at : at + 1])}, **more)


class IamStandIn:
    """Each role has the inline policy `app`, which allows reading S3.

    `roles` maps a role's path and name to when it last tried each service, or None for never.
    `faults` maps an action to a function of its request, which gives an answer or None.
    """

    def __init__(self):
        self.roles, self.faults, self.requests = {}, {}, []
        self.polls_in_progress = 0
        self._jobs, self._server = {}, Proxy(None)
        self._server.faults["POST"] = self._answer
        self.env, self.close = {"AWS_ENDPOINT_URL": self._server.url}, self._server.close

    def asked(self, action):
        return [request for request in self.requests if request["Action"] == action]

    @property
    def reported(self):
        """The role of each report that was asked for."""
        asked = self.asked("GenerateServiceLastAccessedDetails")
        return [request["Arn"].partition(":role/")[2] for request in asked]

    def _answer(self, call):
        request = dict(parse_qsl(call.body.decode()))
        self.requests.append(request)
        action = request["Action"]
        if answer := self.faults.get(action, lambda _: None)(request):
            return answer
        result = {
            "GetCallerIdentity": self._identity,
            "GetAccountAuthorizationDetails": self._details,
            "GenerateServiceLastAccessedDetails": self._start_job,
            "GetServiceLastAccessedDetails": self._report,
        }.get(action)
        return self.result(action, result(request)) if result else DENIED

    @staticmethod
    def result(action, text):
        return 200, {}, _xml(**{f"{action}Response": _xml(**{f"{action}Result": text})}).encode()

    def _identity(self, _):
        return _xml(Account=ACCOUNT, Arn=f"arn:aws:sts::{ACCOUNT}:assumed-role/detector/run")

    def _details(self, request):
        policy = _xml(member=_xml(PolicyName="app", PolicyDocument=quote(GOOD)))
        roles = [
            _xml(
                RoleName=role.rpartition("/")[2],
                Arn=f"arn:aws:iam::{ACCOUNT}:role/{role}",
                RolePolicyList=policy,
            )
            for role in self.roles
            if "Role" in request.values()
        ]
        return _page(roles, request, "RoleDetailList")

    def _start_job(self, request):
        job = str(uuid.uuid4())
        self._jobs[job] = request["Arn"].partition(":role/")[2]
        return _xml(JobId=job)

    def _report(self, request):
        if self.polls_in_progress:
            self.polls_in_progress -= 1
            return _xml(JobStatus="IN_PROGRESS", ServicesLastAccessed="")
        services = [
            _xml(ServiceNamespace=name) + (_xml(LastAuthenticated=format_time(at)) if at else "")
            for name, at in self.roles[self._jobs[request["JobId"]]].items()
        ]
        return _xml(JobStatus="COMPLETED") + _page(services, request, "ServicesLastAccessed")


@pytest.fixture
def iam_stand_in():
    stand_in = IamStandIn()
    yield stand_in
    stand_in.close()
