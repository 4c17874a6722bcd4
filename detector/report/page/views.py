"""A row of a list, an incident and an alert, with all that a page says of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from detector.cloudtrail.event import Event
from detector.cloudtrail.subjects import SubjectKey, subject_of_arn
from detector.correlation.incident import Incident
from detector.policy.finding import Diagnosis
from detector.report.alert import (
    ENDINGS,
    SentNotification,
    and_more,
    impact_of,
    status_of,
    summarize_alert,
)
from detector.report.alert_totals import AlertTotals
from detector.report.links import alert_restore_command, way_back_scope
from detector.report.page.chart import Chart, draw
from detector.report.page.listing import Line, listing
from detector.report.page.names import subjects_in
from detector.report.story import Story
from detector.report.timeline import TimelineRow, events_of
from detector.util.text import counted, listed

_NOTICE_VERBS = {"trigger": "alerted", "update": "sent an update", "resolve": "told of the end"}


class Comparison(NamedTuple):
    """The document that a call sent, and how it differs from the last good one."""

    item: str | None
    """The item's name, if the incident has several."""
    lines: list[Line]
    was_refused: bool
    note: str | None
    diff: Sequence[str]


@dataclass(frozen=True)
class Row:
    """An incident in a table. It takes no diagnosis, so that a long table is quick."""

    incident: Incident
    earlier: Mapping[str, int] = field(default_factory=dict, kw_only=True)
    """The ids and starts of the incidents that it is a relapse of, oldest first."""

    @property
    def status(self) -> str:
        return status_of(self.incident)

    @property
    def tone(self) -> str:
        if self.incident.is_open:
            return self.incident.severity
        return "restored" if self.status == "Restored" else "ended"

    @property
    def problem(self) -> str:
        """The title, less the subject, which has a column of its own."""
        title = self.incident.title
        rest = title.removeprefix(f"{self.incident.subject} ")
        return title if rest == title else rest[:1].upper() + rest[1:]


@dataclass(frozen=True)
class IncidentView(Row):
    story: Story
    now: float | None = None
    notices: Sequence[SentNotification] = ()

    @cached_property
    def subjects(self) -> dict[str, SubjectKey]:
        """The subjects that its sentences can name, by the words that name them."""
        return subjects_in(self.incident)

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
        """A comparison for each lost item. If none has a document, that of the newest call."""
        items, latest = self.story.items, self.incident.latest
        found = [
            _comparison(item.name if items[1:] else None, item.refused, item.diagnosis, item.diff)
            for item in items
            if item.diff or (item.refused and item.refused.document)
        ]
        if not found and self.story.change_diff:
            return []  # That has the change.
        return found or [_comparison(None, latest, None if items else self.story.diagnosis)]


class AlertView:
    def __init__(
        self,
        alert_id: str,
        lead: IncidentView,
        rows: Sequence[Row],
        totals: AlertTotals,
        notices: Sequence[SentNotification],
        store_option: Sequence[str],
    ) -> None:
        """`rows` are the alert's worst incidents, of which `lead` is the first."""
        self.id, self.lead, self.rows, self.totals = alert_id, lead, rows, totals
        self.entries = _rows(notices)
        self.open = [row.incident for row in rows if row.incident.is_open]
        self.shows_all_open = len(self.open) == totals.open
        self.restore = alert_restore_command(alert_id, self.open, totals.open, store_option)
        self.scope = way_back_scope(self.open) if self.open and self.shows_all_open else ""

    @property
    def status(self) -> str:
        """The worst incident's status, or `Ended` if all have ended, and in different ways."""
        ways = {ending.resolution for ending in self.totals.endings}
        is_alike = len(ways) == len({row.status for row in self.rows}) == 1
        return self.lead.status if self.open or is_alike else "Ended"

    @property
    def tone(self) -> str:
        return "ended" if self.status == "Ended" else self.lead.tone

    @property
    def and_more(self) -> str:
        """What follows the worst one's headline, such as `, and 19 more like it`."""
        more = (self.totals.open or self.totals.total) - 1
        shown = summarize_alert(row.incident for row in self.rows)
        return and_more(more, has_one_cause=shown.has_one_cause and self.totals.causes == 1)

    @property
    def standing(self) -> str:
        """The counts in words, such as `39 of 40 incidents are open, in 4 accounts`."""
        totals = self.totals
        concerned = totals.open or totals.total
        where = f", in {totals.accounts:,} accounts" if totals.accounts > 1 else ""
        of_all = f"{concerned:,} of " if concerned < totals.total else ""
        verbs = ("is open", "are open") if self.open else ("has ended", "have ended")
        return f"{of_all}{counted(totals.total, 'incident')} {verbs[concerned > 1]}{where}"

    @property
    def impact(self) -> str | None:
        totals = self.totals
        if not totals.denied:
            return impact_of(self.lead.incident) if self.open else None
        to = f", to {totals.subjects_denied:,} of the {totals.total:,}" if totals.total > 1 else ""
        return f"{counted(totals.denied, 'call')} denied{to}: {listed(totals.actions)}."

    @property
    def endings(self) -> list[TimelineRow]:
        """Who ended how many of its incidents, how, and with a resolve, why."""
        rows = []
        for resolution, by, count, last_at in self.totals.endings[:20]:
            own = [row for row in self.rows if row.incident.resolved_by == by]
            how = ENDINGS[resolution].lower()
            if resolution == "restored" and any(row.incident.is_presumed_mended for row in own):
                how += " or presumed mended"
            who = f", by {subject_of_arn(by) or by}" if by else ""
            reasons = listed(sorted({row.incident.reason for row in own if row.incident.reason}))
            why = f". Reason: {reasons}" if reasons and resolution == "manual" else ""
            text = f"{counted(count, 'incident')} {how}{who}{why}"
            rows.append(TimelineRow(last_at, "put" if resolution == "restored" else "ended", text))
        return sorted(rows, key=lambda row: row.time)


def _comparison(
    item: str | None, call: Event | None, diagnosis: Diagnosis | None, diff: Sequence[str] = ()
) -> Comparison:
    lines = listing(call.document, diagnosis) if call and call.document else []
    note = diagnosis.detail if diagnosis else None
    return Comparison(item, lines, bool(call and call.error_code), note, diff)


def _rows(notices: Sequence[SentNotification]) -> list[TimelineRow]:
    return [
        TimelineRow(sent.time, sent.kind, f"{sent.receiver} was {_NOTICE_VERBS[sent.kind]}")
        for sent in notices
    ]
