"""The command line: arguments in, output out. Most commands are the module of their name."""

import gc
import importlib
import io
import os
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup, TyperOption

from detector.util.errors import UserError
from detector.util.terminal import complain

# With the line that `detector --help` shows for each, so that it need import none of them.
_COMMANDS = {
    "scan": "Find incidents in CloudTrail events.",
    "explain": "Say why AWS refused a call, from the error that a tool printed.",
    "check": "Find what a change would break, before it is applied.",
    "can": "Say whether an action is allowed, and by which statement.",
    "who-can": "List who is allowed an action on a resource.",
    "usage": "Show what a role called, and which grants were not seen used.",
    "changes": "List what changed in access, newest first.",
    "history": "Show who changed a role, user, policy or resource.",
    "restore": "Undo losses, with your own AWS credentials.",
    "run": "Run the service.",
    "backfill": "Load history into the store.",
    "backup": "Copy the SQLite store, also while the service runs.",
    "demo": "Run the service on a made-up story, with no AWS account.",
    "doctor": "Check that everything is wired up.",
    "drill": "Lose a harmless policy, to prove that a page would come.",
    "quarantine": "List the records that the service could not read.",
    "incidents": "Read and resolve incidents.",
    "silence": "Mute alerts for a while.",
    "rules": "List and test rules, and print what they need.",
}
_IN_ASKING = ("can", "who-can", "usage", "changes", "history")


class _Root(TyperGroup):
    """Imports only the command that is run, so `scan` never loads what `run` needs."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        for name, summary in _COMMANDS.items():
            self.add_command(TyperCommand(name, help=summary))

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if args[0] in _COMMANDS:
            self.add_command(command := _load(args[0]))
            _hide_types_of_flags(command, ctx)
        return super().resolve_command(ctx, args)

    def format_help(self, ctx: Any, formatter: Any) -> None:
        _hide_types_of_flags(self, ctx)
        super().format_help(ctx, formatter)


def _hide_types_of_flags(command: Any, ctx: Any) -> None:
    """Keeps Typer from showing `<bool>` after a flag, as if that took a value."""
    for parameter in command.get_params(ctx):
        if isinstance(parameter, TyperOption) and parameter.is_flag:
            parameter.metavar = ""
    for subcommand in getattr(command, "commands", {}).values():
        _hide_types_of_flags(subcommand, ctx)


def _load(name: str) -> Any:
    python_name = name.replace("-", "_")
    module = importlib.import_module(
        f"{__name__}.{'asking' if name in _IN_ASKING else python_name}"
    )
    parent = typer.Typer(add_completion=False)
    if hasattr(module, "app"):
        parent.add_typer(module.app, name=name)
    else:
        parent.command(name)(getattr(module, python_name))
    return typer.main.get_group(parent).commands[name]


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
