"""Writing to the terminal: results to standard output, warnings to standard error."""

import sys
from typing import TYPE_CHECKING

from detector.util.text import printable

if TYPE_CHECKING:
    from rich.console import Console


def console() -> "Console":
    """A console that reads no markup and breaks no line, so that commands come out whole."""
    from rich.console import Console

    return Console(markup=False, emoji=False, highlight=False, soft_wrap=True)


def complain(message: str) -> None:
    print(printable(message), file=sys.stderr)
