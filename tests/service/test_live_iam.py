import json
import uuid

import boto3
import pytest

from tests.support import iam
from tests.support.iam import LONG_AGO
from tests.support.records import GOOD, loss, policy, seconds_until_now

MOTO_ACCOUNT = "123456789012"
OTHER_ACCOUNT = "210987654321"
TRUST = {
    "Effect": "Allow",
    "Principal": {"Service": "ec2.amazonaws.com"},
    "Action": "sts:AssumeRole",
}


class Role:
    """A role on moto, with the inline policy `app`."""

    def __init__(self, moto, account):
        granted = boto3.client("sts", endpoint_url=moto).assume_role(
            RoleArn=f"arn:aws:iam::{account}:role/admin", RoleSessionName="test"
        )["Credentials"]
        self.iam = boto3.client(
            "iam",
            endpoint_url=moto,
            aws_access_key_id=granted["AccessKeyId"],
            aws_secret_access_key=granted["SecretAccessKey"],
            aws_session_token=granted["SessionToken"],
        )
        self.name = f"live-{uuid.uuid4().hex[:8]}"
        trust = json.dumps({"Version": "2012-10-17", "Statement": [TRUST]})
        tags = [{"Key": "team", "Value": "payments"}]
        self.iam.create_role(RoleName=self.name, AssumeRolePolicyDocument=trust, Tags=tags)
        self.put()

    def put(self):
        self.iam.put_role_policy(RoleName=self.name, PolicyName="app", PolicyDocument=GOOD)

    def delete(self):
        self.iam.delete_role_policy(RoleName=self.name, PolicyName="app")


def watching(service, moto, **settings):
    running = service(
        iam={"recheck_every": "1s", **settings}, env={"AWS_ENDPOINT_URL": moto}
    ).start()
    running.until(lambda: running.metric("detector_iam_looks_total", outcome="ok"))
    return running


@pytest.mark.parametrize(
    ("account", "settings"),
    [(MOTO_ACCOUNT, {}), (OTHER_ACCOUNT, {"role": "reader", "accounts": [OTHER_ACCOUNT]})],
    ids=["own account", "assumed role"],
)
def test_a_snapshot_gives_the_document_and_a_repair_with_no_event_resolves(
    service, moto, account, settings
):
    role = Role(moto, account)
    running = watching(service, moto, **settings)
    role.delete()
    running.feed(loss(seconds_until_now() - 1, role=role.name, account=account))
    [incident] = running.incidents("open")
    assert incident["recovery"][0]["document"] == json.loads(GOOD)
    assert incident["tags"] == {"team": "payments"}

    role.put()
    [resolved] = running.until(lambda: running.incidents("resolved"))
    assert (resolved["id"], resolved["resolution"]) == (incident["id"], "restored")


def test_a_role_that_is_gone_ends_its_incident_but_a_namesake_elsewhere_proves_nothing(
    service, moto
):
    namesake = Role(moto, MOTO_ACCOUNT)
    running = watching(service, moto)
    running.feed(loss(role=namesake.name, account=OTHER_ACCOUNT))
    running.feed(loss(role="long-gone", account=MOTO_ACCOUNT))
    running.until(lambda: running.metric("detector_iam_looks_total", outcome="failed") >= 2)
    running.until(lambda: running.incidents("resolved"))
    ends = {each["account"]: each["resolution"] for each in running.incidents()}
    assert ends == {MOTO_ACCOUNT: "deleted", OTHER_ACCOUNT: None}


