"""Results go to standard output; progress and warnings to standard error."""

import sys
from collections.abc import Sequence
from enum import StrEnum
from typing import TYPE_CHECKING

import orjson

from detector.report.safety import printable

if TYPE_CHECKING:
    from rich.console import Console


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


def console() -> "Console":
    """It reads no markup and breaks no line, so that names and commands come out whole."""
    from rich.console import Console

    return Console(markup=False, emoji=False, highlight=False, soft_wrap=True)


def print_json(value: object) -> None:
    options = orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE
    sys.stdout.buffer.write(orjson.dumps(value, option=options))
    sys.stdout.buffer.flush()


def complain(message: str) -> None:
    print(printable(message), file=sys.stderr)


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]], if_empty: str) -> None:
    """Aligned, and never cut to the terminal's width, so that an id can be copied."""
    if not rows:
        print(if_empty)
        return
    lines = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())
