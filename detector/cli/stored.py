"""What the commands that work on the store share."""

import getpass
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from detector.client import Client
from detector.client.service import ServiceClient
from detector.client.store import StoreClient
from detector.config import Config, load_config
from detector.store.accounts import list_members
from detector.store.database import Store
from detector.util.errors import UserError

StoreOption = Annotated[
    Path | None, typer.Option("--config", "-c", help="Use this config's store. Or DETECTOR_CONFIG.")
]
UrlOption = Annotated[
    str | None,
    typer.Option("--url", metavar="URL", help="Use a running service, with DETECTOR_TOKEN."),
]


@contextmanager
def opened(path: Path, *, create: bool = False) -> Iterator[tuple[Config, Store]]:
    """The config and its store, which a running service may be using too."""
    config = load_config(path)
    with Store(config.store) as store:
        # An empty answer from a store made on the spot would pass for "all is well".
        if store.file and not store.file.exists() and not create:
            raise UserError(f"there is no store at {store.file}; `detector run` creates it")
        store.migrate()
        config.directory.learn(store.query(list_members))
        yield config, store


@contextmanager
def connected(
    config_file: Path | None, url: str | None, *, create: bool = False
) -> Iterator[Client]:
    """The service at `url`, or else the store of the config or of DETECTOR_CONFIG."""
    if config_file and url:
        raise UserError("give only one of --config and --url")
    if url:
        yield ServiceClient(url, os.environ.get("DETECTOR_TOKEN", "").strip())
    elif path := config_file or os.environ.get("DETECTOR_CONFIG"):
        with opened(Path(path), create=create) as (config, store):
            yield StoreClient(config, store, Path(path))
    else:
        raise UserError("say where the store is: --config FILE or --url URL")


def current_user() -> str:
    try:
        return os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):  # A container's user often has no name.
        return f"uid {os.getuid()}"
