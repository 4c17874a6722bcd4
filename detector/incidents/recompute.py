"""Folds timelines from their checkpoints, and stores the incidents that result."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from copy import deepcopy
from itertools import groupby
from typing import Any, NamedTuple

from msgspec.structs import replace
from sqlalchemy import Connection

from detector.access.ledger import FOREVER
from detector.cloudtrail.subjects import SubjectKey
from detector.correlation.fold import Rules, State, end_of_removal_windows
from detector.correlation.screening import rules_to_fold
from detector.correlation.subject import Subject
from detector.correlation.verdict import Verdict, conclude, settled
from detector.correlation.witness import Second, Witness
from detector.incidents.isolation import RETRY_AFTER, Failure, isolating
from detector.incidents.reconcile import Change, Reconciler
from detector.incidents.rulebook import Rulebook
from detector.rules.entry import Entry, decode_entry
from detector.store import snapshots
from detector.store.database import lock
from detector.store.ledger import FoldLedger, StoredLedger, account_lock
from detector.store.positions import current_watermarks
from detector.store.schema import BEFORE_ALL
from detector.store.timelines import Timeline, lock_due, lock_existing, save_timelines, tails
from detector.store.watches import end_open_watches, first_stale_account, save_watches, take_stale
from detector.util.durations import HOUR

# The cost of one more event is a fold of at most this many, however long the timeline.
ENTRIES_PER_SNAPSHOT = 16
BATCH = 500
# A late version of a policy can concern thousands of holders, and no page may wait for them all.
READERS_AT_ONCE = 200
_MOST_SCREENED = 1000


class Recomputed(NamedTuple):
    """The outcome of one batch of background work."""

    changes: list[Change]
    failures: list[Failure[SubjectKey]]
    has_worked: bool
    """The batch had work in it, so there may be more."""


def lock_accounts(connection: Connection, accounts: Iterable[str | None]) -> None:
    """Locks accounts: a fold reads other subjects of its own, and must miss no replica's commit.

    Any fold may read a change of no account, such as an SCP's. So all share the lock of that, and
    only its writer holds it alone.
    """
    names = {account or "" for account in accounts}
    lock(connection, account_lock(None), shared="" not in names)
    lock(connection, *map(account_lock, sorted(names - {""})))


def recompute_due(connection: Connection, rulebook: Rulebook, clock: float) -> Recomputed:
    """Applies one batch of the timers that their watermark has passed."""
    lock_accounts(connection, ())
    now, live = current_watermarks(connection)
    due = lock_due(connection, "opens_at", live, BATCH)
    due = due or lock_due(connection, "due_at", now, BATCH)
    return _recompute_each(connection, dict.fromkeys(due, FOREVER), rulebook, clock, 0)


def recompute_stale(
    connection: Connection,
    rulebook: Rulebook,
    clock: float,
    now: int = 0,
    *,
    paging_since: float | None = None,
) -> Recomputed:
    """Folds one batch of stale timelines.

    With `paging_since`, only those with an incident that has awaited its alert since then.
    """
    if not (accounts := first_stale_account(connection, paging_since)):
        return Recomputed([], [], has_worked=False)
    lock_accounts(connection, accounts)
    since = take_stale(connection, accounts[0], READERS_AT_ONCE, paging_since)
    changed = {row: max(since[row.key], row.base + 1) for row in lock_existing(connection, since)}
    return _recompute_each(connection, changed, rulebook, clock, now)


def _recompute_each(
    connection: Connection,
    changed_from: Mapping[Timeline, int],
    rulebook: Rulebook,
    clock: float,
    now: int,
) -> Recomputed:
    """Folds the timelines. One whose fold fails is left as it is, and falls due again later."""

    def work(some: Iterable[Timeline]) -> list[Change]:
        changed = {timeline: changed_from[timeline] for timeline in some}
        ledger = FoldLedger(connection, {timeline.account for timeline in changed})
        return recompute(connection, ledger, changed, rulebook, clock, now)

    results, failures = isolating(connection, list(changed_from), work)
    for timeline, _ in failures:
        due_at, opens_at = (time + RETRY_AFTER for time in current_watermarks(connection))
        retried = timeline._replace(due_at=due_at, opens_at=opens_at)
        _fold_again(connection, {retried: changed_from[timeline]})
    return Recomputed(
        [change for changes in results for change in changes],
        [Failure(timeline.name, error) for timeline, error in failures],
        has_worked=bool(changed_from),
    )


def _fold_again(connection: Connection, changed_from: Mapping[Timeline, int]) -> None:
    """Saves the timelines, so that their next folds start before these times."""
    # That fold cannot tell which denials are new, so it must pass over none.
    save_timelines(connection, (row._replace(denials_matter_until=FOREVER) for row in changed_from))
    snapshots.rewind(connection, {row.key: time for row, time in changed_from.items()})


def recompute(
    connection: Connection,
    ledger: FoldLedger,
    changed_from: Mapping[Timeline, int],
    rulebook: Rulebook,
    clock: float,
    now: int = 0,
) -> list[Change]:
    """Folds the timelines, and saves their incidents, snapshots, timers and watches.

    `changed_from` gives the time of the oldest new event that each timeline rests on, or FOREVER
    for one that has only a timer due.
    """
    if not changed_from:
        return []
    watermarks = current_watermarks(connection)
    now = max(now, watermarks.now)
    by_key = {timeline.key: timeline for timeline in changed_from}
    late = {row.key: time for row, time in changed_from.items() if time <= row.checkpoint}
    snapshots.rewind(connection, late)
    checkpoints = snapshots.checkpoints(connection, by_key)
    _prefetch(ledger, by_key.values(), checkpoints)
    reconciler = Reconciler(connection, by_key, rulebook, clock)
    saved: list[dict[str, Any]] = []
    updated, read, folded_to = [], {}, {}
    for key, tail in tails(connection, by_key).items():
        timeline = by_key[key]
        own_now, rules = max(now, timeline.now), reconciler.rules_for(timeline)
        checkpoint, state = checkpoints.get(key) or (BEFORE_ALL, State())
        folded_to[key] = tail[-1][0] if tail else checkpoint
        # Settled incidents are gone from the state, but late denials still count in them.
        earlier = timeline.denials_matter_until
        floor = state.settled_before if earlier == FOREVER else earlier
        subject = Subject(ledger, timeline.name, rulebook.rules.values())
        whole = None if key in checkpoints else _to_screen(tail, changed_from[timeline])
        if whole is not None and not rules_to_fold(subject, whole, rules):
            verdict = Verdict([], None, None, end_of_removal_windows(rules, whole))
        else:
            seconds = list(_seconds(timeline, tail, changed_from[timeline]))
            since_snapshot = len(tail) - sum(len(kept) for _, kept in seconds)  # The idle denials.
            spacing = _spacing(state)
            witness = Witness(state, rules, subject, checkpoint, seconds)
            for time, events in witness.run(max(own_now, watermarks.live)):
                if since_snapshot >= spacing and time - 1 > checkpoint:
                    since_snapshot, checkpoint = 0, time - 1
                    final_up_to = _final_up_to(state, rules, checkpoint, own_now)
                    to_save = settled(state, rules, checkpoint, final_up_to)
                    spacing = _spacing(to_save)
                    saved.append(snapshots.snapshot_row(key, checkpoint, to_save))
                since_snapshot += events
                folded_to[key] = max(time, folded_to[key])
            verdict = conclude(state, rules, subject, own_now, watermarks.live, witness.deferred_to)
        read[key] = ledger.take_watches(timeline.name)
        reconciler.compare(timeline, rules, verdict.incidents)
        updated.append(
            timeline._replace(
                checkpoint=checkpoint,
                now=own_now,
                due_at=verdict.due_at,
                opens_at=verdict.opens_at,
                denials_matter_until=max(verdict.denials_matter_until, floor),
            )
        )
    snapshots.insert_snapshots(connection, saved)
    save_timelines(connection, updated)
    if ledger.has_raced:
        # The other replica has committed by the time that the watermark reaches the present.
        again = {
            row._replace(due_at=min(row.due_at or FOREVER, int(clock))): since
            for row in updated
            if (since := changed_from[by_key[row.key]]) != FOREVER
        }
        _fold_again(connection, again)
    end_open_watches(connection, folded_to)
    save_watches(connection, read)
    return reconciler.save()


def _to_screen(tail: list[Any], changed_from: int) -> list[Entry] | None:
    """The entries of a timeline with no snapshot, if it is worth seeing whether it needs a fold.

    With no fold it gets no snapshot, so its old entries are read again each time.
    """
    old = sum(time < changed_from for time, *_ in tail)
    if old > ENTRIES_PER_SNAPSHOT or len(tail) > _MOST_SCREENED:
        return None
    return [decode_entry(body) for *_, body in tail]


def _final_up_to(state: State, rules: Rules, through: int, now: int) -> int:
    """The time up to which the incidents that have ended are final.

    That is past the watermark if no timer stands in between, so a source that is dead does not
    make every ended incident stay in the state.
    """
    if now >= through or not _ended(state):
        return now
    timers = [FOREVER]
    for rule, part in state.of_rules(rules):
        elapsed = deepcopy(replace(part, ended=[]))
        elapsed.elapse(rule, FOREVER)
        for incident in (*part.ended, *elapsed.ended, *elapsed.ongoing()):
            timers.append(incident.visible_from)
            if incident.ended_by_timer:
                timers.append(incident.resolved_at or 0)
    return min(time for time in timers if time > now) - 1


def _spacing(state: State) -> int:
    """Entries until the next snapshot. Large ones come seldom, which keeps their sum linear."""
    return ENTRIES_PER_SNAPSHOT * max(1, _ended(state) // 4)


def _ended(state: State) -> int:
    parts = (*state.trackers.values(), *state.episodes.by_rule.values())
    return sum(len(part.ended) for part in parts)


def _prefetch(
    ledger: StoredLedger, timelines: Iterable[Timeline], checkpoints: dict[bytes, tuple[int, State]]
) -> None:
    """Loads the holders in a few queries, each from the hour of its checkpoint."""
    by_hour = defaultdict(list)
    for timeline in timelines:
        checkpoint = checkpoints[timeline.key][0] if timeline.key in checkpoints else BEFORE_ALL
        by_hour[checkpoint - checkpoint % HOUR].append(timeline.name)
    for since, keys in by_hour.items():
        ledger.prefetch(keys, since)


def _seconds(timeline: Timeline, tail: Iterable[Any], changed_from: int) -> Iterator[Second]:
    """The entries after the checkpoint, a second at a time, less the denials that are idle."""
    for time, rows in groupby(tail, key=lambda row: row[0]):
        # These denials changed nothing in the last fold, and nothing before them is new.
        idle = timeline.denials_matter_until < time < changed_from
        if second := [
            decode_entry(body) for _, is_denial, body in rows if not (is_denial and idle)
        ]:
            yield time, second
