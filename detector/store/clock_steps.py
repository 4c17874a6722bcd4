"""Puts stored times right after the service's clock has stepped.

Each replica does so when its own clock steps, so doing it twice must change nothing more.
"""

from typing import Any

import sqlalchemy as sa
from sqlalchemy import Connection

from detector.store.bulk import update_where_accepted
from detector.store.database import lock
from detector.store.incidents import IS_OPEN
from detector.store.schema import (
    alerts,
    deliveries,
    entries,
    incidents,
    positions,
    replicas,
    silences,
    timelines,
    watermark,
)


def last_running_at(connection: Connection) -> float:
    """When a service last worked on this store, by its own clock."""
    last = sa.select(sa.func.max(positions.c.updated_at)).scalar_subquery()
    return max(time or 0 for time in connection.execute(sa.select(watermark.c.now, last)).one())


def newest_event_time(connection: Connection) -> int:
    """The time of the newest entry. It reads every key, so ask only when the clock is in doubt."""
    return connection.scalar(sa.select(sa.func.max(entries.c.time))) or 0


def resume_holds(connection: Connection, stepped_from: float, step: float, hold: float) -> None:
    """After a step forward, gives the incidents that were on hold the rest of it."""
    lock(connection, "alerts")
    on_hold = incidents.c.opened_at.between(stepped_from - hold, stepped_from)
    update = incidents.update().where(on_hold, IS_OPEN, incidents.c.alert.is_(None))
    update_where_accepted(connection, update.values(opened_at=incidents.c.opened_at + step))


def pull_back(connection: Connection, clock: float, lease: float) -> None:
    """After a step back, brings every time that lies ahead to the present."""

    def cap(column: sa.Column[Any], latest: float = clock) -> None:
        update = column.table.update().where(column > latest).values({column: latest})
        update_where_accepted(connection, update)

    lock(connection, "alerts")
    # Their timers ran too early. Being due, they are folded again as of the watermark.
    ahead = timelines.update().where(timelines.c.now > int(clock))
    update_where_accepted(connection, ahead.values(now=0, due_at=0))
    # One whose fold failed has an older `now`, and its retry lies ahead.
    opening = timelines.update().where(timelines.c.opens_at > int(clock))
    update_where_accepted(connection, opening.values(due_at=0))
    for column in (
        incidents.c.opened_at,
        incidents.c.ended_at,
        incidents.c.joined_at,
        incidents.c.review_at,
        deliveries.c.wake_at,
        deliveries.c.not_before,
        alerts.c.first_sent_at,
        positions.c.caught_up_at,
        positions.c.advanced_at,
        positions.c.updated_at,
    ):
        cap(column)
    length = silences.c.expires_at - silences.c.created_at
    early = silences.update().where(silences.c.created_at > clock, silences.c.starts_at.is_(None))
    connection.execute(early.values(created_at=clock, expires_at=clock + length))
    cap(deliveries.c.leased_until, clock + lease)
    cap(replicas.c.alive_until, clock + lease)
    cap(watermark.c.now, int(clock))
    cap(watermark.c.live, int(clock))
