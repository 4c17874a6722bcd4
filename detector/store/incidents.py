"""Reads incidents, for the API, the page, the command line and the metrics."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import msgspec
import sqlalchemy as sa
from sqlalchemy import Connection

from detector.correlation.incident import Incident
from detector.store.schema import incidents
from detector.util.durations import DAY
from detector.util.errors import UserError

INCIDENTS_KEPT = 90 * DAY

Status = Literal["open", "resolved"]

decode_incident = msgspec.msgpack.Decoder(Incident).decode

IS_OPEN = incidents.c.ended_at.is_(None)


@dataclass(frozen=True, slots=True)
class Filter:
    status: Status | None = None
    rule: str | None = None
    severity: str | None = None
    account: str | None = None
    subject: str | None = None
    """Part of the subject, in any case."""


class Cursor(NamedTuple):
    """The last incident of the page before."""

    started_at: int
    id: str


class OpenCount(NamedTuple):
    rule: str
    severity: str
    account: str | None
    open: int
    oldest_started_at: int | None


def get_incident(connection: Connection, incident_id: str) -> Incident | None:
    if not (incident_id.isascii() and incident_id.isalnum()):
        return None
    body = connection.scalar(sa.select(incidents.c.body).where(incidents.c.id == incident_id))
    return None if body is None else decode_incident(body)


def require_incident(connection: Connection, incident_id: str) -> Incident:
    incident = get_incident(connection, incident_id)
    if incident is None:
        raise UserError(
            f"no incident has the id {incident_id}; `detector incidents list` shows them"
        )
    return incident


def list_incidents(
    connection: Connection, wanted: Filter, limit: int | None = None, after: Cursor | None = None
) -> dict[str, Incident]:
    """By id, newest first."""
    query = sa.select(incidents.c.id, incidents.c.body).limit(limit)
    if wanted.status:
        query = query.where(IS_OPEN if wanted.status == "open" else ~IS_OPEN)
    for column in ("rule", "severity", "account"):
        if value := getattr(wanted, column):
            query = query.where(incidents.c[column] == value.replace("\0", ""))
    if wanted.subject:
        query = query.where(incidents.c.subject.icontains(wanted.subject, autoescape=True))
    if after:
        query = query.where(sa.tuple_(incidents.c.started_at, incidents.c.id) < tuple(after))
    query = query.order_by(incidents.c.started_at.desc(), incidents.c.id.desc())
    return {row.id: decode_incident(row.body) for row in connection.execute(query)}


def count_open(connection: Connection) -> list[OpenCount]:
    """With a zero wherever an incident has ended, so that a series falls and does not vanish."""
    labels = (incidents.c.rule, incidents.c.severity, incidents.c.account)
    open_since = sa.case((IS_OPEN, incidents.c.started_at))
    query = sa.select(*labels, sa.func.count(open_since), sa.func.min(open_since)).group_by(*labels)
    return [OpenCount(*row) for row in connection.execute(query)]
