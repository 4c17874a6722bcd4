"""Sends one receiver its notifications. Each has a dispatcher, so none waits for another."""

import asyncio
import time
from itertools import count
from typing import NamedTuple

import structlog
from prometheus_client import Counter
from sqlalchemy import Connection

from detector.alerting.decision import (
    AlertState,
    Send,
    Wait,
    about_to_send,
    after_sending,
    next_notification,
)
from detector.alerting.silences import silences_in_force
from detector.config import Config
from detector.receivers.base import (
    SEND_TIMEOUT,
    AlertIncident,
    DeliveryError,
    Notification,
    NotificationKind,
    Receiver,
    send_in_time,
)
from detector.receivers.settings import ReceiverSettings
from detector.store import deliveries
from detector.store.alerts import members_of, note_first_send
from detector.store.database import Store, StoreError
from detector.store.deliveries import Delivery, DeliveryState
from detector.store.incidents import StoredIncident
from detector.util.backoff import backoff
from detector.util.durations import HOUR, MINUTE
from detector.util.errors import describe_error
from detector.util.wakeup import Wakeup

POLL_SECONDS = 0.5
LEASE_SECONDS = SEND_TIMEOUT + 5
LONGEST_BACKOFF = MINUTE
REFUSED_RETRY = 5 * MINUTE
LONGEST_RETRY_AFTER = HOUR
_CHECKS_PER_TRANSACTION = 50

log = structlog.get_logger()


class Attempt(NamedTuple):
    delivery: Delivery
    kind: NotificationKind
    alert: AlertState
    unrouted: int


class Dispatcher:
    def __init__(
        self,
        config: Config,
        store: Store,
        settings: ReceiverSettings,
        receiver: Receiver,
        outcomes: Counter,
    ) -> None:
        self.wakeup = Wakeup()
        self._config, self._settings, self._receiver = config, settings, receiver
        self._store, self._name = store, settings.name
        self._outcomes = outcomes
        self._log = log.bind(receiver=self._name)
        self._paused_until = 0.0

    async def run(self, stopping: asyncio.Event) -> None:
        """Once `stopping` is set, it returns as soon as nothing is due."""
        while True:
            try:
                while time.time() >= self._paused_until and await self._has_work():
                    if attempt := await self._store.write(self._claim):
                        await self._attempt(attempt)
            except StoreError as error:
                self._log.error("cannot dispatch; retrying", error=str(error))
                await self.wakeup.pause(2)
            if stopping.is_set():
                return
            await self.wakeup.pause(POLL_SECONDS)

    async def _has_work(self) -> bool:
        return await self._store.read(deliveries.any_due, self._name, time.time())

    def _claim(self, connection: Connection) -> Attempt | None:
        config, clock = self._config, time.time()
        silences = silences_in_force(connection, config, clock)
        for _ in range(_CHECKS_PER_TRANSACTION):
            if (delivery := deliveries.next_due(connection, self._name, clock)) is None:
                break
            members = members_of(connection, delivery.alert)
            routed = list(filter(self._is_routed, members))
            if not routed and delivery.state.owed_resolve and delivery.state.history:
                routed = members  # It was told under other routes, and must hear the end.
            alert = AlertState(routed, silences, config.hold, clock)
            match (
                next_notification(alert, delivery.state, self._settings.capabilities)
                if routed
                else Wait(None)
            ):
                case Send(kind):
                    state = about_to_send(delivery.state, kind)
                    deliveries.begin_attempt(connection, delivery, state, clock + LEASE_SECONDS)
                    return Attempt(
                        delivery, kind, alert, _count_open(members) - _count_open(routed)
                    )
                case Wait(until):
                    deliveries.put_off(connection, delivery, until)
        return None

    def _is_routed(self, member: StoredIncident) -> bool:
        account = self._config.account(member.incident.account)
        return self._settings.wants(member.incident, account.name, account.labels)

    async def _attempt(self, attempt: Attempt) -> None:
        delivery, kind, alert, _ = attempt
        context = {"alert": delivery.alert, "kind": kind}
        try:
            memo = await send_in_time(self._receiver, self._notification(attempt))
        except DeliveryError as error:
            failure = error
        except Exception as error:  # One alert that cannot be worded must not stop the others.
            self._log.exception("cannot build the notification", **context)
            failure = DeliveryError(describe_error(error), permanent=True)
        else:
            await self._record(delivery, after_sending(delivery.state, kind, alert, memo), None)
            self._outcomes.labels(self._name, "sent").inc()
            self._log.info("notified", **context)
            return

        wait = (
            REFUSED_RETRY if failure.permanent else backoff(delivery.attempts + 1, LONGEST_BACKOFF)
        )
        if failure.retry_after is not None:
            wait = min(max(failure.retry_after, 1), LONGEST_RETRY_AFTER)
            self._paused_until = time.time() + wait  # The limit is the receiver's, not the alert's.
        state = about_to_send(delivery.state, kind) if failure.maybe_delivered else delivery.state
        await self._record(delivery, state, time.time() + wait)
        outcome = "refused" if failure.permanent else "failed"
        self._outcomes.labels(self._name, outcome).inc()
        self._log.error(
            f"notification {outcome}", error=str(failure), retry_in=round(wait), **context
        )

    async def _record(
        self, delivery: Delivery, state: DeliveryState, retry_at: float | None
    ) -> None:
        def save(connection: Connection) -> None:
            deliveries.end_attempt(connection, delivery, state, retry_at)
            if retry_at is None:
                note_first_send(connection, delivery.alert, state.sent_at)

        # To give up here would mean sending the message again.
        for failures in count(1):
            try:
                await self._store.write(save)
                return
            except StoreError as error:
                self._log.error("cannot record a notification; retrying", error=str(error))
                await asyncio.sleep(backoff(failures, 2))

    def _notification(self, attempt: Attempt) -> Notification:
        config = self._config
        listed = []
        for member in attempt.alert.members:
            account = config.account(member.incident.account)
            base = config.external_url
            url = base and f"{base.rstrip('/')}/incidents/{member.incident.id}"
            listed.append(AlertIncident(member.incident, account.name, account.labels, url))
        delivery = attempt.delivery
        return Notification(
            attempt.kind,
            delivery.alert,
            listed,
            attempt.alert.clock,
            delivery.state.memo,
            attempt.unrouted,
            config.external_url,
            config.run_links,
        )


def _count_open(members: list[StoredIncident]) -> int:
    return sum(each.incident.is_open for each in members)
