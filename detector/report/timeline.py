"""The events of an incident as a few lines, with repeats folded into one."""

from dataclasses import dataclass

from detector.cloudtrail.subjects import short_name, subject_name
from detector.correlation.incident import Incident, IncidentEvent
from detector.util.durations import format_time
from detector.util.text import printable

REPEATING = {"failed": "failed calls", "written": "writes", "denied": "denials"}


@dataclass(frozen=True, slots=True)
class TimelineRow:
    time: float
    kind: str
    text: str


def timeline_rows(incident: Incident) -> tuple[TimelineRow, ...]:
    runs = _runs(sorted(incident.events, key=lambda noted: noted.event.time))
    totals = totals_of(incident)
    rows = []
    for run in runs:
        first, last = run[0], run[-1]
        alike = [each for each in runs if each[0].kind == first.kind]
        # Calls that are not kept count toward a run only if no other run could have had them.
        count = len(run) + (sum(noted.repeats for noted in run) if len(alike) == 1 else 0)
        total = totals.get(first.kind, 0)
        is_exact = total <= (count if len(alike) == 1 else sum(map(len, alike)))
        text = _wording(first)
        if count > 1:
            at_least = "" if is_exact else "at least "
            text += f", {at_least}{count:,} times until {format_time(last.event.time)}"
        if not is_exact and run is alike[-1]:
            text += f" ({total:,} {REPEATING[first.kind]} in all)"
        rows.append(TimelineRow(first.event.time, first.kind, printable(text)))
    return tuple(rows)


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


def _wording(noted: IncidentEvent) -> str:
    event = noted.event
    call = event.action.partition(":")[2] or event.action
    item = f" {short_name(noted.item)}" if noted.item else ""
    by = f" by {subject_name(event.caller)}" if event.caller else ""
    match noted.kind:
        case "failed":
            return f"{call}{item} failed with {event.error_code}"
        case "denied":
            return f"{noted.item or event.action} was denied"
        case "seen":
            return f"an IAM snapshot found{item or ' it'} in place"
        case "resolved":
            return f"resolved{by}"
        case "removed" if noted.carried_over:
            return f"{item.strip() or 'it'} was still gone after {call}{by}"
        case _:
            return f"{call}{item}{by}"
