"""Builds an API call from a rule's `restore`, and says what a call does to the grants."""

import re
from collections.abc import Iterable
from functools import reduce
from typing import Any

from msgspec.structs import replace

from detector.access.grants import (
    ADMITTING,
    CALLS_BY_ACTION,
    CLUSTER_ACCESS,
    GrantKind,
    action_for,
    grant_changes,
)
from detector.access.losses import AccessLoss
from detector.cloudtrail.call import Call
from detector.cloudtrail.event import partition_of
from detector.cloudtrail.parameters import as_api_value
from detector.cloudtrail.subjects import SubjectKey, resource_name, short_name
from detector.correlation.incident import Incident, Loss, Wording
from detector.policy.documents import parse_document
from detector.recovery.plan import RestoreCall
from detector.recovery.state import (
    DEFAULT_VERSION,
    POLICIES,
    Effect,
    Grant,
    State,
    by_slot,
    version_in,
)
from detector.rules.loading import builtin_rules
from detector.rules.placeholders import MissingValueError, fill, placeholders_in
from detector.rules.schema import Restore
from detector.util.durations import format_time

_PERMISSION_SET_ROLE = re.compile(r"role/AWSReservedSSO_(.+?)(?:_[0-9a-f]{16})?", re.IGNORECASE)
_SERVICE_LINKED_ROLE = re.compile(r"role/AWSServiceRoleFor", re.IGNORECASE)
WHERE_ELSE = (
    "Look in the Git history of its source, an earlier Terraform state, AWS Config's history of "
    "the resource, or CloudTrail's event history (90 days)."
)
# No rule undoes a loss by these, but they make room, or take off a Deny.
_REMOVALS = [
    Restore(
        call=row.action, parameters={f"{row.holder.title()}Name": "{name}", parameter: "{item}"}
    )
    for kind, parameter in zip(POLICIES, ("PolicyName", "PolicyArn", "GroupName"), strict=True)
    for row in kind.calls
    if not row.puts
] + [
    Restore(
        call="iam:DeletePolicyVersion",
        parameters={"PolicyArn": "{policy_arn}", "VersionId": "{item}"},
    )
]


def call_for(incident: Incident, loss: Loss, version: str | None = None) -> RestoreCall:
    """The call that undoes a loss: the first of the rule's for which the events give every value.

    `version` is the version of a narrowed managed policy that has the earlier document.
    """
    values, item = _values_of(incident, loss, version), short_name(loss.name)
    what = " ".join(filter(None, [item_name_of(incident, loss), item]))
    if loss.access and loss.access.narrowed:
        is_trust = loss.access.kind is GrantKind.TRUST
        what = "the earlier trust policy" if is_trust else f"the earlier document of {what}"
    found = _target(incident, loss, f"Put back {what}, which {loss.removal.action} removed.")
    if reason := _why_iam_cannot_change(found.subject) or _why_only_by_hand(loss.access):
        return replace(found, note=reason)
    if loss.access and loss.access.added and loss.access.kind in POLICIES:
        return _taking_off(found, loss.access)
    for restore in _wording_for(incident, loss).restore:
        if not restore.undoes(_removal(loss)):
            continue
        note = restore.note.replace("{name}", values["name"]).replace("{item}", item)
        note = note or f"Put back {what}."
        capitalise = all(name[0].isupper() for name in restore.parameters)
        known = {path: as_api_value(v, capitalise=capitalise) for path, v in loss.fields.items()}
        try:
            found = _filled(found, restore, known | values)
        except MissingValueError as missing:
            lacking = "document" if found.kind in CLUSTER_ACCESS else str(missing)
            found = replace(found, note=f"{note} {_lacking(lacking)}")
            continue
        if found.writes_document and loss.as_of is not None:
            note += f" The document is as it stood at {format_time(loss.as_of)}."
        return replace(found, note=note)
    return found


