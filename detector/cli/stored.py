"""What the commands that work on the store share."""

import getpass
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from detector.config import Config, load_config
from detector.store.database import Store
from detector.util.errors import UserError


@contextmanager
def opened(path: Path, *, create: bool = False) -> Iterator[tuple[Config, Store]]:
    """The config and its store, which a running service may be using too."""

    config = load_config(path)
    with Store(config.store) as store:
        # An empty answer from a store made on the spot would pass for "all is well".
        if store.file and not store.file.exists() and not create:
            raise UserError(f"there is no store at {store.file}; `detector run` creates it")
        store.migrate()
        yield config, store


def current_user() -> str:
    try:
        return os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):  # A container's user often has no name.
        return f"uid {os.getuid()}"
