"""Stored incidents and alerts, and their JSON, as the command line and the API both give them."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from rich.console import Console
from sqlalchemy import Connection

from detector.report.text import print_incident
from detector.report.view import describe
from detector.store.alerts import members_of
from detector.store.deliveries import Sent, sent_for
from detector.store.incidents import StoredIncident, is_id, require_incident
from detector.util.durations import format_time
from detector.util.errors import NotFoundError

Notifications = Sequence[tuple[str, Sent]]
"""What each receiver was sent of an alert, oldest first."""


class Alert(NamedTuple):
    id: str
    members: list[StoredIncident]
    """Oldest first, and never empty."""
    notifications: Notifications

    @property
    def is_open(self) -> bool:
        return any(each.incident.is_open for each in self.members)


def load_incident(connection: Connection, incident_id: str) -> tuple[StoredIncident, Notifications]:
    stored = require_incident(connection, incident_id)
    return stored, concerning(stored, sent_for(connection, incident_id))


def load_alert(connection: Connection, alert_id: str) -> Alert:
    if not (is_id(alert_id) and (members := members_of(connection, alert_id))):
        raise NotFoundError(f"no alert has the id {alert_id}; ended ones are kept 90 days")
    return Alert(alert_id, members, sent_for(connection, members[0].incident.id))


def concerning(stored: StoredIncident, notifications: Notifications) -> Notifications:
    """Those of an alert's notifications that were about this incident too."""
    joined_at, ended_at = stored.joined_at or stored.opened_at, stored.ended_at or math.inf
    return [
        (receiver, sent)
        for receiver, sent in notifications
        if joined_at <= sent.at and (sent.kind != "update" or sent.at <= ended_at)
    ]


def describe_briefly(stored: StoredIncident) -> dict[str, Any]:
    """The keys that a table needs, which take no diagnosis."""
    incident = stored.incident
    keys = ("id", "resolution", "severity", "account", "region", "title")
    return {key: getattr(incident, key) for key in keys} | {
        "started_at": format_time(incident.started_at),
        "alert_id": stored.alert,
    }


def describe_stored(stored: StoredIncident) -> dict[str, Any]:
    return describe(stored.incident, alert_id=stored.alert)


def describe_incident(stored: StoredIncident, notifications: Notifications) -> dict[str, Any]:
    return describe_stored(stored) | {"notifications": _describe_notifications(notifications)}


def describe_alert(alert: Alert) -> dict[str, Any]:
    return {
        "id": alert.id,
        "status": "open" if alert.is_open else "resolved",
        "incidents": [
            describe_incident(each, concerning(each, alert.notifications)) for each in alert.members
        ],
        "notifications": _describe_notifications(alert.notifications),
    }


def print_stored(
    console: Console,
    stored: StoredIncident,
    notifications: Notifications,
    account_name: str | None,
    clock: float,
) -> None:
    """Prints the incident's report, and who was told of it."""
    print_incident(console, stored.incident, account_name, clock)
    if stored.alert:
        console.out(f"  In alert {stored.alert}", highlight=False)
    for receiver, sent in notifications:
        console.out(f"  {format_time(sent.at)}  {sent.kind} sent to {receiver}", highlight=False)


def _describe_notifications(notifications: Notifications) -> list[dict[str, str]]:
    return [
        {"receiver": receiver, "kind": sent.kind, "at": format_time(sent.at)}
        for receiver, sent in notifications
    ]
