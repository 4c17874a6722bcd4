"""The commonest input: a small, whole, undamaged trail file, which is skimmed in one call."""

from functools import cached_property

import msgspec
from isal import igzip_lib

from detector.decoding.limits import MIB
from detector.decoding.skims import Skim, Skimmer, TrailOf

# Skimming is all or nothing and holds the whole file, so anything larger is framed as it streams.
_LARGEST = 4 * MIB
_START = b'{"Records":[{'

_split = msgspec.json.Decoder(TrailOf[msgspec.Raw]).decode


class Trail:
    """The skims of a file's records, and the text of each on demand."""

    def __init__(self, text: bytes, skims: list[Skim]) -> None:
        self.skims = skims
        self._text = text

    def text_of(self, index: int) -> bytes:
        return bytes(self._records[index])

    @cached_property
    def _records(self) -> list[msgspec.Raw]:
        """A second pass over the file, which one with no wanted record is spared."""
        return _split(self._text).records


def skim_trail(data: bytes, skimmer: Skimmer) -> Trail | None:
    """The trail file that `data` is, with or without gzip, or None if it needs more care."""
    text = _inflated(data)
    # With more than one line, places would need line numbers.
    if not text.startswith(_START) or 0 <= text.find(b"\n") < len(text) - 1:
        return None
    try:
        return Trail(text, skimmer.trail(text).records)
    except (ValueError, RecursionError):
        return None


def _inflated(data: bytes) -> bytes:
    """What `data` holds if it is one small, whole, undamaged gzip member. Otherwise `data`."""
    size = int.from_bytes(data[-4:], "little")  # As the trailer of gzip gives it.
    inflater = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_GZIP)
    try:
        text = inflater.decompress(data, min(size + 1, _LARGEST))
    except igzip_lib.IsalError:  # type: ignore[misc]  # Its stub calls the class an instance.
        return data
    return text if inflater.eof and not inflater.unused_data else data
