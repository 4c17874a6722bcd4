"""Denied calls: whose access was lacking, and for what."""

import re
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from detector.access.grants import ADMITTING, GRANT_CALLS
from detector.cloudtrail.arn import Arn
from detector.cloudtrail.call import Call
from detector.cloudtrail.event import Event
from detector.cloudtrail.resources import RESOURCE_TYPES
from detector.cloudtrail.subjects import SubjectKey, resource_in_message, subject_of_arn
from detector.policy.authorization import permission_name
from detector.policy.documents import as_list
from detector.policy.evaluation import Request
from detector.util.nested import text_at

_ACTION = re.compile(r"ot authorized to perform:? ([\w-]+:\w+)")
_USER = re.compile(r"User: (arn:\S+)")
_BOUNDARY = re.compile(r"permissions? boundary")
_GUARDRAILS = ("explicit deny", "control polic", "endpoint policy", "session policy", " boundary")
_WITH_OWN_POLICY = tuple({f"{row.holder}/" for row in GRANT_CALLS if row.kind in ADMITTING})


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
    claims: tuple[tuple[str, str], ...] = ()
    """For a web identity, the condition keys that its token sets, with their values."""

    @property
    def request(self) -> Request:
        context = {key: [value] for key, value in self.claims}
        return Request(self.action, self.resource, context, self.principal)


class DeniedCall(NamedTuple):
    key: SubjectKey
    subject: str
    event: Event
    denial: Denial


class _Message(NamedTuple):
    """What the message of a denial says."""

    action: str | None
    """The permission that was lacking, which need not be named like the call."""
    resource: str | None
    user: str | None
    blames_guardrail: bool
    blames_boundary: bool


def denied_calls(call: Call) -> list[DeniedCall]:
    """One for the role or user that was denied, and one for the resource that it was denied on."""
    message = _read_message(call.error_message or "")
    caller = subject_of_arn(call.caller or "") or ""
    denial = Denial(
        message.action or permission_name(call.action),  # S3 often says only "Access Denied".
        message.blames_guardrail,
        message.resource or _resource_in_record(call),
        call.tool == "console"
        or caller.startswith("role/AWSReservedSSO_")
        or str(call.record.get("sessionCredentialFromConsole")).lower() == "true",
        message.blames_boundary,
    )
    found = []
    # Denials come in floods, so little of each is kept. The prefix keeps the event apart from the
    # call's own when a role is denied a change to itself.
    if caller.startswith(("role/", "user/")):
        key = SubjectKey.of(Arn.parse(call.caller).account, caller)
        event = Event(f"denial:{call.id}", call.time, call.action)
        found.append(DeniedCall(key, caller, event, denial))
    resource = denial.resource and _holder_denied_on(call, denial.resource, denial.action)
    if resource and (principal := message.user or _principal(call)):
        event = Event(f"denial:{call.id}:resource", call.time, call.action, call.caller)
        not_admitted = replace(denial, principal=principal, claims=_claims(call))
        found.append(DeniedCall(*resource, event, not_admitted))
    return found


@lru_cache(maxsize=256)  # A flood repeats a few messages.
def _read_message(message: str) -> _Message:
    action, user, lowered = _ACTION.search(message), _USER.search(message), message.lower()
    blames_guardrail = any(map(lowered.__contains__, _GUARDRAILS))
    return _Message(
        action[1] if action else None,
        resource_in_message(message),
        user[1] if user else None,
        blames_guardrail,
        blames_guardrail and bool(_BOUNDARY.search(lowered)),
    )


def _resource_in_record(call: Call) -> str | None:
    listed = call.record.get("resources")
    # An object's ARN is longer than its bucket's, which is listed too.
    arns = [text_at(each, "ARN") for each in listed] if isinstance(listed, list) else None
    if found := (arns and max(arns, key=len)) or text_at(call.parameters, "roleArn"):
        return found
    if call.service != "s3":
        return None
    path = "/".join(filter(None, (text_at(call.parameters, e) for e in ("bucketName", "key"))))
    partition = Arn.parse(call.caller).partition or "aws"
    return RESOURCE_TYPES["bucket"].arn(path, partition) if path else None


def _resource_owner(call: Call) -> str | None:
    """A bucket's ARN has no account, and the caller may be in another."""
    listed = as_list(call.record.get("resources"))
    return next(filter(str.isdigit, (text_at(each, "accountId") for each in listed)), None)


def _holder_denied_on(call: Call, resource: str, action: str) -> tuple[SubjectKey, str] | None:
    """The resource whose own policy has a say in the call. A trust policy has one only in STS."""
    subject = subject_of_arn(resource) or ""
    has_say = subject.startswith("role/") == action.startswith("sts:")
    if not (has_say and subject.startswith(_WITH_OWN_POLICY)):
        return None
    arn = Arn.parse(resource)
    account = arn.account if arn.account.isdigit() else _resource_owner(call) or call.account
    return SubjectKey.of(account, subject, arn.region or None), subject


def _principal(call: Call) -> str | None:
    """Who was denied. The resource owner's copy of a record may name only their account."""
    identity = call.record.get("userIdentity")
    provider = text_at(identity, "identityProvider")
    if Arn.parse(call.caller) and not provider:
        return call.caller
    return text_at(identity, "invokedBy") or provider or text_at(identity, "accountId") or None


def _claims(call: Call) -> tuple[tuple[str, str], ...]:
    """A web identity's `sub` is its user name, and its principal id is `PROVIDER:AUD:SUB`."""
    identity = call.record.get("userIdentity")
    provider, sub = text_at(identity, "identityProvider"), text_at(identity, "userName")
    if text_at(identity, "type") != "WebIdentityUser" or not (provider and sub):
        return ()
    issuer = provider.rpartition(":oidc-provider/")[2].lower()
    claims = [(f"{issuer}:sub", sub)]
    whole, start, end = text_at(identity, "principalId"), f"{provider}:", f":{sub}"
    if whole.startswith(start) and whole.endswith(end) and (aud := whole[len(start) : -len(end)]):
        claims.append((f"{issuer}:aud", aud))
    return tuple(claims)
