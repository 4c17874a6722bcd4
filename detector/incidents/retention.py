"""Keeps the store bounded, without changing what any later fold finds.

Old entries are folded into their timeline's base, and dropped. Whatever a fold from that base would
read is kept: its watches hold on to attempts and to other subjects' denials, and an open incident
to the grants that were in place when it began.
"""

from collections.abc import Sequence

from sqlalchemy import Connection

from detector.access.ledger import FOREVER, denials_topic
from detector.access.losses import change_times
from detector.access.missed import USUAL_WITHIN
from detector.correlation.background import with_background
from detector.correlation.finder import denial_reach
from detector.correlation.fold import Rules, by_second
from detector.correlation.subject import Subject
from detector.correlation.verdict import settled
from detector.correlation.witness import Witness
from detector.incidents.append import MINUTES_KEPT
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
from detector.store.schema import BEFORE_ALL
from detector.store.set_aside import delete_set_aside
from detector.store.silences import delete_silences
from detector.store.timelines import Timeline
from detector.store.usage import tidy_usage
from detector.store.watches import save_watches, trim_watches, watched_since, watched_until
from detector.usage.calls import REMEMBERED_FOR
from detector.util.durations import DAY, HOUR

HORIZON = 14 * DAY  # The longest that SQS keeps a message.
# A denial can follow its loss by a day, and is weighed against those of the day before that.
_LOOKBACK = DAY + USUAL_WITHIN
SWEEP_BATCH = 50
_LONGEST_DELETE = 45


def sweep_timelines(connection: Connection, rulebook: Rulebook, clock: float) -> Recomputed:
    """Sweeps one batch of timelines."""

    def sweep(some: Sequence[Timeline]) -> None:
        reconciler = Reconciler(connection, [timeline.key for timeline in some], rulebook, clock)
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
    """Deletes the changes that are older than `history`, and old attempts."""
    allow_statements(connection, _LONGEST_DELETE)
    delete_old_grants(connection, clock - history, _LOOKBACK)
    delete_old_attempts(connection, clock - HORIZON - _LOOKBACK)


def sweep_usage(connection: Connection, clock: float, history: float) -> bool:
    """Coarsens one batch of old usage. Returns whether there may be more."""
    allow_statements(connection, _LONGEST_DELETE)
    minutes_from = int(clock - MINUTES_KEPT)
    hours_from = minutes_from - REMEMBERED_FOR - DAY
    kept_from = minutes_from, hours_from, min(hours_from, int(clock - history))
    return tidy_usage(connection, clock, kept_from, again_at=clock + 7 * DAY)


def _sweep(
    connection: Connection, timeline: Timeline, rules: Rules, rulebook: Rulebook, clock: float
) -> None:
    """Moves the timeline's base past its expired entries, and deletes it if nothing is left."""
    key, horizon = timeline.key, int(clock - HORIZON)
    _drop_idle_denials(connection, timeline, clock)
    last_expired, first_kept = timelines.expired_entries(connection, timeline, horizon)
    # A base shuts out older events, so it moves no further than there is something to let go of.
    expired_until = min(horizon, (first_kept or FOREVER) - 1)
    base = max(last_expired, min(watched_until(connection, key), expired_until))
    if base > timeline.base and last_expired > BEFORE_ALL:
        _advance_base(connection, timeline, rules, rulebook, base)
        timeline = timeline._replace(base=base, checkpoint=max(base, timeline.checkpoint))
    unwatched = watched_since(connection, denials_topic(timeline.name)) - 1
    lookback = max(_LOOKBACK, denial_reach(rules.values()) + USUAL_WITHIN)
    unread = min(timeline.base, expired_until - lookback, unwatched)
    timelines.delete_denials(connection, key, BEFORE_ALL, unread, clock)
    is_idle = first_kept is None and timelines.first_denial(connection, key, BEFORE_ALL) is None
    if is_idle and _holds_nothing(connection, key, rules, clock):
        timelines.delete_timeline(connection, key)
    else:
        pause = 7 * DAY if is_idle else 12 * HOUR
        timelines.save_timelines(connection, [timeline._replace(sweep_at=clock + pause)])


def _drop_idle_denials(connection: Connection, timeline: Timeline, clock: float) -> None:
    """Deletes early the denials that are far from any change, as they come in floods."""
    after = timeline.denials_matter_until
    first = timelines.first_denial(connection, timeline.key, after)
    until = min(int(clock - _LOOKBACK), watched_since(connection, denials_topic(timeline.name)) - 1)
    if first is None or first > until:
        return
    for change in change_times(
        StoredLedger(connection), timeline.name, first, until + USUAL_WITHIN
    ):
        last = min(until, change - USUAL_WITHIN - 1)
        timelines.delete_denials(connection, timeline.key, after, last, clock - _LOOKBACK)
        after = max(after, change)
    timelines.delete_denials(connection, timeline.key, after, until, clock - _LOOKBACK)


def _advance_base(
    connection: Connection, timeline: Timeline, rules: Rules, rulebook: Rulebook, base: int
) -> None:
    """Folds the entries up to `base` into a snapshot, and deletes the changes among them."""
    key, every_rule = timeline.key, rulebook.rules.values()
    through, state = snapshots.newest_up_to(connection, key, base)
    seconds = list(by_second(timelines.entries_between(connection, key, through, base)))
    subject = Subject(StoredLedger(connection), timeline.name, every_rule)
    Witness(state, rules, subject, through, seconds).finish(until=base)
    snapshots.delete_snapshots(connection, key, base)
    kept = settled(state, rules, base, timeline.now)
    row = snapshots.snapshot_row(key, base, kept)
    snapshots.insert_snapshots(connection, [row])
    timelines.delete_changes(connection, key, base)
    trim_watches(connection, key, base - _LOOKBACK)
    # An open incident reads further back, as for the refused successor of its role. So does the
    # background of any that a later fold will show again.
    ledger = StoredLedger(connection)
    if any(state.episodes.open(rules)):
        Witness(state, rules, Subject(ledger, timeline.name, every_rule), base, [])
    for rule, part in kept.of_rules(rules):
        for incident in (*part.ended, *part.ongoing()):
            with_background(incident, rule, ledger, timeline.name)
    read = ledger.take_watches(timeline.name)
    periods = {topic: (since, min(until, base)) for topic, (since, until) in read.items()}
    save_watches(connection, {key: periods})


def _holds_nothing(connection: Connection, key: bytes, rules: Rules, clock: float) -> bool:
    """Whether the timeline has no incident, and no state that a later event could need."""
    if timelines.has_incidents(connection, key):
        return False
    _, state = snapshots.newest_up_to(connection, key, int(clock))
    for rule, part in state.of_rules(rules):
        part.elapse(rule, int(clock - HORIZON))
    return all(part.is_blank() for _, part in state.of_rules(rules))
