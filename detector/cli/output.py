"""Results go to standard output; progress and warnings to standard error."""

import sys
from collections.abc import Sequence

import orjson

from detector.util.text import printable


def print_json(value: object) -> None:
    options = orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE
    sys.stdout.buffer.write(orjson.dumps(value, option=options))
    sys.stdout.buffer.flush()


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]], if_empty: str) -> None:
    """Aligned, and never cut to the terminal's width, so that an id can be copied."""
    if not rows:
        print(if_empty)
        return
    lines = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())
