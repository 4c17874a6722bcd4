"""The API calls that bring back what an incident lost, from the `restore` of the rules."""

import re
from collections.abc import Iterator
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from detector.access.grants import GrantKind
from detector.access.losses import AccessLoss
from detector.access.undo import Undo
from detector.cloudtrail.event import partition_of
from detector.cloudtrail.parameters import as_api_value
from detector.cloudtrail.subjects import resource_name, short_name
from detector.correlation.incident import Incident, Loss, Wording
from detector.rules.loading import builtin_rules
from detector.rules.placeholders import MissingValueError, fill, placeholders_in
from detector.rules.schema import Read, Restore
from detector.util.durations import format_time

_PERMISSION_SET_ROLE = re.compile(r"role/AWSReservedSSO_(.+?)(?:_[0-9a-f]{16})?", re.IGNORECASE)
_SERVICE_LINKED_ROLE = re.compile(r"role/AWSServiceRoleFor", re.IGNORECASE)
_WHERE_ELSE = (
    "Look in the Git history of its source, an earlier Terraform state, AWS Config's history of "
    "the resource, or CloudTrail's event history (90 days)."
)


class RestoreCall(Struct, frozen=True, kw_only=True):
    """One call, with what `detector restore` needs to tell whether it is still wanted."""

    subject: str
    item: str
    note: str
    """What the call does, or why there is none."""
    call: str | None = None
    parameters: dict[str, Any] = {}
    region: str | None = None
    kind: GrantKind | None = None
    """The kind of grant, if the ledger follows it."""
    document: str | None = None
    boundary: str | None = None
    """The document that the item had, and the permissions boundary that its holder had."""
    left: str | None = None
    """The document or boundary that the change left. Anything else there is newer, and stays."""
    is_edit: bool = False
    """The item is in place, and gives less."""
    writes_document: bool = False
    added: dict[str, str | None] = {}
    """What the same run gave the subject, newest first. It may go if the quota is taken."""
    read: Read | None = None
    removes: bool = False
    """It takes away something that is in place."""

    @property
    def creates(self) -> bool:
        """Whether it brings back a role, a group or a managed policy."""
        return self.kind in (GrantKind.EXISTENCE, GrantKind.POLICY) and not self.is_edit


def calls_by_item(incident: Incident) -> dict[str, list[RestoreCall]]:
    """In order, the calls for each item that is still gone, also after an incident went quiet.

    A call that two items need is given for the first.
    """
    if incident.resolution not in (None, "quiet"):
        return {}
    found: dict[str, list[RestoreCall]] = {}
    seen = set()
    for key, loss in sorted(incident.losses.items(), key=_holder_first):
        if not loss.back:
            found[key] = []
            for call in _calls_for(incident, loss):
                if (identity := (call.subject.lower(), call.item.lower())) not in seen:
                    seen.add(identity)
                    found[key].append(call)
    return found


def item_name_of(incident: Incident, loss: Loss) -> str | None:
    if loss.access:  # An incident may hold losses of other kinds than its rule's.
        return None if loss.access.narrowed else _wording_for(incident, loss).item_name
    return incident.wording.item_name or _wording_for(incident, loss).item_name


def noun_of(incident: Incident) -> str:
    """What the lost items are called, if they are of one kind."""
    nouns = {item_name_of(incident, loss) for loss in incident.losses.values()}
    return (nouns.pop() if len(nouns) == 1 else None) or "item"


def _holder_first(item: tuple[str, Loss]) -> tuple[bool, str]:
    """A role that was deleted must be there before its policies can be."""
    key, loss = item
    return not (loss.access and loss.access.with_holder), key


def _calls_for(incident: Incident, loss: Loss) -> Iterator[RestoreCall]:
    obstacles = {key.lower(): why for key, why in (loss.undo or Undo()).obstacles.items()}
    for each in _to_undo(loss):
        call = _call_for(incident, each)
        if obstacle := obstacles.get(call.subject.lower()):
            call = RestoreCall(subject=call.subject, item=call.item, note=obstacle)
        yield call
    is_known = loss.access and (
        loss.access.holders or loss.access.narrowed or loss.access.is_harmless
    )
    if incident.subject.startswith("policy/") and not is_known:
        note = "Who held it is not known: attach it again wherever it was attached."
        yield RestoreCall(subject=incident.subject, item="its holders", note=note)


def _to_undo(loss: Loss) -> Iterator[Loss]:
    """The loss, between those that must be undone with it."""

    def as_loss(access: AccessLoss) -> Loss:
        return Loss(access.name, access.event, access.document, access=access)

    undo = loss.undo or Undo()
    yield from map(as_loss, undo.before)
    if not undo.is_replaced:
        yield loss
    yield from map(as_loss, undo.after)
    if loss.access and loss.needs_holders and (arn := loss.removal.policy_arn):
        attachment = replace(loss.access, kind=GrantKind.ATTACHMENT, name=arn, holders=())
        yield from (as_loss(replace(attachment, holder=each)) for each in loss.access.holders)


