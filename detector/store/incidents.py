"""Queries on incidents."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from hashlib import blake2b
from operator import attrgetter
from typing import Any, Literal, NamedTuple

import msgspec
import sqlalchemy as sa
from sqlalchemy import Connection
from sqlalchemy.dialects import postgresql, sqlite

from detector.correlation.incident import Incident
from detector.report.fallback import UNREADABLE_NOTE, note_failure, stand_in_event
from detector.store.schema import EventText, incidents, snapshots, timelines
from detector.store.snapshots import AT_CHECKPOINT
from detector.store.timelines import AMONG_KEYS
from detector.util.errors import NotFoundError

Status = Literal["open", "resolved"]

_decode = msgspec.msgpack.Decoder(Incident).decode

_COPIED_COLUMNS = (
    "id",
    "rule",
    "severity",
    "account",
    "subject",
    "started_at",
    "resolved_at",
    "may_relapse",
    "is_drill",
)
_FOLD_COLUMNS = ("timeline", "rule_version", "opened_at", "ended_at")
IS_OPEN = incidents.c.ended_at.is_(None)
IS_REAL = ~incidents.c.is_drill


@dataclass(frozen=True, slots=True)
class Filter:
    """The incidents to list. A field that is not given keeps none out."""

    status: Status | None = None
    rule: str | None = None
    severity: str | None = None
    account: str | None = None
    subject: str | None = None
    """Part of the subject, in any case."""
    name: str | None = None
    """The whole subject or its last part, in any case."""
    caller: str | None = None
    """Part of one of its callers, in any case."""
    alert: str | None = None
    since: int | None = None
    until: int | None = None
    """The first and last second at which the incident may have begun."""


class Matches(NamedTuple):
    total: int
    open: int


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


class StoredIncident(NamedTuple):
    """An incident with its bookkeeping. These times are the service's clock, not CloudTrail's."""

    incident: Incident
    timeline: bytes
    rule_version: str
    opened_at: float
    ended_at: float | None
    alert: str | None = None
    joined_at: float | None = None
    version: int = 0


_bookkeeping = attrgetter(*StoredIncident._fields[1:])


def select_stored(
    connection: Connection, query: sa.Executable, **given: object
) -> list[StoredIncident]:
    """The incidents of a query on all the table's columns."""
    rows = connection.execute(query, given).all()
    return [StoredIncident(_incident(connection, row), *_bookkeeping(row)) for row in rows]


def is_id(text: str) -> bool:
    """Whether the text could be an id. Any other is not sent to the database."""
    return text.isascii() and text.isalnum()


def with_ids(connection: Connection, ids: Sequence[str]) -> list[StoredIncident]:
    """The incidents that have these ids, in the order of the ids."""
    found = select_stored(connection, sa.select(incidents).where(incidents.c.id.in_(ids)))
    by_id = {stored.incident.id: stored for stored in found}
    return [by_id[key] for key in ids if key in by_id]


def find_incident(connection: Connection, incident_id: str) -> StoredIncident | None:
    return next(iter(with_ids(connection, [incident_id])), None) if is_id(incident_id) else None


def require_incident(connection: Connection, incident_id: str) -> StoredIncident:
    if found := find_incident(connection, incident_id):
        return found
    raise NotFoundError(f"no incident has the id {incident_id}; ended ones are kept 90 days")


def list_incidents(connection: Connection, wanted: Filter) -> list[Incident]:
    """The incidents that pass the filter, newest first."""
    return [stored.incident for stored in list_stored(connection, wanted)]


def list_stored(
    connection: Connection, wanted: Filter, limit: int | None = None, after: Cursor | None = None
) -> list[StoredIncident]:
    """One page of the incidents that pass the filter, with their bookkeeping, newest first."""
    query = sa.select(incidents).where(*conditions(wanted)).limit(limit)
    if after:
        query = query.where(sa.tuple_(incidents.c.started_at, incidents.c.id) < tuple(after))
    query = query.order_by(incidents.c.started_at.desc(), incidents.c.id.desc())
    return select_stored(connection, query)


def count_matches(connection: Connection, wanted: Filter, *more: sa.ColumnElement[bool]) -> Matches:
    counts = sa.select(sa.func.count(), sa.func.count(sa.case((IS_OPEN, 1))))
    query = counts.select_from(incidents).where(*conditions(wanted), *more)
    return Matches(*connection.execute(query).one())


def count_open(connection: Connection) -> list[OpenCount]:
    """Open incidents by label, less drills, with a zero where all have ended: no series goes."""
    labels = (incidents.c.rule, incidents.c.severity, incidents.c.account)
    open_since = sa.case((IS_OPEN, incidents.c.started_at))
    query = sa.select(*labels, sa.func.count(open_since), sa.func.min(open_since)).group_by(*labels)
    return [OpenCount(*row) for row in connection.execute(query.where(IS_REAL))]


