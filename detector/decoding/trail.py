"""The commonest input: a small, whole, undamaged trail file, which is skimmed in one call."""

import msgspec
from isal import isal_zlib

from detector.decoding.limits import MIB
from detector.decoding.skims import Skim, Skimmer, TrailOf
from detector.decoding.window import GZIP_FORMAT

TRAIL_START = b'{"Records":[{'

# Skimming is all or nothing and holds the whole file, so anything larger is framed as it streams.
_LARGEST = 4 * MIB
_OPENING = b'{"eventVersion"'
_SEAM = b"}," + _OPENING

_split = msgspec.json.Decoder(TrailOf[msgspec.Raw]).decode


class Trail:
    """The skims of a file's records, and the text of each on demand."""

    def __init__(self, text: bytes, skims: list[Skim], skimmer: Skimmer) -> None:
        self.skims = skims
        self._text, self._skimmer = text, skimmer
        self._searched = 0
        self._records: list[msgspec.Raw] = []

    def text_of(self, index: int) -> bytes:
        if not self._records:
            self._records = _split(self._text).records
        return bytes(self._records[index])

    def next_text_of(self, index: int) -> bytes:
        """The same for rising indexes. It spares the split, which costs as much as the skim."""
        guess = None if self._records else self._around_id(self.skims[index])
        return guess or self.text_of(index)

    def _around_id(self, skim: Skim) -> bytes | None:
        """The text between the seams around the next mention of the id, if it is that record."""
        text = self._text
        if not skim.event_id or (at := text.find(skim.event_id.encode(), self._searched)) < 0:
            return None
        self._searched = end = text.find(_SEAM, at) + 1 or text.rfind(b"]")
        guess = text[text.rfind(_OPENING, 0, at) : end]
        try:
            return guess if self._skimmer.record(guess) == skim else None
        except ValueError:
            return None


def skim_trail(data: bytes, skimmer: Skimmer) -> Trail | None:
    """The trail file that `data` is, with or without gzip, or None if it needs more care."""
    text = _inflated(data)
    # With more than one line, places would need line numbers.
    if not text.startswith(TRAIL_START) or 0 <= text.find(b"\n") < len(text) - 1:
        return None
    try:
        return Trail(text, skimmer.trail(text).records, skimmer)
    except (ValueError, RecursionError):
        return None


def _inflated(data: bytes) -> bytes:
    """What `data` holds if it is one small, whole, undamaged gzip member. Otherwise `data`."""
    inflater = isal_zlib.decompressobj(GZIP_FORMAT)
    try:
        text = inflater.decompress(data, _LARGEST)
    except isal_zlib.error:  # type: ignore[misc]  # Its stub calls the class an instance.
        return data
    return text if inflater.eof and not inflater.unused_data else data
