"""The commonest input: a small, whole, undamaged trail file, which is skimmed in one call."""

from functools import cached_property

import msgspec
from isal import igzip_lib

from detector.decoding.limits import MIB
from detector.decoding.skims import Skim, Skimmer, TrailOf

TRAIL_START = b'{"Records":[{'

# Skimming is all or nothing and holds the whole file, so anything larger is framed as it streams.
_LARGEST = 4 * MIB
_OPENING = b'{"eventVersion"'
_SEAM = b"}," + _OPENING

_split = msgspec.json.Decoder(TrailOf[msgspec.Raw]).decode


class Trail:
    """The skims of a file's records, and the text of each on demand."""

    def __init__(self, text: bytes, skims: list[Skim]) -> None:
        self.skims = skims
        self._text = text
        self._searched = 0

    def text_of(self, index: int) -> bytes:
        return bytes(self._records[index])

    def likely_text_of(self, index: int) -> bytes:
        """What lies between the seams around the next mention of the record's id.

        The indexes must rise. It spares splitting the file, which costs as much as skimming it.
        """
        if not self._ids_differ:
            return self.text_of(index)
        text, start = self._text, self._searched
        if (at := text.find(self.skims[index].event_id.encode(), start)) < 0:
            self._searched = len(text)
            return b""
        self._searched = end = text.find(_SEAM, at) + 1 or text.rfind(b"]")
        return text[text.rfind(_OPENING, start, at) : end]

    @cached_property
    def _ids_differ(self) -> bool:
        return len({skim.event_id for skim in self.skims}) == len(self.skims)

    @cached_property
    def _records(self) -> list[msgspec.Raw]:
        return _split(self._text).records


def skim_trail(data: bytes, skimmer: Skimmer) -> Trail | None:
    """The trail file that `data` is, with or without gzip, or None if it needs more care."""
    text = _inflated(data)
    # With more than one line, places would need line numbers.
    if not text.startswith(TRAIL_START) or 0 <= text.find(b"\n") < len(text) - 1:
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
