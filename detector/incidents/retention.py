"""Keeps the store bounded: old entries are folded into a timeline's base, and dropped."""

from collections.abc import Sequence

from sqlalchemy import Connection

from detector.access.ledger import denials_topic
from detector.correlation.fold import Rules, by_second
from detector.correlation.signs import SignFinder
from detector.correlation.verdict import settled
from detector.correlation.witness import fold
from detector.incidents.isolation import Failure, isolating
from detector.incidents.recompute import Recomputed
from detector.incidents.reconcile import INCIDENTS_KEPT, Reconciler
from detector.incidents.rulebook import Rulebook
from detector.store import snapshots, timelines
from detector.store.alerts import delete_empty_alerts
from detector.store.database import allow_statements, lock
from detector.store.heartbeats import delete_heartbeats
from detector.store.incidents import delete_ended
from detector.store.ledger import StoredLedger
from detector.store.ledger_writes import delete_old_attempts, delete_old_grants
from detector.store.set_aside import delete_set_aside
from detector.store.silences import delete_silences
from detector.store.timelines import Timeline
from detector.store.watches import delete_old_watches, is_watched
from detector.util.durations import DAY, HOUR

HORIZON = 14 * DAY  # The longest that SQS keeps a message.
DENIAL_HORIZON = DAY
# Longer than any entry whose fold may read them.
_LEDGER_HORIZON = HORIZON + 3 * DAY
SWEEP_BATCH = 50
_LONGEST_DELETE = 45


def sweep_timelines(connection: Connection, rulebook: Rulebook, clock: float) -> Recomputed:
    """Sweeps one batch of timelines."""

    def sweep(some: Sequence[Timeline]) -> None:
        reconciler = Reconciler(connection, [each.key for each in some], rulebook, clock)
        for timeline in some:
            _sweep(connection, timeline, reconciler.rules_for(timeline), rulebook, clock)

    due = timelines.lock_due(connection, "sweep_at", clock, SWEEP_BATCH)
    _, failures = isolating(connection, due, sweep)
    for timeline, _error in failures:
        timelines.save_timelines(connection, [timeline._replace(sweep_at=clock + DAY)])
    named = [Failure(timeline.name, error) for timeline, error in failures]
    return Recomputed([], named, has_worked=bool(due))


def sweep_history(connection: Connection, clock: float) -> None:
    """Deletes old incidents, alerts, silences and heartbeats."""
    allow_statements(connection, _LONGEST_DELETE)
    lock(connection, "alerts")
    delete_ended(connection, clock - INCIDENTS_KEPT)
    delete_empty_alerts(connection)
    delete_silences(connection, clock - INCIDENTS_KEPT)
    delete_heartbeats(connection, clock - HORIZON)
    delete_set_aside(connection, clock - HORIZON, clock)


def sweep_ledger(connection: Connection, clock: float, history: float) -> None:
    """`history` is how long changes are kept."""
    allow_statements(connection, _LONGEST_DELETE)
    delete_old_grants(connection, clock - history)
    delete_old_attempts(connection, clock - _LEDGER_HORIZON)
    delete_old_watches(connection, clock - _LEDGER_HORIZON)


def _sweep(
    connection: Connection, timeline: Timeline, rules: Rules, rulebook: Rulebook, clock: float
) -> None:
    # The fold of a group or a policy reads its holders' denials, for as long as its own entries.
    is_read = is_watched(connection, denials_topic(timeline.name))
    key, denials_before = timeline.key, clock - (_LEDGER_HORIZON if is_read else DENIAL_HORIZON)
    # Denials that changed nothing go without moving the base, which would shut out a late removal.
    timelines.delete_denials(connection, key, timeline.denials_matter_until, denials_before)
    # A loss is judged against the denials of the day before it.
    base, any_kept = timelines.expired_entries(
        connection, key, clock - HORIZON, denials_before, DAY
    )
    if base is not None:
        _advance_base(connection, timeline, rules, rulebook, base)
        timeline = timeline._replace(base=base, checkpoint=max(base, timeline.checkpoint))
    if not any_kept and _holds_nothing(connection, key, rules, clock):
        timelines.delete_timeline(connection, key)
    else:
        pause = 12 * HOUR if any_kept else 7 * DAY
        timelines.save_timelines(connection, [timeline._replace(sweep_at=clock + pause)])


def _advance_base(
    connection: Connection, timeline: Timeline, rules: Rules, rulebook: Rulebook, base: int
) -> None:
    key = timeline.key
    through, state = snapshots.newest_up_to(connection, key, base)
    seconds = list(by_second(timelines.entries_between(connection, key, through, base)))
    finder = SignFinder(StoredLedger(connection), timeline.name, rules, rulebook.rules)
    for _ in fold(state, rules, finder, through, seconds, until=base):
        pass
    snapshots.delete_snapshots(connection, key, base)
    row = snapshots.snapshot_row(key, base, settled(state, rules, base, timeline.now))
    snapshots.insert_snapshots(connection, [row])
    timelines.delete_entries(connection, key, base)


def _holds_nothing(connection: Connection, key: bytes, rules: Rules, clock: float) -> bool:
    if timelines.has_incidents(connection, key):
        return False
    _, state = snapshots.newest_up_to(connection, key, int(clock))
    for rule, tracker in state.tracked(rules):
        tracker.elapse(rule, int(clock - HORIZON))
    return all(tracker.is_blank() for _, tracker in state.tracked(rules))
