"""Queries on silences."""

from dataclasses import dataclass, replace
from typing import Literal

import sqlalchemy as sa
from sqlalchemy import Connection

from detector.store.incidents import is_id
from detector.store.schema import incidents, silences
from detector.util.errors import NotFoundError

MATCHERS = ("account", "subject", "caller", "rule", "alert")
_SEARCHED = (*MATCHERS, "reason", "created_by", "extended_by", "ended_by")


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
    starts_at: float | None = None
    """None if it began when it was added."""
    extended_by: str | None = None
    ended_by: str | None = None
    """None unless it was ended early."""
    members: frozenset[str] = frozenset()
    """The ids of its alert's incidents, if it was read `with_members`."""

    @property
    def start(self) -> float:
        return self.starts_at or self.created_at

    @property
    def matchers(self) -> dict[str, str]:
        return {name: value for name in MATCHERS if (value := getattr(self, name))}

    def status(self, clock: float) -> Literal["pending", "active", "expired"]:
        if self.expires_at <= clock:
            return "expired"
        return "pending" if (self.starts_at or 0) > clock else "active"


def insert_silence(connection: Connection, silence: Silence) -> None:
    row = {column.name: getattr(silence, column.name) for column in silences.c}
    connection.execute(silences.insert().values(row))


def update_silence(connection: Connection, silence_id: str, **values: object) -> Silence:
    connection.execute(silences.update().where(silences.c.id == silence_id).values(values))
    return require_silence(connection, silence_id)


def require_silence(connection: Connection, silence_id: str) -> Silence:
    query = sa.select(silences).where(silences.c.id == silence_id)
    if is_id(silence_id) and (row := connection.execute(query).first()):
        return Silence(**row._asdict())
    raise NotFoundError(f"no silence has the id {silence_id}; expired ones are kept 90 days")


def list_silences(
    connection: Connection,
    clock: float,
    *,
    expired: bool = False,
    text: str = "",
    limit: int | None = None,
    offset: int = 0,
) -> list[Silence]:
    """The active and pending silences, oldest first; or the expired ones, latest first.

    `text` is part of a matcher, the reason or a name, in any case.
    """
    query = sa.select(silences)
    if expired:
        query = query.where(silences.c.expires_at <= clock).order_by(silences.c.expires_at.desc())
    else:
        query = query.where(silences.c.expires_at > clock).order_by(silences.c.created_at)
    if text:
        columns = (sa.type_coerce(silences.c[name], silences.c.reason.type) for name in _SEARCHED)
        query = query.where(sa.or_(*(one.icontains(text, autoescape=True) for one in columns)))
    rows = connection.execute(query.order_by(silences.c.id).limit(limit).offset(offset))
    return [Silence(**row._asdict()) for row in rows]


def with_members(connection: Connection, silence: Silence) -> Silence:
    if silence.alert is None:
        return silence
    members = sa.select(incidents.c.id).where(incidents.c.alert == silence.alert)
    return replace(silence, members=frozenset(connection.scalars(members)))


def delete_silences(connection: Connection, expired_before: float) -> None:
    connection.execute(silences.delete().where(silences.c.expires_at < expired_before))
