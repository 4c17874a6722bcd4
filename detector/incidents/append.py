"""Appends entries to their timelines and the ledger, and recomputes the timelines they change."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from sqlalchemy import Connection

from detector.access.attempt_log import AttemptedCall
from detector.access.denials import DeniedCall
from detector.access.directory import listings_of_usage
from detector.access.holdings import link_of
from detector.access.ledger import denials_topic, grants_topic, holders_topic
from detector.cloudtrail.subjects import SubjectKey
from detector.correlation.finder import Finder, denial_reach
from detector.correlation.subject import Subject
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
from detector.rules.entry import (
    EntriesByTimeline,
    TimelineEntry,
    by_timeline,
    denials_among,
    once_each,
)
from detector.store.ledger import FoldLedger
from detector.store.ledger_directory import record_listings
from detector.store.ledger_writes import record_attempts, record_grants
from detector.store.rule_versions import versions_by_timeline
from detector.store.set_aside import end_retry, lock_due_entries
from detector.store.timelines import (
    Timeline,
    has_more_entries,
    insert_entries,
    lock_existing,
    lock_timelines,
    outside_accounts,
    storage_key,
)
from detector.store.usage import record_usage
from detector.store.watches import News, mark_stale, save_watches, watchers
from detector.usage.calls import Usage
from detector.util.durations import DAY, MINUTE

# An entry with more after it is folded in the background, together with the others that are late.
REFOLDED_AT_ONCE = 1000
MINUTES_KEPT = 16 * DAY
"""For how long usage has every minute: as long as a denial can be judged again."""


@dataclass(slots=True)
class Appended:
    """What an append changed, how many entries came too late, and whether folds were put off."""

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
    usage: Usage | None = None,
    fold_later: bool = False,
) -> Appended:
    """Appends entries, and merges usage into the store.

    `now` is for input that is known to be complete beyond the store's own watermark.

    With `fold_later`, every timeline that they change is only marked stale.
    """
    if not (entries or usage):
        return Appended()
    given = by_timeline(entries)
    accounts = {key.account for key in (*given, *(usage or ()))}
    lock_accounts(connection, accounts)
    used = record_usage(connection, usage, clock + MINUTES_KEPT) if usage else {}
    record_listings(connection, listings_of_usage(usage or Usage()), clock)
    own = lock_timelines(connection, given, sweep_at=clock + DAY)
    given |= _under_pinned_versions(connection, given)
    in_time, too_late = _split_at_bases(given, own)
    new = insert_entries(connection, in_time, clock)
    # What is too late for its incidents is still history.
    history = {**new, **{key: late + new.get(key, []) for key, late in too_late.items()}}
    record_grants(connection, history, clock)
    record_attempts(connection, new, clock)

    ledger = FoldLedger(connection, accounts)
    changed_from = _own_changes(connection, ledger, new, own, rulebook)
    locked = {timeline.key: timeline for timeline in own.values()}
    readers = watchers(connection, {**_topics(new), **used})
    others = readers.keys() - locked.keys()
    if len(others) <= READERS_AT_ONCE:  # A fold needs the lock of its account.
        others = outside_accounts(connection, others, accounts)
    stale = {key: readers.pop(key) for key in others}
    locked |= {row.key: row for row in lock_existing(connection, readers.keys() - locked.keys())}
    for key in readers.keys() & locked.keys():
        time = max(readers[key], locked[key].base + 1)
        changed_from[key] = min(time, changed_from.get(key, time))
    for key, time in changed_from.items():
        is_late = time < locked[key].checkpoint - MINUTE
        if fold_later or (is_late and has_more_entries(connection, key, time, REFOLDED_AT_ONCE)):
            stale[key] = time
    if stale:
        mark_stale(connection, stale)
    changed = {locked[key]: time for key, time in changed_from.items() if key not in stale}
    changes = recompute(connection, ledger, changed, rulebook, clock, now)
    return Appended(changes, sum(map(len, too_late.values())), bool(stale))


def append_isolating(
    connection: Connection,
    entries: Sequence[TimelineEntry],
    rulebook: Rulebook,
    clock: float,
    usage: Usage | None = None,
) -> tuple[Appended, list[Failure[TimelineEntry]]]:
    """Appends the entries that can be saved. Returns what that did, and the entries that failed."""
    lock_accounts(connection, (key.account for key in (*by_timeline(entries), *(usage or ()))))
    # Usage that cannot be saved is dropped: the next success of its call says as much.
    counted, _ = isolating(
        connection,
        list((usage or {}).items()),
        lambda some: append_entries(connection, [], rulebook, clock, usage=Usage(some)),
    )
    parts, failures = isolating(
        connection, entries, lambda some: append_entries(connection, some, rulebook, clock)
    )
    parts = counted + parts
    changes = [change for part in parts for change in part.changes]
    too_late = sum(part.too_late for part in parts)
    return Appended(changes, too_late, any(part.left_stale for part in parts)), failures


def retry_set_aside(connection: Connection, rulebook: Rulebook, clock: float) -> Recomputed:
    """Appends one batch of the entries that were set aside and are due."""
    due = lock_due_entries(connection, clock, BATCH)
    readable = list(filter(None, due.values()))
    appended, failures = append_isolating(connection, readable, rulebook, clock)
    unsaved = [failure.item for failure in failures]
    failed = {digest for digest, entry in due.items() if entry is None or entry in unsaved}
    end_retry(connection, due.keys() - failed, failed, clock + RETRY_AFTER)
    named = [Failure(key, error) for (key, _), error in failures]
    named += [
        Failure(SubjectKey(None, "unknown"), f"the set-aside entry {digest.hex()} cannot be read")
        for digest, entry in due.items()
        if entry is None
    ]
    return Recomputed(appended.changes, named, has_worked=bool(due))


def _under_pinned_versions(connection: Connection, given: EntriesByTimeline) -> EntriesByTimeline:
    """The entries of the timelines that an earlier version of a rule has matched.

    Such a match stays only if an incident that began under that version is open on the timeline.
    """
    matches = ((key, entry.matches) for key, own in given.items() for entry in own)
    earlier = {key for key, own in matches for match in own if "@" in match.rule}
    if not earlier:
        return {}
    pinned = versions_by_timeline(connection, [storage_key(key) for key in earlier])
    return {
        key: [for_open_incidents(entry, pinned[storage_key(key)]) for entry in given[key]]
        for key in earlier
    }


def _split_at_bases(
    given: EntriesByTimeline, locked: dict[SubjectKey, Timeline]
) -> tuple[EntriesByTimeline, EntriesByTimeline]:
    """One copy of each event: those after their timeline's base, and those too late for it."""
    in_time, too_late = {}, {}
    for key, copies in given.items():
        entries = once_each(copies)
        late = bisect_right(entries, locked[key].base, key=lambda entry: entry.event.time)
        in_time[key] = entries[late:]
        if late:
            too_late[key] = entries[:late]
    return in_time, too_late


