"""Files entries on their timelines, once each, and has those timelines folded again."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import sqlalchemy as sa
from sqlalchemy import Connection

from detector.correlation.timelines import encode_entry
from detector.incidents.recompute import Timeline, recompute
from detector.incidents.reconcile import Change
from detector.incidents.rulebook import Rulebook
from detector.rules.entry import TimelineEntry, TimelineKey
from detector.store.database import upsert
from detector.store.schema import BEFORE_ALL, entries, timelines
from detector.util.durations import DAY


@dataclass(slots=True)
class Appended:
    changes: list[Change] = field(default_factory=list)
    too_late: int = 0


def append_entries(
    connection: Connection,
    filings: Iterable[TimelineEntry],
    rulebook: Rulebook,
    clock: float,
    now: int = 0,
) -> Appended:
    """`now` is for input that is known to be complete beyond the store's own watermark."""
    filings = list(filings)
    if not filings:
        return Appended()
    locked = _lock(connection, {key for key, _ in filings}, clock)
    appended = Appended()
    rows: dict[tuple[bytes, int, str], dict[str, Any]] = {}
    for key, entry in filings:
        timeline, event = locked[storage_key(key)], entry.event
        if event.time <= timeline.base:
            appended.too_late += 1
            continue
        identity, body = (timeline.key, event.time, event.id), encode_entry(entry)
        rival = rows[identity]["body"] if identity in rows else b""
        if (len(body), body) > (len(rival), rival):
            rows[identity] = {
                "timeline": timeline.key,
                "time": event.time,
                "event": hashlib.blake2b(event.id.encode(), digest_size=12).digest(),
                "is_denial": entry.denial is not None,
                "stored_at": clock,
                "body": body,
            }
    changed_from: dict[bytes, int] = {}
    for stored_key, time, is_denial in _insert(connection, list(rows.values())):
        if not is_denial or time <= locked[stored_key].denials_matter_until:
            changed_from[stored_key] = min(time, changed_from.get(stored_key, time))
    changed = {locked[stored_key]: time for stored_key, time in changed_from.items()}
    appended.changes = recompute(connection, changed, rulebook, clock, now)
    return appended


@lru_cache(maxsize=4096)
def storage_key(key: TimelineKey) -> bytes:
    return hashlib.blake2b(f"{key.account or ''} {key.subject}".encode(), digest_size=16).digest()


def _lock(connection: Connection, keys: set[TimelineKey], clock: float) -> dict[bytes, Timeline]:
    """Creates or locks each timeline. Every writer goes in key order, so none can deadlock."""
    rows = [
        {"key": storage_key(key), "account": key.account, "subject": key.subject}
        for key in sorted(keys, key=storage_key)
    ]
    blank = {"base": BEFORE_ALL, "checkpoint": BEFORE_ALL, "now": 0, "denials_matter_until": 0}
    statement = (
        upsert(connection, timelines)
        .values(**blank, sweep_at=clock + DAY)
        .on_conflict_do_update(index_elements=["key"], set_={"base": timelines.c.base})
        .returning(timelines)
    )
    return {row.key: Timeline._make(row) for row in connection.execute(statement, rows)}


def _insert(connection: Connection, rows: list[dict[str, Any]]) -> Iterable[Any]:
    """Yields the entries that are new, or fuller than the stored copy of the same event."""
    if not rows:
        return ()
    insert = upsert(connection, entries)
    new, old = insert.excluded.body, entries.c.body
    fuller = sa.tuple_(sa.func.length(new), new) > sa.tuple_(sa.func.length(old), old)
    statement = insert.on_conflict_do_update(
        index_elements=["timeline", "time", "event"], set_={"body": new}, where=fuller
    ).returning(entries.c.timeline, entries.c.time, entries.c.is_denial)
    return connection.execute(statement, rows).all()
