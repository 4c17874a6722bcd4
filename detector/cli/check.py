"""`detector check`: review a change before it is applied."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, cast, get_args

import typer

from detector.check.formats.formats import Format, render
from detector.check.formats.text import print_results
from detector.check.inputs.paths import PathChecker
from detector.check.inputs.report import Results
from detector.check.inputs.suppressions import Suppression, read_suppressions, suppress
from detector.check.inputs.uses import Use
from detector.check.replay.calls import Replay
from detector.check.replay.stored import Fetch, Stored
from detector.check.review.review import Review
from detector.decoding.outcomes import ReadStats
from detector.decoding.period import Period
from detector.policy.finding import Level
from detector.scanning.reading import read_calls
from detector.util.errors import UserError
from detector.util.terminal import complain, console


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
    fail_on_empty: Annotated[
        bool, typer.Option("--fail-on-empty", help="Exit 2 if there is nothing to check.")
    ] = False,
    base: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="The manifests or templates from before the change."),
    ] = None,
    stack: Annotated[
        str | None, typer.Option(metavar="NAME", help="A template's stack, for generated names.")
    ] = None,
    against: Annotated[
        list[str] | None,
        typer.Option(metavar="INPUT", help="Replay the calls in these events. Can be repeated."),
    ] = None,
    since: Annotated[
        str | None, typer.Option(metavar="WHEN", help="Replay only from this time on, such as 30d.")
    ] = None,
    inputs: Annotated[
        list[str] | None,
        typer.Option(
            "--from",
            metavar="INPUT",
            help="What is in place and in use: events, or get-account-authorization-details.",
        ),
    ] = None,
    config_file: Annotated[
        Path | None, typer.Option("--config", "-c", help="Or ask this config's store.")
    ] = None,
    url: Annotated[
        str | None, typer.Option("--url", metavar="URL", help="Or ask this service.")
    ] = None,
    account: Annotated[
        str | None, typer.Option(metavar="ID", help="The account, where the change names none.")
    ] = None,
    suppressions: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Accepted findings, each with a reason.")
    ] = None,
    fail_on: Annotated[Level, typer.Option(help="The least level that exits 1.")] = "error",
    source: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="A plan's .tf files, if they are not beside it."),
    ] = None,
    output: Annotated[Format, typer.Option("--format")] = "text",
    saved: Annotated[
        list[str] | None,
        typer.Option("--save", metavar="FORMAT=FILE", help="Also write this. Can be repeated."),
    ] = None,
) -> None:
    """Find what AWS would refuse in a change, and which access in use it would take away."""
    if sum("-" in map(str, names or ()) for names in (files, against, inputs)) > 1:
        raise UserError("only one of the files, --against and --from can be standard input")
    if since and not (against or config_file or url or inputs):
        raise UserError("--since limits a replay: give --against, --from, --config or --url")
    if account and not (account.isdigit() and len(account) == 12):
        raise UserError(f"--account: Expected an id of 12 digits, got {account!r}")
    copies = list(map(_parse_save, saved or ()))
    accepted = _suppressions_in_force(suppressions) if suppressions else []

    checker = PathChecker(use=kind, skip_unrelated=skip_unrelated, source=source, stack=stack)
    results = checker.check(files, base)
    if fail_on_empty and not (results.checked_files() or results.problems):
        results.problems.append("no policy, plan, manifest or template was found to check")
    start = Period.parse(since, None, time.time()).since or 0
    with _source(config_file, url, inputs) as fetch:
        stored, replays = fetch and Stored(fetch, account, start), bool(against or fetch)
        review = Review(results.reports, stored, account, replays=replays)
        events = _replay_events(review.replay, against, since, results) if against else None
        if replays:
            results.coverage = review.add_replayed(events)
    results.locate_findings()
    for name, report in results.reports.items():
        suppress(name, report, accepted)

    if output != "text":
        sys.stdout.buffer.write(render(results, output))
    elif results.reports or not results.problems:
        print_results(console(), results)
    for form, path in copies:
        try:
            path.write_bytes(render(results, form))
        except OSError as error:
            results.problems.append(f"{path}: {error.strerror}")
    for problem in results.problems:
        complain(f"error: {problem}")
    levels = results.levels()
    raise typer.Exit(2 if results.problems else int(bool(levels["error"] or levels[fail_on])))


def _replay_events(
    replay: Replay, inputs: list[str], since: str | None, results: Results
) -> ReadStats:
    history = read_calls(inputs, since, replay.wants, replay.add, replay.add_skimmed)
    if not history.complete:
        results.problems.append("not all of --against could be read, so calls may be missed")
    return history.stats


def _suppressions_in_force(path: Path) -> list[Suppression]:
    """Says which have expired, or nobody would know why a finding is back."""
    in_force, expired = read_suppressions(path, datetime.now(UTC).date())
    for entry in expired:
        complain(f"{path}: a suppression of {entry.cause} ended on {entry.until}: {entry.reason}")
    return in_force


def _parse_save(text: str) -> tuple[Format, Path]:
    form, _, path = text.partition("=")
    if form not in get_args(Format) or not path:
        raise UserError(f"--save: Expected FORMAT=FILE, such as sarif=check.sarif, got {text!r}")
    return cast(Format, form), Path(path)


@contextmanager
def _source(
    config_file: Path | None, url: str | None, inputs: list[str] | None
) -> Iterator[Fetch | None]:
    """Where the ledger and the usage are, if anywhere."""
    if not (config_file or url or inputs):
        yield None
        return
    # The store is slow to import.
    from detector.cli.asking import ledger_at

    with ledger_at(config_file, url, inputs) as client:
        yield client.facts
