"""Queries on silences."""

from dataclasses import dataclass
from typing import Any, Literal

import sqlalchemy as sa
from sqlalchemy import Connection

from detector.store.incidents import is_id
from detector.store.schema import EventText, silences
from detector.util.errors import NotFoundError

MATCHERS = ("account", "subject", "caller", "rule", "alert")
_SEARCHED = (*MATCHERS, "reason", "created_by", "extended_by", "ended_by")


@dataclass(frozen=True, slots=True)
class Silence:
    """A period in which the incidents that match all of its globs notify no one."""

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
    """When it begins, if that is later than when it was added."""
    extended_by: str | None = None
    ended_by: str | None = None
    """Who ended it early, if anyone did."""
    members: frozenset[str] = frozenset()
    accounts: frozenset[str] = frozenset()
    """The ids of its alert's incidents and of the accounts that it names. They are not stored."""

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


def stored_fields(silence: Silence) -> dict[str, Any]:
    return {str(column.name): getattr(silence, column.name) for column in silences.c}


def insert_silence(connection: Connection, silence: Silence) -> None:
    connection.execute(silences.insert().values(stored_fields(silence)))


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
        columns = (sa.type_coerce(silences.c[name], EventText) for name in _SEARCHED)
        query = query.where(
            sa.or_(*(column.icontains(text, autoescape=True) for column in columns))
        )
    rows = connection.execute(query.order_by(silences.c.id).limit(limit).offset(offset))
    return [Silence(**row._asdict()) for row in rows]


def delete_silences(connection: Connection, expired_before: float) -> None:
    connection.execute(silences.delete().where(silences.c.expires_at < expired_before))