def iam_call(target: RestoreCall, action: str, policy_arn: str | None = None) -> RestoreCall:
    """The target with a call that the planner itself has chosen, such as `iam:DetachRolePolicy`."""
    built_in = (way for rule in builtin_rules().values() for way in Wording.of(rule).restore)
    restore = next(way for way in (*built_in, *_REMOVALS) if way.call == action)
    values = {"name": resource_name(target.subject), "item": target.item}
    values["policy_arn"] = policy_arn or target.item
    return _filled(target, restore, values | {"document": target.document})


def grant_call(
    serving: RestoreCall, subject: str, grant: Grant, note: str, *, puts: bool
) -> RestoreCall:
    """The call that puts or removes a principal's policy on the way to another call."""
    assert grant.kind is not None
    target = RestoreCall(
        subject=subject,
        item=grant.name,
        note=note,
        kind=grant.kind,
        document=grant.document,
        was_replaced=serving.was_replaced,
        baseline=serving.baseline,
    )
    return iam_call(target, action_for(subject, grant.kind, puts=puts) or "")


def effect_of(call: RestoreCall, state: State) -> Effect:
    """What the call does. For IAM that is read from its parameters, as the ledger would read it."""
    service, _, name = (call.call or "").partition(":")
    if service != "iam" or call.call not in CALLS_BY_ACTION:
        kind = call.kind if call.kind in ADMITTING else None
        return Effect(call.subject, (Grant(kind, call.item, call.document),))
    request = {key[:1].lower() + key[1:]: value for key, value in call.parameters.items()}
    record = {"eventSource": "iam.amazonaws.com", "eventName": name, "requestParameters": request}
    changed = grant_changes(Call(record, "", 0, None), CALLS_BY_ACTION[call.call])
    subject, changes = changed or (call.subject, ())
    puts = by_slot(change for change in changes if change.puts)
    if (default := puts.get(DEFAULT_VERSION)) and default.document is None:
        document = version_in(state.grants(subject), default.name)
        puts[DEFAULT_VERSION] = replace(default, document=document)
    removes = tuple(change.slot for change in changes if not change.puts)
    return Effect(subject, tuple(puts.values()), removes)


def made_in(state: State, calls: Iterable[RestoreCall]) -> State:
    """The state after the calls."""
    return reduce(lambda now, call: now.after(effect_of(call, now)), calls, state)


def item_name_of(incident: Incident, loss: Loss) -> str | None:
    """What the lost item is called, such as `inline policy`."""
    if loss.access:  # An incident may hold losses of other kinds than its rule's.
        return None if loss.access.narrowed else _wording_for(incident, loss).item_name
    return incident.wording.item_name or _wording_for(incident, loss).item_name


def noun_of(incident: Incident) -> str:
    """What the lost items are called, if they are of one kind."""
    nouns = {item_name_of(incident, loss) for loss in incident.losses.values()}
    return (nouns.pop() if len(nouns) == 1 else None) or "item"


def _filled(target: RestoreCall, restore: Restore, values: dict[str, Any]) -> RestoreCall:
    """The target with the template's call. Raises MissingValueError if that lacks a value."""
    read = restore.read and replace(restore.read, parameters=fill(restore.read.parameters, values))
    return replace(
        target,
        call=restore.call,
        parameters=fill(restore.parameters, values),
        read=read,
        writes_document="document" in placeholders_in(restore.parameters),
    )


def _target(incident: Incident, loss: Loss, note: str) -> RestoreCall:
    """What a call for this loss acts on."""
    target = RestoreCall(
        subject=incident.subject,
        item=loss.name,
        note=note,
        region=incident.region,
        document=loss.document,
    )
    if (access := loss.access) is None:
        return target
    kind, item = access.kind, loss.name
    if access.with_holder:
        kind, item = GrantKind.EXISTENCE, resource_name(access.holder)
    elif kind is GrantKind.POLICY:
        item = loss.removal.policy_arn or item
    return replace(
        target,
        subject=access.holder,
        item=item,
        kind=kind,
        boundary=access.previous,
        left=access.left,
        is_edit=access.narrowed,
        removes=kind is GrantKind.BOUNDARY and access.previous is None,
    )


