"""Rows of the table that the AWS CLI draws for `lookup-events --output table`.

The CLI draws a titled section for each list or object, one bar deeper for each level. A section
of one row is turned on its side if it is too wide. With `--query`, the user names the columns.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

from detector.decoding.outcomes import Reason, UnreadableError
from detector.decoding.tables.columns import VERBS
from detector.decoding.tables.rows import Row, fields_named
from detector.decoding.tables.splitting import lines_of
from detector.decoding.times import looks_like_time
from detector.decoding.window import Window

DRAWN_TITLE = re.compile(
    rb"---\s++\| *+(?:\x1b\[[\d;]*m)*+LookupEvents(?:\x1b\[[\d;]*m)*+ *+\|\s++\+-"
)

# A bar inside a JSON string divides nothing.
_CELL = re.compile(r'\|((?:(?<!\\)"(?:[^"\\]++|\\.)*+"|[^|])*+)')
_MOST_CELLS = 100
_EPOCH = re.compile(r"\d{10}(\.\d+)?")  # Version 1 of the CLI prints times so.
# How a column with a name of the user's own is known. The first test that a cell passes wins.
_TESTS = (
    ("eventTime", looks_like_time),
    ("eventTime", re.compile(r"\d{10}\.\d+").fullmatch),
    ("eventTime", _EPOCH.fullmatch),
    ("eventSource", re.compile(r"[\w.-]+\.amazonaws\.com(\.cn)?").fullmatch),
    ("eventID", re.compile(r"[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}").fullmatch),
    ("eventName", re.compile(rf"({VERBS})(?![a-z])\w*").fullmatch),
    ("eventName", re.compile(r"[A-Z][a-z]+[A-Z]\w*").fullmatch),
    ("eventName", re.compile(r"(?!None|True|False)[A-Z][a-z]+").fullmatch),
)


class _Line(NamedTuple):
    number: int
    depth: int
    cells: list[str]
    under_rule: bool


class _Fault(NamedTuple):
    place: str
    error: UnreadableError


@dataclass(slots=True)
class _Entry:
    """One row of a section, whichever way it was drawn."""

    line: int
    depth: int
    headings: list[str] = field(default_factory=list)
    cells: list[str] = field(default_factory=list)


def read_drawn_table(window: Window) -> Iterator[tuple[str, Row | UnreadableError]]:
    event: _Entry | None = None
    resources: list[dict[str, str]] = []
    for entry in _entries(window):
        if isinstance(entry, _Fault):
            yield entry
        elif event and entry.depth > event.depth:
            resources.append(dict(zip(entry.headings, entry.cells, strict=False)))
        elif entry.headings != ["NextToken"]:
            if event:
                yield f"line {event.line}", _row(event, resources)
            event, resources = entry, []
    if event:
        yield f"line {event.line}", _row(event, resources)
    if window.damage:
        yield "", window.damage
    elif not event:
        yield "", UnreadableError(Reason.UNRECOGNISED, "has a title and no events")


def _entries(window: Window) -> Iterator[_Entry | _Fault]:
    headings: list[str] = []
    # Lines of two cells are headings and their values, unless rows follow under a rule.
    pairs: _Entry | None = None
    for line in _drawn_lines(window):
        if isinstance(line, _Fault):
            yield line
            continue
        cells = line.cells
        is_title = len(cells) == 1 and not _is_event(cells)
        if pairs and line.under_rule:
            if is_title or len(pairs.cells) > 1 or _is_event(pairs.cells):
                yield from _upright(pairs)
            else:
                headings = [*pairs.headings, *pairs.cells]
            pairs = None
        if is_title:
            headings = []
        elif headings:
            yield _Entry(line.number, line.depth, headings, cells)
        elif len(cells) == 2 and not _is_event(cells[:1]):
            pairs = pairs or _Entry(line.number, line.depth)
            pairs.headings.append(cells[0])
            pairs.cells.append(cells[1])
        elif _is_event(cells):
            yield _Entry(line.number, line.depth, [""] * len(cells), cells)
        else:
            headings = cells
    if pairs:
        yield from _upright(pairs)


def _drawn_lines(window: Window) -> Iterator[_Line | _Fault]:
    under_rule = False
    for number, text in enumerate(map(str.strip, lines_of(window)), 1):
        window.budget.take_pieces()
        if "-" in text and not text.strip("|+-"):
            under_rule = True
        elif text.startswith("|") and text.endswith("|"):
            cells = islice(_CELL.finditer("|" + text.strip("|")), _MOST_CELLS)
            depth = len(text) - len(text.lstrip("|"))
            yield _Line(number, depth, [cell[1].strip() for cell in cells], under_rule)
            under_rule = False
        elif text.startswith("|") or '"eventName"' in text:  # Anything else is the shell's.
            error = UnreadableError(Reason.TRUNCATED, "the row is cut short", text.encode())
            yield _Fault(f"line {number}", error)


def _upright(pairs: _Entry) -> Iterator[_Entry]:
    """The one row that lies on its side, or else rows of two columns that have no headings."""
    values = pairs.cells
    if all(map(_is_time, values)) or all(map(_is_record, values)):
        for index, cells in enumerate(zip(pairs.headings, values, strict=True)):
            yield _Entry(pairs.line + index, pairs.depth, ["", ""], list(cells))
    else:
        yield pairs


def _is_time(cell: str) -> bool:
    return looks_like_time(cell) or bool(_EPOCH.fullmatch(cell))


def _is_record(cell: str) -> bool:
    return cell.startswith("{")


def _is_event(cells: list[str]) -> bool:
    return any(_is_record(cell) or _is_time(cell) for cell in cells)


def _row(entry: _Entry, resources: list[dict[str, str]]) -> Row | UnreadableError:
    text = " | ".join(entry.cells).encode()
    if len(records := list(filter(_is_record, entry.cells))) == 1:
        return Row({"payload": records[0]}, text)
    if records or len(entry.cells) != len(entry.headings):
        return UnreadableError(Reason.MALFORMED, "the row does not fit its headings", text)
    named = list(zip(fields_named(entry.headings), entry.cells, strict=True))
    cells: dict[str, Any] = {name: cell for name, cell in named if name}
    free = [cell for name, cell in named if not name]
    for name, test in _TESTS:
        if name not in cells and (found := next(filter(test, free), None)):
            cells[name] = found
            free.remove(found)
    if not cells.keys() >= {"eventTime", "eventName"}:
        return UnreadableError(Reason.BAD_FIELD, "the row has no event time or no name", text)
    return Row(cells | {"resources": resources} if resources else cells, text)
