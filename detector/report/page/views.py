"""An incident and an alert, with all that a page says of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from detector.cloudtrail.event import Event
from detector.correlation.incident import Incident
from detector.policy.finding import Diagnosis
from detector.report.alert import SentNotification, summarize_alert
from detector.report.links import restore_command, way_back_scope
from detector.report.page.chart import Chart, draw
from detector.report.page.listing import Line, listing
from detector.report.story import Story
from detector.report.timeline import TimelineRow, events_of
from detector.util.text import counted

_NOTICE_VERBS = {"trigger": "alerted", "update": "sent an update", "resolve": "told of the end"}


class SilenceNote(NamedTuple):
    id: str
    matchers: Mapping[str, str]
    by: str
    reason: str
    expires_at: float


class Comparison(NamedTuple):
    """The document that a call sent, and how it differs from the last good one."""

    item: str | None
    """Given only where the incident has several."""
    lines: list[Line]
    was_refused: bool
    note: str | None
    diff: Sequence[str]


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
        return "restored" if self.story.status == "Restored" else "ended"

    @property
    def records(self) -> list[Event]:
        """The events of its timeline, less a success, of which only the minute is known."""
        return [noted.event for noted in events_of(self.incident) if noted.kind != "succeeded"]

    @property
    def chart(self) -> Chart:
        return draw(self.incident, self.notices, self.now)

    @property
    def entries(self) -> list[TimelineRow]:
        return sorted([*self.story.timeline, *_rows(self.notices)], key=lambda entry: entry.time)

    @property
    def comparisons(self) -> list[Comparison]:
        """One for each lost item. Where there is nothing to show of them, the newest call's."""
        items, latest = self.story.items, self.incident.latest
        found = [
            _comparison(each.name if items[1:] else None, each.refused, each.diagnosis, each.diff)
            for each in items
            if each.diff or (each.refused and each.refused.document)
        ]
        if not found and self.story.change_diff:
            return []  # That has the change.
        return found or [_comparison(None, latest, None if items else self.story.diagnosis)]


class AlertView:
    def __init__(
        self,
        alert_id: str,
        members: Sequence[IncidentView],
        notices: Sequence[SentNotification],
        store_option: Sequence[str],
    ) -> None:
        """`members` go worst first."""
        self.id, self.members, self.entries = alert_id, members, _rows(notices)
        self.open = [each for each in members if each.incident.is_open]
        self.accounts = len({each.incident.account for each in self.open or members})
        summary = summarize_alert(each.incident for each in members)
        self.status, self.and_more = summary.status, summary.and_more
        self.impact = summary.impact if self.open or summary.denied else None
        self.restore = restore_command(summary.members, store_option, alert_id)
        self.scope = way_back_scope([each.incident for each in self.open]) if self.open else ""

    @property
    def tone(self) -> str:
        ended = "restored" if self.status == "Restored" else "ended"
        return self.open[0].tone if self.open else ended

    @property
    def standing(self) -> str:
        """Such as `39 of 40 incidents are open, in 4 accounts`."""
        total, concerned = len(self.members), self.open or self.members
        where = f", in {self.accounts:,} accounts" if self.accounts > 1 else ""
        of_all = f"{len(concerned):,} of " if len(concerned) < total else ""
        verbs = ("is open", "are open") if self.open else ("has ended", "have ended")
        return f"{of_all}{counted(total, 'incident')} {verbs[len(concerned) > 1]}{where}"

    @property
    def silences(self) -> list[SilenceNote]:
        """The silences in force, if they mute every open incident."""
        notes = [each.silence for each in self.open]
        return list({each.id: each for each in notes if each}.values()) if all(notes) else []


def _comparison(
    item: str | None, call: Event | None, diagnosis: Diagnosis | None, diff: Sequence[str] = ()
) -> Comparison:
    lines = listing(call.document, diagnosis) if call and call.document else []
    note = diagnosis.detail if diagnosis else None
    return Comparison(item, lines, bool(call and call.error_code), note, diff)


def _rows(notices: Sequence[SentNotification]) -> list[TimelineRow]:
    return [
        TimelineRow(each.time, each.kind, f"{each.receiver} was {_NOTICE_VERBS[each.kind]}")
        for each in notices
    ]
