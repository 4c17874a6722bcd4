"""The fast path for the commonest input: a small, whole, undamaged trail file."""

from collections.abc import Iterator

import msgspec
from isal import isal_zlib

from detector.decoding.framing import Json
from detector.decoding.limits import MIB
from detector.decoding.prefilter import Prefilter
from detector.decoding.window import GZIP_FORMAT, Window

TRAIL_START = b'{"Records":[{'

# The split is all or nothing and holds the whole file, so anything larger is framed as it streams.
_LARGEST = 4 * MIB


class _Trail(msgspec.Struct, forbid_unknown_fields=True, rename="pascal"):
    records: list[msgspec.Raw]


_split = msgspec.json.Decoder(_Trail).decode


def inflated(data: bytes) -> bytes:
    """What `data` holds if it is one small, whole, undamaged gzip member. Otherwise `data`."""
    inflater = isal_zlib.decompressobj(GZIP_FORMAT)
    try:
        text = inflater.decompress(data, _LARGEST)
    except isal_zlib.error:  # type: ignore[misc]  # Its stub calls the class an instance.
        return data
    return text if inflater.eof and not inflater.unused_data else data


def split_trail(text: bytes) -> list[msgspec.Raw] | None:
    """The records, or None if this way will not do."""
    # With more than one line, places would need line numbers.
    if not text.startswith(TRAIL_START) or 0 <= text.find(b"\n") < len(text) - 1:
        return None
    try:
        return _split(text).records
    except (ValueError, RecursionError):
        return None


def whole_trail(window: Window, prefilter: Prefilter) -> Iterator[tuple[str, Json]] | None:
    """The records that `prefilter` does not pass over, or None if this way will not do."""
    if window.fill(_LARGEST + 1) > _LARGEST or window.damage:
        return None
    if (records := split_trail(window.peek(_LARGEST))) is None:
        return None
    return (
        (place_in_trail(index), Json(bytes(records[index]), prechecked))
        for index, prechecked in prefilter.filter_all(records)
    )


def place_in_trail(index: int) -> str:
    return f"line 1, record {index + 1}"
