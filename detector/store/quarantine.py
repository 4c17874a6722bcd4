"""The newest records that could not be read, kept for whoever has to find out why."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa
from sqlalchemy import Connection

from detector.decoding.outcomes import Rejection
from detector.store.database import lock
from detector.store.schema import quarantine

CAPACITY = 1000


def keep_rejected(
    connection: Connection, source: str, rejections: Sequence[Rejection], clock: float
) -> None:
    if not rejections:
        return
    lock(connection, "quarantine")
    columns = ("place", "reason", "detail", "excerpt")
    rows = [{name: getattr(record, name) for name in columns} for record in rejections[-CAPACITY:]]
    connection.execute(quarantine.insert().values(source=source, stored_at=clock), rows)
    newest = sa.select(sa.func.max(quarantine.c.id)).scalar_subquery()
    connection.execute(quarantine.delete().where(quarantine.c.id <= newest - CAPACITY))


def list_rejected(connection: Connection, limit: int) -> Sequence[sa.Row[Any]]:
    """The rejected records, newest first."""
    query = sa.select(quarantine).order_by(quarantine.c.id.desc()).limit(limit)
    return connection.execute(query).all()
