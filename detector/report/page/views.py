"""An incident and an alert, with all that a page says of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from detector.correlation.incident import Incident
from detector.diagnosis.recovery import recoveries
from detector.report.page.chart import Chart, SentNotification, draw
from detector.report.page.listing import Line, listing
from detector.report.story import Story
from detector.report.timeline import TimelineRow

_NOTICE_VERBS = {"trigger": "alerted", "update": "sent an update", "resolve": "told of the end"}


class SilenceNote(NamedTuple):
    id: str
    matchers: Mapping[str, str]
    by: str
    reason: str
    expires_at: float


@dataclass(frozen=True, slots=True)
class IncidentView:
    incident: Incident
    story: Story
    now: float | None = None
    notices: Sequence[SentNotification] = ()
    silence: SilenceNote | None = None
    alert_id: str | None = None

    @property
    def tone(self) -> str:
        if self.incident.is_open:
            return self.incident.severity
        return "restored" if self.incident.resolution == "restored" else "ended"

    @property
    def chart(self) -> Chart:
        return draw(self.incident, self.notices, self.now)

    @property
    def entries(self) -> list[TimelineRow]:
        return sorted([*self.story.timeline, *_rows(self.notices)], key=lambda entry: entry.time)

    @property
    def diff(self) -> Sequence[str]:
        """The diff of the loss, kept after the repair for a post-mortem."""
        incident = self.incident
        if incident.is_open:
            return self.story.diff
        gone = {key: replace(loss, back=False) for key, loss in incident.losses.items()}
        unrepaired = replace(incident, resolution=None, losses=gone)
        return [line for recovery in recoveries(unrepaired) for line in recovery.diff]

    @property
    def document(self) -> list[Line]:
        """The document that the newest call sent."""
        document = self.incident.latest.document
        return listing(document, self.story.diagnosis) if document else []


class AlertView:
    def __init__(
        self, alert_id: str, members: Sequence[IncidentView], notices: Sequence[SentNotification]
    ) -> None:
        self.id = alert_id
        self.members = sorted(members, key=lambda each: not each.incident.is_open)
        self.lead = self.members[0]
        self.open = [each for each in self.members if each.incident.is_open]
        self.entries = _rows(notices)

    @property
    def silences(self) -> list[SilenceNote]:
        """Those that mute every open incident."""
        notes = {each.silence and each.silence.id: each.silence for each in self.open}
        return [] if None in notes else list(filter(None, notes.values()))


def _rows(notices: Sequence[SentNotification]) -> list[TimelineRow]:
    return [
        TimelineRow(each.time, each.kind, f"{each.receiver} was {_NOTICE_VERBS[each.kind]}")
        for each in notices
    ]
