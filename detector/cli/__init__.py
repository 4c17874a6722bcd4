"""The command line: arguments in, output out. Each command is the module of its name."""

import gc
import importlib
import io
import os
import sys
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from detector.util.errors import UserError
from detector.util.terminal import complain

_COMMANDS = (
    "scan explain check can who-can usage changes history restore run backfill demo doctor drill "
    "quarantine incidents silence rules"
)


class _Commands(Mapping[str, Any]):
    """Imports a command when it is asked for, so `scan` never loads what `run` needs."""

    def __getitem__(self, name: str) -> Any:
        if name not in list(self):
            raise KeyError(name)
        python_name = name.replace("-", "_")
        module = importlib.import_module(f"{__name__}.{python_name}")
        parent = typer.Typer(add_completion=False)
        if hasattr(module, "app"):
            parent.add_typer(module.app, name=name)
        else:
            parent.command(name)(getattr(module, python_name))
        return typer.main.get_group(parent).commands[name]

    def __iter__(self) -> Iterator[str]:
        return iter(_COMMANDS.split())

    def __len__(self) -> int:
        return len(_COMMANDS.split())


class _Root(TyperGroup):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.commands = _Commands()  # type: ignore[assignment]  # It is only read.


app = typer.Typer(
    cls=_Root,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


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
    """Pages on lost IAM access, undoes the loss, and stops it in review."""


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
