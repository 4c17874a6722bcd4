"""The picture of an incident: lanes of marks on one time axis, placed in percent of its width."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from detector.correlation.incident import EVENTS_AT_EACH_END, Incident, IncidentEvent
from detector.recovery.calls import noun_of
from detector.report.alert import SentNotification
from detector.report.timeline import REPEATING, events_of, totals_of


class Point(NamedTuple):
    x: float
    kind: str
    time: float
    text: str


class Band(NamedTuple):
    x: float
    width: float
    kind: str


class Lane(NamedTuple):
    name: str
    total: int | None
    marks: list[Point]
    band: Band | None = None


@dataclass(frozen=True, slots=True)
class Chart:
    start: float
    end: float
    lanes: list[Lane]

    def x(self, time: float) -> float:
        return round(100 * (time - self.start) / (self.end - self.start), 2)

    def band(self, start: float, end: float, kind: str) -> Band:
        return Band(self.x(start), round(self.x(end) - self.x(start), 2), kind)

    def marks(self, events: Sequence[IncidentEvent]) -> list[Point]:
        return [
            Point(
                self.x(noted.event.time),
                noted.kind,
                noted.event.time,
                noted.item or noted.event.action,
            )
            for noted in events
        ]


def draw(incident: Incident, notices: Sequence[SentNotification], now: float | None) -> Chart:
    events = events_of(incident)
    times = [notice.time for notice in notices]
    times += [incident.last_seen_at, *(noted.event.time for noted in events)]
    ended = incident.resolved_at or max(now or 0, *times)
    start = min(incident.started_at, *times)
    chart = Chart(start, max(start + 1, ended, *times), [])

    totals = totals_of(incident)
    changes = [noted for noted in events if noted.kind not in totals]
    noun = noun_of(incident).rpartition(" ")[2]
    gone = f"{'Access' if noun == 'item' else noun.capitalize()} gone"
    name, kind = (gone, "gone") if incident.losses else ("Open", "lasting")
    band = chart.band(incident.started_at, ended, kind)
    chart.lanes.append(Lane(name, None, chart.marks(changes), band))
    for kind, count in totals.items():
        if marks := chart.marks([noted for noted in events if noted.kind == kind]):
            name = REPEATING[kind].capitalize()
            chart.lanes.append(Lane(name, count, marks, _unkept(chart, marks, count)))
    if notices:
        marks = [Point(chart.x(sent.time), sent.kind, sent.time, sent.receiver) for sent in notices]
        chart.lanes.append(Lane("Alerts", None, marks))
    return chart


def _unkept(chart: Chart, marks: list[Point], count: int) -> Band | None:
    """A band for the repeats between the first and last few, which are not kept."""
    if not EVENTS_AT_EACH_END < len(marks) < count:
        return None
    before, after = marks[EVENTS_AT_EACH_END - 1 : EVENTS_AT_EACH_END + 1]
    return chart.band(before.time, after.time, f"more {before.kind}")
