"""Puts a question to the ledger: in a store, in files, or in a running service."""

import os
import re
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterable
from functools import partial
from http.client import HTTPException
from pathlib import Path
from typing import Annotated
from urllib.parse import urlencode

import msgspec
import typer

from detector.access.questions import UnknownHolderError
from detector.cli.output import Format, print_json
from detector.cli.stored import opened
from detector.history.ledger import read_ledger
from detector.incidents.questions import Question, answer
from detector.policy.documents import parse_document
from detector.report.access import Json
from detector.store.ledger import StoredLedger
from detector.util.errors import UserError
from detector.util.nested import text_at
from detector.util.text import printable

StoreOption = Annotated[
    Path | None, typer.Option("--config", "-c", help="Ask this config's store. Or DETECTOR_CONFIG.")
]
UrlOption = Annotated[
    str | None,
    typer.Option("--url", metavar="URL", help="Ask a running service, with DETECTOR_TOKEN."),
]
FromOption = Annotated[
    list[str] | None,
    typer.Option(
        "--from",
        metavar="INPUT",
        help="Events, or what get-account-authorization-details prints. Can be repeated.",
    ),
]
SubjectArgument = Annotated[
    str, typer.Argument(metavar="SUBJECT", help="Such as role/NAME, or an ARN.")
]
AccountOption = Annotated[str | None, typer.Option(help="Settles a tie between accounts.")]
RegionOption = Annotated[str | None, typer.Option(help="Settles a tie between regions.")]
AtOption = Annotated[str | None, typer.Option(metavar="WHEN", help="As of this time, not now.")]


def asker(
    config_file: Path | None, url: str | None, inputs: list[str] | None
) -> Callable[[Question], Json]:
    if sum(map(bool, (config_file, url, inputs))) > 1:
        raise UserError("give only one of --config, --url and --from")
    if url:
        return partial(_ask_service, url)
    if inputs:
        ledger = read_ledger(inputs)
        return lambda question: answer(ledger, question, time.time())
    if path := config_file or os.environ.get("DETECTOR_CONFIG"):
        return partial(_ask_store, Path(path))
    raise UserError("say where the ledger is: --config FILE, --url URL or --from INPUT")


def print_answer(described: Json, lines: Callable[[Json], Iterable[str]], output: Format) -> None:
    if output is Format.JSON:
        print_json(described)
    else:
        print(*map(printable, lines(described)), sep="\n")


def _ask_store(config_file: Path, question: Question) -> Json:
    with opened(config_file) as (config, store), store.transaction(writes=False) as connection:
        return answer(StoredLedger(connection), question, time.time(), config.account_ids)


def _ask_service(url: str, question: Question) -> Json:
    if not re.match(r"https?://[^/@\s]+(/\S*)?$", url):
        raise UserError("--url: Expected one such as https://detector.example.com")
    query = {key: value for key, value in msgspec.to_builtins(question).items() if value}
    route = "can" if question.action else "history"
    request = urllib.request.Request(
        f"{url.rstrip('/')}/api/v1/{route}?{urlencode(query, doseq=True)}"
    )
    if token := os.environ.get("DETECTOR_TOKEN", "").strip():
        request.add_unredirected_header("Authorization", f"Bearer {token}")
    try:
        with urllib.request.urlopen(request, timeout=60) as response:
            described = parse_document(response.read())
    except urllib.error.HTTPError as error:
        reason = text_at(parse_document(error.read()), "error") or error.reason
        if error.code == 404 and reason != error.reason:
            raise UnknownHolderError(reason) from None
        hint = "; set DETECTOR_TOKEN" if error.code == 401 else ""
        raise UserError(f"{url}: HTTP {error.code}: {reason}{hint}") from None
    except (OSError, HTTPException) as error:
        raise UserError(f"{url}: {getattr(error, 'reason', error)}") from None
    except ValueError:  # Its message would quote the token.
        raise UserError(
            "DETECTOR_TOKEN or --url holds a character that HTTP cannot carry"
        ) from None
    if not (isinstance(described, dict) and "complete" in described):
        raise UserError(f"{url}: the answer is not the detector's")
    return described
