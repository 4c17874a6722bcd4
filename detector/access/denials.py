"""Denied calls: whose access was lacking, and for what."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from detector.cloudtrail.arn import Arn
from detector.cloudtrail.call import Call
from detector.cloudtrail.event import Event, is_person
from detector.cloudtrail.resources import RESOURCE_TYPES
from detector.cloudtrail.subjects import (
    CALLER_KINDS,
    SubjectKey,
    resource_in_message,
    subject_of_arn,
)
from detector.policy.authorization import permission_name
from detector.policy.catalogue import actions_of
from detector.policy.evaluation import Request
from detector.policy.resources import is_on_objects
from detector.usage.calls import ANY, Category, Usage, Use, cut, principal_on, resource_holder
from detector.util.nested import text_at

_ACTION = re.compile(r"ot authorized to perform:? ([\w-]+):(\w+)")
_USER = re.compile(r"User: (arn:\S+)")
_CONTROL_POLICY = re.compile(r"_control_policy/(p-\w+)")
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
# KMS lists what the reason may be, and so blames nothing.
_UNSURE = "or a resource-based policy explicitly denies"


class Denial(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """The permission that a denied call lacked, and what AWS blamed. Stored by position."""

    action: str
    blames_guardrail: bool
    """The message names something that no lost Allow would explain."""
    resource: str | None = None
    by_person: bool = False
    blames_boundary: bool = False
    principal: str | None = None
    """The principal that was not admitted, if the subject is the resource and not the caller."""
    claims: tuple[tuple[str, str], ...] = ()
    """The condition keys that are known, such as those of a web identity's token, with values."""
    blames: str = ""
    """The kind of policy that the message names, as a value of `_BLAMED`."""
    is_explicit: bool = False
    category: Category = "read"
    owner: str | None = None
    """The account of a bucket, whose ARN has none, if that is not the caller's."""
    endpoint: str | None = None
    """The VPC endpoint whose policy is blamed."""
    control_policy: str | None = None
    """The id of the SCP or RCP that is blamed, which only newer messages give."""

    @property
    def may_be_explicit(self) -> bool:
        """Whether a Deny may be the cause: the message says so, or gives no reason."""
        return self.is_explicit or not self.blames

    @property
    def may_lack_allow(self) -> bool:
        """Whether the cause may be a missing Allow, in the caller's policies or the resource's.

        The message does not tell which: KMS blames the caller's when the key's admits it no more.
        """
        return not self.is_explicit and self.blames in ("", "identity", "resource")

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
        """A call of the holder's usage, as its denial would be. Its resource may be a pattern."""
        claims = use.claims + ((("aws:requestedregion", use.region),) if use.region else ())
        resource = None if use.resource == ANY else use.resource
        # Usage has only the bucket or the log group, and the call may be on anything in it.
        if resource and use.action.startswith("s3:") and is_on_objects(use.action):
            resource += "/*"
        elif resource and ":log-group:" in resource:
            resource += ":*"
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


def principal_key(arn: str | None) -> SubjectKey | None:
    """The role or user that an ARN names, or whose session it is."""
    subject = subject_of_arn(arn or "") or ""
    is_principal = subject.startswith(CALLER_KINDS)
    return SubjectKey.of(Arn.parse(arn).account, subject) if is_principal else None


def count_denials(usage: Usage, denials: Iterable[DeniedCall]) -> None:
    for denied in denials:
        usage[denied.key].outcomes(denied.use).denied.add(denied.event.time)


def denied_calls(call: Call) -> list[DeniedCall]:
    """The denial as the role or user met it, and as the resource that refused them did."""
    said, user = _read_message(call.error_message or "")
    action = said.action or permission_name(call.action)  # S3 often says only "Access Denied".
    arn, caller = said.resource or _resource_in_record(call), principal_key(call.caller)
    # A bucket's ARN has no account, and the caller may be in another.
    owner = arn and next(filter(str.isdigit, call.listed("accountId")), call.account)
    resource = resource_holder(action, arn, owner)
    is_foreign = resource and caller and resource.account != caller.account
    denial = replace(
        said,
        action=action,
        resource=arn,
        by_person=is_person(call.caller, call.tool, in_console=call.in_console),
        category="data" if not call.management else "write" if call.write else "read",
        owner=owner if is_foreign and not Arn.parse(arn).account else None,
        endpoint=text_at(call.record, "vpcEndpointId") if said.blames == "endpoint" else None,
    )
    # Denials come in floods, so little of each is kept. The prefix keeps the event apart from the
    # call's own when a role is denied a change to itself.
    event = Event(
        f"denial:{call.id}", call.time, call.action, call.caller, call.session, region=call.region
    )
    found = []
    if caller:
        found.append(DeniedCall(caller, subject_of_arn(call.caller) or "", event, denial))
    if resource and (principal := user or _principal(call)):
        event = replace(event, id=f"{event.id}:resource", session=None)
        not_admitted = replace(denial, principal=principal, claims=_claims(call))
        found.append(DeniedCall(resource, subject_of_arn(arn) or "", event, not_admitted))
    return found


@lru_cache(maxsize=256)  # A flood repeats a few messages.
def _read_message(message: str) -> tuple[Denial, str | None]:
    """The denial as far as the message tells, and the user that it names."""
    action, user = _ACTION.search(message), _USER.search(message)
    reason = "" if _UNSURE in message else message.lower()
    kind = next((kind for words, kind in _BLAMED.items() if words in reason), "")
    denial = Denial(
        _spelled(*action.groups()) if action else "",
        blames_guardrail=any(words in reason for words in _GUARDRAILS),
        resource=resource_in_message(message),
        blames_boundary=kind == "boundary",
        blames=kind,
        # Some services say "due to an explicit deny" of an SCP that only fails to allow the call.
        is_explicit=("with an explicit deny" if kind == "scp" else "explicit deny") in reason,
        control_policy=found[1] if (found := _CONTROL_POLICY.search(message)) else None,
    )
    return denial, user[1] if user else None


def _spelled(service: str, name: str) -> str:
    """The action as usage files it. Messages say `sqs:sendmessage` and `SNS:Publish`."""
    return f"{service.lower()}:{actions_of(service.lower()).get(name.lower(), name)}"


def _resource_in_record(call: Call) -> str | None:
    # An object's ARN is longer than its bucket's, which is listed too.
    arn = max(call.listed("ARN"), key=len, default="") or text_at(call.parameters, "roleArn")
    if arn or call.service != "s3":
        return arn or None
    path = "/".join(filter(None, (text_at(call.parameters, key) for key in ("bucketName", "key"))))
    partition = Arn.parse(call.caller).partition or "aws"
    return RESOURCE_TYPES["bucket"].arn(path, partition) if path else None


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
