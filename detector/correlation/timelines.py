"""Timelines and the ledger in memory, for input that is read once."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

from detector.access.denials import DeniedCall
from detector.access.holdings import link_of
from detector.access.ledger import FOREVER, AttemptedCall, History, Ledger, LedgerRow, in_period
from detector.cloudtrail.subjects import SubjectKey
from detector.correlation.fold import Rules, State, by_second
from detector.correlation.incident import Incident, assign_ids
from detector.correlation.screening import rules_to_fold
from detector.correlation.signs import SignFinder
from detector.correlation.verdict import conclude, in_report_order
from detector.correlation.witness import fold
from detector.rules.entry import Entry, TimelineEntry, decode_entry, encode_entry, once_each


class Timelines(Ledger):
    """Holds entries encoded, at a third of their size as objects."""

    def __init__(self) -> None:
        super().__init__()
        self._encoded: defaultdict[SubjectKey, list[bytes]] = defaultdict(list)
        self._changed: set[SubjectKey] = set()
        self._linked: defaultdict[SubjectKey, set[SubjectKey]] = defaultdict(set)
        self._attempted: defaultdict[str, list[bytes]] = defaultdict(list)
        self._attempts = lru_cache(maxsize=1024)(self._decode_attempts)
        self._entries = lru_cache(maxsize=256)(self._decode_entries)

    def add(self, entries: Iterable[TimelineEntry]) -> None:
        for key, entry in entries:
            self._encoded[key].append(body := encode_entry(entry))
            if entry.matches or entry.grants:
                self._changed.add(key)
            if entry.attempt:
                for topic in AttemptedCall(entry.event, entry.attempt).topics(key.account):
                    self._attempted[topic].append(body)
            for grant in entry.grants:
                if link := link_of(key, grant):
                    self._linked[link].add(key)
        if self._histories:  # It has been read since the last entries came.
            self._start_afresh()

    def merge(self, other: "Timelines") -> None:
        for key, bodies in other._encoded.items():
            self._encoded[key] += bodies
        for topic, bodies in other._attempted.items():
            self._attempted[topic] += bodies
        for key, holders in other._linked.items():
            self._linked[key] |= holders
        self._changed |= other._changed
        self._start_afresh()

    def __getstate__(self) -> tuple[Any, ...]:
        return self._encoded, self._changed, self._linked, self._attempted

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        Timelines.__init__(self)
        self._encoded, self._changed, self._linked, self._attempted = state

    def __iter__(self) -> Iterator[tuple[SubjectKey, list[Entry]]]:
        return ((key, self._entries(key)) for key in self._encoded)

    def incidents(self, rules: Rules, now: int, since: int = 0) -> list[Incident]:
        """Every incident, oldest first. Entries from before `since` open none."""
        found: list[Incident] = []
        for key in sorted(self._changed, key=str):  # Denials alone open nothing.
            timeline = self._entries(key)
            if chosen := rules_to_fold(self, key, timeline, rules):
                state, finder = State(), SignFinder(self, key, chosen, rules, since)
                for _ in fold(state, chosen, finder, -1, list(by_second(timeline))):
                    pass
                found += conclude(state, chosen, self, key, now).incidents
            self.forget()
        found.sort(key=in_report_order)
        assign_ids(found)
        return found

    def subjects(self, subject: str) -> list[SubjectKey]:
        return [key for key in self._changed if key.subject == subject and self._rows(key)]

    def load_history(self, key: SubjectKey, since: int) -> History:
        return History(self._rows(key), -FOREVER)

    def load_holders(self, key: SubjectKey, start: int, end: int) -> Iterator[LedgerRow]:
        for holder in self._linked.get(key, ()):
            rows = self._rows(holder)
            for row in rows:
                if row.grant.puts and row.time <= end and link_of(holder, row.grant) == key:
                    later = (
                        e.time for e in rows if e.grant.slot == row.grant.slot and e.time > row.time
                    )
                    if min(later, default=FOREVER) > start:
                        yield row

    def load_attempts(self, topic: str, start: int, end: int) -> Iterator[AttemptedCall]:
        return in_period(self._attempts(topic) if topic in self._attempted else [], start, end)

    load_refusals = load_attempts

    def load_denials(self, key: SubjectKey, start: int, end: int) -> Iterator[DeniedCall]:
        for entry in self._entries(key):
            if entry.denial and start <= entry.event.time <= end:
                yield DeniedCall(key, entry.subject, entry.event, entry.denial)

    def _start_afresh(self) -> None:
        self.forget()
        self._entries.cache_clear()
        self._attempts.cache_clear()

    def _rows(self, key: SubjectKey) -> list[LedgerRow]:
        return [row for entry in self._entries(key) for row in entry.ledger_rows()]

    def _decode_entries(self, key: SubjectKey) -> list[Entry]:
        return once_each(map(decode_entry, self._encoded.get(key, ())))

    def _decode_attempts(self, topic: str) -> list[AttemptedCall]:
        entries = once_each(map(decode_entry, self._attempted.get(topic, ())))
        return [AttemptedCall(each.event, each.attempt) for each in entries if each.attempt]
