"""Resolving incidents by hand. A resolve is one more entry on the incident's timeline."""

from collections.abc import Container

from sqlalchemy import Connection

from detector.cloudtrail.event import Event
from detector.correlation.incident import Incident
from detector.incidents.append import append_entries
from detector.incidents.reconcile import Change
from detector.incidents.rulebook import Rulebook
from detector.rules.entry import Entry, EventRole, ManualResolve, RuleMatch, TimelineEntry
from detector.store.alerts import require_members
from detector.store.incidents import require_incident
from detector.util.errors import ConflictError
from detector.util.text import printable


def resolve_incident(
    connection: Connection, incident_id: str, by: str, reason: str, rulebook: Rulebook, clock: float
) -> list[Change]:
    incident = require_incident(connection, incident_id).incident
    if not incident.is_open:
        raise ConflictError(f"incident {incident_id} is already resolved ({incident.resolution})")
    entries = [_entry(incident, by, reason, clock)]
    return append_entries(connection, entries, rulebook, clock).changes


def resolve_alert(
    connection: Connection,
    alert_id: str,
    by: str,
    reason: str,
    rulebook: Rulebook,
    clock: float,
    only: Container[str] | None = None,
) -> list[Change]:
    """Resolves the alert's open incidents, or those of them whose ids are in `only`."""
    entries = [
        _entry(incident, by, reason, clock)
        for incident, *_ in require_members(connection, alert_id)
        if incident.is_open and (only is None or incident.id in only)
    ]
    if not entries:
        which = f"of alert {alert_id}" if only is None else "that the page showed"
        raise ConflictError(f"the incidents {which} are already resolved")
    return append_entries(connection, entries, rulebook, clock).changes


def _entry(incident: Incident, by: str, reason: str, clock: float) -> TimelineEntry:
    # CloudTrail's clock may be ahead of ours, and this must sort after what it ends.
    time = max(int(clock), incident.last_seen_at, incident.visible_from + 1)
    return incident.timeline, Entry(
        incident.subject,
        Event(f"resolve:{incident.id}:{clock}", time, "detector:Resolve", caller=printable(by)),
        (RuleMatch(incident.rule, EventRole.RESOLVE, incident.key, tuple(incident.missing)),),
        resolve=ManualResolve(incident.last_seen_at, printable(reason)),
    )
