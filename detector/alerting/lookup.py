"""Stored incidents and alerts, with who was told of them, for the command line, API and page."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from rich.console import Console
from sqlalchemy import Connection

from detector.alerting.routing import is_routed
from detector.config import Config
from detector.correlation.incident import Incident
from detector.incidents.resolve import Resolved
from detector.incidents.sequels import open_sequels
from detector.recovery.way_back import WayBack
from detector.report.alert import SentNotification, summarize_alert, worst_first
from detector.report.analysis import read_way_back
from detector.report.links import restore_command, show_mention
from detector.report.text import print_incident
from detector.report.view import describe
from detector.store.alerts import require_members
from detector.store.deliveries import sent_for
from detector.store.incidents import StoredIncident, require_incident
from detector.store.ledger import StoredLedger
from detector.util.durations import format_time
from detector.util.text import printable

Notifications = Sequence[SentNotification]
"""What was sent to which receiver, oldest first."""


class Notified(NamedTuple):
    """An incident, and those of its alert's notifications that were about it."""

    stored: StoredIncident
    notifications: Notifications
    account_name: str | None
    open_now: Sequence[Incident]
    """Once it has ended, the incidents in which its problem is open."""
    way_back: WayBack | None = None


class Alert(NamedTuple):
    id: str
    members: list[Notified]
    """Worst first, and never empty."""
    notifications: Notifications


def load_incident(connection: Connection, config: Config, incident_id: str) -> Notified:
    stored = require_incident(connection, incident_id)
    sequels = open_sequels(connection, [stored])
    found = _notified(config, stored, sent_for(connection, stored.alert), sequels)
    return found._replace(way_back=read_way_back(StoredLedger(connection), stored.incident))


def load_alert(connection: Connection, config: Config, alert_id: str) -> Alert:
    members = sorted(require_members(connection, alert_id), key=lambda e: worst_first(e.incident))
    sent = sent_for(connection, alert_id)
    sequels = open_sequels(connection, members)
    return Alert(alert_id, [_notified(config, each, sent, sequels) for each in members], sent)


def load_whole_alert(connection: Connection, config: Config, alert_id: str) -> Alert:
    """The alert, with the way back of each of its incidents."""
    alert, ledger = load_alert(connection, config, alert_id), StoredLedger(connection)
    whole = [e._replace(way_back=read_way_back(ledger, e.stored.incident)) for e in alert.members]
    return alert._replace(members=whole)


def read_ways_back(connection: Connection, incidents: Iterable[Incident]) -> list[WayBack | None]:
    ledger = StoredLedger(connection)
    return [read_way_back(ledger, incident) for incident in incidents]


def describe_briefly(stored: StoredIncident) -> dict[str, Any]:
    """The keys that a table needs, which take no diagnosis."""
    incident = stored.incident
    keys = ("id", "resolution", "severity", "account", "region", "title")
    return {key: getattr(incident, key) for key in keys} | {
        "started_at": format_time(incident.started_at),
        "alert_id": stored.alert,
    }


def describe_stored(stored: StoredIncident, way_back: WayBack | None) -> dict[str, Any]:
    return describe(stored.incident, way_back=way_back, alert_id=stored.alert)


def describe_incident(found: Notified) -> dict[str, Any]:
    return describe_stored(found.stored, found.way_back) | {
        "account_name": found.account_name,
        "open_now": [each.id for each in found.open_now],
        "notifications": _describe_sent(found.notifications),
    }


def describe_alert(alert: Alert, store_option: Sequence[str]) -> dict[str, Any]:
    """The JSON form of an alert. `store_option` goes into the command that undoes it."""
    summary = summarize_alert(each.stored.incident for each in alert.members)
    return {
        "id": alert.id,
        "status": "open" if any(each.is_open for each in summary.members) else "resolved",
        "impact": {"denied": summary.denied, "actions": sorted(summary.actions)},
        "restore": restore_command(summary.members, store_option, alert.id),
        "incidents": list(map(describe_incident, alert.members)),
        "notifications": _describe_sent(alert.notifications),
    }


def describe_resolved(resolved: Resolved) -> dict[str, Any]:
    """The keys that the answer to a resolve adds to those of its incident or alert."""
    return {
        "resolved": [{"id": each.id, "title": each.title} for each in resolved.ended],
        "left_open": [{"id": key, "why": why} for key, why in resolved.left_open.items()],
    }


def print_stored(
    console: Console, config: Config, found: Notified, store_option: Sequence[str], clock: float
) -> None:
    """Prints the incident's report. `store_option` goes into its commands."""
    incident, name = found.stored.incident, found.account_name
    print_incident(
        console,
        incident,
        name,
        clock,
        way_back=found.way_back,
        run_links=config.run_links,
        store=store_option,
    )
    if alert := found.stored.alert:
        console.out(f"  In alert {alert}", highlight=False)
    for at, receiver, kind in found.notifications:
        console.out(f"  {format_time(at)}  {kind} sent to {receiver}", highlight=False)
    for each in found.open_now:
        line = f"OPEN NOW  {each.title}. See {show_mention(each.id, store_option)}."
        console.out(f"\n{printable(line)}", highlight=False)


def _notified(
    config: Config,
    stored: StoredIncident,
    of_alert: Notifications,
    sequels: Mapping[str, Sequence[Incident]],
) -> Notified:
    routed_elsewhere = {
        each.name for each in config.receivers if not is_routed(config, each, stored.incident)
    }
    joined_at, ended_at = stored.joined_at or stored.opened_at, stored.ended_at or math.inf
    own = [
        sent
        for sent in of_alert
        if sent.receiver not in routed_elsewhere
        and joined_at <= sent.time <= (ended_at if sent.kind == "update" else math.inf)
    ]
    name = config.directory.get(stored.incident.account).name
    return Notified(stored, own, name, sequels.get(stored.incident.id, ()))


def _describe_sent(sent: Notifications) -> list[dict[str, str]]:
    return [{"receiver": e.receiver, "kind": e.kind, "at": format_time(e.time)} for e in sent]
