"""Rows of a CSV export or of a paste, as people and spreadsheets save them."""

import csv
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from detector.decoding.limits import KIB, MAX_VALUE_BYTES
from detector.decoding.outcomes import Reason, UnreadableError
from detector.decoding.tables.cells import is_blank, plain_name
from detector.decoding.tables.columns import VERBS, infer_columns
from detector.decoding.tables.rows import Columns, Row, fields_named
from detector.decoding.tables.schemas import Schema, schema_of
from detector.decoding.values import too_large
from detector.decoding.window import DecodeBudget, Window
from detector.util.encoding import to_text

_SPACES = "  "
_DELIMITERS = ("\t", ",", ";", "|", _SPACES)
_TITLE_LINES = 30
_SAMPLE_LINES = 200
_LINES_IN_A_ROW = 200
_MOST_COLUMNS = 500
_BYTES_A_PIECE = 16
_CELLS_A_PIECE = 10
_NEVER_BLANK = frozenset({"eventID", "eventTime", "eventName", "eventSource", "eventType"})
_LINE_END = re.compile(rb"\r{0,2}\n|\r")
_BLANK_ROWS = re.compile(rb"[ \t,;|\r\n]{0,65535}(?:\n|\r(?=[^\r\n]|\r\r))")
_RULED_LINE = re.compile(r"[\s|:+=-]*|```\w*\s*")
_COLOUR = re.compile(r"\x1b\[[\d;]*[mK]")
_REMARK = re.compile(r"#|(grand )?totals?\b", re.IGNORECASE)
_CLI_EXTRAS = ("RESOURCES\t", "NEXTTOKEN\t")  # Of `lookup-events --output text`.
_TRACE_OF_EVENT = re.compile(rf"\.amazonaws\.com|\{{|\b(?:{VERBS})[A-Z]")
_JSON_SYNTAX = re.compile(r'[{}]|: ?"')
_LINK = re.compile(r"\[([\w.-]+)\]\(http[^)]*\)|<http[^|>]*\|([\w.-]+)>")
# Where the day comes first, a browser pads it, or writes 24 hours or a small "am".
_AMERICAN_TIME = re.compile(r"([1-9]\d?)/([1-9]\d?)/(\d{4}), ([\d:.]+\s[AP]M)")
_NO_ZONE = re.compile(r"[\sT][\d:.,]{4,20}(\s?[AP]M)?\Z", re.IGNORECASE)

csv.field_size_limit(MAX_VALUE_BYTES)


@dataclass(frozen=True, slots=True)
class Layout:
    """How a table is divided, and which field each column holds."""

    delimiter: str
    columns: Columns
    pasted: bool = False
    """There is no header, so the columns are inferred."""
    schema: Schema | None = None
    """The columns are paths in this schema, and not fields."""
    time_heading: str = ""

    def fields_in(self, columns: Columns) -> set[str]:
        named = filter(None, columns)
        return self.schema.fields_under(named) if self.schema else set(named)


