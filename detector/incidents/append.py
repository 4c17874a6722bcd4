"""Appends entries to their timelines and the ledger, and recomputes the timelines they change."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from sqlalchemy import Connection

from detector.access.ledger import (
    AttemptedCall,
    denials_topic,
    grants_topic,
    holders_topic,
)
from detector.access.losses import change_times
from detector.cloudtrail.subjects import SubjectKey
from detector.correlation.missed import denial_window
from detector.correlation.timelines import encode_entry
from detector.incidents.isolation import RETRY_AFTER, Failure, isolating
from detector.incidents.recompute import (
    BATCH,
    READERS_AT_ONCE,
    Recomputed,
    lock_accounts,
    recompute,
)
from detector.incidents.reconcile import Change
from detector.incidents.rulebook import Rulebook, for_open_incidents
from detector.rules.entry import TimelineEntry
from detector.store.ledger import StoredLedger
from detector.store.ledger_writes import record_attempts, record_grants
from detector.store.rule_versions import versions_by_timeline
from detector.store.set_aside import end_retry, lock_due_entries
from detector.store.timelines import (
    Timeline,
    has_more_entries,
    insert_entries,
    lock_existing,
    lock_timelines,
    storage_key,
)
from detector.store.watches import mark_stale, save_watches, watchers
from detector.util.durations import DAY, MINUTE

# An entry with more after it is folded in the background, together with the others that are late.
REFOLDED_AT_ONCE = 1000


@dataclass(slots=True)
class Appended:
    changes: list[Change] = field(default_factory=list)
    too_late: int = 0
    left_stale: bool = False


def append_entries(
    connection: Connection,
    entries: Sequence[TimelineEntry],
    rulebook: Rulebook,
    clock: float,
    now: int = 0,
    *,
    fold_later: bool = False,
) -> Appended:
    """`now` is for input that is known to be complete beyond the store's own watermark.

    With `fold_later`, every timeline that they change is only marked stale.
    """
    if not entries:
        return Appended()
    lock_accounts(connection, (key.account for key, _ in entries))
    own = lock_timelines(connection, {key for key, _ in entries}, sweep_at=clock + DAY)
    if earlier := {key for key, entry in entries if any("@" in m.rule for m in entry.matches)}:
        pinned = versions_by_timeline(connection, [storage_key(key) for key in earlier])
        entries = [(key, for_open_incidents(e, pinned[storage_key(key)])) for key, e in entries]
    new = insert_entries(
        connection, (e for e in entries if e[1].event.time > own[e[0]].base), clock
    )
    too_late = _once_each(e for e in entries if e[1].event.time <= own[e[0]].base)
    # What is too late for its incidents is still history.
    record_grants(connection, [*new, *too_late], clock)
    record_attempts(connection, new, clock)

    ledger = StoredLedger(connection)
    changed_from = _own_changes(connection, ledger, new, own, rulebook, clock)
    locked = {timeline.key: timeline for timeline in own.values()}
    readers = watchers(connection, _topics(new))
    others = readers.keys() - locked.keys()
    stale = {key: readers.pop(key) for key in others} if len(others) > READERS_AT_ONCE else {}
    locked |= {each.key: each for each in lock_existing(connection, readers.keys() - locked.keys())}
    for key in readers.keys() & locked.keys():
        time = max(readers[key], locked[key].base + 1)
        changed_from[key] = min(time, changed_from.get(key, time))
    stale |= {
        key: time
        for key, time in changed_from.items()
        if fold_later
        or (
            time < locked[key].checkpoint - MINUTE
            and has_more_entries(connection, key, time, REFOLDED_AT_ONCE)
        )
    }
    if stale:
        mark_stale(connection, stale)
    changed = {locked[key]: time for key, time in changed_from.items() if key not in stale}
    changes = recompute(connection, ledger, changed, rulebook, clock, now)
    return Appended(changes, len(too_late), bool(stale))


def append_isolating(
    connection: Connection, entries: Sequence[TimelineEntry], rulebook: Rulebook, clock: float
) -> tuple[Appended, list[Failure[TimelineEntry]]]:
    """Appends the entries that can be saved, and returns the others too."""
    lock_accounts(connection, (key.account for key, _ in entries))
    parts, failures = isolating(
        connection, entries, lambda some: append_entries(connection, some, rulebook, clock)
    )
    changes = [change for part in parts for change in part.changes]
    too_late, left_stale = sum(e.too_late for e in parts), any(e.left_stale for e in parts)
    return Appended(changes, too_late, left_stale), failures


def retry_set_aside(connection: Connection, rulebook: Rulebook, clock: float) -> Recomputed:
    """Appends one batch of the entries that were set aside and are due."""
    due = lock_due_entries(connection, clock, BATCH)
    appended, failures = append_isolating(connection, list(due.values()), rulebook, clock)
    unsaved = [failure.item for failure in failures]
    failed = {digest for digest, entry in due.items() if entry in unsaved}
    end_retry(connection, due.keys() - failed, failed, clock + RETRY_AFTER)
    named = [Failure(key, error) for (key, _), error in failures]
    return Recomputed(appended.changes, named, has_worked=bool(due))


def _once_each(entries: Iterable[TimelineEntry]) -> list[TimelineEntry]:
    """Of two copies of an event, the fuller is kept."""
    fullest_last = sorted(entries, key=lambda each: len(encode_entry(each[1])))
    return list({(e[0], e[1].event.time, e[1].event.id): e for e in fullest_last}.values())


def _own_changes(
    connection: Connection,
    ledger: StoredLedger,
    new: list[TimelineEntry],
    locked: dict[SubjectKey, Timeline],
    rulebook: Rulebook,
    clock: float,
) -> dict[bytes, int]:
    """The time of each timeline's oldest new entry, less denials that can change nothing."""
    times: defaultdict[bytes, list[int]] = defaultdict(list)
    idle: defaultdict[SubjectKey, list[int]] = defaultdict(list)
    for key, entry in new:
        timeline, time = locked[key], entry.event.time
        is_idle = entry.denial and time > timeline.denials_matter_until
        (idle[key] if is_idle else times[timeline.key]).append(time)
    if idle and (window := denial_window(rulebook.rules.values())):
        ledger.prefetch(idle, min(map(min, idle.values())) - window - 1)
        read = {}
        for key, denied in idle.items():
            if change_times(ledger, key, min(denied) - window, max(denied)):
                times[storage_key(key)] += denied
            read[storage_key(key)] = ledger.take_watches(key)
        save_watches(connection, read, clock)
    return {key: min(each) for key, each in times.items()}


def _topics(new: list[TimelineEntry]) -> dict[str, list[int]]:
    """The times of the new events, by each topic under which a fold may have read them."""
    times: defaultdict[str, list[int]] = defaultdict(list)
    denied: defaultdict[SubjectKey, list[int]] = defaultdict(list)
    for key, entry in new:
        time = entry.event.time
        if entry.denial:
            denied[key].append(time)
        elif entry.grants:
            times[grants_topic(key)].append(time)
        for grant in entry.grants:
            if link := grant.link:
                times[holders_topic(SubjectKey.of(key.account, link))].append(time)
        if entry.attempt:
            for topic in AttemptedCall(entry.event, entry.attempt).topics(key.account):
                times[topic].append(time)
    return times | {denials_topic(key): each for key, each in denied.items()}
