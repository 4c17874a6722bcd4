"""The protocol between the dispatcher, which decides what to send, and a receiver."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from detector.correlation.incident import Incident
from detector.recovery.way_back import WayBack
from detector.report.run_links import RunLink

NotificationKind = Literal["trigger", "update", "resolve"]
Memo = dict[str, str]

SEND_TIMEOUT = 10
"""Seconds for one `send`, after which it is cancelled and tried again later."""


@dataclass(frozen=True, slots=True)
class AlertIncident:
    """An incident in an alert, with what the config adds to it."""

    incident: Incident
    account_name: str | None
    account_labels: Mapping[str, str]
    url: str | None
    """The incident's page, if `external_url` is set."""
    way_back: WayBack | None = None


@dataclass(frozen=True, slots=True)
class Notification:
    """One message for one receiver: the alert as it is now."""

    kind: NotificationKind
    alert_id: str
    incidents: list[AlertIncident]
    """The incidents that are routed to this receiver. Never empty, and of one rule or one cause."""
    clock: float
    memo: Memo
    """What this receiver returned from its last send for this alert."""
    unrouted: int = 0
    """How many more open incidents the alert has, which this receiver's routes leave out."""
    external_url: str | None = None
    run_links: Sequence[RunLink] = ()


@dataclass(eq=False)
class DeliveryError(Exception):
    """A send has failed. After a `permanent` refusal it is tried again only seldom."""

    message: str
    permanent: bool = False
    maybe_delivered: bool = True
    retry_after: float | None = None
    reason: str | None = None
    """The server's word for a refusal, if it gave one that is safe to log."""

    def __str__(self) -> str:
        return self.message


Receiver = Callable[[Notification], Awaitable[Memo]]
"""Makes one attempt. Raises DeliveryError if it fails; the dispatcher does the retrying."""


async def send_in_time(receiver: Receiver, notification: Notification) -> Memo:
    """Sends the notification. Raises DeliveryError if that takes over `SEND_TIMEOUT`."""
    try:
        async with asyncio.timeout(SEND_TIMEOUT):
            return await receiver(notification)
    except TimeoutError:
        raise DeliveryError(f"no answer within {SEND_TIMEOUT} s") from None
