"""Queries on alerts, and on which alert each incident belongs to."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy import Connection

from detector.report.alert_totals import AlertTotals, Ending
from detector.store.bulk import BulkUpsert, update_where_accepted
from detector.store.incidents import IS_OPEN, IS_REAL, Filter, StoredIncident, is_id, select_stored
from detector.store.listing import has_relapsed
from detector.store.schema import alerts, deliveries, incidents
from detector.util.errors import NotFoundError

Stamp = tuple[int, float, float | None]
"""An incident's `version`, `opened_at` and `ended_at`."""


class Lifespan(NamedTuple):
    """As much of an incident as decides whether its alert still fires."""

    timeline: bytes
    ended_at: float | None
    may_relapse: bool


def due_for_review(
    connection: Connection, clock: float, limit: int, left_out: Collection[str]
) -> list[StoredIncident]:
    """Locks the incidents that have changed, or are waiting for their alert."""
    query = (
        sa.select(incidents)
        .where(incidents.c.review_at <= clock, incidents.c.id.not_in(left_out))
        .order_by(incidents.c.review_at, incidents.c.started_at, incidents.c.id)
        .limit(limit)
    )
    return select_stored(connection, query.with_for_update(skip_locked=True))


def without_alert(connection: Connection, incident_ids: Collection[str]) -> list[StoredIncident]:
    """Locks the incidents, among these, that are open and in no alert. Oldest first."""
    query = (
        sa.select(incidents)
        .where(incidents.c.id.in_(incident_ids), IS_OPEN, incidents.c.alert.is_(None))
        .order_by(incidents.c.started_at, incidents.c.id)
    )
    return select_stored(connection, query.with_for_update(skip_locked=True))


def save_review(
    connection: Connection, incident_id: str, alert: str | None, clock: float, next_at: float | None
) -> None:
    """Saves the incident's alert, if it has one, and when to review it next."""
    joined_at = sa.case((incidents.c.alert.is_(None), clock), else_=incidents.c.joined_at)
    update = incidents.update().where(incidents.c.id == incident_id)
    connection.execute(update.values(alert=alert, joined_at=joined_at, review_at=next_at))


def put_off_reviews(connection: Connection, until: Mapping[str, float]) -> None:
    if rows := [{"reviewed": incident, "review_at": time} for incident, time in until.items()]:
        update = incidents.update().where(incidents.c.id == sa.bindparam("reviewed"))
        connection.execute(update, rows)


def review_waiting_now(connection: Connection, clock: float) -> None:
    """Makes the reviews that were put off due, since `hold` may be shorter than it was."""
    waiting = sa.select(incidents.c.id).where(incidents.c.review_at > clock)
    update = incidents.update().where(incidents.c.id.in_(waiting.with_for_update(skip_locked=True)))
    update_where_accepted(connection, update.values(review_at=clock))


def discount_downtime(connection: Connection, clock: float, hold: float) -> None:
    """Moves waiting incidents forward by the time for which no service ran.

    That time must not use up an incident's wait for the backlog, which may hold its repair.
    """
    overdue = sa.select(incidents.c.id).where(
        incidents.c.review_at < clock,
        incidents.c.opened_at < clock - hold,
        incidents.c.alert.is_(None),
        IS_OPEN,
    )
    later = incidents.c.opened_at + (clock - incidents.c.review_at)
    past_hold = sa.case((later < clock - hold, later), else_=clock - hold)
    update = incidents.update().where(incidents.c.id.in_(overdue.with_for_update(skip_locked=True)))
    update_where_accepted(connection, update.values(opened_at=past_hold, review_at=clock))


def timelines_with_alerts(connection: Connection, among: Collection[bytes]) -> set[bytes]:
    """The timelines, among these, that have an incident in an alert."""
    alerted = sa.select(incidents.c.timeline).where(incidents.c.alert.is_not(None))
    return set(connection.scalars(alerted.where(incidents.c.timeline.in_(among)).distinct()))


def create_alert(connection: Connection, alert: str, group: str) -> None:
    BulkUpsert(alerts).run(connection, [(alert, group, None)])


def note_first_send(connection: Connection, alert: str, clock: float) -> None:
    unsent = alerts.update().where(alerts.c.id == alert, alerts.c.first_sent_at.is_(None))
    connection.execute(unsent.values(first_sent_at=clock))


def open_alerts(connection: Connection) -> Collection[str]:
    """The ids of the alerts that have an open incident."""
    query = sa.select(incidents.c.alert).where(IS_OPEN, incidents.c.alert.is_not(None))
    return connection.scalars(query.distinct()).all()


def recent_alerts(connection: Connection, timeline: bytes, rule: str, since: float) -> list[str]:
    """The alerts of this rule's incidents on the timeline that were open at or after `since`."""
    query = sa.select(incidents.c.alert).where(
        incidents.c.timeline == timeline,
        incidents.c.rule == rule,
        incidents.c.alert.is_not(None),
        IS_OPEN | (incidents.c.ended_at >= since),
        IS_REAL,
    )
    return list(connection.scalars(query.distinct()))


