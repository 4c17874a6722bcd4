"""Stored incidents and alerts, with who was told of them, for the command line, API and page."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

from rich.console import Console
from sqlalchemy import Connection

from detector.access.ledger import LedgerRow
from detector.alerting.routing import is_routed
from detector.alerting.silences import describe_silence, reach_of
from detector.cloudtrail.subjects import SubjectKey
from detector.config import Config
from detector.correlation.incident import Incident
from detector.incidents.resolve import MOST_AT_ONCE, Resolved
from detector.incidents.sequels import open_sequels
from detector.recovery.way_back import TooManyHoldersError, WayBack
from detector.report.alert import SentNotification, worst_first
from detector.report.alert_totals import AlertTotals
from detector.report.analysis import read_way_back
from detector.report.links import alert_restore_command, show_mention
from detector.report.page.views import AlertView, IncidentView, Row
from detector.report.story import build_story
from detector.report.text import print_incident
from detector.report.view import describe
from detector.store.alerts import require_rule, totals_of
from detector.store.deliveries import sent_for
from detector.store.incidents import Filter, StoredIncident, require_incident
from detector.store.ledger import StoredLedger, count_links
from detector.store.listing import WORST_FIRST, earlier_times, list_rows
from detector.store.silences import Silence
from detector.util.durations import format_time
from detector.util.text import printable

MOST_HOLDERS = 200
"""How many holders the ways back of one answer or message may concern. Each takes about 1 ms."""
_FEW_HOLDERS = 5

Notifications = Sequence[SentNotification]
"""What was sent to which receiver, oldest first."""
Kind = Literal["incidents", "alerts"]
"""What an id stands for, as a route names it."""


class Notified(NamedTuple):
    """An incident, and those of its alert's notifications that were about it."""

    stored: StoredIncident
    notifications: Notifications = ()
    open_now: Sequence[Incident] = ()
    """Once it has ended, the incidents in which its problem is open."""
    way_back: WayBack | None = None


class Alert(NamedTuple):
    """As much of an alert as can be read quickly, however large it is."""

    id: str
    totals: AlertTotals
    worst: list[StoredIncident]
    """As many of its incidents as one resolve ends, worst first. Never empty."""
    notifications: Notifications


class _RationedLedger(StoredLedger):
    """Reads a limited number of holders for a list of incidents, and a few for any of them."""

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        self._left = MOST_HOLDERS
        self._counts: dict[SubjectKey, int] = {}
        self._concerned: set[SubjectKey] = set()

    def holders(self, key: SubjectKey, start: int, end: int) -> list[LedgerRow]:
        if key not in self._counts:
            self._counts[key] = count_links(self.connection, key, start, MOST_HOLDERS + 1)
        if self._count({key, *self._concerned}) > max(self._left, _FEW_HOLDERS):
            raise TooManyHoldersError
        self._concerned.add(key)
        return super().holders(key, start, end)

    def end_incident(self) -> None:
        self._left -= self._count(self._concerned)
        self._concerned.clear()

    def _count(self, keys: set[SubjectKey]) -> int:
        return sum(self._counts[key] for key in keys)


def load_incident(connection: Connection, config: Config, incident_id: str) -> Notified:
    return with_details(connection, config, [require_incident(connection, incident_id)])[0]


def load_alert(connection: Connection, alert_id: str) -> Alert:
    require_rule(connection, alert_id)
    worst = list_rows(connection, Filter(alert=alert_id), WORST_FIRST, MOST_AT_ONCE)
    return Alert(alert_id, totals_of(connection, alert_id), worst, sent_for(connection, alert_id))


def with_details(
    connection: Connection, config: Config, found: Sequence[StoredIncident]
) -> list[Notified]:
    """The incidents, each with its notifications, its open sequels and its way back."""
    sent = {alert: sent_for(connection, alert) for alert in {stored.alert for stored in found}}
    sequels = open_sequels(connection, found)
    ways_back = read_ways_back(connection, [stored.incident for stored in found])
    return [
        Notified(
            stored,
            _sent_about(config, stored, sent[stored.alert]),
            sequels.get(stored.incident.id, ()),
            way_back,
        )
        for stored, way_back in zip(found, ways_back, strict=True)
    ]


def rows_of(connection: Connection, found: Sequence[StoredIncident]) -> list[Row]:
    """The incidents as rows of a list, each with the earlier times of its problem."""
    earlier = earlier_times(connection, found)
    return [Row(stored.incident, earlier=earlier[stored.incident.id]) for stored in found]


def view_of(
    config: Config, found: Notified, now: float | None = None, store: Sequence[str] | None = None
) -> IncidentView:
    """An incident's page; without `now`, for a saved file. `store` goes into its commands."""
    incident = found.stored.incident
    name = config.directory.get(incident.account).name
    story = build_story(
        incident, name, now, way_back=found.way_back, run_links=config.run_links, store=store
    )
    return IncidentView(incident, story, now, found.notifications)


def alert_view(
    connection: Connection,
    config: Config,
    alert: Alert,
    now: float | None = None,
    store: Sequence[str] | None = None,
) -> AlertView:
    lead = view_of(config, Notified(alert.worst[0]), now, store)
    rows = rows_of(connection, alert.worst)
    return AlertView(alert.id, lead, rows, alert.totals, alert.notifications, store or ())


