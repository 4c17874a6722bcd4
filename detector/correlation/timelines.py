"""Timelines in memory, for input that is read once."""

from collections.abc import Iterable, Iterator

import msgspec

from detector.correlation.fold import (
    Rules,
    State,
    by_second,
    rules_covering,
    rules_that_could_open,
    step,
)
from detector.correlation.incident import Incident, assign_ids
from detector.correlation.verdict import conclude, in_report_order
from detector.rules.entry import Entry, TimelineEntry, TimelineKey

encode_entry = msgspec.msgpack.Encoder().encode
decode_entry = msgspec.msgpack.Decoder(Entry).decode


class Timelines:
    """Holds entries encoded, at a third of their size as objects."""

    def __init__(self) -> None:
        self._encoded: dict[TimelineKey, list[bytes]] = {}
        self._matched: set[TimelineKey] = set()

    def add(self, filings: Iterable[TimelineEntry]) -> None:
        for key, entry in filings:
            self._encoded.setdefault(key, []).append(encode_entry(entry))
            if entry.matches:
                self._matched.add(key)

    def __iter__(self) -> Iterator[tuple[TimelineKey, list[Entry]]]:
        return ((key, self._entries(key)) for key in self._encoded)

    def incidents(self, rules: Rules, now: int) -> list[Incident]:
        """Every incident, oldest first."""
        found: list[Incident] = []
        for key in self._matched:  # Denials alone open nothing.
            timeline = self._entries(key)
            covering = rules_covering(rules_that_could_open(rules, timeline), key)
            if not covering:
                continue
            state = State()
            for time, entries in by_second(timeline):
                step(state, covering, time, entries)
            found += conclude(state, covering, key, now).incidents
        found.sort(key=in_report_order)
        assign_ids(found)
        return found

    def _entries(self, key: TimelineKey) -> list[Entry]:
        """The entries in time order. Of two copies of an event, the fuller is kept."""
        shortest_first = sorted(set(self._encoded[key]), key=lambda body: (len(body), body))
        unique = {
            (entry.event.time, entry.event.id): entry for entry in map(decode_entry, shortest_first)
        }
        return [unique[identity] for identity in sorted(unique)]