def alerts_in_group(connection: Connection, group: str, sent_since: float) -> list[str]:
    """The group's alerts that are unsent, or were first sent at or after `sent_since`."""
    young = alerts.c.first_sent_at.is_(None) | (alerts.c.first_sent_at >= sent_since)
    return list(
        connection.scalars(sa.select(alerts.c.id).where(alerts.c.group_key == group, young))
    )


def alerts_with_causes(connection: Connection, causes: Collection[str]) -> Sequence[Any]:
    """The cause, severity, account and alert of the open incidents that are blamed on these events.

    It reads every open incident, so ask for many causes at once.
    """
    own = incidents.c
    query = sa.select(own.cause, own.severity, own.account, own.alert).distinct()
    query = query.where(own.cause.in_(causes), own.alert.is_not(None), IS_OPEN, IS_REAL)
    return connection.execute(query).all()


def any_waiting(connection: Connection, rule: str, caller_name: str, since: float) -> bool:
    """Whether an incident of this rule and caller opened after `since`, and awaits its review."""
    query = sa.select(incidents.c.id).where(
        incidents.c.review_at > since,
        incidents.c.opened_at > since,
        incidents.c.rule == rule,
        incidents.c.caller.endswith(caller_name, autoescape=True),
        IS_REAL,
    )
    return connection.scalar(query.limit(1)) is not None


def alerts_of(connection: Connection, incident_ids: Collection[str]) -> dict[str, str | None]:
    """The alert of each incident, by the incident's id."""
    query = sa.select(incidents.c.id, incidents.c.alert).where(incidents.c.id.in_(incident_ids))
    return dict(connection.execute(query).all())


def members_of(connection: Connection, alert: str) -> list[StoredIncident]:
    """The alert's incidents, oldest first."""
    return select_stored(connection, _members(alert, incidents))


def stamps_of(connection: Connection, alert: str) -> dict[str, Stamp]:
    """The stamp of each of the alert's incidents, by id and oldest first."""
    columns = (incidents.c[name] for name in ("id", "version", "opened_at", "ended_at"))
    rows: Sequence[Any] = connection.execute(_members(alert, *columns)).all()
    return {row[0]: row[1:] for row in rows}


def require_rule(connection: Connection, alert: str) -> str:
    """The rule that an alert's incidents share. Raises NotFoundError if there is no such alert."""
    query = sa.select(incidents.c.rule).where(incidents.c.alert == alert).limit(1)
    if is_id(alert) and (rule := connection.scalar(query)):
        return str(rule)
    raise NotFoundError(f"no alert has the id {alert}; ended ones are kept 90 days")


def member_ids(connection: Connection, alert: str, *where: sa.ColumnElement[bool]) -> list[str]:
    """The ids of the alert's incidents, oldest first."""
    return list(connection.scalars(_members(alert, incidents.c.id).where(*where)))


def totals_of(connection: Connection, alert: str) -> AlertTotals:
    """The alert's totals, added up from columns so that no incident is decoded."""
    own, is_member, is_latest = incidents.c, incidents.c.alert == alert, ~has_relapsed(Filter())

    def count_concerned(column: Any) -> Any:
        count = sa.func.count(column.distinct())
        return sa.func.coalesce(sa.func.nullif(count.filter(IS_OPEN), 0), count)

    sums = sa.select(
        sa.func.count().filter(is_latest),
        sa.func.count().filter(IS_OPEN),
        sa.cast(sa.func.coalesce(sa.func.sum(own.denied), 0), sa.BigInteger),
        sa.func.count(own.timeline.distinct()).filter(own.denied > 0),
        count_concerned(own.account),
        count_concerned(own.cause),
    )
    total, still_open, denied, *counts = connection.execute(sums.where(is_member)).one()
    actions = sa.select(own.denied_actions).where(is_member, own.denied_actions.is_not(None))
    lists = connection.scalars(actions.distinct()) if denied else ()
    ways = (
        sa.select(own.resolution, own.resolved_by, sa.func.count(), sa.func.max(own.resolved_at))
        .where(is_member, own.resolution.is_not(None), is_latest)
        .group_by(own.resolution, own.resolved_by)
        .order_by(sa.func.count().desc())
    )
    names = sorted({name for lines in lists for name in lines.split("\n")})
    endings = list(map(Ending._make, connection.execute(ways))) if still_open < total else []
    return AlertTotals._make((total, still_open, denied, *counts, names, endings))


def lifespans_of(connection: Connection, alert: str) -> list[Lifespan]:
    columns = (incidents.c[name] for name in Lifespan._fields)
    return [Lifespan._make(row) for row in connection.execute(_members(alert, *columns))]


def delete_empty_alerts(connection: Connection) -> None:
    empty = sa.select(alerts.c.id).where(~sa.exists().where(incidents.c.alert == alerts.c.id))
    connection.execute(deliveries.delete().where(deliveries.c.alert.in_(empty)))
    connection.execute(alerts.delete().where(alerts.c.id.in_(empty)))


def _members(alert: str, *columns: Any) -> sa.Select[Any]:
    query = sa.select(*columns).where(incidents.c.alert == alert)
    return query.order_by(incidents.c.started_at, incidents.c.id)
