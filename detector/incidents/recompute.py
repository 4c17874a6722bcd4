"""Folds timelines from their checkpoints, and stores the incidents that result."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from typing import Any

from sqlalchemy import Connection

from detector.correlation.fold import Rules, State, step
from detector.correlation.shapes.tracker import FOREVER
from detector.correlation.timelines import decode_entry
from detector.correlation.verdict import conclude, settled
from detector.incidents.reconcile import Change, Reconciler
from detector.incidents.rulebook import Rulebook
from detector.store import snapshots
from detector.store.positions import current_watermark
from detector.store.schema import BEFORE_ALL
from detector.store.timelines import Timeline, lock_due, save_timelines, tails

# The cost of one more event is a fold of at most this many, however long the timeline.
ENTRIES_PER_SNAPSHOT = 16
DUE_BATCH = 500


def recompute_due(
    connection: Connection, rulebook: Rulebook, clock: float
) -> tuple[list[Change], bool]:
    """Applies the timers that the watermark has passed. Also says whether more may be due."""
    due = lock_due(connection, "due_at", current_watermark(connection), DUE_BATCH)
    changes = recompute(connection, dict.fromkeys(due, FOREVER), rulebook, clock)
    return changes, len(due) == DUE_BATCH


def recompute(
    connection: Connection,
    changed_from: Mapping[Timeline, int],
    rulebook: Rulebook,
    clock: float,
    now: int = 0,
) -> list[Change]:
    """`changed_from` gives the time of each timeline's oldest new entry."""
    if not changed_from:
        return []
    now = max(now, current_watermark(connection))
    by_key = {timeline.key: timeline for timeline in changed_from}
    late = {each.key: time for each, time in changed_from.items() if time <= each.checkpoint}
    snapshots.rewind(connection, late)
    checkpoints = snapshots.checkpoints(connection, by_key)
    reconciler = Reconciler(connection, by_key, rulebook, clock)
    saved: list[dict[str, Any]] = []
    updated = []
    for key, tail in tails(connection, by_key):
        timeline = by_key[key]
        own_now = max(now, timeline.now)
        rules = reconciler.rules_for(timeline)
        checkpoint, state = checkpoints.get(key) or (BEFORE_ALL, State())
        # Settled incidents are gone from the state, but late denials still count in them.
        earlier = timeline.denials_matter_until
        floor = state.settled_before if earlier == FOREVER else earlier
        for checkpoint in _fold(timeline, state, rules, tail, changed_from[timeline]):
            to_save = settled(state, rules, checkpoint, own_now)
            saved.append(snapshots.snapshot_row(key, checkpoint, to_save))
        verdict = conclude(state, rules, timeline.name, own_now)
        reconciler.compare(timeline, rules, verdict.incidents)
        updated.append(
            timeline._replace(
                checkpoint=checkpoint,
                now=own_now,
                due_at=verdict.due_at,
                denials_matter_until=max(verdict.denials_matter_until, floor),
            )
        )
    snapshots.insert_snapshots(connection, saved)
    save_timelines(connection, updated)
    return reconciler.save()


def _fold(
    timeline: Timeline, state: State, rules: Rules, tail: Iterable[Any], changed_from: int
) -> Iterator[int]:
    """Steps `state` through the tail, and yields the time whenever a snapshot is due."""
    since_snapshot = 0
    for time, group in groupby(tail, key=lambda row: row[1]):
        rows = list(group)
        # These denials changed nothing in the last fold, and nothing before them is new.
        idle = timeline.denials_matter_until < time < changed_from
        second = [decode_entry(body) for _, _, is_denial, body in rows if not (is_denial and idle)]
        if second:
            if since_snapshot >= ENTRIES_PER_SNAPSHOT:
                since_snapshot = 0
                yield time - 1
            step(state, rules, time, second)
        since_snapshot += len(rows)
