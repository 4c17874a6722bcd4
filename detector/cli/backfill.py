"""`detector backfill`: load history into the store."""

import typer

from detector.alerting.lookup import read_ways_back
from detector.cli.options import (
    ConfigOption,
    FormatOption,
    InputsArgument,
    LookupOption,
    SinceOption,
    UntilOption,
)
from detector.cli.output import print_json, print_table
from detector.cli.stored import opened
from detector.incidents.rulebook import Rulebook
from detector.report.coverage import coverage_lines, describe_coverage
from detector.report.view import describe
from detector.scanning.backfill import load_timelines
from detector.scanning.reading import read_history
from detector.util.terminal import complain


def backfill(
    config_file: ConfigOption,
    inputs: InputsArgument = None,
    since: SinceOption = None,
    until: UntilOption = None,
    lookup: LookupOption = None,
    output: FormatOption = "text",
) -> None:
    """Load history into the store. The service alerts for what is still open."""
    with opened(config_file, create=True) as (config, store):
        rulebook = Rulebook(config.load_rules())
        with store.transaction() as connection:
            rulebook.register(connection)
        # Unlike `scan`, this keeps no earlier event: the store would page for a loss among them.
        history = read_history(
            inputs, rulebook.selecting, since=since, until=until, lookup=lookup, usage=config.usage
        )
        loaded = load_timelines(store, config, rulebook, history.timelines, history.now)
        ways_back = store.query(read_ways_back, loaded.incidents)

    stats = history.stats
    coverage = describe_coverage(
        stats, rulebook.rules.values(), history.unserved, history.usage_coverage
    )
    if output == "json":
        print_json(
            {
                "events": stats.totals() | {"too_late": loaded.too_late},
                "incidents": [
                    describe(incident, way_back=way_back, alert_id=loaded.alerts.get(incident.id))
                    for incident, way_back in zip(loaded.incidents, ways_back, strict=True)
                ],
                "coverage": coverage,
            }
        )
    elif history.recognised:
        still_open = [
            (incident.id, incident.rule, incident.account or "-", incident.subject)
            for incident in loaded.incidents
            if incident.is_open
        ]
        if still_open:
            print_table(("ID", "RULE", "ACCOUNT", "SUBJECT"), still_open, "")
        print(f"Incidents added or changed: {len(loaded.incidents):,}, {len(still_open):,} open.")
        print(*coverage_lines(stats, coverage), sep="\n")
        if loaded.too_late:
            print(f"Too late, as the store has settled their time: {loaded.too_late:,}.")
    if not history.complete:
        if history.recognised:
            complain("warning: the rest was loaded; a repair may be in what could not be read")
        raise typer.Exit(2)
