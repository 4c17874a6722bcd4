"""Queries on what each timeline's fold has read from the ledger."""

from bisect import bisect_left
from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa
from sqlalchemy import Connection

from detector.access.ledger import FOREVER
from detector.store.database import select_among
from detector.store.schema import incidents, stale, timelines, watches
from detector.store.timelines import digest_of
from detector.store.upserts import BulkUpsert

Read = Mapping[str, tuple[int, int]]
"""The period that was read of each topic."""
_STALE = sa.select(stale).join(timelines, timelines.c.key == stale.c.timeline)
_END_OPEN = watches.update().where(
    watches.c.timeline == sa.bindparam("folded"), watches.c.until == FOREVER
)
_WATCHING = sa.select(watches).where(
    watches.c.topic.in_(sa.bindparam("keys", expanding=True)),
    watches.c.until >= sa.bindparam("earliest"),
)
_WIDENING = BulkUpsert(
    watches,
    "since = CASE WHEN excluded.since < stored.since THEN excluded.since ELSE stored.since END, "
    "until = CASE WHEN excluded.until > stored.until THEN excluded.until ELSE stored.until END, "
    "stored_at = excluded.stored_at",
)
_MARK_STALE = BulkUpsert(stale, "since = excluded.since WHERE excluded.since < stored.since")


def save_watches(connection: Connection, by_timeline: Mapping[bytes, Read], clock: float) -> None:
    """A period only widens, as a fold from a checkpoint does not read again what came before."""
    rows = (
        (timeline, digest_of(topic), since, until, clock)
        for timeline, read in by_timeline.items()
        for topic, (since, until) in read.items()
    )
    _WIDENING.run(connection, rows)


def end_open_watches(connection: Connection, folded_to: Mapping[bytes, int]) -> None:
    """Ends the watches that had no end. A fold that still needs one saves it again."""
    rows = [{"folded": timeline, "until": time} for timeline, time in folded_to.items()]
    connection.execute(_END_OPEN, rows)


def watchers(connection: Connection, times: Mapping[str, list[int]]) -> dict[bytes, int]:
    """The timelines that have read past new events, each with the earliest such event's time."""
    by_digest = {digest_of(topic): sorted(each) for topic, each in times.items()}
    if not by_digest:
        return {}
    earliest = min(each[0] for each in by_digest.values())
    found: dict[bytes, int] = {}
    for watch in select_among(connection, _WATCHING, by_digest, earliest=earliest):
        new = by_digest[watch.topic]
        index = bisect_left(new, watch.since)
        if index < len(new) and new[index] <= watch.until:
            found[watch.timeline] = min(new[index], found.get(watch.timeline, FOREVER))
    return found


def mark_stale(connection: Connection, since: Mapping[bytes, int]) -> None:
    _MARK_STALE.run(connection, since.items())


def first_stale_account(connection: Connection, paging_since: float | None) -> list[str | None]:
    """An account with stale timelines, as a list that is empty if there is none."""
    query = _stale(paging_since).with_only_columns(timelines.c.account)
    return list(connection.scalars(query.limit(1)))


def take_stale(
    connection: Connection, account: str | None, limit: int, paging_since: float | None
) -> dict[bytes, int]:
    """Unmarks some of an account's stale timelines, and returns them with their times."""
    rows = connection.execute(
        _stale(paging_since).where(timelines.c.account == account).limit(limit)
    )
    taken = {row.timeline: row.since for row in rows}
    connection.execute(stale.delete().where(stale.c.timeline.in_(taken)))
    return taken


def _stale(paging_since: float | None) -> sa.Select[Any]:
    if paging_since is None:
        return _STALE
    unalerted = (incidents.c.ended_at.is_(None), incidents.c.alert.is_(None))
    own = (incidents.c.timeline == stale.c.timeline, incidents.c.opened_at <= paging_since)
    return _STALE.where(sa.exists().where(*own, *unalerted))


def is_watched(connection: Connection, topic: str) -> bool:
    return bool(
        connection.scalar(sa.select(sa.exists().where(watches.c.topic == digest_of(topic))))
    )


def delete_old_watches(connection: Connection, before: float) -> None:
    connection.execute(
        watches.delete().where(watches.c.until < before, watches.c.stored_at < before)
    )
