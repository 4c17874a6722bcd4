"""`detector scan`: find incidents in events that are at hand."""

import gc
import sys
from typing import Annotated, Literal

import typer

from detector.access.ledger import Ledger
from detector.cli.options import (
    InputsArgument,
    LookupOption,
    RulesConfigOption,
    RulesOption,
    UntilOption,
)
from detector.cli.output import print_json
from detector.config import chosen_rules, keeps_usage, load_account_names
from detector.correlation.incident import Incident
from detector.report.analysis import read_way_back
from detector.report.coverage import coverage_lines, describe_coverage
from detector.report.overview import overview_lines
from detector.report.view import describe
from detector.scanning.reading import read_history
from detector.scanning.workers import default_jobs
from detector.util.terminal import console
from detector.util.text import counted

Format = Literal["text", "json", "html"]


def scan(
    inputs: InputsArgument = None,
    output: Annotated[Format, typer.Option("--format", help="How to report.")] = "text",
    rule_folders: RulesOption = None,
    config_file: RulesConfigOption = None,
    since: Annotated[
        str | None,
        typer.Option(
            metavar="WHEN",
            help="Report from a time, a date, or a duration ago such as 24h. "
            "Earlier events only supply documents.",
        ),
    ] = None,
    until: UntilOption = None,
    lookup: LookupOption = None,
    fail_on_open: Annotated[
        bool, typer.Option("--fail-on-open", help="Exit 1 if an incident is still open.")
    ] = False,
    jobs: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="N",
            help="How many processes read files. By default, one a core, up to 8.",
        ),
    ] = None,
) -> None:
    """Find incidents in CloudTrail events. Sends nothing."""
    rules = chosen_rules(rule_folders, config_file)
    gc.set_threshold(500_000)  # Nearly all that reading keeps is usage, which has no cycles.
    history = read_history(
        inputs,
        rules.values(),
        since=since,
        until=until,
        lookup=lookup,
        jobs=jobs or default_jobs(),
        with_earlier=True,
        usage=keeps_usage(config_file),
    )
    gc.freeze()  # What has been read stays to the end, and need not be searched for cycles.
    stats = history.stats
    incidents = history.timelines.incidents(rules, history.now, history.since)
    coverage = describe_coverage(stats, rules.values(), history.unserved, history.usage_coverage)
    if output == "json":
        described = [
            describe(incident, way_back=read_way_back(history.timelines, incident))
            for incident in incidents
        ]
        print_json({"events": stats.totals(), "incidents": described, "coverage": coverage})
    elif output == "html":
        from detector.report.page.render import render_report  # Jinja is slow to import.

        report = render_report(
            incidents,
            history.timelines,
            coverage_lines(stats, coverage),
            whole=history.complete,
            as_of=coverage["to"],
            account_names=load_account_names(config_file) if config_file else {},
        )
        sys.stdout.buffer.write(report.encode())
    elif history.recognised:
        _print_incidents(incidents, history.timelines, complete=history.complete)
        overview = overview_lines(history.timelines, history.since, [] if lookup else inputs or [])
        print(*coverage_lines(stats, coverage), *overview, sep="\n")
    if not history.complete:
        raise typer.Exit(2)
    if fail_on_open and any(incident.is_open for incident in incidents):
        raise typer.Exit(1)


def _print_incidents(incidents: list[Incident], ledger: Ledger, *, complete: bool) -> None:
    from detector.report.text import print_incident  # Rich is slow to import.

    caveat = "" if complete else " in what could be read"
    if not incidents:
        print(f"No incidents{caveat}.")
        return

    terminal = console()
    for incident in incidents:
        print_incident(terminal, incident, way_back=read_way_back(ledger, incident))
    still_open = sum(incident.is_open for incident in incidents)
    print(f"{counted(len(incidents), 'incident')}{caveat}, {still_open:,} open.")
