"""When the forwarder of each account and region was last heard from."""

from collections.abc import Iterable

import sqlalchemy as sa
from sqlalchemy import Connection

from detector.decoding.outcomes import Heartbeat
from detector.store.bulk import BulkUpsert, overwriting
from detector.store.schema import heartbeats, storable

_KEEPING_NEWER = BulkUpsert(heartbeats, overwriting("time") + " WHERE excluded.time > stored.time")


def save_heartbeats(connection: Connection, heard: Iterable[Heartbeat], clock: float) -> None:
    rows = (
        (storable(beat.account), storable(beat.region), min(beat.time, int(clock)))
        for beat in sorted(heard, key=lambda beat: beat.time)
    )
    _KEEPING_NEWER.run(connection, rows)


def list_heartbeats(connection: Connection) -> list[Heartbeat]:
    return [Heartbeat(*row) for row in connection.execute(sa.select(heartbeats))]


def delete_heartbeats(connection: Connection, before: float) -> None:
    connection.execute(heartbeats.delete().where(heartbeats.c.time < before))
