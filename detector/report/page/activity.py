"""The picture of a subject's calls, denials and changes, placed in percent of its width.

Each action has a lane, with its successes above the line and its denials below, so that colour is
not all that tells them apart. A change is a line across all the lanes.
"""

from collections.abc import Iterator, Sequence
from itertools import count, groupby
from typing import NamedTuple

from detector.correlation.incident import Incident
from detector.decoding.times import parse_time
from detector.report.access import Json
from detector.report.page.chart import Band, Chart
from detector.util.durations import DAY, HOUR, MINUTE, format_minute, format_time

_MOST_LANES, _MOST_NAMED_CHANGES, _MOST_TICKS = 6, 4, 4
_TICK_STEPS = (
    *(minutes * MINUTE for minutes in (1, 5, 10, 15, 20, 30)),
    *(hours * HOUR for hours in (1, 2, 3, 6, 12)),
    *(days * DAY for days in (1, 2, 4, 7, 10, 30, 100, 200)),
)
# On a phone, these percentages are the width of a change's mark, and half of a tick's label.
_MARK_WIDTH, _HALF_A_LABEL = 6, 10


class ActionLane(NamedTuple):
    action: Json
    """One of the answer's `actions`."""
    bands: list[Band]


class ChangeMark(NamedTuple):
    """Changes that are too close together to have a mark each."""

    x: float
    changes: list[Json]
    number: int | None
    """The mark's number in the key, if the key names any of its changes."""


class ActivityPicture:
    def __init__(self, activity: Json, incidents: Sequence[Incident]) -> None:
        """`activity` is the answer of `/api/v1/activity`. `incidents` are newest first."""
        self.activity = activity
        start, end = (parse_time(activity[key]).seconds for key in ("from", "to"))
        self._axis = Chart(start, end + 1, [])
        actions = activity["actions"]
        self.lanes = [
            ActionLane(action, list(self._bands(action))) for action in actions[:_MOST_LANES]
        ]
        self.more_actions = len(actions[_MOST_LANES:]) + activity["more_actions"]
        self.length = end + 1 - start
        spans = [
            (max(incident.started_at, start), min(ended, end + 1))
            for incident in incidents
            if incident.started_at <= end and (ended := incident.resolved_at or end + 1) >= start
        ]
        self.incidents = [self._axis.band(*span, "incident") for span in spans]
        focus = self._axis.x(spans[0][0] if spans else end)
        nearest = sorted(
            activity["changes"], key=lambda change: abs(self.x(change["time"]) - focus)
        )
        self.named = nearest[:_MOST_NAMED_CHANGES]
        """The changes in the key: those nearest to the last incident's start, or the newest."""

    def x(self, time: str) -> float:
        return self._axis.x(parse_time(time).seconds)

    @property
    def marks(self) -> list[ChangeMark]:
        """The marks of the changes, oldest first. A mark stands at the first of its changes."""
        groups: list[tuple[float, list[Json]]] = []
        for change in self.activity["changes"]:
            x = self.x(change["time"])
            if not groups or x - groups[-1][0] > _MARK_WIDTH:
                groups.append((x, []))
            groups[-1][1].append(change)
        numbers = count(1)
        return [
            ChangeMark(
                x, own, next(numbers) if any(change in self.named for change in own) else None
            )
            for x, own in groups
        ]

    @property
    def ticks(self) -> dict[float, str]:
        """The labels of a few round times, by their place."""
        start, end = int(self._axis.start), int(self._axis.end)
        step = next(step for step in _TICK_STEPS if (end - start) // step <= _MOST_TICKS)
        return {
            x: format_minute(time, time) if time % DAY else format_time(time)[:10]
            for time in range(start - start % step, end, step)
            if _HALF_A_LABEL <= (x := self._axis.x(time)) <= 100 - _HALF_A_LABEL
        }

    def _bands(self, action: Json) -> Iterator[Band]:
        """A band for each run of steps that had the same outcome."""
        for outcome in ("succeeded", "denied"):
            time = self._axis.start
            for was_seen, run in groupby(action[outcome], bool):
                began, time = time, time + self.activity["step"] * len(list(run))
                if was_seen:
                    yield self._axis.band(began, time, outcome)
