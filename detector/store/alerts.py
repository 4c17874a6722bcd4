"""Which alert each incident belongs to."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

import sqlalchemy as sa
from sqlalchemy import Connection

from detector.correlation.incident import Incident
from detector.store.database import upsert
from detector.store.incidents import IS_OPEN, decode_incident
from detector.store.schema import alerts, incidents
from detector.util.durations import MINUTE

JOINABLE_FOR = 5 * MINUTE
# Longer than a controller's drift poll, so that it has had its chance to undo a restore by hand.
RELAPSE_WAIT = 15 * MINUTE
REVIEW_BATCH = 500


class Review(NamedTuple):
    """An incident that has news, or is waiting for its alert."""

    id: str
    timeline: bytes
    rule: str
    account: str | None
    subject: str
    caller: str | None
    opened_at: float
    ended_at: float | None
    alert: str | None


class Member(NamedTuple):
    """An incident in an alert, with the times by the service's clock."""

    id: str
    incident: Incident
    opened_at: float
    ended_at: float | None

    def releases_at(self, hold: float) -> float | None:
        """When it stops keeping its alert firing; None while it is open."""
        if self.ended_at is None:
            return None
        return self.ended_at + (max(hold, RELAPSE_WAIT) if self.incident.may_relapse else hold)


def due_for_review(connection: Connection, clock: float) -> list[Review]:
    query = (
        sa.select(*(incidents.c[name] for name in Review._fields))
        .where(incidents.c.review_at <= clock)
        .order_by(incidents.c.review_at, incidents.c.started_at, incidents.c.id)
        .limit(REVIEW_BATCH)
        .with_for_update(skip_locked=True)
    )
    return [Review(*row) for row in connection.execute(query)]


def without_alert(connection: Connection, incident_ids: Iterable[str]) -> list[Review]:
    """Those of the incidents that are open and in no alert, oldest first."""
    query = (
        sa.select(*(incidents.c[name] for name in Review._fields))
        .where(incidents.c.id.in_(list(incident_ids)), IS_OPEN, incidents.c.alert.is_(None))
        .order_by(incidents.c.started_at, incidents.c.id)
        .with_for_update(skip_locked=True)
    )
    return [Review(*row) for row in connection.execute(query)]


def save_review(
    connection: Connection, incident_id: str, alert: str | None, next_at: float | None
) -> None:
    update = incidents.update().where(incidents.c.id == incident_id)
    connection.execute(update.values(alert=alert, review_at=next_at))


def put_off_reviews(connection: Connection, until: Mapping[str, float]) -> None:
    if rows := [{"reviewed": incident, "review_at": time} for incident, time in until.items()]:
        update = incidents.update().where(incidents.c.id == sa.bindparam("reviewed"))
        connection.execute(update, rows)


def discount_downtime(connection: Connection, clock: float, hold: float) -> None:
    """At a start. A review is overdue by as long as no service ran, and that time must not use up
    an incident's wait for the backlog, which may hold its repair."""
    overdue = sa.select(incidents.c.id).where(
        incidents.c.review_at < clock,
        incidents.c.opened_at < clock - hold,
        incidents.c.alert.is_(None),
        IS_OPEN,
    )
    later = incidents.c.opened_at + (clock - incidents.c.review_at)
    past_hold = sa.case((later < clock - hold, later), else_=clock - hold)
    update = incidents.update().where(incidents.c.id.in_(overdue.with_for_update(skip_locked=True)))
    connection.execute(update.values(opened_at=past_hold, review_at=clock))


def timelines_with_alerts(connection: Connection, among: Collection[bytes]) -> set[bytes]:
    alerted = sa.select(incidents.c.timeline).where(incidents.c.alert.is_not(None))
    return set(connection.scalars(alerted.where(incidents.c.timeline.in_(among)).distinct()))


def relapsed_alert(connection: Connection, review: Review, hold: float) -> str | None:
    """The alert of a recent incident of this rule and subject, if it was still firing.

    Other subjects can keep an alert firing for weeks. A new loss would go unnoticed in it.
    """
    recent = incidents.c.ended_at >= review.opened_at - max(hold, RELAPSE_WAIT)
    earlier = sa.select(incidents.c.alert).where(
        incidents.c.timeline == review.timeline, incidents.c.rule == review.rule, IS_OPEN | recent
    )
    query = sa.select(alerts.c.id).where(alerts.c.id.in_(earlier), _firing(review.opened_at, hold))
    return connection.execute(query.limit(1)).scalar_one_or_none()


def joinable_alert(connection: Connection, group: str, clock: float, hold: float) -> str | None:
    young = sa.func.coalesce(alerts.c.first_sent_at, clock) >= clock - JOINABLE_FOR
    query = sa.select(alerts.c.id).where(alerts.c.group_key == group, young, _firing(clock, hold))
    return connection.execute(query.limit(1)).scalar_one_or_none()


def others_are_waiting(connection: Connection, review: Review, clock: float, hold: float) -> bool:
    """Whether the same caller has caused more incidents of this rule that are still on hold."""
    role = (review.caller or "").rpartition("/")[2]
    query = sa.select(incidents.c.id).where(
        incidents.c.review_at > clock - hold,
        incidents.c.opened_at > clock - hold,
        incidents.c.rule == review.rule,
        incidents.c.caller.endswith(role, autoescape=True),
    )
    return connection.scalar(query.limit(1)) is not None


def create_alert(connection: Connection, alert: str, group: str) -> None:
    insert = upsert(connection, alerts).values(id=alert, group_key=group)
    connection.execute(insert.on_conflict_do_nothing())


def note_first_send(connection: Connection, alert: str, clock: float) -> None:
    unsent = alerts.update().where(alerts.c.id == alert, alerts.c.first_sent_at.is_(None))
    connection.execute(unsent.values(first_sent_at=clock))


def open_alerts(connection: Connection) -> Collection[str]:
    query = sa.select(incidents.c.alert).where(IS_OPEN, incidents.c.alert.is_not(None))
    return connection.scalars(query.distinct()).all()


def members_of(connection: Connection, alert: str) -> list[Member]:
    query = sa.select(incidents).where(incidents.c.alert == alert)
    rows = connection.execute(query.order_by(incidents.c.started_at, incidents.c.id))
    return [Member(row.id, decode_incident(row.body), row.opened_at, row.ended_at) for row in rows]


def _firing(clock: float, hold: float) -> sa.Exists:
    member = incidents.alias("member")
    wait = sa.case((member.c.may_relapse, max(hold, RELAPSE_WAIT)), else_=hold)
    holding = sa.or_(member.c.ended_at.is_(None), member.c.ended_at + wait >= clock)
    return sa.exists().where(member.c.alert == alerts.c.id, holding)
