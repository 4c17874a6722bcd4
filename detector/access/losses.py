"""Losses: access that a holder had at one second, and not at the next."""

from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from detector.access.grants import (
    ADMITTING,
    BOOKKEEPING,
    GrantChange,
    GrantKind,
    Slot,
    action_for,
    reset_slot,
    slot_of,
)
from detector.access.holdings import BOUNDARY, Grant, Holdings, grant_name, holdings_at, link_of
from detector.access.ledger import EXISTENCE, FOREVER, Ledger, LedgerRow
from detector.access.named import holders_naming
from detector.cloudtrail.event import Event
from detector.cloudtrail.subjects import SubjectKey, subject_key
from detector.policy.permissions import Statements, lost_between
from detector.util.durations import MINUTE

SNAPSHOT_ACTION = "detector:LookAtIam"
# A member who leaves this soon after the group's loss takes that loss along.
DISMANTLED_WITHIN = 2 * MINUTE


class AccessLoss(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """The access that went with one grant. Every removal has one, even if nothing went."""

    holder: str
    event: Event
    kind: GrantKind
    name: str
    statements: Statements = ()
    """The access that no other known grant covers."""
    unknown: bool = False
    """A document that was never seen is part of it."""
    denies: Statements = ()
    new_denies: Statements = ()
    """Denies that came with it and override no known Allow. Only usage shows what they take."""
    narrowed: bool = False
    """The grant is in place, and gives less."""
    added: bool = False
    """The grant is new, and takes access away: a boundary, or a policy with a Deny."""
    with_holder: bool = False
    """The role itself was deleted. This stands for its trust policy."""
    seen: bool = True
    """The ledger saw the grant in place."""
    via: str | None = None
    """The policy or group that changed, if it was not the holder."""
    document: str | None = None
    as_of: int | None = None
    previous: str | None = None
    """The boundary that this one replaced."""
    holders: tuple[str, ...] = ()
    """The roles, users and groups that had access through a lost group or managed policy."""
    left: str | None = None
    """The document, or the ARN of a boundary, that the change left in the grant's place."""
    path: str | None = None
    """The path of a deleted role or group."""
    carried_from: Event | None = None
    """The end of an earlier incident that left the grant gone. Windows count from there."""
    there_from: int = 0
    """The time from which a holder that was torn down and made again is the new one."""
    was_lent: bool = False
    """The access had been first given in the hour before, as in a rollback or a loan."""

    @property
    def time(self) -> int:
        return self.event.time

    @property
    def counts_from(self) -> Event:
        return self.carried_from or self.event

    @property
    def followed_from(self) -> int:
        """The time from which a deletion of the holder bears on this loss."""
        return max(self.there_from, self.carried_from.time + 1 if self.carried_from else self.time)

    @property
    def deletes_policy(self) -> bool:
        return self.kind is GrantKind.POLICY and not self.narrowed

    @property
    def slot(self) -> Slot:
        return slot_of(self.kind, self.name)

    @property
    def link(self) -> str | None:
        """The policy or group whose access the grant passed on."""
        name = self.previous if self.kind is GrantKind.BOUNDARY else self.name
        return GrantChange(self.kind, True, name).link if name else None

    @property
    def admitting(self) -> bool:
        return self.kind in ADMITTING

    @property
    def takes_access(self) -> bool:
        return bool(self.statements or self.unknown or self.with_holder or self.new_denies)

    @property
    def is_harmless(self) -> bool:
        return not (self.takes_access or self.denies)

    @property
    def undoes(self) -> str:
        """The call that the loss amounts to, by which a rule's `restore` is chosen."""
        if self.with_holder:
            return "iam:DeleteRole"
        if self.narrowed and self.via and self.via.startswith("policy/"):
            return "iam:CreatePolicyVersion"
        return action_for(self.holder, self.kind, puts=self.narrowed) or self.event.action


def change_times(
    ledger: Ledger, key: SubjectKey, start: int, end: int
) -> dict[int, list[LedgerRow]]:
    """The rows of each second in which the holder, or a policy or group that it had, changed."""
    found = {time: list(rows) for time, rows in ledger.changes(key, start, end)}
    rows = [*ledger.slots(key, start - 1).values(), *(r for rows in found.values() for r in rows)]
    for link in sorted(filter(None, {link_of(key, row.grant) for row in rows}), key=str):
        for time, linked in change_times(ledger, link, start, end).items():
            found.setdefault(time, []).extend(linked)
    return dict(sorted(found.items()))


def rows_at(ledger: Ledger, key: SubjectKey, time: int) -> list[LedgerRow]:
    """One second's changes to the holder, and to the policies and groups that it had."""
    return change_times(ledger, key, time, time).get(time, [])


def next_change(ledger: Ledger, key: SubjectKey, after: int) -> int:
    """The next second in which the holder's access may change, or FOREVER."""
    own = next((time for time, _ in ledger.changes(key, after + 1, FOREVER)), FOREVER)
    links = filter(None, (link_of(key, row.grant) for row in ledger.slots(key, after).values()))
    return min([own, *(next_change(ledger, link, after) for link in links)])


def only_adds(ledger: Ledger, key: SubjectKey, time: int, rows: list[LedgerRow]) -> bool:
    """Whether a second of `change_times` leaves all that the holder had, and sets no boundary."""
    had = [row for row in ledger.slots(key, time - 1).values() if not row.is_deletion]
    slots = {row.grant.slot for row in had}
    for row in rows:
        grant = row.grant
        if subject_key(row.subject) != key.subject:
            touches = any(held.grant.link for held in had)
        elif grant.kind is GrantKind.EXISTENCE:
            touches = bool(had) or not grant.puts
        else:
            touches = grant.slot in slots or grant.kind is GrantKind.BOUNDARY or not grant.puts
        if touches:
            return False
    return True


def losses_at(ledger: Ledger, key: SubjectKey, time: int) -> list[AccessLoss]:
    """The losses of one second that the policies show."""
    return [loss for loss in possible_losses_at(ledger, key, time) if not loss.new_denies]


def possible_losses_at(ledger: Ledger, key: SubjectKey, time: int) -> list[AccessLoss]:
    """The losses of one second, and its new Denies that may override an Allow from elsewhere."""
    rows = list(ledger.rows(key, time, time))
    before, after = (holdings_at(ledger, key, second) for second in (time - 1, time))
    removed = {row.grant.slot for row in rows if row.grant.kind not in BOOKKEEPING}
    losses: list[AccessLoss] = []
    for slot in sorted({*before.grants, *after.grants, *removed}):
        old, new = before.grants.get(slot), after.grants.get(slot)
        if old and new and (old.policies == new.policies or _became_known(old, new)):
            continue
        if cause := cause_of(ledger, key, slot, rows, old or new, time):
            had = before
            if old and not new and slot[0] is GrantKind.MEMBERSHIP:
                had = _before_dismantling(ledger, key, slot, before, time)
            losses += _loss(cause, had.grants.get(slot), new, had, after)
    return losses + list(_namings_lost(ledger, key, rows))


def _namings_lost(ledger: Ledger, key: SubjectKey, rows: list[LedgerRow]) -> Iterator[AccessLoss]:
    """The losses of a role that is created again: one for each policy that named the old one."""
    for created in (row for row in rows if row.is_creation):
        earlier = (ledger.slots(key, created.time - 1).get(EXISTENCE), *rows)
        is_again = any(row and row.is_deletion for row in earlier)
        for holder in holders_naming(ledger, key, created.time) if is_again else ():
            is_cluster = holder.subject.startswith("cluster/")
            place = "access entry on" if is_cluster else "place in the policy of"
            yield AccessLoss(
                holder=created.subject,
                event=created.event,
                kind=GrantKind.NAMED_BY,
                name=f"its {place} {holder.subject}",
                unknown=True,
                left=str(holder),
            )


def cause_of(
    ledger: Ledger,
    key: SubjectKey,
    slot: Slot,
    rows: list[LedgerRow],
    grant: Grant | None,
    time: int,
) -> LedgerRow | None:
    """The row that changed what a slot gives: its own, its holder's, or that of what it links."""
    own = [row for row in rows if row.grant.slot == slot]
    own = own or [row for row in rows if row.grant.slot == reset_slot(slot)]
    own = own or [row for row in reversed(rows) if row.grant.kind is GrantKind.EXISTENCE]
    if not own and grant and (link := link_of(key, grant.row.grant)):
        own = rows_at(ledger, link, time)
    return own[-1] if own else None


def _before_dismantling(
    ledger: Ledger, key: SubjectKey, slot: Slot, before: Holdings, time: int
) -> Holdings:
    """The holdings `before`, with the group as it was if it was emptied as the user left it."""
    earlier = holdings_at(ledger, key, time - 1 - DISMANTLED_WITHIN).grants.get(slot)
    if earlier is None:
        return before
    now = before.grants[slot]
    policies = tuple(dict.fromkeys((*earlier.policies, *now.policies)))
    return Holdings(before.grants | {slot: now._replace(policies=policies)}, before.is_complete)


def _became_known(old: Grant, new: Grant) -> bool:
    return old.is_opaque and not old.statements and old.row.grant.name == new.row.grant.name


def _loss(
    cause: LedgerRow, old: Grant | None, new: Grant | None, before: Holdings, after: Holdings
) -> Iterator[AccessLoss]:
    known = old or new
    row = known.row if known else cause
    kind, from_snapshot = row.grant.kind, cause.event.action == SNAPSHOT_ACTION
    is_own = subject_key(cause.subject) == subject_key(row.subject)
    loss = AccessLoss(
        holder=cause.subject if is_own else row.subject,
        event=cause.event,
        kind=kind,
        name=grant_name(row.subject, row.grant),
        narrowed=new is not None,
        added=old is None and new is not None,
        via=None if is_own else cause.subject,
        document=old.document if old else None,
        as_of=old.row.time if old else None,
        left=_left_by(cause, new, is_own=is_own),
    )
    if known is None:
        # A removal proves that a grant was there, but for those that succeed when none is.
        proves_it = not (from_snapshot or cause.grant.puts or kind is GrantKind.BOUNDARY)
        if proves_it and not (before.is_complete and loss.admitting):
            yield replace(loss, unknown=True, seen=False)
    elif kind is GrantKind.TRUST and cause.grant.kind is GrantKind.EXISTENCE:
        yield replace(loss, with_holder=True)
    elif not (loss.added and from_snapshot and not before.is_complete):
        yield from _measured(loss, old, new, before, after)


def _left_by(cause: LedgerRow, new: Grant | None, *, is_own: bool) -> str | None:
    if new is None:
        return cause.grant.document  # Removing a topic's policy leaves SNS's default one.
    is_other_boundary = is_own and new.row.grant.kind is GrantKind.BOUNDARY
    return new.row.grant.name if is_other_boundary else new.document


def _measured(
    loss: AccessLoss, old: Grant | None, new: Grant | None, before: Holdings, after: Holdings
) -> Iterator[AccessLoss]:
    had, has = (held.permissions(admitting=loss.admitting) for held in (before, after))
    went = old.statements if old else ()
    if loss.slot == BOUNDARY:
        if new:
            unseen = not after.is_complete or any(held.is_opaque for held in after.grants.values())
            previous = old.row.grant.name if old else None
            statements = lost_between(had, has, had.statements)
            yield replace(loss, statements=statements, unknown=unseen, previous=previous)
        return
    new_denies = tuple(s for s in (new.statements if new else ()) if not (s.allows or s in went))
    if old is None and not new_denies:
        return
    loss = replace(
        loss,
        statements=lost_between(had, has, had.statements if new_denies else went),
        unknown=new is None and old is not None and old.is_opaque,
        denies=tuple(deny for deny in went if not deny.allows and deny not in has.statements),
    )
    if new is None or loss.statements:
        yield loss
    elif new_denies:
        yield replace(loss, denies=(), new_denies=new_denies)
