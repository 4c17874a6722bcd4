"""Sends one receiver its notifications. Each has a dispatcher, so none waits for another."""

import asyncio
import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from heapq import nsmallest
from itertools import count
from typing import NamedTuple, TypeVar

import structlog
from sqlalchemy import Connection

from detector.alerting.decision import (
    AlertState,
    Send,
    Wait,
    about_to_send,
    after_overrun,
    after_sending,
    next_notification,
)
from detector.alerting.drills import record_success
from detector.alerting.grouping import RETRY_FAILED_AFTER
from detector.alerting.lookup import read_ways_back
from detector.alerting.routing import is_routed
from detector.alerting.silences import silences_in_force
from detector.incidents.isolation import LeftOut, isolating
from detector.receivers.base import (
    SEND_TIMEOUT,
    AlertIncident,
    DeliveryError,
    Memo,
    Notification,
    NotificationKind,
    Receiver,
    send_in_time,
)
from detector.receivers.settings import ReceiverSettings
from detector.recovery.way_back import WayBack
from detector.report.alert import worst_first
from detector.report.fallback import in_brief, note_failure
from detector.service.runtime import Runtime
from detector.store import deliveries
from detector.store.alerts import note_first_send
from detector.store.database import StoreError
from detector.store.deliveries import Delivery, DeliveryState
from detector.store.incidents import StoredIncident
from detector.store.silences import Silence
from detector.util.backoff import backoff
from detector.util.durations import HOUR, MINUTE
from detector.util.errors import describe_error
from detector.util.wakeup import Wakeup

LONGEST_SLEEP = 30
LEASE_SECONDS = SEND_TIMEOUT + 5
LONGEST_BACKOFF = MINUTE
REFUSED_RETRY = 5 * MINUTE
LONGEST_RETRY_AFTER = HOUR
_MOST_WAYS_BACK = 100
_CHECKS_PER_TRANSACTION, _CPU_SECONDS_PER_TRANSACTION = 50, 0.05
_RECHECK_SECONDS = 0.2

T = TypeVar("T")

log = structlog.get_logger()


class Attempt(NamedTuple):
    """A notification that this replica has leased, and is about to send."""

    delivery: Delivery
    kind: NotificationKind
    alert: AlertState
    unrouted: int
    ways_back: dict[str, WayBack | None]


