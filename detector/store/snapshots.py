"""Saved fold states. A fold starts from the newest one that is older than every new entry."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import msgspec
import sqlalchemy as sa
from isal import isal_zlib
from sqlalchemy import Connection

from detector.correlation.fold import State
from detector.store.bulk import select_among
from detector.store.schema import BEFORE_ALL, snapshots, timelines
from detector.store.timelines import AMONG_KEYS
from detector.util.errors import UserError

STATE_VERSION = 2

AT_CHECKPOINT = sa.and_(
    snapshots.c.timeline == timelines.c.key, snapshots.c.through == timelines.c.checkpoint
)
_CHECKPOINTS = sa.select(snapshots).join(timelines, AT_CHECKPOINT).where(AMONG_KEYS)
_decode = msgspec.msgpack.Decoder(State).decode


def snapshot_row(key: bytes, through: int, state: State) -> dict[str, Any]:
    return {
        "timeline": key,
        "through": through,
        "settled_before": state.settled_before,
        "version": STATE_VERSION,
        # Several rules hold the same documents, so this packs well.
        "state": isal_zlib.compress(msgspec.msgpack.encode(state)),
    }


def insert_snapshots(connection: Connection, rows: Sequence[dict[str, Any]]) -> None:
    if rows:
        connection.execute(snapshots.insert(), rows)


def delete_snapshots(connection: Connection, key: bytes, until: int) -> None:
    own = snapshots.c.timeline == key
    connection.execute(snapshots.delete().where(own, snapshots.c.through <= until))


def checkpoints(connection: Connection, keys: Collection[bytes]) -> dict[bytes, tuple[int, State]]:
    """The newest snapshot of each timeline that has one, with its time."""
    rows = select_among(connection, _CHECKPOINTS, keys)
    return {row.timeline: (row.through, _state(row)) for row in rows}


def newest_up_to(connection: Connection, key: bytes, time: int) -> tuple[int, State]:
    """The timeline's newest snapshot up to a time, with its own time; or else a blank state."""
    query = sa.select(snapshots).where(snapshots.c.timeline == key, snapshots.c.through <= time)
    row = connection.execute(query.order_by(snapshots.c.through.desc()).limit(1)).first()
    return (row.through, _state(row)) if row else (BEFORE_ALL, State())


def rewind(connection: Connection, late: Mapping[bytes, int]) -> None:
    """Drops the snapshots that a late entry has made wrong."""
    if not late:
        return
    rows = [{"late_key": key, "late_time": time} for key, time in late.items()]
    own = snapshots.c.timeline == sa.bindparam("late_key")
    wrong = snapshots.c.through >= sa.bindparam("late_time")
    connection.execute(snapshots.delete().where(own, wrong), rows)
    newest = sa.select(sa.func.coalesce(sa.func.max(snapshots.c.through), BEFORE_ALL)).where(own)
    moved = timelines.update().where(timelines.c.key == sa.bindparam("late_key"))
    keys = [{"late_key": key} for key in late]
    connection.execute(moved.values(checkpoint=newest.scalar_subquery()), keys)


def _state(row: sa.Row[Any]) -> State:
    if row.version != STATE_VERSION:
        raise UserError(
            f"the store holds fold state of version {row.version}, from a later release"
        )
    return _decode(isal_zlib.decompress(row.state))
