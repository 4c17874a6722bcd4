"""Queries on silences."""

from dataclasses import dataclass

import sqlalchemy as sa
from sqlalchemy import Connection

from detector.store.schema import EventText, incidents, silences
from detector.util.errors import NotFoundError

MATCHERS = ("account", "subject", "caller", "rule", "alert")


@dataclass(frozen=True, slots=True)
class Silence:
    id: str
    account: str | None
    subject: str | None
    caller: str | None
    rule: str | None
    reason: str
    created_by: str
    created_at: float
    expires_at: float
    alert: str | None = None
    """If given, only this alert's incidents match."""
    members: frozenset[str] = frozenset()
    """The ids of those incidents, as they were when the silence was read."""


def insert_silence(connection: Connection, silence: Silence) -> None:
    row = {column.name: getattr(silence, column.name) for column in silences.c}
    connection.execute(silences.insert().values(row))


def list_silences(connection: Connection, in_force_at: float) -> list[Silence]:
    query = sa.select(silences).where(silences.c.expires_at > in_force_at)
    rows = connection.execute(query.order_by(silences.c.created_at)).all()
    return [Silence(**row._asdict(), members=_members(connection, row.alert)) for row in rows]


def expire_silence(connection: Connection, silence_id: str, clock: float) -> None:
    in_force = silences.update().where(
        silences.c.id == sa.literal(silence_id, EventText), silences.c.expires_at > clock
    )
    if not connection.execute(in_force.values(expires_at=clock)).rowcount:
        raise NotFoundError(f"no silence in force has the id {silence_id}")


def delete_silences(connection: Connection, expired_before: float) -> None:
    connection.execute(silences.delete().where(silences.c.expires_at < expired_before))


def _members(connection: Connection, alert: str | None) -> frozenset[str]:
    query = sa.select(incidents.c.id).where(incidents.c.alert == alert)
    return frozenset(connection.scalars(query) if alert else ())
