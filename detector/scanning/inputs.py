"""Finds the files, folders and standard input that a command was pointed at."""

# Paths are strings here: pathlib costs more than reading a small trail file does.
# ruff: noqa: PTH110, PTH112, PTH116

import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from io import BytesIO, FileIO
from stat import S_ISREG
from typing import NamedTuple

from detector.decoding.reader import Readable
from detector.util.terminal import complain

_DATA_SUFFIXES = (".json", ".jsonl", ".ndjson", ".gz", ".csv", ".tsv")
# In a copy of Control Tower's bucket. Its snapshots can be too large to recognise by reading them.
_AWS_CONFIG_FOLDER = re.compile(r"AWSLogs/\d{12}/Config$")


class Input(NamedTuple):
    """A file, object or page to read. Its OSError is reported, and the other inputs are read."""

    name: str
    open: Callable[[], AbstractContextManager[Readable]]
    size: int | None = None
    incidental: bool = False
    """The file lay in a folder under a name that promises no data, so may be something else."""
    is_local: bool = False
    """Another process can open it as well."""


def find_inputs(names: Iterable[str]) -> list[Input]:
    """Files, folders, and `-` for standard input."""
    inputs: list[Input] = []
    for name in dict.fromkeys(names):
        if name == "-":
            inputs.append(Input("standard input", _standard_input))
        elif name and os.path.isdir(name):
            inputs += _folder(name) or [failing(name, OSError("the folder has no files"))]
        else:
            inputs.append(_file(name))
    return inputs


def _standard_input() -> AbstractContextManager[Readable]:
    if sys.stdin is None:
        raise OSError("it is closed")
    if sys.stdin.isatty():  # Read in pieces, a paste would need Ctrl-D twice.
        complain("Paste the events, then press Ctrl-D.")
        return BytesIO(sys.stdin.buffer.read())
    return nullcontext(sys.stdin.buffer)


def _file(path: str, *, incidental: bool = False) -> Input:
    try:
        status = os.stat(path)
    except OSError as error:
        return failing(path, error)
    return Input(
        path, partial(FileIO, path), status.st_size or None, incidental, S_ISREG(status.st_mode)
    )


def _folder(root: str) -> list[Input]:
    """Every file at any depth, but for hidden ones. Links are followed, to each folder once."""
    seen: set[str] = set()

    def walk(folder: str) -> Iterator[Input]:
        if (real := os.path.realpath(folder)) in seen:
            return
        seen.add(real)
        try:
            with os.scandir(folder) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
            for entry in entries:
                path = entry.path
                if entry.name.startswith(".") or _AWS_CONFIG_FOLDER.search(path):
                    continue
                if entry.is_dir():
                    yield from walk(path)
                elif entry.is_file() or not os.path.exists(path):  # A pipe would block for ever.
                    yield _file(path, incidental=is_incidental(entry.name))
        except OSError as error:
            yield failing(folder, error)

    return list(walk(root))


def is_incidental(name: str) -> bool:
    return not name.lower().endswith(_DATA_SUFFIXES)


def failing(name: str, error: OSError) -> Input:
    """An input that raises the error when it is opened, so that this is reported in its turn."""
    return Input(name, partial(_fail, error), 0, is_local=True)


def _fail(error: OSError) -> AbstractContextManager[Readable]:
    raise error
