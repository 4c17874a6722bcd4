"""When a drill last went the whole way in each account."""

import sqlalchemy as sa
from sqlalchemy import Connection

from detector.store.bulk import BulkUpsert
from detector.store.schema import drills, storable

_KEEPING_NEWER = BulkUpsert(
    drills, "succeeded_at = excluded.succeeded_at WHERE excluded.succeeded_at > stored.succeeded_at"
)


def save_success(connection: Connection, account: str, at: float) -> None:
    _KEEPING_NEWER.run(connection, [(storable(account), at)])


def last_successes(connection: Connection) -> dict[str, float]:
    return dict(connection.execute(sa.select(drills.c.account, drills.c.succeeded_at)).all())
