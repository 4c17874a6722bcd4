"""Rows of a CSV export or of a paste, as people and spreadsheets save them."""

import csv
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from detector.events.columns import Columns, infer_columns
from detector.events.exports import Row, field_named, is_blank
from detector.events.limits import KIB, MAX_VALUE_BYTES
from detector.events.outcomes import Reason, UnreadableError
from detector.events.values import too_large
from detector.events.window import Window

_SPACES = "  "
_DELIMITERS = ("\t", ",", ";", "|", _SPACES)
_TITLE_LINES = 30
_SAMPLE_LINES = 200
_LINES_IN_A_ROW = 200
_NEVER_BLANK = frozenset({"eventID", "eventTime", "eventName", "eventSource", "eventType"})
_LINE_END = re.compile(rb"\r*\n|\r")
_RULED_LINE = re.compile(r"[\s|:+=-]*")
_LINK = re.compile(r"\[([\w.-]+)\]\(http[^)]*\)|<http[^|>]*\|([\w.-]+)>")

csv.field_size_limit(MAX_VALUE_BYTES)


@dataclass(frozen=True, slots=True)
class Layout:
    delimiter: str
    pasted: Columns | None = None
    """The columns, if there is no header to name them."""


def find_layout(head: bytes) -> Layout | None:
    """How the input is laid out, if it is a table of events."""
    lines = [_text(line) for line in head.splitlines()[:_SAMPLE_LINES] if line.strip()]
    for line in lines[:_TITLE_LINES]:
        for delimiter in _DELIMITERS:
            if _header(_loose_cells(line, delimiter)):
                return Layout(delimiter)
    layouts = []
    for delimiter in _DELIMITERS:
        rows = [cells for line in lines if len(cells := _loose_cells(line, delimiter)) > 2]
        if columns := infer_columns(rows[:1] if delimiter == _SPACES else rows):
            layouts.append(Layout(delimiter, columns))
    return max(layouts, key=lambda each: len(set(each.pasted or ())), default=None)


def read_table(window: Window, layout: Layout) -> Iterator[tuple[str, Row | UnreadableError]]:
    columns, number = layout.pasted, 0
    for number, text, cells in _split_rows(window, layout.delimiter):
        if cells is not None and (header := _header(cells)):
            if not {"eventTime", "payload"} & set(header):
                detail = "the header names no column for the event time"
                yield f"line {number}", UnreadableError(Reason.BAD_FIELD, detail)
                return
            columns, layout = header, Layout(layout.delimiter)
        elif columns and not _is_decoration(text, cells):
            try:
                yield f"line {number}", _row(text, cells, columns, layout)
            except UnreadableError as error:
                error.data = text.encode()
                yield f"line {number}", error
    if window.damage:
        yield f"line {number + 1}", window.damage


def _header(cells: list[str]) -> Columns | None:
    fields = [field_named(cell) if len(cell) < 64 else None for cell in cells]
    named = set(fields) - {None}
    if len(named) < 2 or not named & {"eventName", "payload"}:
        return None
    # An Athena table has both `eventtime` and a partition called `timestamp`: the first wins.
    return [None if field in fields[:index] else field for index, field in enumerate(fields)]


def _is_decoration(text: str, cells: list[str] | None) -> bool:
    """A blank row, a rule, or a title, note or total: none has room for an event."""
    if _RULED_LINE.fullmatch(text) or (cells is not None and not any(cells)):
        return True
    if cells is None:
        return False
    filled = list(filter(None, cells))
    if re.match(r"(?i)#|(grand )?totals?\b", filled[0]) and len(filled) <= 2:
        return True
    return len(filled) == 1 and " " in filled[0] and not re.search(r"amazonaws|[{\t]", text)


