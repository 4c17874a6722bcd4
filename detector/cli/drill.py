"""`detector drill`: lose a harmless policy on purpose."""

import asyncio
import re
from typing import Annotated

import typer

from detector.cli.options import FormatOption
from detector.cli.output import print_json
from detector.cli.stored import StoreOption, UrlOption, connected, current_user
from detector.drill.stages import Drill, Stage
from detector.restore.account import Access
from detector.util.durations import duration_option
from detector.util.errors import UserError
from detector.util.text import printable


def drill(
    config_file: StoreOption = None,
    url: UrlOption = None,
    role: Annotated[
        str,
        typer.Option(
            metavar="NAME", help="The role kept for drills. If there is none, it is made for now."
        ),
    ] = "cloudtrail-detector-drill",
    account: Annotated[
        str | None, typer.Option(metavar="ID", help="By default, that of your credentials.")
    ] = None,
    assume: Annotated[
        str | None, typer.Option(metavar="NAME", help="The role to assume, if that is another.")
    ] = None,
    timeout: Annotated[
        str, typer.Option(metavar="DURATION", help="How long each stage may wait.")
    ] = "10m",
    output: FormatOption = "text",
) -> None:
    """Lose and restore a harmless policy, and time its page. Exits with 1 if a stage fails."""
    seconds = duration_option("--timeout", timeout)
    if not re.fullmatch(r"[\w+=,.@-]{1,64}", role, re.ASCII):
        raise UserError(f"--role: Expected a role's name, got {role!r}")
    if account is not None and not re.fullmatch(r"[0-9]{12}", account):
        raise UserError(f"--account: Expected 12 digits, got {account!r}")
    with connected(config_file, url) as client:
        run = Drill(client, role, account, Access(assume, current_user(), "drill"), seconds)
        asyncio.run(run.run(_print if output == "text" else lambda _: None))
    if output == "json":
        print_json(run.to_json())
    elif run.failed_stage:
        print(f"\nThe drill failed at the stage `{run.failed_stage}`.")
    else:
        print(f"\nThe drill passed in {run.seconds} s.")
    raise typer.Exit(1 if run.failed_stage else 0)


def _print(stage: Stage) -> None:
    line = f"{stage.status.upper():8}{stage.name:8}{stage.seconds:6.1f} s  {stage.detail}"
    print(printable(line), flush=True)
