"""What else must be done to undo a loss, given what has happened since.

A policy cannot be attached again once it is deleted, nor put on a role that is gone. What those
took with them is described as further losses, so that the rules' `restore` says how to undo each.
"""

from collections.abc import Container, Iterator, Mapping
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from detector.access.grants import GrantChange, GrantKind, Slot
from detector.access.holdings import BOUNDARY, SNAPSHOT, Grant, grant_name, holdings_at
from detector.access.ledger import EXISTENCE, Ledger, LedgerRow
from detector.access.losses import AccessLoss, losses_at
from detector.access.quota import quota_taken
from detector.access.successors import deletion_since
from detector.cloudtrail.event import Event
from detector.cloudtrail.subjects import SubjectKey, subject_name
from detector.policy.documents import same_document
from detector.policy.permissions import allows_more
from detector.util.durations import MINUTE

# How far one run of a tool is taken to reach on either side of a removal.
_ONE_RUN = 15 * MINUTE
_ONE_BURST = 2 * MINUTE
_BOUNDARY_UNKNOWN = (
    "It may have had another boundary before the trail began, so taking this one off could grant "
    "more than it had. Put the earlier one back by hand, or widen this one."
)
_TRUST: Slot = (GrantKind.TRUST, "")


class Undo(Struct, frozen=True, omit_defaults=True, kw_only=True):
    before: tuple[AccessLoss, ...] = ()
    after: tuple[AccessLoss, ...] = ()
    """Further losses to undo, before and after the loss's own."""
    is_replaced: bool = False
    """The loss's own call is not needed, or has nowhere to go."""
    obstacles: dict[str, str] = {}
    """By holder, why giving it anything could grant more than was lost."""
    version: str | None = None
    """The version of a narrowed managed policy that has the earlier document."""
    added: dict[str, str | None] = {}
    """The grants of its kind that the same run made, newest first, with their documents."""
    used: int | None = None
    """How much of their quota the holder has taken, if all its grants are known."""


class Confinement(NamedTuple):
    """What limits a role, whatever its policies allow."""

    trust: str | None
    boundary: str | None

    @classmethod
    def of(cls, grants: Mapping[Slot, GrantChange]) -> "Confinement":
        trust, boundary = grants.get(_TRUST), grants.get(BOUNDARY)
        return cls(trust.document if trust else None, boundary.name if boundary else None)

    def obstacle(self, subject: str, new: "Confinement") -> str | None:
        """Why a role that is confined as `new` should not get this one's policies."""
        if self.trust and new.trust and allows_more(new.trust, self.trust):
            looser = "trusts someone that the deleted role did not"
        elif self.boundary and new.boundary != self.boundary:
            looser = f"lacks the deleted role's boundary, {subject_name(self.boundary)}"
        else:
            return None
        return f"The new {subject} {looser}. Mend that first, or grant its policies by hand."


def undo_of(ledger: Ledger, key: SubjectKey, loss: AccessLoss, now: int) -> Undo:
    if loss.narrowed and loss.via and loss.via.startswith("group/"):
        found = losses_at(ledger, SubjectKey.of(key.account, loss.via), loss.time)
        return Undo(after=tuple(e for e in found if not e.is_harmless), is_replaced=True)
    if loss.narrowed and (loss.via or loss.kind is GrantKind.POLICY):
        policy = SubjectKey.of(key.account, loss.via) if loss.via else key
        return Undo(version=_version_with(ledger, policy, loss.document, now))
    if loss.kind is GrantKind.POLICY:
        return Undo(is_replaced=not _is_gone(ledger, key, loss, now))
    if loss.kind is GrantKind.BOUNDARY and not loss.previous:
        is_known = _is_complete(ledger.slots_once(key, loss.time - 1))
        return Undo(obstacles={} if is_known else {loss.holder: _BOUNDARY_UNKNOWN})

    holder = SubjectKey.of(key.account, loss.holder, key.region)
    used, added = _quota(ledger, holder, loss, now)
    undo = Undo(before=tuple(_deleted_link(ledger, key.account, loss, now)), added=added, used=used)
    if key.subject.startswith("role/") and (
        deletion := deletion_since(ledger, key, loss.time, now)
    ):
        return _with_deleted_role(undo, ledger, key, loss, deletion, now)
    return undo


