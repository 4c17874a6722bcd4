"""Resolving incidents by hand. A resolve is one more entry on the incident's timeline."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

from sqlalchemy import Connection

from detector.cloudtrail.event import Event
from detector.cloudtrail.subjects import short_name
from detector.correlation.incident import Incident
from detector.incidents.append import append_entries
from detector.incidents.reconcile import Change
from detector.incidents.rulebook import Rulebook
from detector.incidents.sequels import open_sequels
from detector.rules.entry import Entry, EventRole, ManualResolve, RuleMatch, TimelineEntry
from detector.store.alerts import member_ids, require_rule
from detector.store.incidents import IS_OPEN, require_incident, with_ids
from detector.util.errors import ConflictError
from detector.util.text import listed, printable

MOST_AT_ONCE = 50
"""Each takes a fold, and no page can be planned until the transaction ends."""
_MOST_UNSHOWN = 10

Shown = Mapping[str, str]
"""The fingerprint of each incident that the person saw, by its id."""


class Resolved(NamedTuple):
    """The outcome of a resolve."""

    ended: list[Incident]
    left_open: dict[str, str]
    """Why each stays open, by its id."""
    changes: list[Change]
    remaining: int
    """How many more of an alert's incidents are open, and were not looked at."""


def require_ended(resolved: Resolved) -> None:
    """Raises ConflictError if the resolve has ended nothing."""
    if not resolved.ended:
        why = listed(list(resolved.left_open.values()))
        raise ConflictError(f"nothing was resolved, so look again: {why}")


def _open_incident(connection: Connection, incident_id: str) -> list[str]:
    """The incident's id, as a list. Raises ConflictError if it has ended."""
    stored = require_incident(connection, incident_id)
    if not (incident := stored.incident).is_open:
        ended = f"incident {incident_id} is already resolved ({incident.resolution})"
        sequels = listed([sequel.id for sequel in open_sequels(connection, [stored])[incident_id]])
        raise ConflictError(f"{ended}; its problem is open now in {sequels}" if sequels else ended)
    return [incident_id]


def _open_members(connection: Connection, alert_id: str) -> list[str]:
    """The ids of the alert's open incidents, oldest first. Raises ConflictError if it has none."""
    require_rule(connection, alert_id)
    if not (still_open := member_ids(connection, alert_id, IS_OPEN)):
        raise ConflictError(f"the incidents of alert {alert_id} are already resolved")
    return still_open


def _resolve(
    find: Callable[[Connection, str], list[str]],
    connection: Connection,
    target_id: str,
    by: str,
    reason: str,
    rulebook: Rulebook,
    clock: float,
    shown: Shown | None = None,
) -> Resolved:
    """Ends the incidents that are as they were shown, or without `shown`, the oldest of them."""
    ids = find(connection, target_id)
    meant = [key for key in ids if shown is None or key in shown][:MOST_AT_ONCE]
    unshown = [key for key in ids if shown is not None and key not in shown][:_MOST_UNSHOWN]
    incidents = [stored.incident for stored in with_ids(connection, meant + unshown)]
    entries = [
        _entry(incident, by, reason, clock)
        for incident in incidents
        if shown is None or shown.get(incident.id) == incident.fingerprint
    ]
    changes = append_entries(connection, entries, rulebook, clock).changes
    # The fold has the last word: it may have met a loss that was committed a moment ago.
    changed = {change.after.id: change.after for change in changes}
    after = [changed.get(incident.id, incident) for incident in incidents]
    left_open = {incident.id: _why_open(incident, shown) for incident in after if incident.is_open}
    ended = [incident for incident in after if not incident.is_open]
    return Resolved(ended, left_open, changes, len(ids) - len(incidents))


resolve_incident = partial(_resolve, _open_incident)
resolve_alert = partial(_resolve, _open_members)


def _why_open(incident: Incident, shown: Shown | None) -> str:
    is_new = shown is not None and incident.id not in shown
    why = "was not among those shown" if is_new else "has lost more than was shown"
    missing = listed([short_name(name) for name in incident.missing])
    lacks = f"; it now lacks {missing}" if missing else ""
    return printable(f"incident {incident.id} on {incident.subject} {why}{lacks}")


def _entry(incident: Incident, by: str, reason: str, clock: float) -> TimelineEntry:
    """The entry that resolves the incident, and covers only the losses that it now has."""
    # CloudTrail's clock may be ahead of ours, and this must sort after what it ends.
    time = max(int(clock), incident.last_seen_at, incident.visible_from + 1)
    lost_at = {item: loss.last_lost_at for item, loss in incident.losses.items()}
    return incident.timeline, Entry(
        incident.subject,
        Event(f"resolve:{incident.id}:{clock}", time, "detector:Resolve", caller=printable(by)),
        (RuleMatch(incident.rule, EventRole.RESOLVE, incident.key, tuple(incident.missing)),),
        resolve=ManualResolve(incident.last_seen_at, printable(reason), lost_at),
    )
