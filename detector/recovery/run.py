"""The run that made a loss, and what the ledger says came before and after it."""

from collections.abc import Container, Iterable, Iterator
from functools import cache, cached_property
from itertools import chain
from typing import NamedTuple

from msgspec.structs import replace

from detector.access.grants import BOOKKEEPING, GrantKind
from detector.access.holdings import BOUNDARY, SNAPSHOT, policy_document
from detector.access.ledger import EXISTENCE, FOREVER, Ledger, LedgerRow
from detector.access.losses import SNAPSHOT_ACTION, AccessLoss
from detector.cloudtrail.event import Event
from detector.cloudtrail.subjects import SubjectKey, subject_key
from detector.recovery.baseline import Baseline, Known
from detector.recovery.state import (
    DEFAULT_VERSION,
    SHARED,
    Grant,
    Slot,
    State,
    by_slot,
    is_unseen,
    statements_given,
)
from detector.util.durations import MINUTE

# How far one run of a tool is taken to reach on either side of a removal.
ONE_RUN = 15 * MINUTE
# Some tools take a new session for each call, so calls this close are of one run too.
_ONE_BURST = 2 * MINUTE
_UNSEEN_POLICIES = Grant(GrantKind.INLINE)


class Taken(NamedTuple):
    row: LedgerRow
    grant: Grant
    """What the row removed or overwrote."""


class Run:
    """The changes that a loss's caller made around it, to the holders that the loss concerns."""

    def __init__(
        self, ledger: Ledger, key: SubjectKey, loss: AccessLoss, subjects: Iterable[str]
    ) -> None:
        self._ledger, self._key, self._loss = ledger, key, loss
        self.state_at = cache(lambda time, subject: state_at(ledger, key, time, [subject]))
        self.subjects = self._concerned(subjects)

    @cached_property
    def rows(self) -> list[LedgerRow]:
        """The run's changes, oldest first."""
        event = self._loss.event
        near = self._rows_between(event.time - ONE_RUN, event.time + ONE_RUN)
        own = [row for row in near if row.event.caller == event.caller]
        earlier = _chained(event, reversed([row for row in own if row.time < event.time]))
        later = _chained(event, (row for row in own if row.time >= event.time))
        return [*reversed(earlier), *later]

    @cached_property
    def later(self) -> list[LedgerRow]:
        """Everyone's changes from the second of the loss on, oldest first."""
        return self._rows_between(self._loss.time, FOREVER)

    def later_losses(self) -> Iterator[int]:
        """The seconds in which a later change removed or overwrote a grant, or set a boundary."""
        for subject, event, grant in self.later:
            had = grant.slot in self._ledger.slots(self.key_of(subject), event.time - 1)
            may_take = (had or grant.slot == BOUNDARY) and grant.kind not in BOOKKEEPING
            if may_take and event.id not in self.event_ids:
                yield event.time

    def baseline(self, successors: dict[str, str]) -> Baseline:
        """What was held before the loss. `successors` maps each new role to the deleted one."""
        known = {
            subject: replace(self._known(subject), succeeds=successors.get(subject))
            for subject in self.subjects
        }
        return Baseline(known)

    def includes(self, loss: AccessLoss) -> bool:
        """Whether a later loss has this one's baseline, as the run only removed in between."""
        between = (row for row in self.later if row.time < loss.time)
        return (
            loss.time >= self._loss.time
            and loss.event.id in self.event_ids
            and all(not row.grant.puts and row.event.id in self.event_ids for row in between)
        )

    @cached_property
    def event_ids(self) -> set[str]:
        return {self._loss.event.id, *(row.event.id for row in self.rows)}

    @cached_property
    def taken(self) -> list[Taken]:
        """What the run removed or overwrote, each as it was at its first such change."""
        found: dict[tuple[str, Slot], Taken] = {}
        for row in self.rows:
            slot, key = row.grant.slot, self.key_of(row.subject)
            if row.grant.kind in BOOKKEEPING or (key.subject, slot) in found:
                continue
            had = self.state_at(row.time - 1, row.subject).grants(row.subject).get(slot)
            # A removal proves that a grant was there, but a boundary's succeeds without one.
            may_be_idle = slot == BOUNDARY and _is_complete(self._ledger.slots(key, row.time - 1))
            if had or not (row.grant.puts or may_be_idle):
                found[key.subject, slot] = Taken(row, had or Grant(row.grant.kind, row.grant.name))
        return list(found.values())

    @cached_property
    def guards(self) -> list[Taken]:
        """The boundaries that the run took or changed, and the grants that may have had a Deny."""
        return list(filter(self._is_guard, self.taken))

    def held(self, subject: str) -> dict[Slot, Grant]:
        """What a holder had just before the loss, with all that the run took from it."""
        key = self.key_of(subject)
        own = [taken for taken in self.taken if subject_key(taken.row.subject) == key.subject]
        removed = by_slot(grant for row, grant in own if not row.grant.puts)
        guards = by_slot(taken.grant for taken in own if taken in self.guards)
        return removed | _grants_in(self._ledger, key, self._last_intact(key)) | guards

    def knows_all_of(self, subject: str) -> bool:
        """Whether the ledger saw the holder created, or in an IAM snapshot, before the loss."""
        key = self.key_of(subject)
        return _is_complete(self._ledger.slots(key, self._last_intact(key)))

    def key_of(self, subject: str) -> SubjectKey:
        return SubjectKey.of(self._key.account, subject, self._key.region)

    def _holders_of(self, subject: str) -> list[str]:
        """The subject, and all who have had access through it since the run may have begun."""
        found = [subject_key(subject)]
        for shared in found:
            if shared.startswith(SHARED):
                rows = self._ledger.holders(self.key_of(shared), self._loss.time - ONE_RUN, FOREVER)
                found += dict.fromkeys(subject_key(row.subject) for row in rows)
        return found

    def _concerned(self, subjects: Iterable[str]) -> list[str]:
        """The subjects and their holders, with every group and policy that those have had."""
        start = self._loss.time - ONE_RUN
        found = dict.fromkeys(chain.from_iterable(map(self._holders_of, subjects)))
        unread = list(found)
        while unread:
            self._ledger.prefetch(keys := [self.key_of(name) for name in unread], start)
            rows = [row for key in keys for row in self._ledger.slots(key, start).values()]
            rows += [row for key in keys for row in self._ledger.rows(key, start, FOREVER)]
            links = (subject_key(row.grant.link) for row in rows if row.grant.link)
            unread = [link for link in dict.fromkeys(links) if link not in found]
            found |= dict.fromkeys(unread)
        return list(found)

    def _rows_between(self, start: int, end: int) -> list[LedgerRow]:
        keys = map(self.key_of, self.subjects)
        rows = (row for key in keys for row in self._ledger.rows(key, start, end))
        return sorted(rows, key=lambda row: row.time)

    def _is_guard(self, taken: Taken) -> bool:
        """Whether the change took or replaced a boundary, or may have taken a Deny."""
        (subject, event, _), had = taken
        before, after = (self.state_at(event.time - ago, subject) for ago in (1, 0))
        left = after.grants(subject).get(had.slot)
        kept = statements_given(after.grants, left) if left else ()
        # `restore` can read a managed policy or a group that the ledger has never seen.
        lifts = any(
            (not statement.allows or (is_unseen(statement) and had.link)) and statement not in kept
            for statement in statements_given(before.grants, had)
        )
        return had != left and (lifts or had.slot == BOUNDARY)

    def _last_intact(self, key: SubjectKey) -> int:
        """The second before the loss, or before the run deleted the holder if that came first."""
        time = self._loss.time - 1
        latest = self._ledger.slots(key, time).get(EXISTENCE)
        is_deleted = latest and latest.is_deletion and latest.event.id in self.event_ids
        return latest.time - 1 if latest and is_deleted else time

    def _known(self, subject: str) -> Known:
        key, held = self.key_of(subject), self.held(subject)
        time = self._last_intact(key)
        since = list(self._ledger.rows(key, time + 1, FOREVER))
        edits = [row for row in since if row.event.action == "iam:UpdateAssumeRolePolicy"]
        trusts = [row.grant.document for row in edits if row.event.id in self.event_ids]
        known = Known(_in_order(held), trust_left=trusts[-1] if trusts else None)
        if self.knows_all_of(subject) or any(row.is_creation for row in since):
            return replace(known, is_complete=True)
        added = by_slot(
            Grant(row.grant.kind, row.grant.name)
            for row in since
            # A snapshot only shows what may have been there, and a boundary may replace another.
            if row.event.action != SNAPSHOT_ACTION and row.grant.slot not in (BOUNDARY, *held)
        )
        return replace(known, added=_in_order(added))


