"""The fast path for the commonest input: a small, whole, undamaged trail file."""

from collections.abc import Iterator

import msgspec

from detector.decoding.framing import Json
from detector.decoding.limits import MIB
from detector.decoding.prefilter import Prefilter
from detector.decoding.window import Window

TRAIL_START = b'{"Records":[{'

# The split is all or nothing and holds the whole file, so anything larger is framed as it streams.
_LARGEST = 4 * MIB


class _Trail(msgspec.Struct, forbid_unknown_fields=True, rename="pascal"):
    records: list[msgspec.Raw]


_split = msgspec.json.Decoder(_Trail).decode


def whole_trail(window: Window, prefilter: Prefilter) -> Iterator[tuple[str, Json]] | None:
    """The records that `prefilter` does not pass over, or None if this way will not do."""
    if window.fill(_LARGEST + 1) > _LARGEST or window.damage:
        return None
    text = window.peek(_LARGEST)
    if 0 <= text.find(b"\n") < len(text) - 1:  # Places would need line numbers.
        return None
    try:
        records = _split(text).records
    except (ValueError, RecursionError):
        return None
    return (
        (f"line 1, record {index + 1}", Json(bytes(records[index]), prechecked))
        for index, prechecked in prefilter.filter_all(records)
    )
