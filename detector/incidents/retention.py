"""Keeps the store bounded: old entries are folded into a timeline's base, and dropped."""

import sqlalchemy as sa
from sqlalchemy import Connection

from detector.correlation.fold import Rules, by_second, step
from detector.correlation.timelines import decode_entry
from detector.incidents.recompute import Timeline, lock_free_timelines, rules_for
from detector.incidents.reconcile import Reconciler
from detector.incidents.rulebook import Rulebook
from detector.store import snapshots
from detector.store.database import lock
from detector.store.incidents import INCIDENTS_KEPT
from detector.store.schema import (
    alerts,
    deliveries,
    entries,
    heartbeats,
    incidents,
    silences,
    timelines,
)
from detector.store.schema import snapshots as snapshots_table
from detector.util.durations import DAY, HOUR

HORIZON = 14 * DAY  # The longest that SQS keeps a message.
DENIAL_HORIZON = DAY
SWEEP_BATCH = 50


def sweep_timelines(connection: Connection, rulebook: Rulebook, clock: float) -> bool:
    """One bounded step. Says whether more may be waiting."""
    due = lock_free_timelines(connection, timelines.c.sweep_at <= clock, SWEEP_BATCH)
    reconciler = Reconciler(connection, [each.key for each in due], rulebook, clock)
    for timeline in due:
        _sweep(connection, timeline, rules_for(timeline, rulebook, reconciler), clock)
    return len(due) == SWEEP_BATCH


def sweep_history(connection: Connection, clock: float) -> None:
    lock(connection, "alerts")
    long_ago = clock - INCIDENTS_KEPT
    old = sa.select(incidents.c.id).where(incidents.c.ended_at < long_ago)
    connection.execute(
        incidents.delete().where(incidents.c.id.in_(old.with_for_update(skip_locked=True)))
    )
    empty = sa.select(alerts.c.id).where(~sa.exists().where(incidents.c.alert == alerts.c.id))
    connection.execute(deliveries.delete().where(deliveries.c.alert.in_(empty)))
    connection.execute(alerts.delete().where(alerts.c.id.in_(empty)))
    connection.execute(silences.delete().where(silences.c.expires_at < long_ago))
    connection.execute(heartbeats.delete().where(heartbeats.c.time < clock - HORIZON))


def _sweep(connection: Connection, timeline: Timeline, rules: Rules, clock: float) -> None:
    own, row = entries.c.timeline == timeline.key, timelines.c.key == timeline.key
    cutoff = sa.case((entries.c.is_denial, clock - DENIAL_HORIZON), else_=clock - HORIZON)
    expired = sa.and_(entries.c.time < cutoff, entries.c.stored_at < cutoff)
    # Denials that changed nothing go without moving the base, which would shut out a late removal.
    idle = sa.and_(entries.c.is_denial, entries.c.time > timeline.denials_matter_until)
    connection.execute(entries.delete().where(own, idle, expired))

    first_kept = connection.scalar(sa.select(sa.func.min(entries.c.time)).where(own, ~expired))
    older = sa.true() if first_kept is None else entries.c.time < first_kept
    base = connection.scalar(sa.select(sa.func.max(entries.c.time)).where(own, older))
    if base is not None:
        _advance_base(connection, timeline, rules, base)
    if first_kept is None and _holds_nothing(connection, timeline, rules, clock):
        connection.execute(
            snapshots_table.delete().where(snapshots_table.c.timeline == timeline.key)
        )
        connection.execute(timelines.delete().where(row))
    else:
        pause = 7 * DAY if first_kept is None else 12 * HOUR
        connection.execute(timelines.update().where(row).values(sweep_at=clock + pause))


def _advance_base(connection: Connection, timeline: Timeline, rules: Rules, base: int) -> None:
    through, state = snapshots.newest_up_to(connection, timeline.key, base)
    passed = (entries.c.timeline == timeline.key, entries.c.time <= base)
    query = sa.select(entries.c.body).where(*passed, entries.c.time > through)
    bodies = connection.scalars(query.order_by(entries.c.time).execution_options(yield_per=1000))
    for time, second in by_second(map(decode_entry, bodies)):
        step(state, rules, time, second)
    superseded = (snapshots_table.c.timeline == timeline.key, snapshots_table.c.through <= base)
    connection.execute(snapshots_table.delete().where(*superseded))
    snapshot = snapshots.take(timeline.key, base, state, rules, timeline.now)
    connection.execute(snapshots_table.insert(), snapshot)
    connection.execute(entries.delete().where(*passed))
    update = timelines.update().where(timelines.c.key == timeline.key)
    connection.execute(update.values(base=base, checkpoint=max(base, timeline.checkpoint)))


def _holds_nothing(connection: Connection, timeline: Timeline, rules: Rules, clock: float) -> bool:
    if connection.scalar(sa.select(sa.exists().where(incidents.c.timeline == timeline.key))):
        return False
    _, state = snapshots.newest_up_to(connection, timeline.key, int(clock))
    for rule, tracker in state.tracked(rules):
        tracker.elapse(rule, int(clock - HORIZON))
    return all(tracker.is_blank() for _, tracker in state.tracked(rules))