def find_layout(head: bytes, budget: DecodeBudget) -> Layout | None:
    """How the input is laid out, if it is a table of events."""
    lines = [_text(line) for line in head.splitlines()[:_SAMPLE_LINES] if line.strip()]
    lines = [line for line in lines if not line.startswith(_CLI_EXTRAS)]
    budget.take_pieces(len(lines) * len(_DELIMITERS) + len(head) // _BYTES_A_PIECE)
    for line in lines[:_TITLE_LINES]:
        for delimiter in _DELIMITERS:
            if headed := _headed(_loose_cells(line, delimiter), delimiter):
                return headed
    layouts = []
    for delimiter in _DELIMITERS:
        split = (_loose_cells(line, delimiter) for line in lines)
        rows = [cells for cells in split if 2 < len(cells) <= _MOST_COLUMNS]
        if columns := infer_columns(rows[:1] if delimiter == _SPACES else rows):
            layouts.append(Layout(delimiter, columns, pasted=True))
    return max(layouts, key=lambda layout: len(set(layout.columns)), default=None)


def read_table(window: Window, layout: Layout) -> Iterator[tuple[str, Row | UnreadableError]]:
    fields = layout.fields_in(layout.columns)
    for field, words in (("eventTime", "event time"), ("eventName", "event name")):
        if field not in fields and "payload" not in fields:
            yield "", UnreadableError(Reason.BAD_FIELD, f"the header has no column for the {words}")
            return
    number, in_title, empty = 0, True, True
    for number, text, cells in _split_rows(window, layout.delimiter):
        if cells is not None and (headed := _headed(cells, layout.delimiter)):
            layout, in_title = headed, False
        elif not (_is_decoration(text, cells) or (in_title and _is_title(text))):
            in_title = empty = False
            try:
                yield f"line {number}", _row(text, cells, layout)
            except UnreadableError as error:
                yield f"line {number}", UnreadableError(error.reason, error.detail, text.encode())
    if window.damage:
        yield f"line {number + 1}", window.damage
    elif empty:
        yield "", UnreadableError(Reason.UNRECOGNISED, "has a header and no events")


def _headed(cells: list[str], delimiter: str) -> Layout | None:
    """The layout that these cells give, if they are a header."""
    if len(cells) > _MOST_COLUMNS or any(map(_JSON_SYNTAX.search, cells)):
        return None
    if schema := schema_of(cells):
        return Layout(delimiter, [cell or None for cell in cells], schema=schema)
    fields = fields_named(cells)
    named = set(fields) - {None}
    if not (len(named) > 1 and named & {"eventName", "eventID", "payload"}):
        return None
    time_heading = cells[fields.index("eventTime")] if "eventTime" in named else ""
    return Layout(delimiter, fields, time_heading=time_heading)


def _is_title(text: str) -> bool:
    """Whether the line has no trace of an event, even a broken one."""
    return not _TRACE_OF_EVENT.search(text)


def _is_decoration(text: str, cells: list[str] | None) -> bool:
    """Whether the row is blank, a ruled line, a title, a note or a total."""
    if _RULED_LINE.fullmatch(text) or (cells is not None and not any(cells)):
        return True
    if cells is None:
        return False
    if text.startswith(_CLI_EXTRAS):
        return True
    filled = list(filter(None, cells))
    is_note = len(filled) == 1 and " " in filled[0]
    return bool(is_note or _REMARK.match(filled[0])) and _is_title(text)


def _row(text: str, cells: list[str] | None, layout: Layout) -> Row:
    if cells is None:
        if len(text) >= MAX_VALUE_BYTES:
            raise too_large()
        raise UnreadableError(Reason.MALFORMED, "the row has a quote that is not closed")
    if len(cells) > _MOST_COLUMNS:
        raise UnreadableError(Reason.TOO_LARGE, f"the row has over {_MOST_COLUMNS} columns")
    columns, ended = layout.columns, text.endswith("\n")
    # Spaces hide a blank cell, and a paste's first error may come after the rows that were sampled.
    if layout.delimiter == _SPACES:
        if (layout.pasted or len(cells) != len(columns)) and (own := infer_columns([cells])):
            layout, columns = Layout(_SPACES, own), own
    elif layout.pasted and "errorCode" not in columns:
        own = infer_columns([cells]) or []
        columns = own if "errorCode" in own else columns
    lacking = layout.fields_in(columns[len(cells) :])
    # A row that has lost its error code must not pass for a success.
    if lacking & _NEVER_BLANK or (lacking and not ended) or any(cells[len(columns) :]):
        reason = Reason.MALFORMED if ended else Reason.TRUNCATED
        raise UnreadableError(reason, f"the row has {len(cells)} of {len(columns)} columns")
    named = dict.fromkeys(filter(None, columns), "")
    named |= {field: cell for field, cell in zip(columns, cells, strict=False) if field}
    if layout.schema:
        if (mapped := layout.schema.cells_of(named)) is None:
            raise UnreadableError(Reason.UNRECOGNISED, "is not a CloudTrail record")
        return Row(mapped, text.encode(), whole="eventVersion" in mapped)
    if plain_name(layout.time_heading).startswith("timegenerated"):
        named["eventTime"] = _portal_time(named.get("eventTime", ""), layout.time_heading)
    if layout.delimiter == _SPACES or (layout.pasted and any(map(is_blank, cells))):
        named.setdefault("errorCode", "")
    return Row(named, text.encode())


def _portal_time(cell: str, heading: str) -> str:
    """A time from the Azure portal, which has the zone in the heading and the browser's format."""
    if american := _AMERICAN_TIME.fullmatch(cell):
        cell = american.expand(r"\3-\1-\2 \4")
    in_utc = "UTC" in heading.upper()[-5:] and _NO_ZONE.search(cell)
    return f"{cell} UTC" if in_utc else cell


def _split_rows(window: Window, delimiter: str) -> Iterator[tuple[int, str, list[str] | None]]:
    """Each row's line number, text and cells. An unclosed quote spoils only its first line."""
    lines, number = lines_of(window), 1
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
        window.budget.take_pieces(1 + len(cells or ()) // _CELLS_A_PIECE)
        yield number, "".join(islice(ahead, used)), cells
        number += used
        for _ in range(used):
            ahead.popleft()
        # A spreadsheet may save a million of these.
        if not ahead and (blank := _BLANK_ROWS.match(window.data, window.position)):
            number += blank[0].count(b"\n") or blank[0].count(b"\r")
            window.position = blank.end()


def lines_of(window: Window) -> Iterator[str]:
    """The lines of the input. One that is over the limit is cut short."""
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
    text = _COLOUR.sub("", to_text(line, "utf-8")).replace("\xa0", " ").replace("\0", "\ufffd")
    return text.lstrip("\ufeff").rstrip("\x1a")


def _loose_cells(line: str, delimiter: str) -> list[str]:
    if delimiter == _SPACES:
        cells = re.split(r"\s{2,}", line.strip())
    else:
        spaced = delimiter != "\t"
        cells = next(csv.reader([line.rstrip("\n")], delimiter=delimiter, skipinitialspace=spaced))
    return list(map(_clean, cells[: _MOST_COLUMNS + 1]))


def _clean(cell: str) -> str:
    """Undoes what a spreadsheet does to keep text as text, and what a chat does to a host name."""
    cell = cell.strip().strip("\u200b").removeprefix("'")
    if cell.startswith('="') and cell.endswith('"'):
        return cell[2:-1]
    link = _LINK.fullmatch(cell)
    return link[1] or link[2] if link else cell
