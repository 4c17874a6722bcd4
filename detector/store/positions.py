"""Queries on how far each source has read, who reads which shard, and the watermark."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy import Connection

from detector.sources.position import LEASE_SECONDS, Position
from detector.store.bulk import BulkUpsert, overwriting
from detector.store.database import lock
from detector.store.schema import positions, replicas, watermark
from detector.util.durations import MINUTE

TRAIL_FILE_DELAY = 15 * MINUTE
DEAD_AFTER = 5 * MINUTE
"""No page waits for a shard that has stood still this long."""
# A source reports at least once a long poll. After this much silence it is falling behind.
_REPORTS_WITHIN = 30


class Shard(NamedTuple):
    """How far one shard, partition or queue has been read."""

    source: str
    caught_up_at: float
    advanced_at: float
    is_behind: bool
    has_trail_files: bool

    def is_dead(self, clock: float) -> bool:
        return clock >= self.advanced_at + DEAD_AFTER


class Watermarks(NamedTuple):
    now: int
    """Every shard has been read up to here."""
    live: int
    """So has every shard that is not dead."""


# These run every few seconds, and building one costs more than running it.
_AMONG_SHARDS = sa.and_(
    positions.c.source == sa.bindparam("of_source"),
    positions.c.shard.in_(sa.bindparam("shards", expanding=True)),
)
_OF_SHARDS = sa.select(positions).where(_AMONG_SHARDS)
_UNFINISHED = sa.select(*(positions.c[name] for name in Shard._fields)).where(
    positions.c.source.in_(sa.bindparam("sources", expanding=True)), ~positions.c.is_finished
)
_TO_LEASE = (
    sa.select(positions)
    .where(positions.c.source == sa.bindparam("source"), ~positions.c.is_finished)
    .order_by(positions.c.shard)
)
_LEASES = sa.select(replicas).where(replicas.c.source == sa.bindparam("source"))
_WATERMARKS = sa.select(watermark)
_TO_NOW, _TO_LIVE = (sa.bindparam(name, type_=sa.BigInteger) for name in ("to_now", "to_live"))
_ADVANCE = watermark.update().values(
    now=sa.case((watermark.c.now < _TO_NOW, _TO_NOW), else_=watermark.c.now),
    live=sa.case((watermark.c.live < _TO_LIVE, _TO_LIVE), else_=watermark.c.live),
)
_SAVE = BulkUpsert(
    positions, overwriting(*(column.name for column in positions.c if not column.primary_key))
)
_RENEW = BulkUpsert(replicas, overwriting("alive_until"))


def load_positions(connection: Connection, source: str) -> dict[str, Position]:
    rows = connection.execute(sa.select(positions).where(positions.c.source == source))
    return {row.shard: _position(row) for row in rows}


def register_shards(
    connection: Connection, source: str, cursors: Mapping[str, str | None], clock: float
) -> dict[str, Position]:
    """Adds the shards that are new, as behind, and drops those that are gone."""
    lock(connection, f"positions {source}")
    known = load_positions(connection, source)
    if gone := known.keys() - cursors.keys():
        connection.execute(positions.delete().where(_AMONG_SHARDS), _among(source, gone))
    unread = {"caught_up_at": 0, "is_behind": True, "is_finished": False, "has_trail_files": False}
    if new := [{"shard": key, "cursor": at} for key, at in cursors.items() if key not in known]:
        insert = positions.insert().values(source=source, advanced_at=clock, updated_at=clock)
        connection.execute(insert.values(lag=0, **unread), new)
    return load_positions(connection, source)


def save_positions(
    connection: Connection, source: str, reached: Iterable[Position], clock: float
) -> None:
    """Saves positions. They only advance, so a replica that has lost its shard does no harm."""
    by_shard = {position.shard: position for position in reached}
    if not by_shard:
        return
    lock(connection, f"positions {source}")
    stored = connection.execute(_OF_SHARDS, _among(source, by_shard)).all()
    _SAVE.run(connection, (_moved(old, by_shard[old.shard], clock) for old in stored))


def _moved(old: sa.Row[Any], new: Position, clock: float) -> tuple[Any, ...]:
    """The row of a shard after a new report of its position."""
    cursor = _further(old.cursor, new.cursor)
    caught_up_at = min(max(old.caught_up_at, new.caught_up_at or 0), clock)
    has_advanced = cursor != old.cursor or caught_up_at > old.caught_up_at
    row = old._asdict() | {
        "cursor": cursor,
        "caught_up_at": caught_up_at,
        "advanced_at": clock if has_advanced else old.advanced_at,
        "is_behind": new.behind,
        "is_finished": old.is_finished or new.finished,
        "has_trail_files": old.has_trail_files or new.trail_files,
        "lag": new.lag,
        "updated_at": clock,
    }
    return tuple(row.values())


def discount_downtime(connection: Connection, source: str, seconds: float, clock: float) -> None:
    """Keeps the last `seconds` from counting against the shards that were alive before them."""
    lock(connection, f"positions {source}")
    later = positions.c.advanced_at + seconds
    were_alive = positions.update().where(positions.c.source == source, later > clock - DEAD_AFTER)
    connection.execute(were_alive.values(advanced_at=sa.case((later < clock, later), else_=clock)))


def lease_shards(
    connection: Connection, source: str, replica: str, clock: float
) -> dict[str, Position]:
    """Renews this replica's lease, and returns its fair share of the unfinished shards."""
    lock(connection, f"positions {source}")
    _RENEW.run(connection, [(source, replica, clock + LEASE_SECONDS)])
    leases = connection.execute(_LEASES, {"source": source}).all()
    alive = {lease.id for lease in leases if lease.alive_until >= clock}
    if len(alive) < len(leases):
        expired = (replicas.c.source == source, replicas.c.alive_until < clock)
        connection.execute(replicas.delete().where(*expired))

    rows = connection.execute(_TO_LEASE, {"source": source}).all()
    held = [row.shard for row in rows if row.owner == replica]
    free = [row.shard for row in rows if row.owner not in alive]
    share = set([*held, *free][: math.ceil(len(rows) / len(alive))])
    for moving, owner in ((set(held) - share, None), (share - set(held), replica)):
        if moving:
            update = positions.update().where(_AMONG_SHARDS).values(owner=owner)
            connection.execute(update, _among(source, moving))
    return {row.shard: _position(row) for row in rows if row.shard in share}


