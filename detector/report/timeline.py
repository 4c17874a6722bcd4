"""The events of an incident as a few lines, with repeats folded into one."""

from typing import NamedTuple

from detector.access.grants import GrantKind
from detector.access.losses import SNAPSHOT_ACTION
from detector.cloudtrail.event import Event
from detector.cloudtrail.subjects import short_name, subject_name
from detector.correlation.incident import Incident, IncidentEvent
from detector.report.who import named_briefly
from detector.util.durations import format_time
from detector.util.text import printable

REPEATING = {"failed": "failed calls", "written": "writes", "denied": "denials"}
_NAMELESS = (GrantKind.TRUST, GrantKind.BOUNDARY, GrantKind.NAMED_BY)


class TimelineRow(NamedTuple):
    time: float
    kind: str
    text: str


def timeline_rows(incident: Incident) -> tuple[TimelineRow, ...]:
    runs = _runs(events_of(incident))
    totals = totals_of(incident)
    rows = []
    for run in runs:
        first, last = run[0], run[-1]
        alike = [other for other in runs if other[0].kind == first.kind]
        # Calls that are not kept count toward a run only if no other run could have had them.
        count = len(run) + (sum(noted.repeats for noted in run) if len(alike) == 1 else 0)
        total = totals.get(first.kind, 0)
        is_exact = total <= (count if len(alike) == 1 else sum(map(len, alike)))
        text = _wording(incident, first)
        if count > 1:
            at_least = "" if is_exact else "at least "
            text += f", {at_least}{count:,} times until {format_time(last.event.time)}"
        if not is_exact and run is alike[-1]:
            text += f" ({total:,} {REPEATING[first.kind]} in all)"
        rows.append(TimelineRow(first.event.time, first.kind, printable(text)))
    return tuple(rows)


def events_of(incident: Incident) -> list[IncidentEvent]:
    """The incident's own events, with its first suspect and what became of its role, in order."""
    changes = [IncidentEvent("changed", suspect.event.brief()) for suspect in incident.suspects[:1]]
    if incident.role_deletion:
        changes.append(IncidentEvent("changed", incident.role_deletion))
    if role := incident.replacement:
        changes += [
            IncidentEvent("changed", role.deletion, subject_name(role.old)),
            IncidentEvent("changed", role.creation, subject_name(role.new)),
        ]
    own = {noted.event.id for noted in incident.events}
    added = {noted.event.id: noted for noted in changes if noted.event.id not in own}
    return sorted([*incident.events, *added.values()], key=lambda noted: noted.event.time)


def is_from_trail(event: Event) -> bool:
    """Whether the event is a CloudTrail record, and not one that the detector made up."""
    return not event.action.startswith("detector:")


def totals_of(incident: Incident) -> dict[str, int]:
    """How many calls there were of each kind that repeats, kept or not."""
    return {
        "failed": incident.failures,
        "written": incident.count - incident.failures,
        "denied": incident.impact.denied,
    }


def _runs(events: list[IncidentEvent]) -> list[list[IncidentEvent]]:
    runs: list[list[IncidentEvent]] = []
    ongoing: dict[tuple[str | None, ...], list[IncidentEvent]] = {}
    for noted in events:
        if noted.kind not in REPEATING:
            ongoing.clear()
        key = noted.signature
        if key not in ongoing:
            runs.append(ongoing.setdefault(key, []))
        ongoing[key].append(noted)
    return runs


def _wording(incident: Incident, noted: IncidentEvent) -> str:
    event = noted.event
    call = event.action.partition(":")[2] or event.action
    item = f" {short_name(noted.item)}" if noted.item else ""
    by = f" by {named_briefly(event)}" if event.caller else ""
    deeds = (suspect.what for suspect in incident.suspects if suspect.event.id == event.id)
    match noted.kind:
        case "failed":
            return f"{call}{item} failed with {event.error_code}"
        case "denied":
            return f"{noted.item or event.action} was denied"
        case "succeeded":
            return "the call worked again, within this minute"
        case "put" if not is_from_trail(event):
            return "the access was back"
        case "seen":
            return f"an IAM snapshot found{item or ' it'} in place"
        case "resolved":
            return f"resolved{by}"
        case "removed" | "changed" if event.action == SNAPSHOT_ACTION:
            return f"an IAM snapshot found a change{item and ' to'}{item}"
        case "changed" if not item and (deed := next(deeds, None)):
            return f"{call}{by} ({deed})"
        case "removed" if noted.carried_over:
            return f"{item.strip() or 'it'} was still gone after {call}{by}"
    return f"{call}{'' if _is_nameless(incident, noted) else item}{by}"


def _is_nameless(incident: Incident, noted: IncidentEvent) -> bool:
    """Whether the lost item goes by our words, such as `trust policy`, and not the call's."""
    loss = incident.losses.get((noted.item or "").lower())
    kind = loss.access.kind if loss and loss.access else None
    return noted.kind == "removed" and kind in _NAMELESS
