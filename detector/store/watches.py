"""Queries on what each timeline's fold has read from the ledger."""

from bisect import bisect_left
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

import sqlalchemy as sa
from sqlalchemy import Connection

from detector.access.ledger import FOREVER
from detector.access.names import SimilarNames
from detector.store.bulk import KEYS, BulkUpsert, select_among
from detector.store.schema import incidents, stale, storable, timelines, watches
from detector.store.timelines import digest_of

Read = Mapping[tuple[str, str], tuple[int, int]]
"""The period that was read, by topic and the name that it was searched for, if any."""
News = Mapping[str, list[tuple[int, str]]]
"""By topic, the time of each new event and the subject that it names."""
_STALE = sa.select(stale).join(timelines, timelines.c.key == stale.c.timeline)
_END_OPEN = watches.update().where(
    watches.c.timeline == sa.bindparam("folded"), watches.c.until == FOREVER
)
_WATCHING = sa.select(watches).where(
    watches.c.topic.in_(KEYS),
    watches.c.until >= sa.bindparam("earliest"),
)
_WATCHED = sa.select(watches.c.topic).where(watches.c.topic.in_(KEYS)).distinct()
_WIDENING = BulkUpsert(
    watches,
    "since = CASE WHEN excluded.since < stored.since THEN excluded.since ELSE stored.since END, "
    "until = CASE WHEN excluded.until > stored.until THEN excluded.until ELSE stored.until END",
)
_MARK_STALE = BulkUpsert(stale, "since = excluded.since WHERE excluded.since < stored.since")


def save_watches(connection: Connection, by_timeline: Mapping[bytes, Read]) -> None:
    """Widens the watched periods: a fold from a checkpoint does not read again what came before."""
    rows = (
        (timeline, digest_of(topic), storable(like), since, until)
        for timeline, read in by_timeline.items()
        for (topic, like), (since, until) in read.items()
    )
    _WIDENING.run(connection, rows)


def end_open_watches(connection: Connection, folded_to: Mapping[bytes, int]) -> None:
    """Ends the watches that had no end. A fold that still needs one saves it again."""
    rows = [{"folded": timeline, "until": time} for timeline, time in folded_to.items()]
    connection.execute(_END_OPEN, rows)


def watched_among(connection: Connection, topics: Iterable[str]) -> list[str]:
    """The topics of which some timeline has read any period."""
    by_digest = {digest_of(topic): topic for topic in topics}
    return [by_digest[row.topic] for row in select_among(connection, _WATCHED, by_digest)]


def watchers(connection: Connection, news: News) -> dict[bytes, int]:
    """The timelines that have read past new events, each with the earliest such event's time."""
    by_digest = {digest_of(topic): sorted(events) for topic, events in news.items()}
    if not by_digest:
        return {}

    @cache
    def names_in(topic: bytes) -> SimilarNames:
        return SimilarNames(name for _, name in by_digest[topic])

    @cache
    def times_in(topic: bytes, stem: str) -> list[int]:
        names = set(names_in(topic).like(stem)) if stem else None
        return [time for time, name in by_digest[topic] if names is None or name in names]

    earliest = min(events[0][0] for events in by_digest.values())
    found: dict[bytes, int] = {}
    for watch in select_among(connection, _WATCHING, by_digest, earliest=earliest):
        new = times_in(watch.topic, watch.named_like)
        index = bisect_left(new, watch.since)
        if index < len(new) and new[index] <= watch.until:
            found[watch.timeline] = min(new[index], found.get(watch.timeline, FOREVER))
    return found


def mark_stale(connection: Connection, since: Mapping[bytes, int]) -> None:
    """Has each timeline folded again from its time, in the background."""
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
    """The stale timelines: all, or those with an incident that has awaited an alert since then."""
    if paging_since is None:
        return _STALE
    unalerted = (incidents.c.ended_at.is_(None), incidents.c.alert.is_(None))
    own = (incidents.c.timeline == stale.c.timeline, incidents.c.opened_at <= paging_since)
    return _STALE.where(sa.exists().where(*own, *unalerted))


def watched_since(connection: Connection, topic: str) -> int:
    """The earliest time that any timeline has read of the topic, or FOREVER."""
    query = sa.select(sa.func.min(watches.c.since)).where(watches.c.topic == digest_of(topic))
    since = connection.scalar(query)
    return FOREVER if since is None else since


def watched_until(connection: Connection, timeline: bytes) -> int:
    """The latest time that the timeline has read of any topic."""
    query = sa.select(sa.func.max(watches.c.until)).where(watches.c.timeline == timeline)
    return connection.scalar(query) or 0


def trim_watches(connection: Connection, timeline: bytes, before: int) -> None:
    """Drops what the timeline has read before a time, so that it can expire."""
    own = watches.c.timeline == timeline
    connection.execute(watches.delete().where(own, watches.c.until < before))
    connection.execute(watches.update().where(own, watches.c.since < before).values(since=before))