def state_at(ledger: Ledger, near: SubjectKey, time: int, subjects: Iterable[str]) -> State:
    """The subjects' grants, with the groups and policies that they link, in `near`'s place."""
    holders: dict[str, dict[Slot, Grant] | None] = {}
    unread = list(map(subject_key, subjects))
    for subject in unread:
        if subject in holders:
            continue
        key = SubjectKey.of(near.account, subject, near.region)
        slots = ledger.slots(key, time)
        grants = _grants_in(ledger, key, time)
        if subject.startswith("group/") and not _is_complete(slots):
            grants[_UNSEEN_POLICIES.slot] = _UNSEEN_POLICIES
        holders[subject] = None if EXISTENCE in slots and slots[EXISTENCE].is_deletion else grants
        unread += filter(None, (grant.link for grant in grants.values()))
    return State(near.account, holders)


def _grants_in(ledger: Ledger, key: SubjectKey, time: int) -> dict[Slot, Grant]:
    grants = by_slot(row.grant for row in ledger.slots(key, time).values())
    if default := grants.get(DEFAULT_VERSION):
        grants[DEFAULT_VERSION] = replace(default, document=policy_document(ledger, key, time))
    return grants


def _in_order(grants: dict[Slot, Grant]) -> tuple[Grant, ...]:
    """The grants but for a policy's versions, in an order that is the same in `scan` and `run`."""
    return tuple(grants[slot] for slot in sorted(grants) if slot[0] is not GrantKind.VERSION)


def _is_complete(slots: Container[Slot]) -> bool:
    return SNAPSHOT in slots or EXISTENCE in slots


def _chained(start: Event, rows: Iterable[LedgerRow]) -> list[LedgerRow]:
    """The rows, nearest first, that are of `start`'s session or follow closely on one that is."""
    linked, last = [], start
    for row in rows:
        is_same_session = start.session is not None and row.event.session == start.session
        if is_same_session or abs(row.time - last.time) <= _ONE_BURST:
            linked.append(row)
            last = row.event
    return linked
