"""Fills in the templates. Every value is escaped, and the page loads nothing from anywhere."""

import base64
import hashlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import jinja2
from markupsafe import Markup
from msgspec.structs import replace

from detector.correlation.incident import Incident
from detector.diagnosis.recovery import recoveries
from detector.report.page.chart import Chart, SentNotification, draw
from detector.report.page.listing import Line, listing
from detector.report.story import Story, build_story
from detector.report.timeline import TimelineRow
from detector.util.durations import format_duration, format_time
from detector.util.text import printable

_TEMPLATES = files(__package__) / "templates"
_STYLE = (_TEMPLATES / "page.css").read_text(encoding="utf-8")
_SCRIPT = (_TEMPLATES / "page.js").read_text(encoding="utf-8")
_TIME = re.compile(r"((?:\d{4}-\d\d-\d\dT)?\d\d:\d\d:\d\dZ)")
_NOTICE_VERBS = {"trigger": "alerted", "update": "told of more", "resolve": "told of the end"}


def _hash_source(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


CONTENT_SECURITY_POLICY = (
    f"default-src 'none'; style-src {_hash_source(_STYLE)}; script-src {_hash_source(_SCRIPT)}; "
    "img-src data:; base-uri 'none'; form-action 'self'"
)


@dataclass(frozen=True, slots=True)
class IncidentView:
    """An incident, with all that a page says of it."""

    incident: Incident
    story: Story
    now: float | None = None
    notices: Sequence[SentNotification] = ()
    silence: str | None = None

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
        entries = list(self.story.timeline)
        entries += [
            TimelineRow(each.time, each.kind, f"{each.receiver} was {_NOTICE_VERBS[each.kind]}")
            for each in self.notices
        ]
        return sorted(entries, key=lambda entry: entry.time)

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


def render(template: str, **values: Any) -> str:
    return _ENVIRONMENT.get_template(template).render(values)


def render_report(incidents: Sequence[Incident], coverage: Iterable[str], whole: bool) -> str:
    """One file that holds every incident: the open ones, then the rest, newest first."""
    shown = [IncidentView(incident, build_story(incident)) for incident in incidents]
    shown.sort(key=lambda each: (not each.incident.is_open, -each.incident.started_at))
    return render(
        "report.html",
        incidents=shown,
        rules={rule: rule for rule in sorted({each.rule for each in incidents})},
        accounts={key: key for key in sorted({e.account for e in incidents if e.account})},
        coverage=list(coverage),
        whole=whole,
    )


def _as_text(value: object) -> object:
    """Spells out control and direction characters, which escaping leaves."""
    return printable(value) if type(value) is str else value


def _with_code(text: str) -> Markup:
    """Sets what stands between backticks as code."""
    parts = printable(text).split("`")
    if len(parts) % 2 == 0:
        parts = ["`".join(parts)]
    return _alternating(parts, Markup("<code>{}</code>"))


def _with_times(text: str) -> Markup:
    """Keeps a time from being broken at its hyphens."""
    return _alternating(_TIME.split(printable(text)), Markup("<time>{}</time>"))


def _alternating(parts: list[str], form: Markup) -> Markup:
    return Markup().join(form.format(part) if n % 2 else part for n, part in enumerate(parts))


_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    finalize=_as_text,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_ENVIRONMENT.filters.update(
    time=format_time,
    duration=format_duration,
    with_code=_with_code,
    with_times=_with_times,
    listing=listing,
)
_ENVIRONMENT.globals.update(
    style=Markup(_STYLE), script=Markup(_SCRIPT), security_policy=CONTENT_SECURITY_POLICY
)
