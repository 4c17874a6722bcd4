"""When the forwarder of each account and region was last heard from."""

from collections.abc import Iterable

import sqlalchemy as sa
from sqlalchemy import Connection

from detector.decoding.outcomes import Heartbeat
from detector.store.database import upsert
from detector.store.schema import heartbeats


def save_heartbeats(connection: Connection, heard: Iterable[Heartbeat], clock: float) -> None:
    in_lock_order = sorted(heard, key=lambda each: (each.account, each.region, each.time))
    newest = {(each.account, each.region): min(each.time, int(clock)) for each in in_lock_order}
    if not newest:
        return
    insert = upsert(connection, heartbeats)
    statement = insert.on_conflict_do_update(
        index_elements=["account", "region"],
        set_={"time": insert.excluded.time},
        where=insert.excluded.time > heartbeats.c.time,
    )
    rows = [{"account": key[0], "region": key[1], "time": time} for key, time in newest.items()]
    connection.execute(statement, rows)


def list_heartbeats(connection: Connection) -> list[Heartbeat]:
    return [Heartbeat(*row) for row in connection.execute(sa.select(heartbeats))]


def delete_heartbeats(connection: Connection, before: float) -> None:
    connection.execute(heartbeats.delete().where(heartbeats.c.time < before))