def read_ways_back(connection: Connection, incidents: Iterable[Incident]) -> list[WayBack | None]:
    """Each incident's way back. One that takes them past `MOST_HOLDERS` in all is left out."""
    ledger, ways_back = _RationedLedger(connection), []
    for incident in incidents:
        ways_back.append(read_way_back(ledger, incident))
        ledger.end_incident()
    return ways_back


def describe_briefly(stored: StoredIncident) -> dict[str, Any]:
    """The keys that a table needs, which take no diagnosis."""
    incident = stored.incident
    keys = ("id", "resolution", "severity", "account", "region", "subject", "title")
    return {key: getattr(incident, key) for key in keys} | {
        "started_at": format_time(incident.started_at),
        "alert_id": stored.alert,
    }


def describe_listed(
    connection: Connection, found: Sequence[StoredIncident], *, brief: bool
) -> list[dict[str, Any]]:
    """The JSON form of a list of incidents."""
    if brief:
        return list(map(describe_briefly, found))
    ways_back = read_ways_back(connection, [stored.incident for stored in found])
    return [
        describe(stored.incident, way_back=way_back, alert_id=stored.alert)
        for stored, way_back in zip(found, ways_back, strict=True)
    ]


def describe_incident(config: Config, found: Notified) -> dict[str, Any]:
    """The JSON form of one incident, with who was told of it."""
    stored = found.stored
    return describe(stored.incident, way_back=found.way_back, alert_id=stored.alert) | {
        "account_name": config.directory.get(stored.incident.account).name,
        "open_now": [incident.id for incident in found.open_now],
        "notifications": _describe_sent(found.notifications),
    }


def describe_alert(
    connection: Connection,
    config: Config,
    alert_id: str,
    members: Iterable[StoredIncident],
    store_option: Sequence[str],
) -> dict[str, Any]:
    """The JSON form of an alert, with these incidents. `store_option` goes into `restore`."""
    _, totals, worst, sent = load_alert(connection, alert_id)
    incidents = [stored.incident for stored in worst]
    in_order = sorted(members, key=lambda stored: worst_first(stored.incident))
    detailed = with_details(connection, config, in_order)
    return {
        "id": alert_id,
        "status": "open" if totals.open else "resolved",
        "total": totals.total,
        "open": totals.open,
        "impact": {"denied": totals.denied, "actions": totals.actions},
        "restore": alert_restore_command(alert_id, incidents, totals.open, store_option),
        "incidents": [describe_incident(config, found) for found in detailed],
        "notifications": _describe_sent(sent),
    }


def describe_with_matches(
    connection: Connection, config: Config, silence: Silence, clock: float
) -> dict[str, Any]:
    """The JSON form of a silence, with the stored incidents that it matches."""
    reach = reach_of(connection, config, silence)
    matches = {
        "open": reach.open,
        "ended": reach.ended,
        "complete": reach.is_complete,
        "summary": reach.sentence,
        "incidents": list(map(describe_briefly, reach.incidents)),
    }
    return describe_silence(silence, clock) | {
        "matches": matches,
        "account_names": config.directory.names,
    }


def describe_resolved(resolved: Resolved) -> dict[str, Any]:
    """The keys that the answer to a resolve adds to those of its incident or alert."""
    return {
        "resolved": [{"id": incident.id, "title": incident.title} for incident in resolved.ended],
        "left_open": [{"id": key, "why": why} for key, why in resolved.left_open.items()],
        "remaining": resolved.remaining,
    }


def print_stored(
    console: Console, config: Config, found: Notified, store_option: Sequence[str], clock: float
) -> None:
    """Prints the incident's report. `store_option` goes into its commands."""
    incident = found.stored.incident
    print_incident(
        console,
        incident,
        config.directory.get(incident.account).name,
        clock,
        way_back=found.way_back,
        run_links=config.run_links,
        store=store_option,
    )
    if alert := found.stored.alert:
        console.out(f"  In alert {alert}", highlight=False)
    for at, receiver, kind in found.notifications:
        console.out(f"  {format_time(at)}  {kind} sent to {receiver}", highlight=False)
    for sequel in found.open_now:
        line = f"OPEN NOW  {sequel.title}. See {show_mention(sequel.id, store_option)}."
        console.out(f"\n{printable(line)}", highlight=False)


def _sent_about(config: Config, stored: StoredIncident, of_alert: Notifications) -> Notifications:
    """The alert's notifications that were sent while the incident was in it, and routed there."""
    routed_elsewhere = {
        receiver.name
        for receiver in config.receivers
        if not is_routed(config, receiver, stored.incident)
    }
    joined_at, ended_at = stored.joined_at or stored.opened_at, stored.ended_at or math.inf
    return [
        sent
        for sent in of_alert
        if sent.receiver not in routed_elsewhere
        and joined_at <= sent.time <= (ended_at if sent.kind == "update" else math.inf)
    ]


def _describe_sent(sent: Notifications) -> list[dict[str, str]]:
    return [{"receiver": name, "kind": kind, "at": format_time(time)} for time, name, kind in sent]