def _row(text: str, cells: list[str] | None, columns: Columns, layout: Layout) -> Row:
    if cells is None:
        if len(text) >= MAX_VALUE_BYTES:
            raise too_large()
        raise UnreadableError(Reason.MALFORMED, "the row has a quote that is not closed")
    ended = text.endswith("\n")
    if layout.pasted and (layout.delimiter == _SPACES or "errorCode" not in columns):
        # Spaces hide a blank cell, and the first error may come after the rows that were sampled.
        own = infer_columns([cells]) or columns
        if "errorCode" in own or layout.delimiter == _SPACES:
            columns = own
    elif len(cells) != len(columns) and layout.delimiter == _SPACES:
        columns = infer_columns([cells]) or columns
    lacking = set(columns[len(cells) :]) - {None}
    # A row that has lost its error code must not pass for a success.
    if lacking & _NEVER_BLANK or (lacking and not ended) or any(cells[len(columns) :]):
        reason = Reason.MALFORMED if ended else Reason.TRUNCATED
        raise UnreadableError(reason, f"the row has {len(cells)} of {len(columns)} columns")
    padded = [*cells, *[""] * len(lacking)]
    named = dict.fromkeys(filter(None, columns), "")
    named |= {field: cell for field, cell in zip(columns, padded, strict=False) if field}
    if layout.delimiter == _SPACES or (layout.pasted and any(map(is_blank, cells))):
        named.setdefault("errorCode", "")
    return Row(named, text.encode())


def _split_rows(window: Window, delimiter: str) -> Iterator[tuple[int, str, list[str] | None]]:
    """A quoted cell may span lines. If it never closes, only its first line is given up."""
    lines, number = _lines(window), 1
    ahead: deque[str] = deque()

    def from_here() -> Iterator[str]:
        yield from tuple(ahead)
        size = sum(map(len, ahead))
        while len(ahead) < _LINES_IN_A_ROW and size < MAX_VALUE_BYTES:
            if (line := next(lines, None)) is None:
                return
            ahead.append(line)
            size += len(line)
            yield line

    while (first := next(from_here(), None)) is not None:
        cells: list[str] | None
        if len(first) >= MAX_VALUE_BYTES:
            cells, used = None, 1
        elif delimiter == _SPACES or '"' not in first:
            cells, used = _loose_cells(first, delimiter), 1
        else:
            spaced = delimiter != "\t"
            rows = csv.reader(
                from_here(), delimiter=delimiter, skipinitialspace=spaced, strict=True
            )
            try:
                cells, used = list(map(_clean, next(rows))), rows.line_num
            except csv.Error:
                cells, used = None if first.count('"') % 2 else _loose_cells(first, delimiter), 1
        yield number, "".join(islice(ahead, used)), cells
        number += used
        for _ in range(used):
            ahead.popleft()


def _lines(window: Window) -> Iterator[str]:
    """Of a line that is over the limit, only the start."""
    size, overlong = 64 * KIB, False
    while ahead := window.fill(size):
        start = window.position
        end = _LINE_END.search(window.data, start)
        complete = ahead < size or (end is not None and end.end() < len(window.data))
        if not complete and ahead <= MAX_VALUE_BYTES:
            size = min(2 * ahead, MAX_VALUE_BYTES + 1)
            continue
        window.position = end.end() if end else len(window.data)
        if not overlong:
            yield _text(window.data[start : end.start()] + b"\n" if end else window.data[start:])
        size, overlong = 64 * KIB, end is None


def _text(line: bytes) -> str:
    try:
        text = line.decode()
    except UnicodeDecodeError:
        text = line.decode("cp1252", errors="replace")
    return text.replace("\0", "\ufffd").lstrip("\ufeff").rstrip("\x1a")


def _loose_cells(line: str, delimiter: str) -> list[str]:
    if delimiter == _SPACES:
        cells = re.split(r"\s{2,}", line.strip())
    else:
        spaced = delimiter != "\t"
        cells = next(csv.reader([line.rstrip("\n")], delimiter=delimiter, skipinitialspace=spaced))
    return list(map(_clean, cells))


def _clean(cell: str) -> str:
    """Undoes what a spreadsheet does to keep text as text, and what a chat does to a host name."""
    cell = cell.strip().strip("\u200b").removeprefix("'")
    if cell.startswith('="') and cell.endswith('"'):
        return cell[2:-1]
    link = _LINK.fullmatch(cell)
    return link[1] or link[2] if link else cell
