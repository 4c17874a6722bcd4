"""One cheap look at the store, which says whether the service has anything to do."""

import time
from collections.abc import Collection, Sequence
from functools import cache
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy import Connection

from detector.store.deliveries import DUE_AT
from detector.store.schema import deliveries, incidents, set_aside, stale, timelines, watermark

# A reading of the clock that took longer says too little about when it was taken.
_LONGEST_ROUND_TRIP = 0.2


class Agenda(NamedTuple):
    """The work that is waiting. Each time is the earliest of its kind, or None if there is none."""

    watermark: int
    live_watermark: int
    timer_at: int | None
    opens_at: int | None
    review_at: float | None
    delivery_at: float | None
    retry_at: float | None
    has_stale: bool
    wall_offset: float
    """The store's time of day less `time.monotonic()`. All replicas go by PostgreSQL's."""
    is_wall_offset_exact: bool

    @property
    def has_timer_due(self) -> bool:
        timers = ((self.timer_at, self.watermark), (self.opens_at, self.live_watermark))
        return any(at is not None and at <= reached for at, reached in timers)


def read_agenda(connection: Connection, receivers: Collection[str]) -> Agenda:
    query = _query(connection.dialect.name, tuple(receivers))
    asked_at = time.monotonic()
    row: Sequence[Any] = connection.execute(query).one()
    *due, wall = row
    wall = time.time() if wall is None else float(wall)
    took = time.monotonic() - asked_at
    return Agenda._make([*due, wall - (asked_at + took / 2), took < _LONGEST_ROUND_TRIP])


@cache
def _query(dialect: str, receivers: tuple[str, ...]) -> sa.Executable:
    def earliest(column: Any, *where: Any) -> Any:
        return sa.select(sa.func.min(column)).where(*where).scalar_subquery()

    awaited = (deliveries.c.receiver.in_(receivers), deliveries.c.wake_at >= 0)
    return sa.select(
        watermark.c.now,
        watermark.c.live,
        earliest(timelines.c.due_at),
        earliest(timelines.c.opens_at),
        earliest(incidents.c.review_at),
        earliest(DUE_AT, *awaited),
        earliest(set_aside.c.retry_at),
        sa.exists().select_from(stale),
        sa.extract("epoch", sa.func.clock_timestamp()) if dialect == "postgresql" else sa.null(),
    )
