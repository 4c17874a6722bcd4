"""The events of an incident as a few lines, with repeats folded into one."""

from dataclasses import dataclass

from detector.cloudtrail.subjects import short_name, subject_name
from detector.correlation.incident import Incident, IncidentEvent
from detector.util.durations import format_time
from detector.util.text import printable

_REPEATING = ("failed", "written", "denied")


@dataclass(frozen=True, slots=True)
class TimelineRow:
    time: float
    kind: str
    text: str


def timeline_rows(incident: Incident) -> tuple[TimelineRow, ...]:
    runs = _runs(sorted(incident.events, key=lambda noted: noted.event.time))
    totals = {
        "failed": incident.failures,
        "written": incident.count - incident.failures,
        "denied": incident.impact.denied,
    }
    rows = []
    for run in runs:
        first, last = run[0], run[-1]
        text = _wording(first)
        if first.kind in _REPEATING:
            # Only the first and last few events are kept, so the rest may belong to any run.
            alike = [each for each in runs if each[0].kind == first.kind]
            total = totals[first.kind]
            count = max(total, len(run)) if len(alike) == 1 else len(run)
            at_least = "at least " if len(alike) > 1 and total > sum(map(len, alike)) else ""
            if count > 1:
                text += f", {at_least}{count:,} times until {format_time(last.event.time)}"
        rows.append(TimelineRow(first.event.time, first.kind, printable(text)))
    return tuple(rows)


def _runs(events: list[IncidentEvent]) -> list[list[IncidentEvent]]:
    runs: list[list[IncidentEvent]] = []
    ongoing: dict[tuple[str | None, ...], list[IncidentEvent]] = {}
    for noted in events:
        if noted.kind not in _REPEATING:
            ongoing.clear()
        key = (noted.kind, noted.event.action, noted.item, noted.event.error_code)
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
