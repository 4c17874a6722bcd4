"""Timelines and the ledger in memory, for input that is read once."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from operator import attrgetter
from typing import Any

from detector.access.attempt_log import AttemptedCall, AttemptLog
from detector.access.denials import DeniedCall, count_denials
from detector.access.holdings import link_of
from detector.access.ledger import FOREVER, History, Ledger, LedgerRow
from detector.cloudtrail.subjects import SubjectKey
from detector.correlation.fold import Rules, State, by_second
from detector.correlation.incident import Incident, assign_ids
from detector.correlation.screening import rules_to_fold
from detector.correlation.subject import Subject
from detector.correlation.verdict import conclude, in_report_order
from detector.correlation.witness import Witness
from detector.rules.entry import (
    Entry,
    TimelineEntry,
    decode_entry,
    denials_among,
    encode_entry,
    once_each,
)
from detector.usage.calls import Calls, Usage

_NO_ATTEMPTS = AttemptLog(())
_TIME = attrgetter("event.time")


class Timelines(Ledger):
    """A ledger that holds entries encoded, at a third of their size as objects."""

    def __init__(self, *, keeps_usage: bool = True) -> None:
        super().__init__()
        self.all_usage = Usage()
        self._keeps_usage = keeps_usage
        self._encoded: defaultdict[SubjectKey, list[bytes]] = defaultdict(list)
        self._changed: set[SubjectKey] = set()
        self._linked: defaultdict[SubjectKey, set[SubjectKey]] = defaultdict(set)
        self._attempted: defaultdict[str, list[bytes]] = defaultdict(list)
        self._attempts_of = lru_cache(maxsize=1024)(self._decode_attempts)
        self._entries = lru_cache(maxsize=256)(self._decode_entries)

    def add(self, entries: Iterable[TimelineEntry]) -> None:
        for key, entry in entries:
            self._encoded[key].append(body := encode_entry(entry))
            if entry.denial and self._keeps_usage:
                count_denials(self.all_usage, denials_among(key, [entry]))
            if entry.matches or entry.grants or entry.denial:
                self._changed.add(key)
            if entry.attempt:
                for topic, _ in AttemptedCall(entry.event, entry.attempt).filings(key.account):
                    self._attempted[topic].append(body)
            for grant in entry.grants:
                if link := link_of(key, grant):
                    self._linked[link].add(key)
        if self._histories or self._links:  # It has been read since the last entries came.
            self._start_afresh()

    def merge(self, other: "Timelines") -> None:
        for key, bodies in other._encoded.items():
            self._encoded[key] += bodies
        for topic, bodies in other._attempted.items():
            self._attempted[topic] += bodies
        for key, holders in other._linked.items():
            self._linked[key] |= holders
        self._changed |= other._changed
        self.all_usage.merge(other.all_usage)
        self._start_afresh()

    def __getstate__(self) -> tuple[Any, ...]:
        return self._encoded, self._changed, self._linked, self._attempted, self.all_usage

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        Timelines.__init__(self)
        self._encoded, self._changed, self._linked, self._attempted, self.all_usage = state

    def __iter__(self) -> Iterator[tuple[SubjectKey, list[Entry]]]:
        return ((key, self._entries(key)) for key in self._encoded)

    def incidents(self, rules: Rules, now: int, since: int = 0) -> list[Incident]:
        """Every incident, oldest first. Entries from before `since` open none."""
        found: list[Incident] = []
        for key in sorted(self._changed, key=str):
            timeline, subject = self._entries(key), Subject(self, key, rules.values(), since)
            if chosen := rules_to_fold(subject, timeline, rules):
                state = State()
                Witness(state, chosen, subject, -1, list(by_second(timeline))).finish(now)
                found += conclude(state, chosen, subject, now).incidents
            self.forget()
        found.sort(key=in_report_order)
        assign_ids(found)
        return found

    def load_history(self, key: SubjectKey, since: int) -> History:
        return History(self._rows(key), -FOREVER)

    def load_holders(self, key: SubjectKey, since: int) -> Iterator[tuple[LedgerRow, int]]:
        for holder in self._linked.get(key, ()):
            for row in (rows := self._rows(holder)):
                if row.grant.puts and link_of(holder, row.grant) == key:
                    times = (other.time for other in rows if other.grant.slot == row.grant.slot)
                    yield row, next((time for time in times if time > row.time), FOREVER)

    def load_attempts(self, topic: str, start: int, end: int) -> AttemptLog:
        return self._attempts_of(topic) if topic in self._attempted else _NO_ATTEMPTS

    def load_usage(self, key: SubjectKey, action: str | None) -> Calls:
        if (calls := self.all_usage.get(key)) is None:
            return {}
        return dict(calls) if action is None else calls.by_action.get(action, {})

    def load_denials(self, key: SubjectKey, start: int, end: int) -> list[DeniedCall]:
        entries = self._entries(key)
        first, last = bisect_left(entries, start, key=_TIME), bisect_right(entries, end, key=_TIME)
        return denials_among(key, entries[first:last])

    def _start_afresh(self) -> None:
        self.forget()
        self._entries.cache_clear()
        self._attempts_of.cache_clear()

    def _rows(self, key: SubjectKey) -> list[LedgerRow]:
        return [row for entry in self._entries(key) for row in entry.ledger_rows()]

    def _decode_entries(self, key: SubjectKey) -> list[Entry]:
        return once_each(map(decode_entry, self._encoded.get(key, ())))

    def _decode_attempts(self, topic: str) -> AttemptLog:
        entries = once_each(map(decode_entry, self._attempted.get(topic, ())))
        calls = (AttemptedCall(entry.event, entry.attempt) for entry in entries if entry.attempt)
        return AttemptLog(calls)
