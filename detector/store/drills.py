"""When a drill last went the whole way in each account."""

import sqlalchemy as sa
from sqlalchemy import Connection

from detector.store.database import upsert
from detector.store.schema import drills


def save_success(connection: Connection, account: str, at: float) -> None:
    insert = upsert(connection, drills).values(account=account, succeeded_at=at)
    connection.execute(
        insert.on_conflict_do_update(
            index_elements=["account"], set_={"succeeded_at": at}, where=drills.c.succeeded_at < at
        )
    )


def last_successes(connection: Connection) -> dict[str, float]:
    return dict(connection.execute(sa.select(drills.c.account, drills.c.succeeded_at)).all())
