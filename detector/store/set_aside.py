"""Entries that cannot go on their timelines yet: dated in the future, or failing to save."""

import hashlib
from collections.abc import Iterable

import msgspec
import sqlalchemy as sa
from sqlalchemy import Connection

from detector.rules.entry import TimelineEntry
from detector.store.database import upsert
from detector.store.schema import set_aside

_decode = msgspec.msgpack.Decoder(TimelineEntry).decode


def put_aside(
    connection: Connection, entries: Iterable[tuple[TimelineEntry, float]], clock: float
) -> None:
    """Each entry comes with when to try it again."""
    bodies = {msgspec.msgpack.encode(entry): retry_at for entry, retry_at in entries}
    rows = [
        {"digest": hashlib.sha256(body).digest()[:16], "retry_at": retry_at, "body": body}
        for body, retry_at in sorted(bodies.items())
    ]
    if rows:
        insert = upsert(connection, set_aside).values(stored_at=clock)
        connection.execute(insert.on_conflict_do_nothing(), rows)


def lock_due_entries(
    connection: Connection, clock: float, limit: int
) -> dict[bytes, TimelineEntry | None]:
    """By digest, with None for one that cannot be read."""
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
    connection.execute(set_aside.delete().where(set_aside.c.digest.in_(list(saved))))
    again = set_aside.update().where(set_aside.c.digest.in_(list(failed)))
    connection.execute(again.values(retry_at=retry_at))


def retry_now(connection: Connection, clock: float, due_by: float) -> None:
    waiting = set_aside.update().where(set_aside.c.retry_at.between(clock, due_by))
    connection.execute(waiting.values(retry_at=clock))


def count_set_aside(connection: Connection) -> int:
    return connection.execute(sa.select(sa.func.count()).select_from(set_aside)).scalar_one()


def delete_set_aside(connection: Connection, stored_before: float, clock: float) -> None:
    """One that is due stays: it was stored by a clock that was far behind."""
    old = (set_aside.c.stored_at < stored_before, set_aside.c.retry_at > clock)
    connection.execute(set_aside.delete().where(*old))
