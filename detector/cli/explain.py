"""`detector explain`: say what an error means."""

import sys
from collections import Counter
from collections.abc import Mapping
from itertools import islice
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.text import Text

from detector.cli.options import Format
from detector.cli.output import print_json
from detector.diagnosis.explain.findings import (
    Explanation,
    describe_findings,
    explain_output,
    requests_to_ask,
)
from detector.report.access import Json
from detector.report.pasted_denial import denial_notes
from detector.report.text import print_diagnosis
from detector.util.errors import UserError
from detector.util.terminal import console
from detector.util.text import counted, printable
from detector.util.textfile import STANDARD_INPUT, read_text

MAX_OUTPUT_MEBIBYTES = 8
MAX_POLICY_MEBIBYTES = 1
_MOST_PRINTED = 200


def explain(
    file: Annotated[
        Path, typer.Argument(help="What the tool or workload printed, or - for standard input.")
    ] = STANDARD_INPUT,
    policy: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The policy that was sent, as JSON.")
    ] = None,
    config_file: Annotated[
        Path | None,
        typer.Option("--config", "-c", help="Ask this store what broke a denied call."),
    ] = None,
    url: Annotated[
        str | None, typer.Option("--url", metavar="URL", help="Or ask this service.")
    ] = None,
    inputs: Annotated[
        list[str] | None, typer.Option("--from", metavar="INPUT", help="Or look in these events.")
    ] = None,
    output: Annotated[Format, typer.Option("--format")] = "text",
) -> None:
    """Say why a deployment failed or a workload was denied, and the fix."""
    if file == STANDARD_INPUT and "-" in (inputs or ()):
        raise UserError("the output and the events cannot both come from standard input")
    if file == policy == STANDARD_INPUT:
        raise UserError("the output and the policy cannot both come from standard input")
    stores = sum(map(bool, (config_file, url, inputs)))
    if stores > 1:
        raise UserError("give only one of --config, --url and --from")
    document = read_text(policy, MAX_POLICY_MEBIBYTES).strip() if policy else None
    if document == "":
        raise UserError(f"{policy}: empty")
    if file == STANDARD_INPUT and sys.stdin.isatty():
        print("Paste the error, then press Ctrl-D on an empty line.", file=sys.stderr)
    found = explain_output(read_text(file, MAX_OUTPUT_MEBIBYTES), document)
    known = _ask(found, config_file, url, inputs) if stores else {}
    if output == "json":
        print_json(describe_findings(found, known))
    else:
        _print_explanations(console(), found, known, has_store=bool(stores))


def _ask(
    found: Counter[Explanation], config_file: Path | None, url: str | None, inputs: list[str] | None
) -> dict[Explanation, Json]:
    """What the store knows of each denial. It is told the denial, and not the rest of the text."""
    # These are slow to import.
    from detector.cli.asking import ledger_at
    from detector.queries.paste import Paste

    pastes = {error: Paste(request.message()) for error, request in requests_to_ask(found).items()}
    with ledger_at(config_file, url, inputs) as client:
        answers = list(map(client.explain, pastes.values()))
    return {
        error: finding
        for error, answer in zip(pastes, answers, strict=True)
        for finding in answer["findings"]
    }


def _print_explanations(
    console: Console,
    found: Counter[Explanation],
    known: Mapping[Explanation, Json],
    *,
    has_store: bool,
) -> None:
    for error, count in islice(found.items(), _MOST_PRINTED):
        diagnosis, times = error.diagnosis, f"({count:,} times)" if count > 1 else None
        heading = printable("  ".join(filter(None, [error.resource, error.action, times])))
        cause = (diagnosis.cause, "bold red")
        console.print(Text.assemble(cause, (f"  {heading}".rstrip(), "bold")))
        notes = list(denial_notes(known.get(error, {}))) if has_store and error.denied else []
        print_diagnosis(console, diagnosis, error.loss, notes)
        console.print()
    if len(found) > _MOST_PRINTED:
        console.print(f"{counted(len(found) - _MOST_PRINTED, 'more error')}: see --format json.")
    if not found:
        console.print("No known error was found in this text.")
