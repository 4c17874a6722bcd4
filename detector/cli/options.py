"""Options that several commands share, and what they open."""

import getpass
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from detector.cli.output import Format
from detector.util.errors import UserError

if TYPE_CHECKING:
    from detector.config import Config
    from detector.correlation.fold import Rules
    from detector.store.database import Store

ConfigOption = Annotated[
    Path, typer.Option("--config", "-c", envvar="DETECTOR_CONFIG", help="The config file.")
]
RulesOption = Annotated[
    list[Path] | None,
    typer.Option("--rules", metavar="DIR", help="A folder of your own rules. Can be repeated."),
]
RulesConfigOption = Annotated[
    Path | None, typer.Option("--config", "-c", help="Use this config's rules and overrides.")
]
FormatOption = Annotated[Format, typer.Option("--format", help="The form of the output.")]


@contextmanager
def opened(path: Path, *, create: bool = False) -> Iterator[tuple["Config", "Store"]]:
    """The config and its store, which a running service may be using too."""
    from detector.config import load_config
    from detector.store.database import Store

    config = load_config(path)
    with Store(config.store) as store:
        # An empty answer from a store made on the spot would pass for "all is well".
        if store.file and not store.file.exists() and not create:
            raise UserError(f"there is no store at {store.file}; `detector run` creates it")
        store.migrate()
        yield config, store


def chosen_rules(folders: list[Path] | None, config_file: Path | None) -> "Rules":
    from detector.rules.loading import load_rules

    if config_file is None:
        return load_rules(folders or ())
    from detector.config import load_rule_settings

    return load_rule_settings(config_file).load_rules(folders or ())


def current_user() -> str:
    try:
        return os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):  # A container's user often has no name.
        return f"uid {os.getuid()}"
