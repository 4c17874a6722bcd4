"""The moments of an incident as a few lines, with repeats folded into one."""

from dataclasses import dataclass

from detector.cloudtrail.subjects import subject_name
from detector.correlation.incident import EventKind, Incident, IncidentEvent
from detector.util.durations import format_time
from detector.util.text import printable

_REPEATING = ("failed", "written", "denied")


@dataclass(frozen=True, slots=True)
class TimelineRow:
    time: int
    kind: EventKind
    text: str


def timeline_rows(incident: Incident) -> tuple[TimelineRow, ...]:
    runs = _runs(sorted(incident.events, key=lambda moment: moment.event.time))
    totals = {
        "failed": incident.failures,
        "written": incident.count - incident.failures,
        "denied": incident.impact.denied,
    }
    told = []
    for run in runs:
        first, last = run[0], run[-1]
        text = _wording(first)
        if first.kind in _REPEATING:
            # Only the first and last few moments are kept, so the rest may belong to any run.
            alike = [each for each in runs if each[0].kind == first.kind]
            total = totals[first.kind]
            count = max(total, len(run)) if len(alike) == 1 else len(run)
            at_least = "at least " if len(alike) > 1 and total > sum(map(len, alike)) else ""
            if count > 1:
                text += f", {at_least}{count:,} times until {format_time(last.event.time)}"
        told.append(TimelineRow(first.event.time, first.kind, printable(text)))
    return tuple(told)


def _runs(moments: list[IncidentEvent]) -> list[list[IncidentEvent]]:
    runs: list[list[IncidentEvent]] = []
    ongoing: dict[tuple[str | None, ...], list[IncidentEvent]] = {}
    for moment in moments:
        if moment.kind not in _REPEATING:
            ongoing.clear()
        key = (moment.kind, moment.event.action, moment.item, moment.event.error_code)
        if key not in ongoing:
            runs.append(ongoing.setdefault(key, []))
        ongoing[key].append(moment)
    return runs


def _wording(moment: IncidentEvent) -> str:
    event = moment.event
    call = event.action.partition(":")[2] or event.action
    item = f" {subject_name(moment.item)}" if moment.item else ""
    by = f" by {subject_name(event.caller)}" if event.caller else ""
    match moment.kind:
        case "failed":
            return f"{call}{item} failed with {event.error_code}"
        case "denied":
            return f"{moment.item or event.action} was denied"
        case "seen":
            return f"a look at IAM found{item or ' it'} in place"
        case "resolved":
            return f"resolved{by}"
        case "removed" if not call.startswith(("Delete", "Detach")):
            return f"{item.strip() or 'it'} was still gone after {call}{by}"
        case _:
            return f"{call}{item}{by}"