def _with_deleted_role(
    undo: Undo, ledger: Ledger, key: SubjectKey, loss: AccessLoss, deletion: LedgerRow, now: int
) -> Undo:
    """A successor under another name gets the lost grant too, as either may be the one in use."""
    holder, had = SubjectKey.of(key.account, loss.holder), _held_before(ledger, key, deletion)
    old = Confinement.of({slot: each.row.grant for slot, each in had.items()})
    new = {
        each: Confinement.of({slot: row.grant for slot, row in ledger.slots(each, now).items()})
        for each in (key, holder)
    }
    # A similar name alone does not show that it is meant to do the same work.
    is_successor = bool(old.trust and new[holder].trust) and not old.obstacle("", new[holder])
    obstacle = None if _is_deleted(ledger, key, now) else old.obstacle(deletion.subject, new[key])
    grants = _former_grants(ledger, key, deletion, had, now)
    return replace(
        undo,
        before=(*undo.before, *_creation(ledger, key, deletion, had, now)),
        after=(
            *(each for each in grants if holder != key or each.slot != loss.slot),
            *_instance_profile(ledger, key, deletion, now),
        ),
        is_replaced=loss.with_holder or (holder != key and not is_successor),
        obstacles={deletion.subject: obstacle} if obstacle else {},
    )


def _version_with(ledger: Ledger, key: SubjectKey, document: str | None, now: int) -> str | None:
    for (kind, _), row in sorted(ledger.slots(key, now).items()) if document else ():
        if kind is GrantKind.VERSION and same_document(row.grant.document, document):
            return row.grant.name
    return None


def _is_gone(ledger: Ledger, policy: SubjectKey, loss: AccessLoss, now: int) -> bool:
    """Whether the policy is deleted, or someone but the remover has since made one of its name."""
    row = ledger.slots(policy, now).get(EXISTENCE)
    if row is None or row.is_deletion:
        return row is not None
    return row.time >= loss.time and row.event.caller != loss.event.caller


def _is_complete(slots: Container[Slot]) -> bool:
    return SNAPSHOT in slots or EXISTENCE in slots


def _is_deleted(ledger: Ledger, key: SubjectKey, now: int) -> bool:
    row = ledger.slots(key, now).get(EXISTENCE)
    return row is not None and row.is_deletion


def _deleted_link(
    ledger: Ledger, account: str | None, loss: AccessLoss, now: int
) -> Iterator[AccessLoss]:
    """The policy or group to which the grant leads, if that is deleted."""
    if loss.link is None:
        return
    link = SubjectKey.of(account, loss.link)
    gone = AccessLoss(
        holder=loss.link, event=loss.event, kind=GrantKind.EXISTENCE, name=subject_name(loss.link)
    )
    if loss.kind is not GrantKind.MEMBERSHIP:
        if _is_gone(ledger, link, loss, now):
            event = replace(loss.event, policy_arn=loss.previous or loss.name)
            yield replace(gone, event=event, kind=GrantKind.POLICY, document=loss.document)
    elif _is_deleted(ledger, link, now):
        deletion = ledger.slots(link, now)[EXISTENCE]
        yield replace(gone, path=_path(ledger.slots(link, deletion.time - 1)))
        had = _held_before(ledger, link, deletion)
        yield from _former_grants(ledger, link, deletion, had, now)


def _creation(
    ledger: Ledger, key: SubjectKey, deletion: LedgerRow, had: dict[Slot, Grant], now: int
) -> Iterator[AccessLoss]:
    """The role itself, with its trust policy and its boundary, unless it exists again."""
    if not _is_deleted(ledger, key, now):
        return
    trust, boundary = had.get(_TRUST), had.get(BOUNDARY)
    if boundary:
        limit = replace(_as_loss(boundary, deletion.event), previous=boundary.row.grant.name)
        yield from _deleted_link(ledger, key.account, limit, now)
    slots = ledger.slots(key, deletion.time - 1)
    yield AccessLoss(
        holder=slots.get(EXISTENCE, deletion).subject,  # Its ARN has the case of its creation.
        event=deletion.event,
        kind=GrantKind.TRUST,
        name="trust policy",
        with_holder=True,
        document=trust.document if trust else None,
        previous=boundary.row.grant.name if boundary else None,
        path=_path(slots),
    )


