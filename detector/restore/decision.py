"""Whether a call is still wanted, going by what AWS holds now, and what must go before it."""

from collections.abc import Sequence
from typing import NamedTuple

from detector.access.grants import GrantKind, slot_of
from detector.access.quota import to_remove
from detector.access.undo import Confinement
from detector.cloudtrail.subjects import PRINCIPAL_KINDS, short_name
from detector.policy.documents import same_document
from detector.policy.permissions import allows_more
from detector.recovery.calls import RestoreCall
from detector.recovery.room import removal_of, version_removal
from detector.restore.account import Account
from detector.restore.live_iam import Grants, LiveIam
from detector.restore.live_resource import Found, compared, look_at
from detector.util.text import counted, listed

_MOST_VERSIONS = 5
_POLICIES = (GrantKind.INLINE, GrantKind.ATTACHMENT)


class Proceed(NamedTuple):
    removals: Sequence[RestoreCall] = ()
    """What must go first, to make room."""


class Skip(NamedTuple):
    reason: str
    is_unrestored: bool = False
    """The access is not back, and no one is known to have dealt with it."""


Decision = Proceed | Skip

_COVERED = Skip("Its other policies now give all that this one gave.")
_NEWER_BUT_LESS = Skip(
    "Something newer is in its place, and is left alone. It does not give all that the old one did."
)
_BY_FINDING: dict[Found, Decision] = {
    Found.STILL_LOST: Proceed(),
    Found.BACK: Skip("It is already in place."),
    Found.NEWER: Skip("Something newer is in its place, and is left alone."),
    Found.UNREADABLE: Skip(
        "Its rule has no `read`, so the call could overwrite a newer repair. "
        "Look first, then use the incident's command.",
        is_unrestored=True,
    ),
}


async def decide(
    account: Account, iam: LiveIam, call: RestoreCall, of_incident: Sequence[RestoreCall]
) -> Decision:
    if call.call is None:
        return Skip(call.note, is_unrestored=True)
    if call.kind is GrantKind.POLICY:
        return await _for_policy(iam, call, of_incident)
    if call.kind is None or not call.subject.startswith(PRINCIPAL_KINDS):
        return _BY_FINDING[await look_at(account, call)]
    grants = await iam.grants(call.subject)
    if call.kind is GrantKind.EXISTENCE:
        return Proceed() if grants is None else Skip("It exists again.")
    if grants is None:
        return Skip(f"{call.subject} does not exist.", is_unrestored=True)
    if (found := _in_principal(call, call.kind, grants)) is not Found.STILL_LOST:
        is_short = call.kind is GrantKind.INLINE and found is Found.NEWER
        is_short = is_short and not await iam.gives_all_of(call.subject, call.document)
        return _NEWER_BUT_LESS if is_short else _BY_FINDING[found]
    if obstacle := await _obstacle(iam, call, grants, of_incident):
        return Skip(obstacle, is_unrestored=True)
    if call.kind in _POLICIES:
        return await _for_its_policy(iam, call, call.kind, grants)
    return Proceed()


async def _obstacle(
    iam: LiveIam, call: RestoreCall, grants: Grants, of_incident: Sequence[RestoreCall]
) -> str | None:
    """Why the call would grant more than was lost: another has taken a deleted one's name."""
    for deleted in (each for each in of_incident if each.creates):
        if deleted.subject.lower() == call.subject.lower():
            old = Confinement(deleted.document, deleted.boundary)
            if obstacle := old.obstacle(call.subject, Confinement.of(grants)):
                return obstacle
        elif deleted.item == call.item and deleted.document and call.kind is GrantKind.ATTACHMENT:
            current = await iam.policy(call.item)
            if current and allows_more(current, deleted.document):
                return (
                    f"The new {deleted.subject} allows more than the deleted one. Look at it first."
                )
    return None


def _in_principal(call: RestoreCall, kind: GrantKind, grants: Grants) -> Found:
    grant = grants.get(slot_of(kind, call.item))
    if kind is GrantKind.BOUNDARY:
        # Taking the boundary off is a repair too.
        current = grant.name if grant else None
        by_arn = {call.left: Found.STILL_LOST, call.boundary: Found.BACK}
        return by_arn.get(current, Found.NEWER)
    if kind in (GrantKind.INLINE, GrantKind.TRUST):
        return compared(grant.document if grant else None, call)
    return Found.BACK if grant else Found.STILL_LOST


async def _for_its_policy(
    iam: LiveIam, call: RestoreCall, kind: GrantKind, grants: Grants
) -> Decision:
    """For an inline policy or an attachment that is still lost."""
    if await iam.gives_all_of(call.subject, call.document):
        return _COVERED
    if kind is GrantKind.ATTACHMENT and await iam.policy(call.item) is None:
        return Skip(f"The policy {short_name(call.item)} does not exist.", is_unrestored=True)
    # One that has been rewritten since is somebody's repair.
    added = {
        name: grant.document
        for name, document in call.added.items()
        if (grant := grants.get(slot_of(kind, name))) and same_document(grant.document, document)
    }
    excess = await iam.excess(call, kind)
    names = to_remove(kind, excess, added)
    if names is not None:
        return Proceed([removal_of(call.subject, kind, name, added[name]) for name in names])
    held = listed([short_name(each.name) for each in grants.values() if each.kind is kind])
    over = counted(excess, "character" if kind is GrantKind.INLINE else "attachment")
    return Skip(
        f"It would exceed the quota by {over}, and this change is not known to have taken "
        f"that room. Choose what to remove among {held}.",
        is_unrestored=True,
    )


async def _for_policy(
    iam: LiveIam, call: RestoreCall, of_incident: Sequence[RestoreCall]
) -> Decision:
    """For a managed policy that was deleted or narrowed."""
    current = await iam.policy(call.item)
    if current is None and call.is_edit:
        return Skip(f"The policy {short_name(call.item)} does not exist.", is_unrestored=True)
    if current is None:
        holders = [e for e in of_incident if e.kind is GrantKind.ATTACHMENT and e.item == call.item]
        covered = [await iam.gives_all_of(each.subject, call.document) for each in holders]
        return Skip("Its holders have its access again.") if holders and all(covered) else Proceed()
    if (found := compared(current, call)) is not Found.STILL_LOST:
        return _BY_FINDING[found]
    spare = await iam.spare_versions(call.item) if call.writes_document else []
    if len(spare) + 1 < _MOST_VERSIONS:
        return Proceed()
    return Proceed([version_removal(call, spare[0])])
