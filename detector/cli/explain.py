import sys
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.text import Text

from detector.cli.options import Format
from detector.cli.output import print_json
from detector.diagnosis.explain.findings import Explanation, explain_output
from detector.queries.questions import changes_behind
from detector.report.access import Json, lost_by_sentence
from detector.report.text import print_diagnosis
from detector.util.errors import UserError
from detector.util.terminal import console
from detector.util.text import printable
from detector.util.textfile import STANDARD_INPUT, read_text

MAX_OUTPUT_MEBIBYTES = 8
MAX_POLICY_MEBIBYTES = 1


def explain(
    file: Annotated[
        Path, typer.Argument(help="What the tool printed, or - for standard input.")
    ] = STANDARD_INPUT,
    policy: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The policy that was sent, as JSON.")
    ] = None,
    config_file: Annotated[
        Path | None,
        typer.Option("--config", "-c", help="Ask this store what took a denied access."),
    ] = None,
    url: Annotated[
        str | None, typer.Option("--url", metavar="URL", help="Or ask this service.")
    ] = None,
    inputs: Annotated[
        list[str] | None, typer.Option("--from", metavar="INPUT", help="Or look in these events.")
    ] = None,
    output: Annotated[Format, typer.Option("--format")] = "text",
) -> None:
    """Say why Terraform, Crossplane, kops, CloudFormation or the AWS CLI failed, and the fix."""

    if file == STANDARD_INPUT and "-" in (inputs or ()):
        raise UserError("the output and the events cannot both come from standard input")
    if file == policy == STANDARD_INPUT:
        raise UserError("the output and the policy cannot both come from standard input")
    document = read_text(policy, MAX_POLICY_MEBIBYTES).strip() if policy else None
    if document == "":
        raise UserError(f"{policy}: empty")
    if file == STANDARD_INPUT and sys.stdin.isatty():
        print("Paste the error, then press Ctrl-D on an empty line.", file=sys.stderr)
    found = explain_output(read_text(file, MAX_OUTPUT_MEBIBYTES), document)
    lost_by = {}
    if config_file or url or inputs:
        from detector.cli.asking import asker  # The store is slow to import.

        lost_by = changes_behind(found, asker(config_file, url, inputs))
    if output == "json":
        more = {each: {"count": found[each], "lost_by": lost_by.get(each)} for each in found}
        print_json({"findings": [each.to_json() | more[each] for each in found]})
    else:
        _print_explanations(console(), found, lost_by)


def _print_explanations(
    console: Console, found: Counter[Explanation], lost_by: Mapping[Explanation, Json]
) -> None:
    for each, count in found.items():
        diagnosis, times = each.diagnosis, f"({count:,} times)" if count > 1 else None
        heading = printable("  ".join(filter(None, [each.resource, each.action, times])))
        cause = (diagnosis.cause, "bold red")
        console.print(Text.assemble(cause, (f"  {heading}".rstrip(), "bold")))
        change = lost_by.get(each)
        notes = [("Change", lost_by_sentence(change))] if change else []
        print_diagnosis(console, diagnosis, each.loss, notes)
        console.print()
    if not found:
        console.print("No known error was found in this text.")
