"""An incident as a short report for the terminal."""

import textwrap
import time
from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from detector.correlation.incident import Incident
from detector.policy.finding import Diagnosis
from detector.recovery.way_back import WayBack
from detector.report.links import STORE_OPTIONS, restore_command
from detector.report.lost import headline_of
from detector.report.run_links import RunLink
from detector.report.story import Story, build_story
from detector.util.durations import DAY, format_time
from detector.util.text import printable

_SEVERITY_STYLES = {"critical": "bold red", "warning": "bold yellow", "info": "bold blue"}
_ROW_STYLES = {
    "removed": "red",
    "failed": "yellow",
    "denied": "red",
    "put": "green",
    "succeeded": "green",
}
_DIFF_STYLES = {"+": "green", "-": "red", "@": "dim"}
_LABEL_WIDTH = 11
_WIDEST_PROSE = 100
_MOST_DIFF_LINES = 40


def print_incident(
    console: Console,
    incident: Incident,
    account_name: str | None = None,
    now: float | None = None,
    *,
    way_back: WayBack | None,
    run_links: Sequence[RunLink] = (),
    store: Sequence[str] | None = None,
) -> None:
    """Prints the incident's report. `store` is as for `build_story`."""
    story = build_story(
        incident, account_name, now, way_back=way_back, run_links=run_links, store=store
    )
    restore = None if store is None else restore_command([incident], store)
    style = _SEVERITY_STYLES[incident.severity] if incident.is_open else "bold green"
    badge = f"{story.status} {incident.severity}" if incident.is_open else story.status
    headline = story.headline
    if now is None and time.time() - incident.started_at < DAY:
        # A scan cannot say what has happened since its input ends, but can say how long ago it was.
        headline = headline_of(incident, account_name, time.time())
    _print(console, Text.assemble((badge.upper(), style), "  ", (headline, "bold")))
    if story.lead:
        _print_wrapped(console, "  ", story.lead)
    about = printable(f"  {incident.rule}, incident {incident.id}: {incident.title}")
    _print(console, Text(about, "dim"))
    if story.change_diff:
        _print_diff(console, "The change", story.change_diff)
    console.print()
    run_url = None if story.items_differ else story.run_url
    _print_facts(console, story.shared_facts(), story.diagnosis, run_url)
    if story.console_url:
        print_field(console, "Console", story.console_url)
    for item in story.items if story.items_differ else ():
        _print_heading(console, item.heading)
        _print_facts(console, item.facts(), item.diagnosis, item.run_url)
    _print_timeline(console, story)
    for heading, diff in story.diffs().items():
        _print_diff(console, heading, diff)
    _print_steps(console, story, restore, store)
    console.print()


def print_field(console: Console, label: str, text: str) -> None:
    _print_wrapped(console, f"  {label}".ljust(_LABEL_WIDTH), printable(text))


def print_diagnosis(
    console: Console, diagnosis: Diagnosis, danger: str | None, evidence: list[tuple[str, str]]
) -> None:
    """Prints a diagnosis. `evidence` has more labelled lines, which follow the cause."""
    fields = [
        ("Danger", danger),
        ("Where", diagnosis.path),
        ("Cause", diagnosis.detail),
        *evidence,
        *(("Suspect", suspect) for suspect in diagnosis.suspects),
        ("Fix", diagnosis.fix),
    ]
    for label, text in fields:
        if text:
            print_field(console, label, text)


def _print_facts(
    console: Console, facts: dict[str, str], diagnosis: Diagnosis | None, run_url: str | None
) -> None:
    for label, text in facts.items():
        cause_id = f" [{diagnosis.cause}]" if label == "Cause" and diagnosis else ""
        print_field(console, label, text + cause_id)
        if label == "Who" and run_url:
            print_field(console, "Run", run_url)


def _print_timeline(console: Console, story: Story) -> None:
    _print_heading(console, "Timeline")
    for row in story.timeline:
        at = (f"    {format_time(row.time)}  ", "dim")
        _print(console, Text.assemble(at, (row.text, _ROW_STYLES.get(row.kind, ""))))


def _print_diff(console: Console, heading: str, diff: Sequence[str]) -> None:
    _print_heading(console, heading)
    for line in diff[:_MOST_DIFF_LINES]:
        _print(console, Text(f"    {line}", _DIFF_STYLES.get(line[:1], "")))
    if (more := len(diff) - _MOST_DIFF_LINES) > 0:
        _print(console, Text(f"    ... and {more} more lines in --format json", "dim"))


def _print_steps(
    console: Console, story: Story, restore: str | None, store: Sequence[str] | None
) -> None:
    if story.steps or restore:
        _print_heading(console, "The way back")
    if restore:
        hint = "" if store else f" (add {STORE_OPTIONS})"
        _print_wrapped(console, "    ", f"One command shows the plan, and asks{hint}:")
        _print(console, Text(f"       {printable(restore)}", "cyan"))
    if restore and story.steps:
        _print_wrapped(console, "    ", "Or by hand:")
    for number, step in enumerate(story.steps, 1):
        _print_wrapped(console, f"    {number}. ", step.text)
        if step.command:
            _print(console, Text(f"       {step.command}", "cyan"))
    if story.resolve_note:
        console.print()
        _print_wrapped(console, "  ", story.resolve_note)


def _print_heading(console: Console, heading: str) -> None:
    _print(console, Text(f"\n  {heading}", "bold"))


def _print_wrapped(console: Console, lead: str, text: str) -> None:
    """Prints text, wrapped only on a terminal, and never inside `a command`."""
    lines = [text]
    if console.is_terminal:
        # NUL cannot occur in printable text, so it can stand in for a space that must hold.
        parts = text.split("`")
        parts[1::2] = [part.replace(" ", "\0") for part in parts[1::2]]
        width = max(20, min(console.width, _WIDEST_PROSE) - len(lead))
        lines = textwrap.wrap(
            "`".join(parts), width, break_long_words=False, break_on_hyphens=False
        )
    body = f"\n{' ' * len(lead)}".join(lines).replace("\0", " ")
    _print(console, Text.assemble((lead, "bold"), body))


def _print(console: Console, text: Text) -> None:
    console.print(text, soft_wrap=True)
