"""When a drill last went the whole way in each account, and what each receiver has had of one."""

import sqlalchemy as sa
from sqlalchemy import Connection

from detector.store.database import upsert
from detector.store.deliveries import DeliveryState, decode_state
from detector.store.schema import deliveries, drills


def save_success(connection: Connection, account: str, at: float) -> None:
    insert = upsert(connection, drills).values(account=account, succeeded_at=at)
    connection.execute(
        insert.on_conflict_do_update(
            index_elements=["account"], set_={"succeeded_at": at}, where=drills.c.succeeded_at < at
        )
    )


def last_successes(connection: Connection) -> dict[str, float]:
    return dict(connection.execute(sa.select(drills.c.account, drills.c.succeeded_at)).all())


def deliveries_of(connection: Connection, alert: str) -> dict[str, tuple[int, DeliveryState]]:
    """By receiver, the attempts since its last success, and what it was told."""
    rows = connection.execute(sa.select(deliveries).where(deliveries.c.alert == alert))
    return {row.receiver: (row.attempts, decode_state(alert, row.told)) for row in rows}