def _former_grants(
    ledger: Ledger, key: SubjectKey, deletion: LedgerRow, had: dict[Slot, Grant], now: int
) -> Iterator[AccessLoss]:
    """The policies of a deleted holder that nothing of its name has now."""
    in_place = ledger.slots(key, now)
    for slot, grant in sorted(had.items()):
        if slot not in (_TRUST, BOUNDARY) and slot not in in_place:
            loss = _as_loss(grant, deletion.event)
            yield from _deleted_link(ledger, key.account, loss, now)
            yield loss


def _held_before(ledger: Ledger, key: SubjectKey, deletion: LedgerRow) -> dict[Slot, Grant]:
    """What the holder had before its deleter emptied it, as IAM requires.

    What the same caller removed some minutes earlier, in another session, was another change.
    """
    held, later = dict(holdings_at(ledger, key, deletion.time - 1).grants), deletion.event
    for row in reversed(list(ledger.rows(key, deletion.time - _ONE_RUN, deletion.time))):
        is_same_run = later.time - row.time <= _ONE_BURST or row.event.session == later.session
        if row.grant.puts or row.event.caller != later.caller or not is_same_run:
            continue
        later = row.event
        if grant := holdings_at(ledger, key, row.time - 1).grants.get(row.grant.slot):
            held.setdefault(row.grant.slot, grant)
        elif row.grant.kind in (GrantKind.INLINE, GrantKind.ATTACHMENT):
            held.setdefault(row.grant.slot, Grant.unseen(row, key.account))
    return held


def _instance_profile(
    ledger: Ledger, key: SubjectKey, deletion: LedgerRow, now: int
) -> Iterator[AccessLoss]:
    """The role's place in the instance profile of its name. The ledger cannot find others."""
    profile = SubjectKey.of(key.account, f"instance-profile/{subject_name(key.subject)}")
    if ledger.slots(profile, now):
        return
    for row in ledger.rows(profile, deletion.time - _ONE_RUN, deletion.time):
        if not row.grant.puts and f"role/{row.grant.name.lower()}" == key.subject:
            yield _as_loss(Grant.unseen(row, key.account), row.event)


def _as_loss(grant: Grant, event: Event) -> AccessLoss:
    row = grant.row
    return AccessLoss(
        holder=row.subject,
        event=event,
        kind=row.grant.kind,
        name=grant_name(row.subject, row.grant),
        document=grant.document,
    )


def _path(slots: Mapping[Slot, LedgerRow]) -> str | None:
    paths = (slots[each].grant.name for each in (SNAPSHOT, EXISTENCE) if each in slots)
    return next((each for each in paths if each not in ("", "/")), None)


def _quota(
    ledger: Ledger, holder: SubjectKey, loss: AccessLoss, now: int
) -> tuple[int | None, dict[str, str | None]]:
    """`Undo.used` and `Undo.added`."""
    if loss.kind not in (GrantKind.INLINE, GrantKind.ATTACHMENT):
        return None, {}
    slots = ledger.slots(holder, now)
    is_complete = _is_complete(slots)
    rows = [row for slot, row in slots.items() if slot[0] is loss.kind and slot != loss.slot]
    used = sum(quota_taken(loss.kind, row.grant.document) for row in rows) if is_complete else None
    of_run = [
        row
        for row in sorted(rows, key=lambda row: (row.time, row.grant.name), reverse=True)
        if row.event.caller == loss.event.caller and abs(row.time - loss.time) <= _ONE_RUN
    ]
    # Only a complete ledger can tell a new inline policy from the edit of one that it never saw.
    if not of_run or (loss.kind is GrantKind.INLINE and not is_complete):
        return used, {}
    earlier = ledger.slots_once(holder, loss.time - _ONE_RUN - 1)
    new = (row.grant for row in of_run if row.grant.slot not in earlier)
    return used, {each.name: each.document for each in new}