def _own_changes(
    connection: Connection,
    ledger: FoldLedger,
    new: EntriesByTimeline,
    locked: dict[SubjectKey, Timeline],
    rulebook: Rulebook,
) -> dict[bytes, int]:
    """The time of each timeline's oldest new entry, less denials that can change nothing."""
    oldest: dict[bytes, int] = {}
    idle: dict[SubjectKey, list[DeniedCall]] = {}
    for key, entries in new.items():
        timeline = locked[key]
        for entry in entries:
            if not entry.denial or entry.event.time <= timeline.denials_matter_until:
                oldest[timeline.key] = entry.event.time
                break  # The fold takes in all that follows.
            idle.setdefault(key, []).extend(denials_among(key, [entry]))
    if not idle:
        return oldest
    rules, read = rulebook.rules.values(), {}
    since = min(denials[0].event.time for denials in idle.values()) - denial_reach(rules) - 1
    ledger.prefetch(idle, since)
    for key, denials in idle.items():
        if Finder(Subject(ledger, key, rules), rules).may_count(denials) or ledger.has_raced:
            oldest[locked[key].key] = denials[0].event.time
        read[locked[key].key] = ledger.take_watches(key)
    save_watches(connection, read)
    return oldest


def _topics(new: EntriesByTimeline) -> News:
    """The new events, by each topic under which a fold may have read them."""
    news = defaultdict(list)
    for key, entries in new.items():
        for entry in entries:
            topics = [denials_topic(key)] if entry.denial else []
            if entry.grants:
                links = filter(None, (link_of(key, grant) for grant in entry.grants))
                topics += [grants_topic(key), *map(holders_topic, links)]
            if entry.attempt:
                filings = AttemptedCall(entry.event, entry.attempt).filings(key.account)
                topics += [topic for topic, _ in filings]
            for topic in topics:
                news[topic].append((entry.event.time, entry.subject))
    return news