def end_leases(connection: Connection, replica: str | None = None) -> None:
    """Ends the leases of one replica, or of all."""
    connection.execute(
        replicas.delete().where(sa.true() if replica is None else replicas.c.id == replica)
    )


def current_watermarks(connection: Connection) -> Watermarks:
    return Watermarks._make(connection.execute(_WATERMARKS).one())


def unfinished_shards(connection: Connection, sources: Collection[str]) -> list[Shard]:
    rows = connection.execute(_UNFINISHED, {"sources": list(sources)}).all()
    return list(map(Shard._make, rows))


def complete_up_to(shards: Sequence[Shard], delays: Mapping[str, float]) -> int:
    """The time up to which every shard is complete, given each source's delay."""
    if {shard.source for shard in shards} != delays.keys():
        return 0
    reached = (
        shard.caught_up_at - max(delays[shard.source], TRAIL_FILE_DELAY * shard.has_trail_files)
        for shard in shards
    )
    return int(min(reached, default=0))


def advance_watermark(connection: Connection, now: int, live: int = 0) -> None:
    """Moves each watermark forward, if it is behind the time given."""
    connection.execute(_ADVANCE, {"to_now": now, "to_live": max(now, live)})


def source_lags(connection: Connection, clock: float) -> dict[str, float]:
    """The lag that each source last reported, plus the time for which it has not reported."""
    lags: dict[str, float] = {}
    for row in connection.execute(sa.select(positions).where(~positions.c.is_finished)):
        silence = clock - row.updated_at
        lag = row.lag + (silence if silence > _REPORTS_WITHIN else 0)
        lags[row.source] = max(lag, lags.get(row.source, 0))
    return lags


def _position(row: sa.Row[Any]) -> Position:
    return Position(row.shard, row.cursor, row.caught_up_at or None, finished=row.is_finished)


def _among(source: str, shards: Collection[str]) -> dict[str, Any]:
    """The parameters of `_AMONG_SHARDS`."""
    return {"of_source": source, "shards": list(shards)}


def _further(old: str | None, new: str | None) -> str | None:
    """The later of two cursors if both are numbers, and else the new one."""
    if old and new and old.isdecimal() and new.isdecimal():
        return max(old, new, key=int)
    return new or old
