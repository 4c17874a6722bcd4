"""Appends entries to their timelines, once each, and recomputes the timelines that changed."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from sqlalchemy import Connection

from detector.incidents.recompute import recompute
from detector.incidents.reconcile import Change
from detector.incidents.rulebook import Rulebook, for_open_incidents
from detector.rules.entry import TimelineEntry
from detector.store.rule_versions import versions_by_timeline
from detector.store.timelines import (
    Timeline,
    entry_row,
    insert_entries,
    lock_timelines,
    storage_key,
)
from detector.util.durations import DAY


@dataclass(slots=True)
class Appended:
    changes: list[Change] = field(default_factory=list)
    too_late: int = 0


def append_entries(
    connection: Connection,
    entries: Sequence[TimelineEntry],
    rulebook: Rulebook,
    clock: float,
    now: int = 0,
) -> Appended:
    """`now` is for input that is known to be complete beyond the store's own watermark."""
    appended = Appended()
    if not entries:
        return appended
    locked = lock_timelines(connection, {key for key, _ in entries}, sweep_at=clock + DAY)
    if earlier := {key for key, entry in entries if any("@" in m.rule for m in entry.matches)}:
        pinned = versions_by_timeline(connection, [storage_key(key) for key in earlier])
        entries = [(key, for_open_incidents(e, pinned[storage_key(key)])) for key, e in entries]
    rows = [entry_row(storage_key(key), entry) for key, entry in entries]
    in_time = [row for row in rows if row.time > locked[row.timeline].base]
    appended.too_late = len(rows) - len(in_time)
    # Of two copies of one event, the fuller sorts last and is kept.
    in_time.sort(key=lambda row: (len(row.body), row.body))
    unique = {(row.timeline, row.time, row.event): row for row in in_time}

    changed_from: dict[Timeline, int] = {}
    for key, time, is_denial in insert_entries(connection, list(unique.values()), clock):
        timeline = locked[key]
        if not is_denial or time <= timeline.denials_matter_until:
            changed_from[timeline] = min(time, changed_from.get(timeline, time))
    appended.changes = recompute(connection, changed_from, rulebook, clock, now)
    return appended
