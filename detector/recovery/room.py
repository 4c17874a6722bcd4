"""The removals that make room for a lost policy, when a half-applied change has taken the quota."""

import re

from detector.access.grants import GRANT_CALLS, GrantKind
from detector.access.quota import quota_taken, to_remove
from detector.cloudtrail.subjects import short_name
from detector.correlation.incident import Incident
from detector.policy.size import INLINE_LIMITS
from detector.recovery.calls import RestoreCall

_ATTACHMENT_QUOTA = re.compile(r"quota for PoliciesPer\w+: (\d{1,6})")


def removal_of(subject: str, kind: GrantKind, name: str, document: str | None) -> RestoreCall:
    note = f"Remove {short_name(name)}, which the same change added, to make room under the quota."
    return _grant_call(subject, kind, name, document, note, puts=False)


def reversal_of(removal: RestoreCall) -> RestoreCall | None:
    """The call that undoes a removal. A deleted version cannot be brought back."""
    if removal.kind not in (GrantKind.INLINE, GrantKind.ATTACHMENT):
        return None
    note = f"Put back {short_name(removal.item)}, since its room was not used."
    return _grant_call(
        removal.subject, removal.kind, removal.item, removal.document, note, puts=True
    )


def version_removal(policy: RestoreCall, version: str) -> RestoreCall:
    return RestoreCall(
        subject=policy.subject,
        item=version,
        note=f"Delete its oldest version, {version}, since a policy can have only five.",
        call="iam:DeletePolicyVersion",
        parameters={"PolicyArn": policy.item, "VersionId": version},
        removes=True,
    )


def expected_removals(
    incident: Incident, calls: list[RestoreCall]
) -> dict[tuple[str, GrantKind | None], list[RestoreCall]]:
    """By subject and kind, what must go first as far as the events show. `restore` asks IAM."""
    removals: dict[tuple[str, GrantKind | None], list[RestoreCall]] = {}
    for loss in incident.losses.values():
        if not (loss.access and loss.undo and loss.undo.added):
            continue
        holder, kind, undo = loss.access.holder, loss.access.kind, loss.undo
        if kind is GrantKind.INLINE:
            limit = INLINE_LIMITS[holder.partition("/")[0]]
        elif stated := _ATTACHMENT_QUOTA.search(incident.latest.error_message or ""):
            limit = int(stated[1])  # It can be raised, so only AWS's own word counts.
        else:
            continue
        own = (each for each in calls if each.call and (each.subject, each.kind) == (holder, kind))
        needed = sum(quota_taken(kind, each.document) for each in own)
        used = limit if undo.used is None else undo.used
        names = to_remove(kind, used + needed - limit, undo.added) or ()
        removals[holder, kind] = [removal_of(holder, kind, e, undo.added[e]) for e in names]
    return removals


def _grant_call(
    subject: str, kind: GrantKind, name: str, document: str | None, note: str, *, puts: bool
) -> RestoreCall:
    """The call from the ledger's table, whose paths are the API's parameters in lower case."""
    holder_type, _, holder = subject.partition("/")
    row = next(e for e in GRANT_CALLS if (e.holder, e.kind, e.puts) == (holder_type, kind, puts))
    values = {f"{holder_type}Name": holder, row.name: name, row.document: document}
    parameters = {key[0].upper() + key[1:]: value for key, value in values.items() if key}
    return RestoreCall(
        subject=subject,
        item=name,
        note=note,
        call=row.action,
        parameters=parameters,
        kind=kind,
        document=document,
        writes_document=puts and document is not None,
        removes=not puts,
    )