def on_timelines(
    connection: Connection, keys: Collection[bytes], ended_since: int
) -> list[StoredIncident]:
    """The incidents of these timelines that are open, or ended at or after that time."""
    is_recent = incidents.c.resolved_at.is_(None) | (incidents.c.resolved_at >= ended_since)
    query = sa.select(incidents).where(incidents.c.timeline.in_(keys), is_recent)
    return select_stored(connection, query) if keys else []


def unsettled(connection: Connection, keys: Collection[bytes]) -> list[StoredIncident]:
    """The incidents of these timelines that a fold from their checkpoints can change."""
    return select_stored(connection, _unsettled(), keys=list(keys))


@cache
def _unsettled() -> sa.Executable:
    own = (
        sa.select(incidents)
        .select_from(timelines.outerjoin(snapshots, AT_CHECKPOINT))
        .join(incidents, incidents.c.timeline == timelines.c.key)
        .where(AMONG_KEYS)
    )
    recent = incidents.c.resolved_at >= sa.func.coalesce(snapshots.c.settled_before, 0)
    # In two parts, so that each is a range of the index and old incidents cost nothing.
    return sa.union_all(own.where(incidents.c.resolved_at.is_(None)), own.where(recent))


def existing_ids(connection: Connection, among: Collection[str]) -> set[str]:
    return set(connection.scalars(sa.select(incidents.c.id).where(incidents.c.id.in_(among))))


def save_incidents(
    connection: Connection, changed: Iterable[tuple[StoredIncident, float | None]]
) -> None:
    """Inserts or updates incidents, each with when alerting should review it; None leaves that."""
    rows = [
        _columns_of(stored.incident)
        | {column: getattr(stored, column) for column in _FOLD_COLUMNS}
        | {"review_at": review_at}
        for stored, review_at in changed
    ]
    if rows:
        insert = (sqlite if connection.dialect.name == "sqlite" else postgresql).insert(incidents)
        values: dict[str, Any] = {column: insert.excluded[column] for column in rows[0]}
        values["review_at"] = sa.func.coalesce(insert.excluded.review_at, incidents.c.review_at)
        connection.execute(insert.on_conflict_do_update(index_elements=["id"], set_=values), rows)


def delete_ended(connection: Connection, before: float) -> None:
    old = sa.select(incidents.c.id).where(incidents.c.ended_at < before)
    connection.execute(
        incidents.delete().where(incidents.c.id.in_(old.with_for_update(skip_locked=True)))
    )


def conditions(
    wanted: Filter, table: sa.FromClause = incidents
) -> Iterator[sa.ColumnElement[bool]]:
    """The filter as SQL, on `incidents` or an alias of it."""
    if wanted.status:
        is_open = table.c.ended_at.is_(None)
        yield is_open if wanted.status == "open" else ~is_open
    for column in ("rule", "severity", "account", "alert"):
        if value := getattr(wanted, column):
            yield table.c[column] == sa.literal(value, EventText)
    for column in ("subject", "caller"):
        if value := getattr(wanted, column):
            yield table.c[column].icontains(value, autoescape=True)
    if wanted.name:
        subject = table.c.subject
        last_part = (subject.iendswith(mark + wanted.name, autoescape=True) for mark in "/:")
        is_whole = sa.func.lower(subject) == sa.literal(wanted.name.lower(), EventText)
        yield sa.or_(is_whole, *last_part)
    if wanted.since is not None:
        yield table.c.started_at >= wanted.since
    if wanted.until is not None:
        yield table.c.started_at <= wanted.until


def _columns_of(incident: Incident) -> dict[str, Any]:
    body = msgspec.msgpack.encode(incident)
    copied = (*_COPIED_COLUMNS, "key", "is_harmless", "resolution", "resolved_by")
    return {column: getattr(incident, column) for column in copied} | {
        "caller": " ".join(incident.callers),
        "cause": next(iter(incident.causes), None),
        "denied": incident.impact.denied,
        "denied_actions": "\n".join(sorted(incident.impact.actions)) or None,
        "missing": len(incident.missing),
        "body": body,
        "version": int.from_bytes(blake2b(body, digest_size=8).digest(), signed=True),
    }


def _incident(connection: Connection, row: Any) -> Incident:
    try:
        return msgspec.structs.replace(_decode(row.body), id=row.id)
    except (msgspec.DecodeError, TypeError, ValueError) as error:
        note_failure(f"incident {row.id}", error)
        return _stand_in(connection, row)


def _stand_in(connection: Connection, row: Any) -> Incident:
    """What the columns say of an incident whose body cannot be read: enough to page and to list."""
    region = connection.scalar(sa.select(timelines.c.region).where(timelines.c.key == row.timeline))
    latest = stand_in_event(row.started_at, (row.caller or "").rpartition(" ")[2] or None, region)
    return Incident(
        **{column: getattr(row, column) for column in _COPIED_COLUMNS},
        region=region,
        last_seen_at=row.started_at,
        resolution=None if row.ended_at is None else "quiet",
        latest=latest,
        title=f"{row.subject} has an incident of the rule {row.rule}",
        runbook=UNREADABLE_NOTE,
    )