class Dispatcher:
    def __init__(self, runtime: Runtime, settings: ReceiverSettings, receiver: Receiver) -> None:
        self.wakeup = Wakeup()
        self._runtime, self._settings, self._receiver = runtime, settings, receiver
        self._store, self._name = runtime.store, settings.name
        self._log = log.bind(receiver=self._name)
        self._paused_until = 0.0
        self._left_out = LeftOut()
        self._is_retired = False

    def retire(self) -> None:
        """Has `run` return once the send in flight, if any, is recorded."""
        self._is_retired = True
        self.wakeup.wake()

    async def run(self, stopping: asyncio.Event) -> None:
        """Sends what is due until retired, or until `stopping` is set and nothing is due."""
        while not self._is_retired:
            try:
                while (wait := await self._seconds_until_due()) <= 0 and not self._is_retired:
                    attempt = await self._store.write(self._claim)
                    if attempt is None:  # Another replica may have it in hand.
                        await asyncio.sleep(_RECHECK_SECONDS / 10)
                    while attempt:
                        attempt = await self._attempt(attempt)
            except StoreError as error:
                self._log.error("cannot dispatch; retrying", error=str(error))
                wait = 2
            if stopping.is_set():
                return
            await self.wakeup.pause(min(wait, LONGEST_SLEEP))
        self._runtime.progress.ended(f"receiver {self._name}")

    async def _seconds_until_due(self) -> float:
        self._made_progress()
        if (paused_for := self._paused_until - time.monotonic()) > 0:
            return paused_for
        due_at = await self._store.read(deliveries.next_due_at, self._name, self._left_out.ids())
        return math.inf if due_at is None else due_at - self._runtime.now()

    def _claim(self, connection: Connection) -> Attempt | None:
        """Leases the next delivery that has something to send, and puts off those before it."""
        if self._is_retired:
            return None
        clock = self._runtime.now()
        silences = silences_in_force(connection, self._runtime.config, clock)
        self._runtime.members.forget_unused()
        deadline = time.thread_time() + _CPU_SECONDS_PER_TRANSACTION
        for _ in range(_CHECKS_PER_TRANSACTION):
            delivery = deliveries.next_due(connection, self._name, clock, self._left_out.ids())
            if delivery is None:
                break
            check = partial(self._check, connection, delivery, silences, clock)
            if attempt := self._isolated(connection, delivery, check, RETRY_FAILED_AFTER):
                return attempt
            if time.thread_time() > deadline:
                break
        return None

    def _check(
        self, connection: Connection, delivery: Delivery, silences: list[Silence], clock: float
    ) -> Attempt | None:
        """Begins an attempt if there is something to send, and else says when to look again."""
        config = self._runtime.config
        members, is_current = self._runtime.members.read(connection, delivery.alert)
        if members is None:
            deliveries.hold_back(connection, delivery, clock)  # It goes behind the others.
            return None
        routed = [
            member for member in members if is_routed(config, self._settings, member.incident)
        ]
        if not routed and delivery.state.owed_resolve and delivery.state.history:
            routed = members  # It was told under other routes, and must hear the end.
        alert = AlertState(routed, silences, config.hold, clock)
        capabilities = self._settings.capabilities
        match next_notification(alert, delivery.state, capabilities) if routed else Wait(None):
            case Send("trigger") if self._runtime.catch_up.holds_pages():
                deliveries.hold_back(connection, delivery, clock + _RECHECK_SECONDS)
            case Send(kind):
                delivery = delivery._replace(leased_until=clock + LEASE_SECONDS)
                deliveries.begin_attempt(connection, delivery, about_to_send(delivery.state, kind))
                unrouted = _count_open(members) - _count_open(routed)
                return Attempt(delivery, kind, alert, unrouted, _ways_back(connection, routed))
            case Wait() if not is_current:
                deliveries.hold_back(connection, delivery, clock)
            case Wait(until):
                deliveries.put_off(connection, delivery, until)
        return None

    def _isolated(
        self, connection: Connection, delivery: Delivery, work: Callable[[], T], retry_in: float
    ) -> T | None:
        """The result of `work`, or None if it fails for this alert, which is then left out."""
        results, failures = isolating(connection, [delivery.alert], lambda _: work())
        if failures:
            self._left_out.add(delivery.alert, retry_in)
            self._runtime.alerting_failed(failures)
            return None
        return results[0]

    async def _attempt(self, attempt: Attempt) -> Attempt | None:
        """Sends, and records the outcome. Returns the next attempt, if that claimed one."""
        delivery, kind, alert, *_ = attempt
        context = {"alert": delivery.alert, "kind": kind}
        if self._runtime.now() >= delivery.leased_until:
            self._log.warning("the lease ran out before the send; leaving it", **context)
            return None
        try:
            memo = await self._send(self._notification(attempt))
        except DeliveryError as error:
            failure = error
        except Exception as error:  # One alert that cannot be worded must not stop the others.
            self._log.exception("cannot build the notification", **context)
            failure = DeliveryError(describe_error(error), permanent=True)
        else:
            sent = after_sending(delivery.state, kind, alert, memo)
            following = await self._record(attempt, sent, None)
            self._runtime.metrics.notifications.labels(self._name, "sent").inc()
            self._log.info("notified", **context)
            return following

        wait = (
            REFUSED_RETRY if failure.permanent else backoff(delivery.attempts + 1, LONGEST_BACKOFF)
        )
        if failure.retry_after is not None:
            wait = min(max(failure.retry_after, 1), LONGEST_RETRY_AFTER)
            # The limit is the receiver's, not the alert's.
            self._paused_until = time.monotonic() + wait
        state = about_to_send(delivery.state, kind) if failure.maybe_delivered else delivery.state
        await self._record(attempt, state, wait)
        outcome = "refused" if failure.permanent else "failed"
        self._runtime.metrics.notifications.labels(self._name, outcome).inc()
        self._log.error(
            f"notification {outcome}", error=str(failure), retry_in=round(wait), **context
        )
        return None

    async def _send(self, notification: Notification) -> Memo:
        """Sends the notification, in brief if it cannot be worded whole: the page matters most."""
        try:
            return await send_in_time(self._receiver, notification)
        except DeliveryError:
            raise
        except Exception as error:
            note_failure(f"alert {notification.alert_id}", error)
        brief = [
            replace(shown, incident=in_brief(shown.incident), way_back=None)
            for shown in notification.incidents
        ]
        return await send_in_time(self._receiver, replace(notification, incidents=brief))

    async def _record(
        self, attempt: Attempt, state: DeliveryState, retry_in: float | None
    ) -> Attempt | None:
        """Saves an attempt's outcome, and after a success claims and returns the next attempt.

        One transaction does both, as each may wait behind one of ingestion.
        """

        def record(connection: Connection) -> tuple[bool, Attempt | None]:
            save = partial(self._save, connection, attempt, state, retry_in)
            # If the save is refused, each retry repeats the message, so they come seldom.
            saved = self._isolated(connection, attempt.delivery, save, REFUSED_RETRY)
            was_refused = saved is None
            following = self._claim(connection) if saved and retry_in is None else None
            return saved or was_refused, following

        # To give up while the store is away would mean sending the message again.
        for failures in count(1):
            self._made_progress()
            try:
                is_done, following = await self._store.write(record)
                if is_done:
                    break
            except StoreError as error:
                self._log.error("cannot record a notification; retrying", error=str(error))
            await asyncio.sleep(backoff(failures, 2))
        return following

    def _save(
        self, connection: Connection, attempt: Attempt, state: DeliveryState, retry_in: float | None
    ) -> bool:
        """Saves the outcome, or returns False while a replica that took over is in mid-send."""
        delivery, clock = attempt.delivery, self._runtime.now()
        if (stored := deliveries.lock_delivery(connection, delivery)) is None:
            return True
        if stored.leased_until == delivery.leased_until:
            retry_at = None if retry_in is None else clock + retry_in
            deliveries.end_attempt(connection, delivery, state, retry_at)
        elif stored.leased_until > clock:  # That replica's record would replace this one.
            return False
        else:
            self._log.warning("a send outlived its lease; checking again", alert=delivery.alert)
            memo = state.memo if retry_in is None else None
            corrected = after_overrun(stored.state, attempt.kind, memo)
            deliveries.reconsider(connection, delivery, corrected)
        if retry_in is None:
            note_first_send(connection, delivery.alert, min(state.sent_at, clock))
            if attempt.kind == "resolve" and attempt.alert.members[0].incident.is_drill:
                record_success(connection, self._runtime.config, delivery.alert)
        return True

    def _made_progress(self) -> None:
        self._runtime.progress.made(f"receiver {self._name}")

    def _notification(self, attempt: Attempt) -> Notification:
        config, listed = self._runtime.config, []
        for incident in (member.incident for member in attempt.alert.members):
            account, base = config.directory.get(incident.account), config.external_url
            url = base and f"{base.rstrip('/')}/incidents/{incident.id}"
            way_back = attempt.ways_back.get(incident.id)
            listed.append(AlertIncident(incident, account.name, account.labels, url, way_back))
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


def _ways_back(connection: Connection, members: list[StoredIncident]) -> dict[str, WayBack | None]:
    """The ways back of the worst incidents, by id. The rest get only `detector restore`."""
    worst = nsmallest(_MOST_WAYS_BACK, (member.incident for member in members), key=worst_first)
    return dict(
        zip((incident.id for incident in worst), read_ways_back(connection, worst), strict=True)
    )


def _count_open(members: list[StoredIncident]) -> int:
    return sum(member.incident.is_open for member in members)
