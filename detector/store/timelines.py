"""Queries on timelines and their entries."""

import hashlib
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy import Connection

from detector.cloudtrail.event import Event
from detector.cloudtrail.subjects import SubjectKey
from detector.rules.entry import EntriesByTimeline, Entry, decode_entry, encode_entry
from detector.store.bulk import KEYS, BulkUpsert, select_among
from detector.store.schema import (
    BEFORE_ALL,
    entries,
    incidents,
    snapshots,
    stale,
    storable,
    timelines,
    watches,
)

AMONG_KEYS = timelines.c.key.in_(KEYS)


class Timeline(NamedTuple):
    """A row of `timelines`, locked by this transaction."""

    key: bytes
    account: str | None
    subject: str
    base: int = BEFORE_ALL
    checkpoint: int = BEFORE_ALL
    now: int = 0
    due_at: int | None = None
    denials_matter_until: int = 0
    sweep_at: float = 0
    region: str | None = None
    opens_at: int | None = None

    @property
    def name(self) -> SubjectKey:
        return SubjectKey(self.account, self.subject, self.region)


def digest_of(text: str, size: int = 16) -> bytes:
    return hashlib.blake2b(text.encode(), digest_size=size).digest()


@lru_cache(maxsize=16384)
def storage_key(key: SubjectKey) -> bytes:
    """The digest under which a subject's timeline and ledger rows are stored."""
    return digest_of(str(key))


def event_key(event: Event) -> bytes:
    return digest_of(event.id, 12)


_CREATE = BulkUpsert(timelines)


def lock_timelines(
    connection: Connection, keys: Collection[SubjectKey], sweep_at: float
) -> dict[SubjectKey, Timeline]:
    """Locks each timeline, and creates those that are new. Lock their accounts first."""
    by_stored = {storage_key(key): key for key in keys}
    locked = {by_stored[row.key]: row for row in lock_existing(connection, by_stored)}
    new = {key: _blank(key, sweep_at) for key in keys if key not in locked}
    _CREATE.run(connection, new.values())
    return locked | new


def _blank(key: SubjectKey, sweep_at: float) -> Timeline:
    account, subject, region = map(storable, key)
    return Timeline(storage_key(key), account, subject or "", sweep_at=sweep_at, region=region)


_LOCK_EXISTING = sa.select(timelines).where(AMONG_KEYS).order_by(timelines.c.key).with_for_update()
_SAVED = ("base", "checkpoint", "now", "due_at", "opens_at", "denials_matter_until", "sweep_at")
_SAVE = timelines.update().where(timelines.c.key == sa.bindparam("saved"))


def lock_existing(connection: Connection, keys: Collection[bytes]) -> list[Timeline]:
    """Locks the timelines that exist. Every writer goes in key order, so none can deadlock."""
    return list(map(Timeline._make, select_among(connection, _LOCK_EXISTING, keys)))


def outside_accounts(
    connection: Connection, keys: Collection[bytes], accounts: Collection[str | None]
) -> set[bytes]:
    """The timelines, among these, that belong to none of the accounts."""
    query = sa.select(timelines.c.key, timelines.c.account).where(AMONG_KEYS)
    return {
        key for key, account in select_among(connection, query, keys) if account not in accounts
    }


def lock_due(connection: Connection, column: str, time: float, limit: int) -> list[Timeline]:
    """Locks timelines whose `column` has passed, skipping those that another replica holds."""
    query = sa.select(timelines).where(timelines.c[column] <= time).limit(limit)
    return [Timeline(*row) for row in connection.execute(query.with_for_update(skip_locked=True))]


def save_timelines(connection: Connection, changed: Iterable[Timeline]) -> None:
    rows = [{"saved": row.key} | {name: getattr(row, name) for name in _SAVED} for row in changed]
    if rows:
        connection.execute(_SAVE, rows)


def has_incidents(connection: Connection, key: bytes) -> bool:
    return bool(connection.scalar(sa.select(sa.exists().where(incidents.c.timeline == key))))


def delete_timeline(connection: Connection, key: bytes) -> None:
    for table in (snapshots, stale, watches):
        connection.execute(table.delete().where(table.c.timeline == key))
    connection.execute(timelines.delete().where(timelines.c.key == key))


_KEEPING_FULLER = BulkUpsert(
    entries,
    "body = excluded.body "
    "WHERE (length(excluded.body), excluded.body) > (length(stored.body), stored.body)",
    returns_keys=True,
)


