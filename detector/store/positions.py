"""Queries on how far each source has read, who reads which shard, and the watermark."""

import math
from collections.abc import Collection, Iterable, Mapping

import sqlalchemy as sa
from sqlalchemy import Connection

from detector.sources.position import LEASE_SECONDS, Position
from detector.store.database import lock, upsert
from detector.store.schema import positions, replicas, watermark
from detector.util.durations import MINUTE

TRAIL_FILE_DELAY = 15 * MINUTE
# A source reports at least once a long poll. After this much silence it is falling behind.
_REPORTS_WITHIN = 30


def load_positions(connection: Connection, source: str) -> dict[str, Position]:
    rows = connection.execute(sa.select(positions).where(positions.c.source == source))
    return {
        row.shard: Position(
            row.shard, row.cursor, row.caught_up_at or None, finished=row.is_finished
        )
        for row in rows
    }


def register_shards(
    connection: Connection, source: str, cursors: Mapping[str, str | None], clock: float
) -> dict[str, Position]:
    """Adds the shards that are new, as behind, and drops those that are gone."""
    lock(connection, f"positions {source}")
    known = load_positions(connection, source)
    if gone := known.keys() - cursors.keys():
        connection.execute(positions.delete().where(_of(source, gone)))
    unread = {"caught_up_at": 0, "is_behind": True, "is_finished": False, "has_trail_files": False}
    rows = [
        {
            "source": source,
            "shard": shard,
            "cursor": cursor,
            "lag": 0,
            "updated_at": clock,
            **unread,
        }
        for shard, cursor in cursors.items()
        if shard not in known
    ]
    if rows:
        connection.execute(positions.insert(), rows)
    return load_positions(connection, source)


def save_positions(
    connection: Connection, source: str, reached: Iterable[Position], clock: float
) -> None:
    """Saves positions. They only advance, so a replica that has lost its shard does no harm."""
    by_shard = {position.shard: position for position in reached}
    if not by_shard:
        return
    lock(connection, f"positions {source}")
    rows = []
    for old in connection.execute(sa.select(positions).where(_of(source, by_shard))):
        new = by_shard[old.shard]
        rows.append(
            {
                "saved_shard": old.shard,
                "cursor": _further(old.cursor, new.cursor),
                "caught_up_at": max(old.caught_up_at, new.caught_up_at or 0),
                "is_behind": new.behind,
                "is_finished": old.is_finished or new.finished,
                "has_trail_files": old.has_trail_files or new.trail_files,
                "lag": new.lag,
                "updated_at": clock,
            }
        )
    if rows:
        own = (positions.c.source == source, positions.c.shard == sa.bindparam("saved_shard"))
        connection.execute(positions.update().where(*own), rows)


def assume_behind(connection: Connection, source: str) -> None:
    """Marks a source as behind at a start, when nothing is known of what has arrived."""
    lock(connection, f"positions {source}")
    connection.execute(
        positions.update().where(positions.c.source == source).values(is_behind=True)
    )


def lease_shards(
    connection: Connection, source: str, replica: str, shards: Collection[str], clock: float
) -> set[str]:
    """Renews this replica's lease, and returns its fair share of `shards`."""
    lock(connection, f"positions {source}")
    peers = replicas.c.source == source
    connection.execute(replicas.delete().where(peers, replicas.c.alive_until < clock))
    renewed = {"alive_until": clock + LEASE_SECONDS}
    insert = upsert(connection, replicas).values(source=source, id=replica, **renewed)
    connection.execute(insert.on_conflict_do_update(index_elements=["source", "id"], set_=renewed))
    alive = set(connection.scalars(sa.select(replicas.c.id).where(peers)))

    query = sa.select(positions.c.shard, positions.c.owner).where(_of(source, shards))
    owners = connection.execute(query.order_by(positions.c.shard)).all()
    held = [shard for shard, owner in owners if owner == replica]
    free = [shard for shard, owner in owners if owner not in alive]
    share = set([*held, *free][: math.ceil(len(owners) / len(alive))])
    for moving, owner in ((set(held) - share, None), (share - set(held), replica)):
        if moving:
            connection.execute(positions.update().where(_of(source, moving)).values(owner=owner))
    return share


def end_leases(connection: Connection, replica: str | None = None) -> None:
    """Ends the leases of one replica, or of all."""
    connection.execute(
        replicas.delete().where(sa.true() if replica is None else replicas.c.id == replica)
    )


def current_watermark(connection: Connection) -> int:
    now: int = connection.execute(sa.select(watermark.c.now)).scalar_one()
    return now


def advance_watermark(connection: Connection, delays: Mapping[str, float]) -> float:
    """Moves the watermark to where every shard is complete, given each source's delay.

    Returns the moment up to which even the shards that are behind have been read.
    """
    rows = connection.execute(sa.select(positions).where(positions.c.source.in_(delays))).all()
    live = [row for row in rows if not row.is_finished]
    if live and {row.source for row in live} == delays.keys():
        complete = int(
            min(
                row.caught_up_at - max(delays[row.source], TRAIL_FILE_DELAY * row.has_trail_files)
                for row in live
            )
        )
        connection.execute(
            watermark.update().where(watermark.c.now < complete).values(now=complete)
        )
    return float(min((row.caught_up_at for row in live if row.is_behind), default=math.inf))


def source_lags(connection: Connection, clock: float) -> dict[str, float]:
    """The lag that each source last reported, plus the time for which it has not reported."""
    lags: dict[str, float] = {}
    for row in connection.execute(sa.select(positions).where(~positions.c.is_finished)):
        silence = clock - row.updated_at
        lag = row.lag + (silence if silence > _REPORTS_WITHIN else 0)
        lags[row.source] = max(lag, lags.get(row.source, 0))
    return lags


def _of(source: str, shards: Collection[str]) -> sa.ColumnElement[bool]:
    return sa.and_(positions.c.source == source, positions.c.shard.in_(list(shards)))


def _further(old: str | None, new: str | None) -> str | None:
    if old and new and old.isdecimal() and new.isdecimal():
        return max(old, new, key=int)
    return new or old
