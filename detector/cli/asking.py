"""Puts a question to the ledger: in a store, in files, or in a running service."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from detector.check.replay.stored import Fetch
from detector.cli.options import Format
from detector.cli.output import print_json
from detector.cli.stored import connected
from detector.client.files import FilesClient
from detector.queries.questions import Ask, Asked, whole_answer
from detector.report.access import Json
from detector.util.errors import UserError
from detector.util.text import printable

FromOption = Annotated[
    list[str] | None,
    typer.Option(
        "--from",
        metavar="INPUT",
        help="Events, or what get-account-authorization-details prints. Can be repeated.",
    ),
]
SubjectArgument = Annotated[
    str,
    typer.Argument(
        metavar="SUBJECT", help="Such as role/NAME, serviceaccount/NAMESPACE/NAME, or an ARN."
    ),
]
ActionArgument = Annotated[str, typer.Argument(metavar="ACTION", help="Such as s3:GetObject.")]
ContextOption = Annotated[
    list[str] | None,
    typer.Option(metavar="KEY=VALUE", help="A condition key. KEY= says that it is absent."),
]
AccountOption = Annotated[str | None, typer.Option(help="Settles a tie between accounts.")]
RegionOption = Annotated[str | None, typer.Option(help="Settles a tie between regions.")]
AtOption = Annotated[str | None, typer.Option(metavar="WHEN", help="As of this time, not now.")]


def asker(config_file: Path | None, url: str | None, inputs: list[str] | None) -> Ask:
    """A function that gives the whole answer to a question, from all its pages."""
    _require_one(config_file, url, inputs)
    if inputs:
        return partial(whole_answer, FilesClient(inputs).ask)
    if config_file or url or os.environ.get("DETECTOR_CONFIG"):
        return partial(_ask, config_file, url)
    raise UserError("say where the ledger is: --config FILE, --url URL or --from INPUT")


@contextmanager
def fetcher(config_file: Path | None, url: str | None, inputs: list[str] | None) -> Iterator[Fetch]:
    """Gives `check` what the ledger and the usage have of a change."""
    _require_one(config_file, url, inputs)
    if inputs:
        yield FilesClient(inputs).facts
    else:
        with connected(config_file, url) as client:
            yield client.facts


def _require_one(*sources: object) -> None:
    if sum(map(bool, sources)) > 1:
        raise UserError("give only one of --config, --url and --from")


def print_answer(described: Json, lines: Callable[[Json], Iterable[str]], output: Format) -> None:
    if output == "json":
        print_json(described)
    else:
        print(*map(printable, lines(described)), sep="\n")


def _ask(config_file: Path | None, url: str | None, question: Asked) -> Json:
    with connected(config_file, url) as client:
        return whole_answer(client.ask, question)
