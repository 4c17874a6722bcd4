"""The command line, one module a command. Heavy libraries are imported by the command in use."""

import gc
import io
import os
import sys
from typing import Annotated

import typer

from detector.cli import (
    backfill,
    check,
    demo,
    doctor,
    explain,
    incidents,
    quarantine,
    rules,
    run,
    scan,
    silence,
)
from detector.util.errors import UserError
from detector.util.terminal import complain

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(scan.scan)
app.command()(explain.explain)
app.command()(check.check)
app.command()(run.run)
app.command()(backfill.backfill)
app.command()(demo.demo)
app.command()(doctor.doctor)
app.command()(quarantine.quarantine)
app.add_typer(incidents.app, name="incidents")
app.add_typer(silence.app, name="silence")
app.add_typer(rules.app, name="rules")


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(version("cloudtrail-detector"))
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Finds IAM policies that a failed change has lost, and says how to get them back."""


def main() -> None:
    # Reading makes many short-lived containers and next to no cycles.
    gc.set_threshold(50_000)
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name may not fit the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="detector")
    except UserError as error:
        complain(f"error: {error}")
        sys.exit(2)
    except BrokenPipeError:
        # The reader has gone, as with `| head`. Keep Python from failing again on its last flush.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
