"""The questions that the ledger answers, whether it is in memory or in the store."""

from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from operator import attrgetter
from typing import NamedTuple

from msgspec.structs import replace

from detector.access.attempt_log import (
    AttemptedCall,
    AttemptLog,
    aimed_topic,
    creations_topic,
    other_refusals_topic,
    refused_grants_topic,
    unaimed_topic,
)
from detector.access.denials import DeniedCall
from detector.access.edits import EMPTY_POLICY, Edit, edited
from detector.access.grants import (
    CANCELS_DELETION,
    EDITABLE,
    GrantChange,
    GrantKind,
    Slot,
    reset_slot,
)
from detector.cloudtrail.event import Event
from detector.cloudtrail.subjects import SubjectKey, subject_key
from detector.usage.calls import KnownCalls, Use
from detector.usage.history import CallHistory
from detector.usage.minutes import start_of_minute

FOREVER = 2**53
EXISTENCE: Slot = (GrantKind.EXISTENCE, "")
# In a rollout, `tenant-1` is similar to every other tenant.
_MOST_SIMILAR = 5
_WITHIN_A_SECOND = attrgetter("grant.puts", "event.id")
_IN_ORDER = attrgetter("event.time", "event.id")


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
        return self.event.action in CANCELS_DELETION

    @property
    def is_deletion(self) -> bool:
        return self.grant.kind is GrantKind.EXISTENCE and not self.grant.puts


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
            # A key or secret that is waiting for its deletion keeps its policy.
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
    if resets := {row.grant.slot for row in rows if row.grant.kind is GrantKind.ENTRY_RESET}:
        slots = {slot: row for slot, row in slots.items() if reset_slot(slot) not in resets}
    for row in rows:
        if row.grant.puts:
            slots[row.grant.slot] = row
        else:
            slots.pop(row.grant.slot, None)
    return slots


