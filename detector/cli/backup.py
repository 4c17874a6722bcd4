"""`detector backup`: copy the SQLite store."""

import signal
from pathlib import Path
from typing import Annotated

import typer

from detector.cli.options import ConfigOption
from detector.config import load_store_url
from detector.store.backup import back_up
from detector.store.database import Store
from detector.util.text import printable


def backup(
    file: Annotated[Path, typer.Argument(help="The copy. An earlier one is replaced.")],
    config_file: ConfigOption,
) -> None:
    """Copy the SQLite store as it is at one moment, also while the service runs."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # To clean up, as on Ctrl-C.
    with Store(load_store_url(config_file)) as store:
        size = back_up(store, file)
    print(printable(f"Copied {store.file} to {file} ({size / 1e6:,.1f} MB)."))
