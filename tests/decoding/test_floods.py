"""Input that is small enough in bytes, but holds millions of pieces with nothing in them."""

import pytest

from detector.decoding.kpl import KPL_MAGIC
from detector.decoding.limits import MAX_PIECES
from tests.decoding.shapes import IDS, STORY, console_rows, joined, read, table, zipped

FLOODS = {
    "lists": (b"[", b"[],", False),
    "gzip-members": (b"", zipped(b""), True),
    "protobuf-fields": (KPL_MAGIC, b"\x08\x01", False),
    "wide-rows": (b"eventTime,eventName\n", b'"",' * 400 + b"\n", True),
}


@pytest.mark.parametrize("name", FLOODS)
@pytest.mark.slow
def test_a_flood_is_given_up_with_one_rejection(name):
    start, piece, as_file = FLOODS[name]
    flood = start + piece * (8_000_000 // len(piece))
    [rejection] = read(flood, as_file=as_file).rejections
    assert rejection.reason == "too_large"
    assert "the rest was not read" in rejection.detail


def test_events_earn_a_file_more_pieces():
    lists = b"[" + b"[]," * (MAX_PIECES // 2 + 100) + b"[]]"
    result = read(joined(STORY * 100) + lists + joined(STORY), as_file=True)
    assert (result.stats.read, result.rejections) == (404, [])


@pytest.mark.parametrize("blank", [b"\n", b",,,,\r\n"])
def test_a_spreadsheet_of_a_million_blank_rows_is_read_with_its_line_numbers(blank):
    result = read(table(console_rows(STORY)) + blank * 1_000_000 + b"DeleteRolePolicy,\n")
    assert sorted(result.ids) == IDS
    assert [each.place for each in result.rejections] == ["input, line 1000006"]
