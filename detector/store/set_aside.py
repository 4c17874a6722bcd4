"""Entries that cannot go on their timelines yet: dated in the future, or failing to save."""

import hashlib
from collections.abc import Iterable

import msgspec
import sqlalchemy as sa
from sqlalchemy import Connection

from detector.rules.entry import TimelineEntry
from detector.store.bulk import BulkUpsert
from detector.store.schema import set_aside

_decode = msgspec.msgpack.Decoder(TimelineEntry).decode


def put_aside(
    connection: Connection, entries: Iterable[tuple[TimelineEntry, float]], clock: float
) -> None:
    """Keeps each entry until the time that comes with it, when it is tried again."""
    bodies = ((msgspec.msgpack.encode(entry), retry_at) for entry, retry_at in entries)
    rows = ((hashlib.sha256(body).digest()[:16], at, clock, body) for body, at in bodies)
    BulkUpsert(set_aside).run(connection, rows)


def lock_due_entries(
    connection: Connection, clock: float, limit: int
) -> dict[bytes, TimelineEntry | None]:
    """Locks the entries that are due, and returns them by digest. An unreadable one is None."""
    query = sa.select(set_aside).where(set_aside.c.retry_at <= clock).limit(limit)
    rows = connection.execute(query.with_for_update(skip_locked=True))
    return {row.digest: _entry(row.body) for row in rows}


def _entry(body: bytes) -> TimelineEntry | None:
    try:
        return _decode(body)
    except ValueError:
        return None


def end_retry(
    connection: Connection, saved: Iterable[bytes], failed: Iterable[bytes], retry_at: float
) -> None:
    """Deletes the entries that were saved, and puts off those that failed again."""
    connection.execute(set_aside.delete().where(set_aside.c.digest.in_(list(saved))))
    again = set_aside.update().where(set_aside.c.digest.in_(list(failed)))
    connection.execute(again.values(retry_at=retry_at))


def retry_now(connection: Connection, clock: float, due_by: float) -> None:
    """Makes due at once the entries that would be due by `due_by`."""
    waiting = set_aside.update().where(set_aside.c.retry_at.between(clock, due_by))
    connection.execute(waiting.values(retry_at=clock))


def count_set_aside(connection: Connection) -> int:
    return connection.execute(sa.select(sa.func.count()).select_from(set_aside)).scalar_one()


def delete_set_aside(connection: Connection, stored_before: float, clock: float) -> None:
    """Deletes the old entries. One that is due stays: a clock that was far behind stored it."""
    old = (set_aside.c.stored_at < stored_before, set_aside.c.retry_at > clock)
    connection.execute(set_aside.delete().where(*old))