def _taking_off(target: RestoreCall, added: AccessLoss) -> RestoreCall:
    """The call that removes a policy or group which came with a Deny."""
    note = f"Take off {short_name(added.name)}, which {added.event.action} added."
    document = added.left if added.kind is GrantKind.INLINE else None
    target = replace(target, note=note, document=document, removes=True, lifts_deny=True)
    return iam_call(target, action_for(added.holder, added.kind, puts=False) or "")


def _why_only_by_hand(loss: AccessLoss | None) -> str | None:
    """What a person must do about a kind of loss that no call may undo, or None."""
    if loss and loss.kind is GrantKind.NAMED_BY:
        naming = SubjectKey.parse(loss.left or "")
        place = (
            f"{naming.subject} in account {naming.account}" if naming.account else naming.subject
        )
        how = f"save the policy of {place} again"
        if naming.subject.startswith("cluster/"):
            how = (
                f"delete its access entry on {place}, and create it again with its access policies"
            )
        return (
            f"The new {loss.holder} is another principal than the one that was named. If it should "
            f"have the old one's access, {how}. No command does that, as this role never had it."
        )
    if loss and loss.kind is GrantKind.PROVIDER:
        return (
            f"Create the OIDC provider https://{loss.name} again by hand. The detector does not "
            "keep its audiences."
        )
    if loss and loss.kind in CLUSTER_ACCESS and loss.narrowed:
        return (
            f"Put back the earlier settings of {short_name(loss.name)} by hand; `detector history "
            f"{loss.holder}` shows them. No command overwrites an access entry or its scope."
        )
    return None


def _why_iam_cannot_change(subject: str) -> str | None:
    if match := _PERMISSION_SET_ROLE.fullmatch(subject):
        return (
            f"{subject} cannot be changed through IAM. Put the access back in the permission set "
            f"{match[1]} in IAM Identity Center, and provision it to this account again."
        )
    if _SERVICE_LINKED_ROLE.match(subject):
        return (
            f"{subject} is a service-linked role, which cannot be changed through IAM. "
            "Its service sets what it may do, and can create it again."
        )
    return None


def _lacking(placeholder: str) -> str:
    if placeholder == "document":
        return f"Its last good document was never seen. {WHERE_ELSE}"
    name = "ARN" if placeholder == "policy_arn" else placeholder.rpartition(".")[2]
    return f"The events do not give its {name}."


def _values_of(incident: Incident, loss: Loss, version: str | None) -> dict[str, Any]:
    """The value of each named placeholder."""
    access = loss.access
    arn = loss.name if loss.name.startswith("arn:") else loss.removal.policy_arn or ""
    policy_path = re.search(r":policy(/.+/)", arn)
    subject = access.holder if access else incident.subject
    subject_type = subject.partition("/")[0] if access else incident.wording.subject_type
    tags = [{"Key": key, "Value": value} for key, value in incident.tags.items()]
    # An access entry's document has the parameters of the call that makes it.
    is_request = access is not None and access.kind in CLUSTER_ACCESS
    request = parse_document(loss.document) if is_request and loss.document else {}
    return {
        **{f"requestParameters.{key}": value for key, value in request.items()},
        "name": resource_name(subject, subject_type),
        "item": loss.name,
        "document": loss.document,
        "account": incident.account,
        "region": incident.region,
        "partition": partition_of(loss.removal),
        "policy_arn": arn if arn.startswith("arn:") else None,
        "policy_path": policy_path and policy_path[1],
        "previous": access and access.previous,
        "version": version,
        "path": access and access.path,
        # Only AWS may set the keys that start with `aws:`.
        "tags": [tag for tag in tags if not tag["Key"].lower().startswith("aws:")] or None,
    }


def _removal(loss: Loss) -> str:
    return loss.access.undoes if loss.access else loss.removal.action


def _wording_for(incident: Incident, loss: Loss) -> Wording:
    """The rule's own wording, unless only a built-in rule says how to undo this removal."""
    if any(way.undoes(_removal(loss)) for way in incident.wording.restore):
        return incident.wording
    lenders = () if incident.wording.has_no_way_back else builtin_rules().values()
    for wording in map(Wording.of, lenders):
        if any(way.after and way.undoes(_removal(loss)) for way in wording.restore):
            return wording
    return incident.wording
