from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from detector.cli.output import Format, print_json
from detector.diagnosis.check.files import check_file
from detector.diagnosis.check.report import Report, UnreadableError, UnrelatedError
from detector.diagnosis.check.uses import Use
from detector.report.findings import describe_reports, print_reports
from detector.util.errors import UserError
from detector.util.terminal import complain, console
from detector.util.textfile import name_of, read_text

MAX_MEBIBYTES = 128

_SUFFIXES = (".json", ".yaml", ".yml")


def check(
    files: Annotated[
        list[Path],
        typer.Argument(help="Policies, `terraform show -json` plans, manifests, folders, or -."),
    ],
    kind: Annotated[
        Use | None,
        typer.Option(help="What a bare policy is for. By default, its text decides."),
    ] = None,
    skip_unrelated: Annotated[
        bool, typer.Option("--skip-unrelated", help="Pass over files of other kinds.")
    ] = False,
    output: Annotated[Format, typer.Option("--format")] = Format.TEXT,
) -> None:
    """Find what AWS would refuse in a policy, a Terraform plan or a Crossplane manifest."""

    reports: dict[str, Report] = {}
    problems = []
    for path, is_named in _files(files):
        try:
            reports[name_of(path)] = check_file(read_text(path, MAX_MEBIBYTES), kind)
        except UserError as error:
            problems.append(str(error))
        except (UnreadableError, UnrelatedError) as error:
            if isinstance(error, UnreadableError) or (is_named and not skip_unrelated):
                problems.append(f"{name_of(path)}: {error}")
            else:
                reports[name_of(path)] = Report(skipped=[str(error)])

    if output is Format.JSON:
        print_json(describe_reports(reports))
    elif reports or not problems:
        print_reports(console(), reports)
    for problem in problems:
        complain(f"error: {problem}")
    levels = {each.diagnosis.level for report in reports.values() for each in report.findings}
    raise typer.Exit(2 if problems else int("error" in levels))


def _files(paths: list[Path]) -> Iterator[tuple[Path, bool]]:
    """Each file, and whether it was named itself."""
    for path in paths:
        if not path.is_dir():
            yield path, True
            continue
        for found in sorted(path.rglob("*")):
            is_hidden = any(part.startswith(".") for part in found.relative_to(path).parts)
            if found.suffix.lower() in _SUFFIXES and found.is_file() and not is_hidden:
                yield found, False
