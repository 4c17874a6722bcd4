"""`detector doctor`: check the wiring."""

import asyncio
from collections import Counter
from typing import Annotated

import typer

from detector.cli.options import ConfigOption, FormatOption
from detector.cli.output import print_json
from detector.config import load_config
from detector.doctor.checkup import run_checks
from detector.doctor.receivers import chosen_receivers, send_tests
from detector.doctor.result import Result
from detector.util.durations import duration_option
from detector.util.errors import UserError
from detector.util.logs import configure_logs, redact
from detector.util.terminal import console
from detector.util.text import printable

_STYLES = {"ok": "green", "warn": "yellow", "fail": "bold red", "unknown": "magenta"}


def doctor(
    config_file: ConfigOption,
    regions: Annotated[
        list[str] | None,
        typer.Option("--region", help="A region to check besides IAM's. Can be repeated."),
    ] = None,
    send_test: Annotated[
        bool, typer.Option("--send-test", help="Send every receiver a test alert, and resolve it.")
    ] = False,
    names: Annotated[
        list[str] | None,
        typer.Option("--receiver", metavar="NAME", help="Test only this one. Can be repeated."),
    ] = None,
    resolve_after: Annotated[
        str, typer.Option(metavar="DURATION", help="How long the test alert stays open.")
    ] = "5s",
    output: FormatOption = "text",
) -> None:
    """Check that everything is wired up, and say how to mend it. Exits with 1 if a check fails."""
    pause = duration_option("--resolve-after", resolve_after)
    if names and not send_test:
        raise UserError("--receiver needs --send-test")
    config = load_config(config_file)
    receivers = chosen_receivers(config, names or ())
    rules = config.load_rules()
    configure_logs(config.secrets())
    results: list[Result] = []

    def note(result: Result) -> None:
        results.append(result._replace(detail=redact(result.detail, config.secrets())))
        if output == "text":
            _print(results[-1])

    async def examine() -> None:
        async for result in run_checks(config, rules, regions or ()):
            note(result)
        for result in await send_tests(receivers, pause) if send_test else ():
            note(result)

    asyncio.run(examine())
    counts = Counter(result.status.value for result in results)
    if output == "json":
        print_json({"checks": [result._asdict() for result in results]})
    else:
        print(
            "\n" + ", ".join(f"{counts[status]} {status}" for status in _STYLES if counts[status])
        )
    raise typer.Exit(1 if counts["fail"] else 0)


def _print(result: Result) -> None:
    terminal = console()
    terminal.print(f"{result.status.upper():9}", style=_STYLES[result.status], end="")
    terminal.print(printable(f"{result.check}: {result.detail}"))
    if result.fix:
        terminal.print(f"{'':9}{printable(result.fix)}")
