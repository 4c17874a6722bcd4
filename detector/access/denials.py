"""Denied calls: whose access was lacking, and for what."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from detector.cloudtrail.call import Call
from detector.cloudtrail.event import Event
from detector.cloudtrail.subjects import SubjectKey, resource_in_message, subject_of_arn
from detector.policy.authorization import permission_name
from detector.policy.documents import as_list
from detector.policy.evaluation import Request
from detector.util.nested import text_at

_ACTION = re.compile(r"ot authorized to perform:? ([\w-]+:\w+)")
_USER = re.compile(r"User: (arn:\S+)")
_BOUNDARY = re.compile(r"permissions? boundary")
_GUARDRAILS = ("explicit deny", "control polic", "endpoint policy", "session policy", " boundary")
_RESOURCE = re.compile(
    r"arn:[^:]*:(?P<service>s3|sqs|sns|kms|iam):(?P<region>[^:]*):(?P<account>\d*):(?P<name>.+)"
)


class Denial(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """Stored by position."""

    action: str
    blames_guardrail: bool
    """It names something that no lost Allow would explain."""
    resource: str | None = None
    by_person: bool = False
    blames_boundary: bool = False
    principal: str | None = None
    """Set if the subject is not the caller, but the resource that did not admit this principal."""

    @property
    def request(self) -> Request:
        return Request(self.action, self.resource, principal=self.principal)


class DeniedCall(NamedTuple):
    key: SubjectKey
    subject: str
    event: Event
    denial: Denial


def denied_calls(call: Call) -> Iterator[DeniedCall]:
    """One for the role or user that was denied, and one for the resource that it was denied on."""
    message = call.error_message or ""
    lowered = message.lower()
    caller = subject_of_arn(call.caller or "") or ""
    blames_guardrail = any(map(lowered.__contains__, _GUARDRAILS))
    denial = Denial(
        _denied_action(call, message),
        blames_guardrail,
        resource_in_message(message) or _resource_in_record(call),
        call.tool == "console"
        or caller.startswith("role/AWSReservedSSO_")
        or str(call.record.get("sessionCredentialFromConsole")).lower() == "true",
        blames_guardrail and bool(_BOUNDARY.search(lowered)),
    )
    # Denials come in floods, so little of each is kept. The prefix keeps the event apart from the
    # call's own when a role is denied a change to itself.
    if call.caller and caller.startswith(("role/", "user/")):
        event = Event(f"denial:{call.id}", call.time, call.action)
        yield DeniedCall(SubjectKey.of(call.caller.split(":")[4], caller), caller, event, denial)
    if (resource := _holder_denied_on(call, denial)) and (principal := _principal(call, message)):
        event = Event(f"denial:{call.id}:resource", call.time, call.action, call.caller)
        yield DeniedCall(*resource, event, replace(denial, principal=principal))


def _denied_action(call: Call, message: str) -> str:
    """The permission that was lacking, which need not be named like the call."""
    if named := _ACTION.search(message):
        return named[1]
    # S3's denials often say only "Access Denied".
    return permission_name(call.action)


def _resource_in_record(call: Call) -> str | None:
    listed = call.record.get("resources")
    arns = [text_at(each, "ARN") for each in listed] if isinstance(listed, list) else []
    # An object's ARN is longer than its bucket's, which is listed too.
    if found := max(arns, key=len, default=None) or text_at(call.parameters, "roleArn"):
        return found
    path = "/".join(filter(None, (text_at(call.parameters, e) for e in ("bucketName", "key"))))
    partition = (call.caller or "").partition(":")[2].partition(":")[0] or "aws"
    return f"arn:{partition}:s3:::{path}" if path and call.service == "s3" else None


def _resource_owner(call: Call) -> str | None:
    """A bucket's ARN has no account, and the caller may be in another."""
    listed = as_list(call.record.get("resources"))
    return next(filter(str.isdigit, (text_at(each, "accountId") for each in listed)), None)


def _holder_denied_on(call: Call, denial: Denial) -> tuple[SubjectKey, str] | None:
    arn = _RESOURCE.fullmatch(denial.resource or "")
    if arn is None or (arn["service"] == "iam") != denial.action.startswith("sts:"):
        return None
    prefix = {"sqs": "queue", "sns": "topic"}.get(arn["service"])
    subject = f"{prefix}/{arn['name']}" if prefix else subject_of_arn(arn[0])
    account = arn["account"] or _resource_owner(call) or call.account
    return (SubjectKey.of(account, subject, arn["region"] or None), subject) if subject else None


def _principal(call: Call, message: str) -> str | None:
    """Who was denied. The resource owner's copy of a record may name only their account."""
    if named := _USER.search(message):
        return named[1]
    identity = call.record.get("userIdentity")
    if (call.caller or "").startswith("arn:"):
        return call.caller
    names = (text_at(identity, key) for key in ("invokedBy", "identityProvider", "accountId"))
    return next(filter(None, names), None)
