"""Stored incidents and alerts, and their JSON, as the command line and the API both give them."""

from typing import Any, NamedTuple

from sqlalchemy import Connection

from detector.report.view import describe
from detector.store.alerts import members_of
from detector.store.deliveries import Sent, sent_for
from detector.store.incidents import StoredIncident, is_id, require_incident
from detector.util.durations import format_time
from detector.util.errors import NotFoundError

Notifications = list[tuple[str, Sent]]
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
    return require_incident(connection, incident_id), sent_for(connection, incident_id)


def load_alert(connection: Connection, alert_id: str) -> Alert:
    if not (is_id(alert_id) and (members := members_of(connection, alert_id))):
        raise NotFoundError(f"no alert has the id {alert_id}")
    return Alert(alert_id, members, sent_for(connection, members[0].incident.id))


def describe_stored(stored: StoredIncident) -> dict[str, Any]:
    return describe(stored.incident, alert_id=stored.alert)


def describe_incident(stored: StoredIncident, notifications: Notifications) -> dict[str, Any]:
    return describe_stored(stored) | {"notifications": _describe_notifications(notifications)}


def describe_alert(alert: Alert) -> dict[str, Any]:
    return {
        "id": alert.id,
        "status": "open" if alert.is_open else "resolved",
        "incidents": [describe_incident(each, alert.notifications) for each in alert.members],
        "notifications": _describe_notifications(alert.notifications),
    }


def _describe_notifications(notifications: Notifications) -> list[dict[str, str]]:
    return [
        {"receiver": receiver, "kind": sent.kind, "at": format_time(sent.at)}
        for receiver, sent in notifications
    ]
