import time
from pathlib import Path
from typing import Annotated

import typer

from detector.cli.output import Format, complain, console, print_json
from detector.correlation.timelines import Timelines
from detector.events.call import Call
from detector.events.outcomes import Rejection
from detector.events.reader import Reader
from detector.report.view import describe
from detector.rules.loading import load_rules
from detector.rules.selector import Selector


def scan(
    inputs: Annotated[list[Path], typer.Argument(help="Files of CloudTrail events.")],
    output: Annotated[Format, typer.Option("--format")] = Format.TEXT,
) -> None:
    """Find incidents in CloudTrail events. Sends nothing."""
    rules = load_rules()
    selector, timelines = Selector(rules.values()), Timelines()
    reader = Reader(selector.wants, clock=time.time())
    for path in inputs:
        with path.open("rb") as stream:
            for outcome in reader.read_file(stream, str(path)):
                if isinstance(outcome, Call):
                    timelines.add(selector.file(outcome))
                elif isinstance(outcome, Rejection):
                    complain(f"{outcome.place}: {outcome.detail}")
    tally = reader.tally
    incidents = timelines.incidents(rules, tally.newest or 0)
    if output is Format.JSON:
        events = {"read": tally.read, "rejected": tally.rejected, "skipped": tally.skipped}
        print_json({"events": events, "incidents": [describe(*each) for each in incidents.items()]})
    else:
        from detector.report.text import print_incident

        for incident_id, incident in incidents.items():
            print_incident(console(), incident_id, incident)
    raise typer.Exit(2 if tally.rejected else 0)