class Ledger(ABC):
    """A read-only view, which notes what each answer rests on so a late event finds its readers."""

    def __init__(self) -> None:
        self._histories: dict[SubjectKey, History] = {}
        self._calls: dict[tuple[SubjectKey, Use], CallHistory] = {}
        self._links: dict[SubjectKey, tuple[int, list[tuple[LedgerRow, int]]]] = {}
        self.remembered: dict[SubjectKey, tuple[int, object]] = {}
        """Each holder's holdings at the last time asked. A role may lose a hundred grants."""

    def slots(self, key: SubjectKey, time: int) -> dict[Slot, LedgerRow]:
        """The row that fills each of the holder's slots at the end of that second."""
        self.watch(grants_topic(key), -1, time)
        return self._history(key, time).at(time)

    def slots_once(self, key: SubjectKey, time: int) -> dict[Slot, LedgerRow]:
        """The slots at a second that may be long ago, without loading the changes since."""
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
        if key not in self._links or start < self._links[key][0]:
            links = self.load_holders(key, start)
            self._links[key] = start, sorted(links, key=lambda at: (at[0].time, at[0].subject))
        return [row for row, until in self._links[key][1] if until > start and row.time <= end]

    def aimed_at(self, key: SubjectKey, start: int, end: int) -> Iterator[AttemptedCall]:
        """The refused writes, by anyone, that would have created the holder or given it a grant."""
        return self._attempts(aimed_topic(key), start, end)

    def unaimed(
        self, account: str | None, caller: str | None, action: str, start: int, end: int
    ) -> Iterator[AttemptedCall]:
        """The caller's denied grants by this action whose records name no holder."""
        topic = unaimed_topic(account, caller, action)
        return self._watched(topic, self.load_attempts(topic, start, end).denied, start, end)

    def refused_grants(
        self, account: str | None, caller: str | None, start: int, end: int
    ) -> Iterator[AttemptedCall]:
        return self._attempts(refused_grants_topic(account, caller), start, end)

    def other_refusals(
        self, account: str | None, caller: str | None, start: int, end: int
    ) -> Iterator[AttemptedCall]:
        """The caller's refused writes that would have granted nothing."""
        return self._attempts(other_refusals_topic(account, caller), start, end)

    def got_through(self, account: str | None, call: AttemptedCall, until: int) -> bool:
        """Whether a refused grant was made after all, by the same action, holder and name."""
        if (key := call.holder_key(account)) is None:
            return False
        event, name = call.event, "" if call.creates else (call.attempt.name or "").lower()
        for _, rows in self._history(key, event.time).between(event.time, until):
            if any(
                row.event.action == event.action and name in ("", row.grant.name.lower())
                for row in rows
            ):
                return True  # No later event can change this answer, so it needs no watch.
        self.watch(grants_topic(key), event.time, until)
        return False

    def creations(
        self, model: SubjectKey, caller: str | None, searches: Iterable[str], start: int, end: int
    ) -> dict[str, Event]:
        """The caller's first try to create each role or policy that is named like `model`.

        Each search gives only its first few, and a narrower one follows if it may have had more.
        """
        topic = creations_topic(model.account, caller, model.subject)
        found: dict[str, Event] = {}
        for search in searches:
            log, first = self.load_attempts(topic, start, end), dict[str, Event]()
            for call in self._watched(topic, log.like(search), start, end, search):
                first.setdefault(subject_key(call.attempt.holder or ""), call.event)
                if len(first) == _MOST_SIMILAR:
                    break
            found |= first
            if len(first) < _MOST_SIMILAR:
                break
        return found

    def created_roles(
        self, account: str | None, caller: str | None, start: int, end: int
    ) -> Iterator[str]:
        """The roles that the caller created in the period, the newest first."""
        calls = list(self._attempts(creations_topic(account, caller, "role/"), start, end))
        return (call.attempt.holder or "" for call in reversed(calls) if not call.event.error_code)

    def usage(self, key: SubjectKey, action: str | None, start: int, end: int) -> KnownCalls:
        """The holder's calls of an action, or of all. The reader may look only at the period."""
        self.watch(usage_topic(key, action), start_of_minute(start), end)
        return self.load_usage(key, action)

    def call_history(self, key: SubjectKey, use: Use, start: int, end: int) -> CallHistory:
        """The outcomes of one call of the holder. The reader may look only at the period."""
        if use.is_whole_service:
            return CallHistory.of_service(use, self.usage(key, None, start, end))
        calls = self.usage(key, use.action, start, end)
        if (key, use) not in self._calls:
            self._calls[key, use] = CallHistory.of(use, calls)
        return self._calls[key, use]

    def denials(self, key: SubjectKey, start: int, end: int) -> list[DeniedCall]:
        self.watch(denials_topic(key), start, end)
        return sorted(self.load_denials(key, start, end), key=_IN_ORDER)

    def forget(self) -> None:
        """Frees what has been loaded."""
        self._histories, self._links, self._calls, self.remembered = {}, {}, {}, {}

    def watch(self, topic: str, start: int, end: int, like: str = "") -> None:  # noqa: B027
        """Notes that the reader depends on a topic's events in the period, or on those whose
        names have a stem `like` this one."""

    def prefetch(self, keys: Collection[SubjectKey], since: int) -> None:  # noqa: B027
        """Loads many holders at once, where that is cheaper."""

    def load_second(self, key: SubjectKey, time: int) -> History:
        """A history that is right at `time`."""
        return self._history(key, time)

    @abstractmethod
    def load_history(self, key: SubjectKey, since: int) -> History: ...

    @abstractmethod
    def load_holders(self, key: SubjectKey, since: int) -> Iterable[tuple[LedgerRow, int]]:
        """The attachments or memberships that lasted past `since`, each with its end."""

    @abstractmethod
    def load_attempts(self, topic: str, start: int, end: int) -> AttemptLog:
        """A log that covers the period, and may hold more."""

    @abstractmethod
    def load_usage(self, key: SubjectKey, action: str | None) -> KnownCalls: ...

    @abstractmethod
    def load_denials(self, key: SubjectKey, start: int, end: int) -> Iterable[DeniedCall]: ...

    def _attempts(self, topic: str, start: int, end: int) -> Iterator[AttemptedCall]:
        return self._watched(topic, self.load_attempts(topic, start, end), start, end)

    def _watched(
        self, topic: str, log: AttemptLog, start: int, end: int, like: str = ""
    ) -> Iterator[AttemptedCall]:
        """The log's calls in the period. A reader that stops early depends on no later ones."""
        for call in log.between(start, end):
            self.watch(topic, start, call.event.time, like)
            yield call
        self.watch(topic, start, end, like)

    def _unloaded(self, keys: Iterable[SubjectKey], since: int) -> list[SubjectKey]:
        """The holders whose loaded histories do not reach back to a time."""
        loaded = self._histories
        return [key for key in keys if key not in loaded or since < loaded[key].since]

    def _history(self, key: SubjectKey, since: int) -> History:
        if key not in self._histories or since < self._histories[key].since:
            self._histories[key] = self.load_history(key, since)
        return self._histories[key]


@lru_cache(maxsize=1024)
def grants_topic(key: SubjectKey) -> str:
    return f"grants {key}"


def holders_topic(key: SubjectKey) -> str:
    return f"holders {key}"


def usage_topic(key: SubjectKey, action: str | None) -> str:
    return f"usage {key} {action}"


def denials_topic(key: SubjectKey) -> str:
    return f"denials {key}"
