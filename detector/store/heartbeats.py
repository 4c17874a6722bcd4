"""When the forwarder of each account and region was last heard from."""

from collections.abc import Iterable

import sqlalchemy as sa
from sqlalchemy import Connection

from detector.decoding.outcomes import Heartbeat
from detector.store.schema import heartbeats, storable
from detector.store.upserts import BulkUpsert, overwriting

_KEEPING_NEWER = BulkUpsert(heartbeats, overwriting("time") + " WHERE excluded.time > stored.time")


def save_heartbeats(connection: Connection, heard: Iterable[Heartbeat], clock: float) -> None:
    newest_last = sorted(heard, key=lambda each: each.time)
    rows = ((storable(e.account), storable(e.region), min(e.time, int(clock))) for e in newest_last)
    _KEEPING_NEWER.run(connection, rows)


def list_heartbeats(connection: Connection) -> list[Heartbeat]:
    return [Heartbeat(*row) for row in connection.execute(sa.select(heartbeats))]


def delete_heartbeats(connection: Connection, before: float) -> None:
    connection.execute(heartbeats.delete().where(heartbeats.c.time < before))