def _call_for(incident: Incident, loss: Loss) -> RestoreCall:
    """The first call of the rule for which the events give every value."""
    values, item = _values_of(incident, loss), short_name(loss.name)
    what = " ".join(filter(None, [item_name_of(incident, loss), item]))
    what = f"the earlier document of {what}" if loss.access and loss.access.narrowed else what
    found = _target(incident, loss, f"Put back {what}, which {loss.removal.action} removed.")
    if reason := _why_iam_cannot_change(found.subject):
        return replace(found, note=reason)
    for restore in _restores_of(incident, loss):
        note = restore.note.replace("{name}", values["name"]).replace("{item}", item)
        note = note or f"Put back {what}."
        if loss.access and loss.access.holder.lower() != incident.subject.lower() and loss.undo:
            note = f"Give its successor {what}."
        capitalise = all(name[0].isupper() for name in restore.parameters)
        known = {path: as_api_value(e, capitalise=capitalise) for path, e in loss.fields.items()}
        try:
            parameters = fill(restore.parameters, known | values)
            read = restore.read and replace(
                restore.read, parameters=fill(restore.read.parameters, known | values)
            )
        except MissingValueError as missing:
            found = replace(found, note=f"{note} {_lacking(str(missing))}")
            continue
        writes = "document" in placeholders_in(restore.parameters)
        if writes and loss.as_of is not None:
            note += f" The document is as it stood at {format_time(loss.as_of)}."
        found = replace(found, call=restore.call, parameters=parameters, read=read)
        return replace(found, note=note, writes_document=writes)
    return found


def _target(incident: Incident, loss: Loss, note: str) -> RestoreCall:
    """What a call for this loss acts on."""
    access, region = loss.access, incident.region
    if access is None:
        return RestoreCall(
            subject=incident.subject,
            item=loss.name,
            note=note,
            region=region,
            document=loss.document,
        )
    subject, kind, item = access.holder, access.kind, loss.name
    if access.with_holder:
        kind, item = GrantKind.EXISTENCE, resource_name(subject)
    elif kind is GrantKind.POLICY or (access.narrowed and "policy/" in (access.via or "")):
        subject, kind, item = (
            access.via or subject,
            GrantKind.POLICY,
            loss.removal.policy_arn or item,
        )
    return RestoreCall(
        subject=subject,
        item=item,
        note=note,
        region=region,
        kind=kind,
        document=loss.document,
        boundary=access.previous,
        left=access.left,
        is_edit=access.narrowed,
        added=loss.undo.added if loss.undo else {},
        removes=kind is GrantKind.BOUNDARY and access.previous is None,
    )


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
        return f"Its last good document was never seen. {_WHERE_ELSE}"
    name = "ARN" if placeholder == "policy_arn" else placeholder.rpartition(".")[2]
    return f"The events do not give its {name}."


def _values_of(incident: Incident, loss: Loss) -> dict[str, Any]:
    """The value of each named placeholder."""
    access = loss.access
    arn = loss.name if loss.name.startswith("arn:") else loss.removal.policy_arn or ""
    policy_path = re.search(r":policy(/.+/)", arn)
    subject = access.holder if access else incident.subject
    subject_type = subject.partition("/")[0] if access else incident.wording.subject_type
    tags = [{"Key": key, "Value": value} for key, value in incident.tags.items()]
    return {
        "name": resource_name(subject, subject_type),
        "item": loss.name,
        "document": loss.document,
        "account": incident.account,
        "region": incident.region,
        "partition": partition_of(loss.removal),
        "policy_arn": arn if arn.startswith("arn:") else None,
        "policy_path": policy_path and policy_path[1],
        "previous": access and access.previous,
        "version": loss.undo and loss.undo.version,
        "path": access and access.path,
        # Only AWS may set the keys that start with `aws:`.
        "tags": [each for each in tags if not each["Key"].lower().startswith("aws:")] or None,
    }


def _restores_of(incident: Incident, loss: Loss) -> list[Restore]:
    """The calls that can undo the loss, best first."""
    return [each for each in _wording_for(incident, loss).restore if each.undoes(_removal(loss))]


def _removal(loss: Loss) -> str:
    return loss.access.undoes if loss.access else loss.removal.action


def _wording_for(incident: Incident, loss: Loss) -> Wording:
    """The rule's own, unless only a built-in rule says how to undo this removal."""
    if any(each.undoes(_removal(loss)) for each in incident.wording.restore):
        return incident.wording
    for wording in map(Wording.of, builtin_rules().values()):
        if any(each.after and each.undoes(_removal(loss)) for each in wording.restore):
            return wording
    return incident.wording
