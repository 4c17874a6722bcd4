"""What the ledger can be asked, whether it is in memory or in the store."""

from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from operator import attrgetter
from typing import NamedTuple

from msgspec.structs import replace

from detector.access.attempts import Attempt
from detector.access.denials import DeniedCall
from detector.access.edits import EMPTY_POLICY, Edit, edited
from detector.access.grants import CANCEL_DELETION, EDITABLE, GrantChange, GrantKind, Slot
from detector.cloudtrail.event import Event
from detector.cloudtrail.subjects import SubjectKey

FOREVER = 2**53
EXISTENCE: Slot = (GrantKind.EXISTENCE, "")
_TIME = attrgetter("event.time")
_WITHIN_A_SECOND = attrgetter("grant.puts", "event.id")


class LedgerRow(NamedTuple):
    """One change to one slot of one holder."""

    subject: str
    event: Event
    grant: GrantChange

    @property
    def time(self) -> int:
        return self.event.time

    @property
    def is_creation(self) -> bool:
        is_there = self.grant.kind is GrantKind.EXISTENCE and self.grant.puts
        return is_there and not self.cancels_deletion

    @property
    def cancels_deletion(self) -> bool:
        return self.event.action == CANCEL_DELETION

    @property
    def is_deletion(self) -> bool:
        return self.grant.kind is GrantKind.EXISTENCE and not self.grant.puts


class AttemptedCall(NamedTuple):
    event: Event
    attempt: Attempt

    def topics(self, account: str | None) -> Iterator[str]:
        """Those under which the ledger keeps it."""
        if self.event.error_code:
            yield refusals_topic(account, self.event.caller)
        if self.attempt.target is not None:
            yield attempts_topic(account, self.event.caller, self.attempt.target)


class History:
    """The slots of one holder at each second from `since` on."""

    def __init__(self, rows: Iterable[LedgerRow], since: int) -> None:
        self.since = since
        by_time: dict[int, list[LedgerRow]] = defaultdict(list)
        has_edits = False
        for row in rows:
            by_time[row.event.time].append(row)
            has_edits = has_edits or row.grant.edit is not None
        self._times = sorted(by_time)
        # A put sorts after a removal of the same second, which reads as a healthy edit.
        self._rows = [sorted(by_time[time], key=_WITHIN_A_SECOND) for time in self._times]
        if has_edits:
            self._rows = list(_with_edited_documents(self._rows))
        self._slots: list[dict[Slot, LedgerRow]] = [{}]

    def at(self, time: int) -> dict[Slot, LedgerRow]:
        """The row that filled each slot, after all the events of that second."""
        index = bisect_right(self._times, time)
        while len(self._slots) <= index:
            self._slots.append(self._after(len(self._slots) - 1))
        return self._slots[index]

    def between(self, start: int, end: int) -> Iterator[tuple[int, list[LedgerRow]]]:
        """Each second with changes, both ends included. A tag changes no access, so it is none."""
        for index in range(bisect_left(self._times, start), bisect_right(self._times, end)):
            if rows := [row for row in self._rows[index] if row.grant.kind is not GrantKind.TAG]:
                yield self._times[index], rows

    def _after(self, index: int) -> dict[Slot, LedgerRow]:
        """The slots after the second at `index`. Those before it must be known."""
        slots = _applied(self._slots[index], self._rows[index])
        if (latest := slots.get(EXISTENCE)) and latest.cancels_deletion:
            # A key that is waiting for its deletion keeps its policy, and can be given another.
            rows = (row for second in self._rows[: index + 1] for row in second)
            kept = [row for row in rows if row.grant.kind is not GrantKind.EXISTENCE]
            return _applied({EXISTENCE: latest}, kept)
        return slots


def _with_edited_documents(seconds: list[list[LedgerRow]]) -> Iterator[list[LedgerRow]]:
    """The rows of each second, with the document that each edit left.

    That rests only on the last whole document and the last edit of each label since, which are
    the rows that the store keeps in place.
    """
    whole: str | None = None
    edits: dict[str, Edit] = {}
    for rows in seconds:
        resolved = []
        for row in _edits_in_order(rows):
            grant = row.grant
            if grant.edit:
                edits[grant.edit.label] = grant.edit
                document = edited(whole, [edits[label] for label in sorted(edits)])
                grant = replace(grant, document=document)
            elif grant.kind in EDITABLE:
                whole, edits = grant.document or (None if grant.puts else EMPTY_POLICY), {}
            resolved.append(row._replace(grant=grant))
        if any(row.is_deletion for row in rows):
            whole, edits = None, {}
        yield resolved


def _edits_in_order(rows: list[LedgerRow]) -> list[LedgerRow]:
    """One second's rows: edits follow a put, but a label is removed before its policy is."""
    whole = [row for row in rows if not row.grant.edit]
    added = [row for row in rows if row.grant.edit and row.grant.edit.adds]
    removed = [row for row in rows if row.grant.edit and not row.grant.edit.adds]
    is_put = any(row.grant.puts for row in whole)
    return [*whole, *removed, *added] if is_put else [*removed, *whole, *added]


