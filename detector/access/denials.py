"""Denied calls: whose access was lacking, and for what."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from detector.access.grants import ADMITTING, CLUSTER_ACCESS, GRANT_CALLS
from detector.cloudtrail.arn import Arn
from detector.cloudtrail.call import Call
from detector.cloudtrail.event import Event, is_person
from detector.cloudtrail.resources import RESOURCE_TYPES
from detector.cloudtrail.subjects import SubjectKey, resource_in_message, subject_of_arn
from detector.policy.authorization import permission_name
from detector.policy.documents import as_list
from detector.policy.evaluation import Request
from detector.usage.calls import ANY, Category, Usage, Use, cut, principal_on
from detector.util.nested import text_at

_ACTION = re.compile(r"ot authorized to perform:? ([\w-]+:\w+)")
_USER = re.compile(r"User: (arn:\S+)")
_GUARDRAILS = ("explicit deny", "control polic", "endpoint policy", "session policy", " boundary")
_BLAMED = {
    "service control polic": "scp",
    "resource control polic": "rcp",
    "endpoint policy": "endpoint",
    "session policy": "session",
    " boundary": "boundary",
    "identity-based": "identity",
    "resource-based": "resource",
    "trust policy": "resource",
}
_WITH_OWN_POLICY = tuple(
    {f"{row.holder}/" for row in GRANT_CALLS if row.kind in ADMITTING - CLUSTER_ACCESS}
)


class Denial(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """The permission that a denied call lacked, and what AWS blamed. Stored by position."""

    action: str
    blames_guardrail: bool
    """The message names something that no lost Allow would explain."""
    resource: str | None = None
    by_person: bool = False
    blames_boundary: bool = False
    principal: str | None = None
    """Set if the subject is not the caller, but the resource that did not admit this principal."""
    claims: tuple[tuple[str, str], ...] = ()
    """For a web identity, the condition keys that its token sets, with their values."""
    blames: str = ""
    """The kind of policy that the message names, as a value of `_BLAMED`."""
    is_explicit: bool = False
    category: Category = "read"

    @property
    def request(self) -> Request:
        context = {key: [value] for key, value in self.claims}
        return Request(self.action, self.resource, context, self.principal)


class DeniedCall(NamedTuple):
    key: SubjectKey
    subject: str
    event: Event
    denial: Denial

    @classmethod
    def like(cls, key: SubjectKey, use: Use, event: Event) -> "DeniedCall":
        """A call of the holder's usage, as its denial would be."""
        issuer = (use.principal or "").rpartition(":oidc-provider/")[2].lower()
        claims = ((f"{issuer}:sub", use.sub),) if use.sub else ()
        resource = None if use.resource == ANY else use.resource
        # Usage has only the bucket of an object, which may be any in it.
        if resource and use.action.startswith("s3:") and "Object" in use.action:
            resource = None
        denial = Denial(use.action, False, resource, principal=use.principal, claims=claims)
        return cls(key, key.subject, replace(event, region=use.region), denial)

    @property
    def use(self) -> Use:
        """The call as usage files it."""
        return _use(self.key, self.event.region, self.denial)


@lru_cache(maxsize=4096)
def _use(key: SubjectKey, region: str | None, denial: Denial) -> Use:
    principal = denial.principal and principal_on(key, denial.principal)
    sub = next((value for name, value in denial.claims if name.endswith(":sub")), None)
    return Use(denial.action, region, cut(denial.resource), principal, sub, denial.by_person)


def count_denials(usage: Usage, denials: Iterable[DeniedCall]) -> None:
    for denied in denials:
        usage[denied.key].outcomes(denied.use).denied.add(denied.event.time)


def denied_calls(call: Call) -> list[DeniedCall]:
    """The denial as the role or user met it, and as the resource that refused them did."""
    action, arn, user, blames_guardrail, blames, is_explicit = _read_message(
        call.error_message or ""
    )
    action = action or permission_name(call.action)  # S3 often says only "Access Denied".
    arn, caller = arn or _resource_in_record(call), subject_of_arn(call.caller or "") or ""
    by_person = is_person(call.caller, call.tool, in_console=call.in_console)
    category: Category = "data" if not call.management else "write" if call.write else "read"
    denial = Denial(
        action,
        blames_guardrail,
        arn,
        by_person,
        blames == "boundary",
        None,
        (),
        blames,
        is_explicit,
        category,
    )
    found = []
    # Denials come in floods, so little of each is kept. The prefix keeps the event apart from the
    # call's own when a role is denied a change to itself.
    if caller.startswith(("role/", "user/")):
        key = SubjectKey.of(Arn.parse(call.caller).account, caller)
        event = Event(
            f"denial:{call.id}",
            call.time,
            call.action,
            call.caller,
            call.session,
            region=call.region,
        )
        found.append(DeniedCall(key, caller, event, denial))
    resource = arn and _holder_denied_on(call, arn, action)
    if resource and (principal := user or _principal(call)):
        event = Event(
            f"denial:{call.id}:resource", call.time, call.action, call.caller, region=call.region
        )
        not_admitted = replace(denial, principal=principal, claims=_claims(call))
        found.append(DeniedCall(*resource, event, not_admitted))
    return found


@lru_cache(maxsize=256)  # A flood repeats a few messages.
def _read_message(message: str) -> tuple[str | None, str | None, str | None, bool, str, bool]:
    """The permission, resource and user named, and what is blamed: a guardrail, which, a Deny."""
    action, user, lowered = _ACTION.search(message), _USER.search(message), message.lower()
    kind = next((kind for words, kind in _BLAMED.items() if words in lowered), "")
    # Some services say "due to an explicit deny" of an SCP that only fails to allow the call.
    is_explicit = ("with an explicit deny" if kind == "scp" else "explicit deny") in lowered
    blames = any(map(lowered.__contains__, _GUARDRAILS)), kind, is_explicit
    return action and action[1], resource_in_message(message), user and user[1], *blames


def _listed(call: Call, field: str) -> list[str]:
    """One field of each of the record's `resources`."""
    return [text_at(resource, field) for resource in as_list(call.record.get("resources"))]


def _resource_in_record(call: Call) -> str | None:
    # An object's ARN is longer than its bucket's, which is listed too.
    arn = max(_listed(call, "ARN"), key=len, default="") or text_at(call.parameters, "roleArn")
    if arn or call.service != "s3":
        return arn or None
    path = "/".join(filter(None, (text_at(call.parameters, key) for key in ("bucketName", "key"))))
    partition = Arn.parse(call.caller).partition or "aws"
    return RESOURCE_TYPES["bucket"].arn(path, partition) if path else None


def _holder_denied_on(call: Call, resource: str, action: str) -> tuple[SubjectKey, str] | None:
    """The resource whose own policy has a say in the call. A role's has a say only in STS."""
    subject = subject_of_arn(resource) or ""
    has_say = subject.startswith("role/") == action.startswith("sts:")
    if not (has_say and subject.startswith(_WITH_OWN_POLICY)):
        return None
    arn = Arn.parse(resource)
    # A bucket's ARN has no account, and the caller may be in another.
    account = next(filter(str.isdigit, [arn.account, *_listed(call, "accountId")]), call.account)
    return SubjectKey.of(account, subject, arn.region or None), subject


def _principal(call: Call) -> str | None:
    """The denied principal. The resource owner's copy of a record may name only its account."""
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
