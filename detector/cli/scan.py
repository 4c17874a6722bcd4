import sys
import time
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from detector.cli.output import console, print_json

if TYPE_CHECKING:
    from detector.correlation.incident import Incident

_WHEN = "a time, a date, or a duration ago such as 24h"


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"
    HTML = "html"


def scan(
    inputs: Annotated[
        list[str],
        typer.Argument(metavar="INPUT...", help="Files, folders, or - for standard input."),
    ],
    output: Annotated[Format, typer.Option("--format", help="How to report.")] = Format.TEXT,
    rule_folders: Annotated[
        list[Path] | None,
        typer.Option("--rules", metavar="DIR", help="A folder of further rules. May be repeated."),
    ] = None,
    since: Annotated[
        str | None, typer.Option(metavar="WHEN", help=f"Leave out events before {_WHEN}.")
    ] = None,
    until: Annotated[
        str | None, typer.Option(metavar="WHEN", help=f"Leave out events after {_WHEN}.")
    ] = None,
    fail_on_open: Annotated[
        bool, typer.Option("--fail-on-open", help="Exit 1 if an incident is still open.")
    ] = False,
) -> None:
    """Find incidents in CloudTrail events. Sends nothing."""
    from detector.cli.inputs import Period, find_inputs, read_inputs
    from detector.report.coverage import coverage_lines, describe_coverage
    from detector.report.view import describe
    from detector.rules.loading import load_rules
    from detector.rules.selector import Selector

    clock = time.time()
    period = Period.parse(since, until, clock)
    rules = load_rules(rule_folders or ())
    history = read_inputs(find_inputs(inputs), Selector(rules.values()), period, clock)
    tally = history.tally
    incidents = history.timelines.incidents(rules, history.now)
    coverage = describe_coverage(tally, rules.values())
    if output is Format.JSON:
        events = {"read": tally.read, "rejected": tally.rejected, "skipped": tally.skipped}
        described = [describe(*each) for each in incidents.items()]
        print_json({"events": events, "incidents": described, "coverage": coverage})
    elif output is Format.HTML:
        from detector.report.page.render import render_report

        report = render_report(incidents, coverage_lines(tally, coverage), history.complete)
        sys.stdout.buffer.write(report.encode())
    elif history.recognised:
        _print_incidents(incidents, complete=history.complete)
        print(*coverage_lines(tally, coverage), sep="\n")
    if not history.complete:
        raise typer.Exit(2)
    if fail_on_open and any(incident.is_open for incident in incidents.values()):
        raise typer.Exit(1)


def _print_incidents(incidents: dict[str, "Incident"], *, complete: bool) -> None:
    caveat = "" if complete else " in what could be read"
    if not incidents:
        print(f"No incidents{caveat}.")
        return
    from detector.report.text import print_incident

    terminal = console()
    for incident_id, incident in incidents.items():
        print_incident(terminal, incident_id, incident)
    still_open = sum(incident.is_open for incident in incidents.values())
    plural = "" if len(incidents) == 1 else "s"
    print(f"{len(incidents):,} incident{plural}{caveat}, {still_open:,} open.")
