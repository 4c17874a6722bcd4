"""Queries on silences."""

from dataclasses import asdict, dataclass

import sqlalchemy as sa
from sqlalchemy import Connection

from detector.store.schema import silences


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

    @property
    def globs(self) -> dict[str, str]:
        fields = ("account", "subject", "caller", "rule")
        return {name: glob for name in fields if (glob := getattr(self, name))}


def insert_silence(connection: Connection, silence: Silence) -> None:
    connection.execute(silences.insert().values(asdict(silence)))


def list_silences(connection: Connection, in_force_at: float) -> list[Silence]:
    query = sa.select(silences).where(silences.c.expires_at > in_force_at)
    return [Silence(*row) for row in connection.execute(query.order_by(silences.c.created_at))]


def end_silence(connection: Connection, silence_id: str, clock: float) -> bool:
    """False if no such silence is in force."""
    in_force = silences.update().where(silences.c.id == silence_id, silences.c.expires_at > clock)
    return connection.execute(in_force.values(expires_at=clock)).rowcount > 0


def delete_silences(connection: Connection, expired_before: float) -> None:
    connection.execute(silences.delete().where(silences.c.expires_at < expired_before))