def test_a_managed_policy_is_known_from_the_snapshot_and_its_repair_needs_no_event(
    service, account
):
    role = Role(account.url, account.id)
    role.delete()
    arn = role.iam.create_policy(PolicyName="shared", PolicyDocument=GOOD)["Policy"]["Arn"]
    role.iam.attach_role_policy(RoleName=role.name, PolicyArn=arn)
    running = watching(service, account.url)

    narrow = policy("sqs:*")
    role.iam.create_policy_version(PolicyArn=arn, PolicyDocument=narrow, SetAsDefault=True)
    at, holder = seconds_until_now() - 1, f"role/{role.name}"
    story = [iam.new_version(at, narrow), iam.denied(at + 1, holder=holder)]
    running.feed(json.loads(json.dumps(story).replace(iam.ACCOUNT, account.id)))
    [incident] = running.incidents("open")
    assert (incident["subject"], incident["lost"]["actions"]) == (holder, ["s3:GetObject"])

    role.iam.create_policy_version(PolicyArn=arn, PolicyDocument=GOOD, SetAsDefault=True)
    [resolved] = running.until(lambda: running.incidents("resolved"))
    assert (resolved["id"], resolved["resolution"]) == (incident["id"], "restored")


def test_a_put_and_a_removal_in_one_second_are_decided_by_iam(service, account):
    kept, gone = Role(account.url, account.id), Role(account.url, account.id)
    running = service(
        iam={"recheck_every": "1s"}, overrides={"iam-access-undone": {"wait": 1}}, env=account.env
    ).start()
    running.until(lambda: running.metric("detector_iam_looks_total", outcome="ok"))
    gone.delete()
    at = seconds_until_now() - 1
    calls = [(iam.put, LONG_AGO), (iam.put, at), (iam.delete, at)]
    running.feed(
        [
            call(time, holder=f"role/{role.name}", account=account.id)
            for role in (kept, gone)
            for call, time in calls
        ]
    )
    [incident] = running.until(lambda: running.incidents("open"))
    assert (incident["rule"], incident["subject"]) == ("iam-access-undone", f"role/{gone.name}")


def test_a_tie_is_checked_again_after_a_read_of_iam_fails(service, account, proxy):
    role, flaky, refused = Role(account.url, account.id), proxy(account.url), []
    overrides, env = {"iam-access-undone": {"wait": 1}}, {"AWS_ENDPOINT_URL": flaky.url}
    running = service(iam={"recheck_every": "1s"}, overrides=overrides, env=env).start()
    running.until(lambda: running.metric("detector_iam_looks_total", outcome="ok"))

    def refuse_once(call):
        if refused or f"RoleName={role.name}".encode() not in call.body:
            return None
        refused.append(call)
        # The client would itself retry a throttle or a 500.
        return 403, {}, b"<ErrorResponse><Error><Code>AccessDenied</Code></Error></ErrorResponse>"

    flaky.faults["POST"] = refuse_once
    role.delete()
    at, holder = seconds_until_now() - 1, f"role/{role.name}"
    calls = [(iam.put, LONG_AGO), (iam.put, at), (iam.delete, at)]
    running.feed([call(time, holder=holder, account=account.id) for call, time in calls])
    running.until(lambda: running.metric("detector_iam_looks_total", outcome="failed") == 1)
    [incident] = running.until(lambda: running.incidents("open"), timeout=20)
    assert (incident["rule"], incident["subject"]) == ("iam-access-undone", holder)


def test_an_alert_says_when_the_role_was_last_used(service, account, pagerduty):
    role = Role(account.url, account.id)
    used = account.client("sts").assume_role(
        RoleArn=f"arn:aws:iam::{account.id}:role/{role.name}", RoleSessionName="workload"
    )["Credentials"]
    boto3.client(
        "iam",
        endpoint_url=account.url,
        aws_access_key_id=used["AccessKeyId"],
        aws_secret_access_key=used["SecretAccessKey"],
        aws_session_token=used["SessionToken"],
    ).list_roles()
    running = service(iam={}, receivers=[pagerduty.config], env=account.env).start()
    running.until(lambda: running.metric("detector_iam_looks_total", outcome="ok"))
    running.feed(loss(seconds_until_now() - 1, role=role.name, account=account.id))
    [page] = running.until(lambda: pagerduty.endpoint.accepted)
    assert "IAM says the role was last used" in json.dumps(page)