def insert_entries(
    connection: Connection, given: EntriesByTimeline, clock: float
) -> EntriesByTimeline:
    """Inserts entries, given one copy of each. Returns, in order, the new and the fuller ones."""
    rows = [
        (*_entry_key(name, entry), entry.denial is not None, clock, encode_entry(entry))
        for name, own in given.items()
        for entry in own
    ]
    written = _KEEPING_FULLER.run(connection, rows)
    if len(written) == len(rows):
        return given
    keys = set(map(tuple, written))
    return {
        name: [entry for entry in own if _entry_key(name, entry) in keys]
        for name, own in given.items()
    }


def _entry_key(name: SubjectKey, entry: Entry) -> tuple[bytes, int, bytes]:
    return storage_key(name), entry.event.time, event_key(entry.event)


_AFTER_CHECKPOINT = sa.and_(
    entries.c.timeline == timelines.c.key, entries.c.time > timelines.c.checkpoint
)
_TAILS = (
    sa.select(timelines.c.key, entries.c.time, entries.c.is_denial, entries.c.body)
    .join(entries, _AFTER_CHECKPOINT)
    .where(AMONG_KEYS)
    .order_by(timelines.c.key, entries.c.time)
)


def tails(connection: Connection, keys: Collection[bytes]) -> dict[bytes, list[Any]]:
    """The time, `is_denial` and body of the entries after each timeline's checkpoint."""
    found: dict[bytes, list[Any]] = {key: [] for key in keys}
    for key, *row in select_among(connection, _TAILS, keys):
        found[key].append(row)
    return found


_BETWEEN = (
    sa.select(entries.c.body)
    .where(entries.c.timeline == sa.bindparam("key"))
    .where(entries.c.time > sa.bindparam("after"), entries.c.time <= sa.bindparam("until"))
    .order_by(entries.c.time)
)
_DENIALS_BETWEEN = _BETWEEN.where(entries.c.is_denial)


def entries_between(
    connection: Connection, key: bytes, after: int, until: int, *, denials_only: bool = False
) -> Iterator[Entry]:
    """The timeline's entries after one second and up to another, oldest first."""
    query = _DENIALS_BETWEEN if denials_only else _BETWEEN
    bodies = connection.scalars(query, {"key": key, "after": after, "until": until})
    return map(decode_entry, bodies.all())


def has_more_entries(connection: Connection, key: bytes, since: int, count: int) -> bool:
    """Whether over `count` entries are dated at or after `since`."""
    later = sa.select(entries.c.time).where(entries.c.timeline == key, entries.c.time >= since)
    return connection.scalar(later.offset(count).limit(1)) is not None


def expired_entries(
    connection: Connection, timeline: Timeline, before: float
) -> tuple[int, int | None]:
    """The times of the last expired entry, or else the base, and of the first entry to keep."""
    own = entries.c.timeline == timeline.key, entries.c.time > timeline.base
    first = sa.select(sa.func.min(entries.c.time)).where(*own, ~_older_than(before))
    first_kept = connection.scalar(first)
    older = sa.true() if first_kept is None else entries.c.time < first_kept
    last = connection.scalar(sa.select(sa.func.max(entries.c.time)).where(*own, older))
    return timeline.base if last is None else last, first_kept


def first_denial(connection: Connection, key: bytes, after: int) -> int | None:
    """The time of the timeline's first denial after a time, if it has one."""
    own = entries.c.timeline == key, entries.c.is_denial, entries.c.time > after
    first: int | None = connection.scalar(sa.select(sa.func.min(entries.c.time)).where(*own))
    return first


def delete_denials(
    connection: Connection, key: bytes, after: int, until: int, clock: float
) -> None:
    """Deletes the denials of a period, except those dated or stored after `clock`."""
    own = entries.c.timeline == key, entries.c.is_denial, _older_than(clock)
    connection.execute(entries.delete().where(*own, entries.c.time.between(after + 1, until)))


def delete_changes(connection: Connection, key: bytes, until: int) -> None:
    """Deletes the entries up to that time that are not denials."""
    own = entries.c.timeline == key, ~entries.c.is_denial
    connection.execute(entries.delete().where(*own, entries.c.time <= until))


def _older_than(cutoff: float) -> sa.ColumnElement[bool]:
    return sa.and_(entries.c.time < cutoff, entries.c.stored_at < cutoff)
