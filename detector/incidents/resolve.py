"""Resolving an incident by hand. The resolve is one more entry on the incident's timeline."""

from sqlalchemy import Connection

from detector.cloudtrail.event import Event
from detector.incidents.append import append_entries
from detector.incidents.rulebook import Rulebook
from detector.rules.entry import Entry, EventRole, ManualResolve, RuleMatch
from detector.store.incidents import require_incident
from detector.util.errors import UserError
from detector.util.text import printable


def resolve_incident(
    connection: Connection, incident_id: str, by: str, reason: str, rulebook: Rulebook, clock: float
) -> None:
    incident = require_incident(connection, incident_id).incident
    if not incident.is_open:
        raise UserError(f"incident {incident_id} is already resolved ({incident.resolution})")
    # CloudTrail's clock may be ahead of ours, and this must sort after what it ends.
    time = max(int(clock), incident.last_seen_at, incident.visible_from + 1)
    entry = Entry(
        incident.subject,
        Event(f"resolve:{incident_id}:{clock}", time, "detector:Resolve", caller=printable(by)),
        (RuleMatch(incident.rule, EventRole.RESOLVE, incident.key, tuple(incident.missing)),),
        resolve=ManualResolve(incident.last_seen_at, printable(reason)),
    )
    append_entries(connection, [(incident.timeline, entry)], rulebook, clock)
