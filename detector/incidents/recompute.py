"""Folds timelines from their checkpoints, and stores the incidents that result."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy import Connection

from detector.correlation.fold import Rules, State, rules_covering, step
from detector.correlation.shapes.tracker import FOREVER
from detector.correlation.timelines import decode_entry
from detector.correlation.verdict import conclude
from detector.incidents.reconcile import Change, Reconciler
from detector.incidents.rulebook import Rulebook
from detector.store import snapshots
from detector.store.positions import current_watermark
from detector.store.schema import entries, timelines
from detector.store.schema import snapshots as snapshots_table

# The cost of one more event is a fold of at most this many, however long the timeline.
ENTRIES_PER_SNAPSHOT = 16
DUE_BATCH = 500


class Timeline(NamedTuple):
    """A row of `timelines`, locked by this transaction."""

    key: bytes
    account: str | None
    subject: str
    base: int
    checkpoint: int
    now: int
    due_at: int | None
    denials_matter_until: int
    sweep_at: float


def lock_free_timelines(
    connection: Connection, condition: sa.ColumnElement[bool], limit: int
) -> list[Timeline]:
    """Passes over those that another replica holds, so it never waits and cannot deadlock."""
    query = sa.select(timelines).where(condition).limit(limit).with_for_update(skip_locked=True)
    return [Timeline(*row) for row in connection.execute(query)]


def recompute_due(
    connection: Connection, rulebook: Rulebook, clock: float
) -> tuple[list[Change], bool]:
    """Opens and ends what the passing of time has. Also says whether more may be due."""
    due = lock_free_timelines(
        connection, timelines.c.due_at <= current_watermark(connection), DUE_BATCH
    )
    return recompute(connection, dict.fromkeys(due, FOREVER), rulebook, clock), len(
        due
    ) == DUE_BATCH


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
    states = snapshots.checkpoints(connection, by_key)
    reconciler = Reconciler(connection, by_key, rulebook, clock)

    saved: list[dict[str, Any]] = []
    updates = []
    for key, tail in _tails(connection, list(by_key)):
        timeline = by_key[key]
        own_now = max(now, timeline.now)
        rules = rules_for(timeline, rulebook, reconciler)
        state = states.get(key) or State()
        settled_before = state.settled_before
        taken = list(_fold(timeline, state, rules, tail, changed_from[timeline], own_now))
        verdict = conclude(state, rules, timeline.account, own_now)
        reconciler.compare(key, rules, verdict.incidents, timeline.base)
        saved += taken
        # Incidents that have been settled are gone from the state, but late denials count in them.
        earlier = timeline.denials_matter_until
        floor = settled_before if earlier == FOREVER else earlier
        updates.append(
            {
                "folded_key": key,
                "new_checkpoint": taken[-1]["through"] if taken else None,
                "now": own_now,
                "due_at": verdict.due_at,
                "denials_matter_until": max(verdict.denials_matter_until, floor),
            }
        )
    if saved:
        connection.execute(snapshots_table.insert(), saved)
    moved = sa.func.coalesce(
        sa.bindparam("new_checkpoint", type_=sa.BigInteger), timelines.c.checkpoint
    )
    update = timelines.update().where(timelines.c.key == sa.bindparam("folded_key"))
    connection.execute(update.values(checkpoint=moved), updates)
    return reconciler.save()


def rules_for(timeline: Timeline, rulebook: Rulebook, reconciler: Reconciler) -> Rules:
    covering = rules_covering(rulebook.rules, timeline.account, timeline.subject)
    return {**covering, **reconciler.rules_of_open_incidents(timeline.key)}


def _tails(connection: Connection, keys: list[bytes]) -> Iterator[tuple[bytes, Iterable[Any]]]:
    """The entries after each checkpoint, streamed: a tail can be a day's denials."""
    after_checkpoint = sa.and_(
        entries.c.timeline == timelines.c.key, entries.c.time > timelines.c.checkpoint
    )
    query = (
        sa.select(timelines.c.key, entries.c.time, entries.c.is_denial, entries.c.body)
        .join(entries, after_checkpoint)
        .where(timelines.c.key.in_(keys))
        .order_by(timelines.c.key, entries.c.time)
    )
    without_tail = set(keys)
    with connection.execute(query.execution_options(yield_per=1000)) as rows:
        for key, tail in groupby(rows, key=lambda row: row[0]):
            without_tail.remove(key)
            yield key, tail
    yield from ((key, ()) for key in without_tail)


def _fold(
    timeline: Timeline, state: State, rules: Rules, tail: Iterable[Any], changed_from: int, now: int
) -> Iterator[dict[str, Any]]:
    """Steps `state` through the tail, yielding snapshots on the way."""
    since_snapshot = 0
    for time, group in groupby(tail, key=lambda row: row[1]):
        rows = list(group)
        # These denials changed nothing in the last fold, and nothing before them is new.
        idle = timeline.denials_matter_until < time < changed_from
        second = [decode_entry(body) for _, _, is_denial, body in rows if not (is_denial and idle)]
        if second:
            if since_snapshot >= ENTRIES_PER_SNAPSHOT:
                since_snapshot = 0
                yield snapshots.take(timeline.key, time - 1, state, rules, now)
            step(state, rules, time, second)
        since_snapshot += len(rows)
