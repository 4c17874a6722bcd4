"""Tells from the first bytes of an input how to take it apart."""

import re
from collections.abc import Iterator

from detector.cloudtrail.call import Call
from detector.decoding.framing import Framer, Json
from detector.decoding.kpl import KPL_MAGIC, deaggregate
from detector.decoding.limits import KIB, MAX_VALUE_BYTES, MIB
from detector.decoding.outcomes import Reason, UnreadableError
from detector.decoding.prefilter import Prefilter
from detector.decoding.tables.drawn import DRAWN_TITLE, read_drawn_table
from detector.decoding.tables.rows import Row
from detector.decoding.tables.splitting import find_layout, read_table
from detector.decoding.window import Window
from detector.decoding.wrappers import BASE64_START, PROBE, Encoded, Skip

Fragment = bytes | Json | Row | Encoded | Skip | UnreadableError

# A pasted row can start with its request parameters, or with its list of resources.
_JSON_CELL = re.compile(rb"\s*+[{\[][^\t\n]*[}\]]\t++\w")
_JSON_START = re.compile(rb'\s*+(?:\{|\[\s*+(?:\{(?!"resource)|["\[]|\]\s*+\Z))')
_JSON_INSIDE = re.compile(rb'eventName\\*+"|^[ \t]*+\{"', re.MULTILINE)
_JSON_AFTER_REMARK = re.compile(rb'(?:\s*+(?:```|#|//).*+)++\s*+[{\[][\s{]*+"')
_BASE64 = re.compile(rb"[A-Za-z0-9+/=\r\n]++")
_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive or an Excel workbook; unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel workbook; save it as CSV",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard; pipe it in through `zstd -dc`",
    b"\xfd7zXZ": "compressed with xz; pipe it in through `xz -dc`",
    b"BZh": "compressed with bzip2; pipe it in through `bzip2 -dc`",
    b"PAR1": "a Parquet file; export it as JSON lines or CSV, as with Athena or DuckDB",
}
_LARGEST_AGGREGATE = 10 * MIB  # All that a Kinesis record can hold.
_TAR_MAGIC, _TAR_MAGIC_AT = b"ustar", 257


def fragments_of(window: Window, prefilter: Prefilter) -> Iterator[Call | tuple[str, Fragment]]:
    """The calls that `prefilter` gives, and each other fragment with its place, if it has one."""
    try:
        head = window.peek(KIB)
        if head.startswith(_TAR_MAGIC, _TAR_MAGIC_AT) and b"\0" in head:
            yield "", UnreadableError(Reason.UNSUPPORTED, "is a tar archive; unpack it")
        elif not _starts_as_json(window) and (fragments := _other_than_json(window)):
            yield from fragments
        else:
            yield from Framer(window, prefilter)
    except UnreadableError as error:
        yield "", error


def _starts_as_json(window: Window) -> bool:
    head = window.peek(16 * KIB)
    return bool(_JSON_START.match(head[:KIB])) and not _JSON_CELL.match(head)


def _other_than_json(window: Window) -> Iterator[tuple[str, Fragment]] | None:
    """The fragments of input that is not JSON, or None if it is JSON after a bad first line."""
    head = window.peek(MIB)
    if head.startswith(KPL_MAGIC):
        return _aggregated(window)
    whole: Fragment
    if PROBE.match(head):
        whole = Skip()
    elif other := next(filter(head.startswith, _OTHER_FORMATS), None):
        whole = UnreadableError(Reason.UNSUPPORTED, f"is {_OTHER_FORMATS[other]}", head)
    elif BASE64_START.match(head) and _BASE64.fullmatch(head):
        whole = Encoded(window.peek(MAX_VALUE_BYTES))
        if window.fill(MAX_VALUE_BYTES + 1) > MAX_VALUE_BYTES:
            whole = UnreadableError(Reason.TOO_LARGE, "is too much base64; decode it first")
    elif DRAWN_TITLE.search(head):
        return read_drawn_table(window)
    elif layout := find_layout(head[: 256 * KIB], window.budget):
        return read_table(window, layout)
    elif _has_json_further_on(head):
        return None
    elif window.damage:
        whole = window.damage
    else:
        detail = "is not CloudTrail in any known format" if head.strip() else "is empty"
        whole = UnreadableError(Reason.UNRECOGNISED, detail, head)
    return iter([("", whole)])


def _has_json_further_on(head: bytes) -> bool:
    is_padding = len(head) == MIB and head.isspace()
    return bool(_JSON_INSIDE.search(head.strip()) or _JSON_AFTER_REMARK.match(head)) or is_padding


def _aggregated(window: Window) -> Iterator[tuple[str, Fragment]]:
    records = deaggregate(window.peek(_LARGEST_AGGREGATE), window.budget.take_pieces)
    for number, record in enumerate(records, 1):
        yield f"aggregated record {number}", record
