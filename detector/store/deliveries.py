"""Queries on what each receiver was last sent of each alert, and when to check again."""

from collections.abc import Collection
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa
from sqlalchemy import Connection

from detector.report.alert import SentNotification
from detector.report.fallback import note_failure
from detector.store.bulk import BulkUpsert, update_where_accepted
from detector.store.schema import deliveries

HISTORY_AT_EACH_END = 10


def _later(first: Any, second: Any) -> sa.ColumnElement[float]:
    return sa.case((first > second, first), else_=second)


DUE_AT = _later(deliveries.c.wake_at, _later(deliveries.c.not_before, deliveries.c.leased_until))
"""When a delivery that has a `wake_at` can next be taken up."""


class Sent(msgspec.Struct, frozen=True, array_like=True):
    at: float
    kind: str


class DeliveryState(msgspec.Struct, frozen=True, omit_defaults=True):
    """What one receiver has been told of one alert."""

    firing: bool = False
    """The receiver has confirmed the alert."""
    owed_resolve: bool = False
    """The receiver may hold the alert. This is recorded before sending."""
    subjects: frozenset[str] = frozenset()
    digest: str = ""
    sent_at: float = 0
    updates: int = 0
    memo: dict[str, str] = {}
    """The receiver's own note, such as the id of its message."""
    history: tuple[Sent, ...] = ()


class Delivery(NamedTuple):
    alert: str
    receiver: str
    attempts: int
    state: DeliveryState
    leased_until: float
    """The end of the lease, which also tells one attempt from another."""


_encode = msgspec.msgpack.encode
_decode = msgspec.msgpack.Decoder(DeliveryState).decode


def mark_stale(
    connection: Connection,
    alerts: Collection[str],
    receivers: Collection[str],
    not_before: float = 0,
    state: DeliveryState | None = None,
) -> None:
    """Makes each receiver check each alert. `not_before` and `state` apply to new pairs only.

    Any other receiver that knows the alert checks too: it may be in another replica's config.
    """
    if alerts and receivers:
        known = deliveries.update().where(deliveries.c.alert == sa.bindparam("stale"))
        connection.execute(known.values(wake_at=0), [{"stale": alert} for alert in alerts])
        told = _encode(state or DeliveryState())
        rows = ((alert, name, 0, not_before, 0, 0, told) for alert in alerts for name in receivers)
        BulkUpsert(deliveries).run(connection, rows)


def retry_at_once(connection: Connection, *, end_leases: bool) -> None:
    """Makes failed deliveries due at a start, since the config may have been mended."""
    waiting = deliveries.update().where(deliveries.c.attempts > 0)
    leases = {"leased_until": 0} if end_leases else {}
    update_where_accepted(connection, waiting.values(not_before=0, **leases))


def next_due_at(connection: Connection, receiver: str, left_out: Collection[str]) -> float | None:
    """When the receiver's next delivery is due, or None if none is waiting."""
    awaited = (*_to(receiver, left_out), deliveries.c.wake_at >= 0)
    return connection.scalar(sa.select(sa.func.min(DUE_AT)).where(*awaited))


def next_due(
    connection: Connection, receiver: str, clock: float, left_out: Collection[str]
) -> Delivery | None:
    """Locks the next delivery that is due, changed alerts before refreshes."""
    query = (
        sa.select(deliveries)
        .where(*_to(receiver, left_out), deliveries.c.wake_at <= clock)
        .where(deliveries.c.not_before <= clock, deliveries.c.leased_until <= clock)
        .order_by(deliveries.c.wake_at, deliveries.c.not_before)
        .limit(1)
    )
    row = connection.execute(query.with_for_update(skip_locked=True)).first()
    return _delivery(row) if row else None


def lock_delivery(connection: Connection, delivery: Delivery) -> Delivery | None:
    """Locks the delivery, and returns it as it is stored now."""
    query = sa.select(deliveries).where(*_own(delivery)).with_for_update()
    row = connection.execute(query).first()
    return _delivery(row) if row else None


def hold_back(connection: Connection, delivery: Delivery, until: float) -> None:
    """Delays a delivery that is still owed, and so still counts as pending."""
    _update(connection, delivery, not_before=until)


def reconsider(connection: Connection, delivery: Delivery, state: DeliveryState) -> None:
    """Corrects what the receiver is known to hold, and has it compared with the alert again."""
    _update(connection, delivery, told=_encode(state), wake_at=0, leased_until=0)


def put_off(connection: Connection, delivery: Delivery, wake_at: float | None) -> None:
    """Records that nothing is owed until `wake_at`, or with None, until the alert changes."""
    _update(connection, delivery, wake_at=wake_at, attempts=0)


def begin_attempt(connection: Connection, delivery: Delivery, state: DeliveryState) -> None:
    """Leases the delivery. It stays due, to be taken up again if this replica dies."""
    values = {"attempts": delivery.attempts + 1, "leased_until": delivery.leased_until}
    _update(connection, delivery, **values, told=_encode(state))


def end_attempt(
    connection: Connection, delivery: Delivery, state: DeliveryState, retry_at: float | None
) -> None:
    """Records the outcome. `retry_at` is None after a success. The delivery stays due."""
    if len(state.history) > 2 * HISTORY_AT_EACH_END:
        kept = state.history[:HISTORY_AT_EACH_END] + state.history[-HISTORY_AT_EACH_END:]
        state = msgspec.structs.replace(state, history=kept)
    values = {"attempts": 0, "not_before": 0} if retry_at is None else {"not_before": retry_at}
    _update(connection, delivery, **values, leased_until=0, told=_encode(state))


def count_pending(connection: Connection) -> dict[str, int]:
    """By receiver, how many deliveries are owed or are being tried again."""
    owed = sa.or_(deliveries.c.wake_at == 0, deliveries.c.attempts > 0)
    query = sa.select(deliveries.c.receiver, sa.func.count()).where(owed)
    return dict(connection.execute(query.group_by(deliveries.c.receiver)).all())


def deliveries_of(connection: Connection, alert: str | None) -> list[Delivery]:
    rows = connection.execute(sa.select(deliveries).where(deliveries.c.alert == alert))
    return list(map(_delivery, rows))


def sent_for(connection: Connection, alert: str | None) -> list[SentNotification]:
    """When each receiver was told of the alert, oldest first."""
    return sorted(
        SentNotification(sent.at, delivery.receiver, sent.kind)
        for delivery in deliveries_of(connection, alert)
        for sent in delivery.state.history
    )


def _delivery(row: sa.Row[Any]) -> Delivery:
    try:
        state = _decode(row.told)
    except (msgspec.DecodeError, TypeError, ValueError) as error:
        # The receiver may hold the alert or not: it is told again either way.
        note_failure(f"alert {row.alert}", error, "has lost what a receiver was told")
        state = DeliveryState(owed_resolve=True)
    return Delivery(row.alert, row.receiver, row.attempts, state, row.leased_until)


def _to(receiver: str, left_out: Collection[str]) -> tuple[sa.ColumnElement[bool], ...]:
    return deliveries.c.receiver == receiver, deliveries.c.alert.not_in(left_out)


def _own(delivery: Delivery) -> tuple[sa.ColumnElement[bool], ...]:
    return deliveries.c.alert == delivery.alert, deliveries.c.receiver == delivery.receiver


def _update(connection: Connection, delivery: Delivery, **values: object) -> None:
    connection.execute(deliveries.update().where(*_own(delivery)).values(values))
