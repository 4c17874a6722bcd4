"""What every export has in common: headings in any spelling, and cells that say nothing."""

import re
from functools import lru_cache
from typing import Any

_BLANKS = frozenset({"", "-", "–", "—", "null", "none", "n/a", "na", "nan", "#n/a", "\\n"})  # noqa: RUF001
_LONGEST_HEADING = 100


def is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and cell.lower() in _BLANKS)


def plain_name(heading: str) -> str:
    """The letters of a heading in lower case, without a note such as `[UTC]`."""
    return _letters(heading[:_LONGEST_HEADING])


@lru_cache(maxsize=4096)
def _letters(heading: str) -> str:
    return re.sub(r" \[.*|[^a-z]", "", heading.lower())