def _applied(slots: dict[Slot, LedgerRow], rows: list[LedgerRow]) -> dict[Slot, LedgerRow]:
    existence = [row for row in rows if row.grant.kind is GrantKind.EXISTENCE]
    if existence and not existence[-1].grant.puts:
        return {EXISTENCE: existence[-1]}
    slots = {} if existence else dict(slots)
    for row in rows:
        if row.grant.puts:
            slots[row.grant.slot] = row
        else:
            slots.pop(row.grant.slot, None)
    return slots


class Ledger(ABC):
    """A read-only view. It says what each answer rested on, so a late event finds its readers."""

    def __init__(self) -> None:
        self._histories: dict[SubjectKey, History] = {}

    def slots(self, key: SubjectKey, time: int) -> dict[Slot, LedgerRow]:
        self.watch(grants_topic(key), -1, time)
        return self._history(key, time).at(time)

    def slots_once(self, key: SubjectKey, time: int) -> dict[Slot, LedgerRow]:
        """As `slots`, for a second that may be long ago: the changes since are not loaded."""
        loaded = self._histories.get(key)
        self.watch(grants_topic(key), -1, time)
        return (loaded if loaded and loaded.since <= time else self.load_second(key, time)).at(time)

    def changes(
        self, key: SubjectKey, start: int, end: int
    ) -> Iterator[tuple[int, list[LedgerRow]]]:
        """Each second in which the holder's own slots changed."""
        topic = grants_topic(key)
        for time, rows in self._history(key, start).between(start, end):
            self.watch(topic, start, time)
            yield time, rows
        self.watch(topic, start, end)

    def rows(self, key: SubjectKey, start: int, end: int) -> Iterator[LedgerRow]:
        """The holder's own changes in the period, oldest first."""
        return (row for _, rows in self.changes(key, start, end) for row in rows)

    def holders(self, key: SubjectKey, start: int, end: int) -> list[LedgerRow]:
        """The attachments or memberships of this policy or group in the period, oldest first."""
        self.watch(holders_topic(key), -1, end)
        return sorted(self.load_holders(key, start, end), key=lambda row: (row.time, row.subject))

    def attempts(
        self, account: str | None, caller: str, start: int, end: int, target: str | None
    ) -> Iterator[AttemptedCall]:
        """The caller's attempts with this `Attempt.target`, in time order."""
        topic = attempts_topic(account, caller, target)
        for each in self.load_attempts(topic, start, end):
            self.watch(topic, start, each.event.time)
            yield each
        self.watch(topic, start, end)

    def refusals(
        self, account: str | None, caller: str | None, start: int, end: int
    ) -> Iterator[AttemptedCall]:
        """All that the caller was refused, in time order. It is read only as far as it is used."""
        topic = refusals_topic(account, caller)
        yield from self.load_refusals(topic, start, end)
        # A reader that stopped early has found what it looked for, and more would change nothing.
        self.watch(topic, start, end)

    def denials(self, key: SubjectKey, start: int, end: int) -> list[DeniedCall]:
        self.watch(denials_topic(key), start, end)
        return sorted(self.load_denials(key, start, end), key=lambda e: (e.event.time, e.event.id))

    def forget(self) -> None:
        """Frees what has been loaded."""
        self._histories.clear()

    def watch(self, topic: str, start: int, end: int) -> None:  # noqa: B027
        """Notes that the reader depends on the events of a topic in this period."""

    def prefetch(self, keys: Collection[SubjectKey], since: int) -> None:  # noqa: B027
        """Loads many holders at once, where that is cheaper."""

    def load_second(self, key: SubjectKey, time: int) -> History:
        """A history that is right at `time`."""
        return self._history(key, time)

    @abstractmethod
    def subjects(self, subject: str) -> list[SubjectKey]:
        """The holders of this name, in any account and region."""

    @abstractmethod
    def load_history(self, key: SubjectKey, since: int) -> History: ...

    @abstractmethod
    def load_holders(self, key: SubjectKey, start: int, end: int) -> Iterable[LedgerRow]: ...

    @abstractmethod
    def load_attempts(self, topic: str, start: int, end: int) -> Iterable[AttemptedCall]: ...

    @abstractmethod
    def load_refusals(self, topic: str, start: int, end: int) -> Iterable[AttemptedCall]: ...

    @abstractmethod
    def load_denials(self, key: SubjectKey, start: int, end: int) -> Iterable[DeniedCall]: ...

    def _history(self, key: SubjectKey, since: int) -> History:
        if key not in self._histories or since < self._histories[key].since:
            self._histories[key] = self.load_history(key, since)
        return self._histories[key]


def in_period(calls: list[AttemptedCall], start: int, end: int) -> Iterator[AttemptedCall]:
    """`calls` are in time order."""
    first, last = bisect_left(calls, start, key=_TIME), bisect_right(calls, end, key=_TIME)
    return map(calls.__getitem__, range(first, last))


@lru_cache(maxsize=1024)
def grants_topic(key: SubjectKey) -> str:
    return f"grants {key}"


def holders_topic(key: SubjectKey) -> str:
    return f"holders {key}"


def denials_topic(key: SubjectKey) -> str:
    return f"denials {key}"


def attempts_topic(account: str | None, caller: str | None, target: str | None) -> str:
    return f"attempts {account} {caller} {target}"


def refusals_topic(account: str | None, caller: str | None) -> str:
    return f"refusals {account} {caller}"
