"""A bounded view of input of any length, with gzip and UTF-16 already undone."""

import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress

from isal import isal_zlib

from detector.decoding.limits import KIB, MAX_INFLATED_BYTES, MAX_LAYERS, MAX_PIECES, MIB
from detector.decoding.outcomes import Reason, UnreadableError
from detector.util.encoding import to_utf8

CHUNK_BYTES = 64 * KIB

_GZIP_MAGIC = b"\x1f\x8b"
_GZIP_FORMAT = 16 + zlib.MAX_WBITS
_PADDING = b"\0\r\n "


class DecodeBudget:
    """How many more bytes and pieces may be unpacked from one input, through all its layers."""

    __slots__ = ("_more_pieces", "_pieces", "is_spent", "left")

    def __init__(self, more_pieces: Callable[[], int] = lambda: 0) -> None:
        self.left = MAX_INFLATED_BYTES
        self.is_spent = False
        self._pieces = 0
        self._more_pieces = more_pieces

    def take_pieces(self, count: int = 1) -> None:
        self._pieces += count
        if self._pieces > MAX_PIECES and self._pieces > MAX_PIECES + self._more_pieces():
            self.is_spent = True
            detail = f"has over {MAX_PIECES:,} small or empty pieces; the rest was not read"
            raise UnreadableError(Reason.TOO_LARGE, detail)

    def spend(self, size: int) -> None:
        self.left -= size
        if self.left < 0:
            self.is_spent = True
            limit = MAX_INFLATED_BYTES // MIB
            raise UnreadableError(Reason.TOO_LARGE, f"unpacks to more than {limit} MiB")


class Window:
    """A sliding buffer. Damaged compression ends the input early, and is kept in `damage`."""

    def __init__(self, chunks: Iterator[bytes], budget: DecodeBudget) -> None:
        self.data = b""
        self.position = 0
        self.line = 1
        self.damage: UnreadableError | None = None
        self.budget = budget
        self._chunks = _plain(chunks, budget, 0)

    def fill(self, size: int) -> int:
        """Reads on until `size` bytes lie ahead or the input ends. Returns how many do."""
        ahead = len(self.data) - self.position
        if ahead >= size:
            return ahead
        parts = []
        try:
            while ahead < size and (chunk := next(self._chunks, None)) is not None:
                parts.append(chunk)
                ahead += len(chunk)
        except UnreadableError as damage:
            self.damage = damage
        if parts:
            rest = self.data[self.position :]
            self.data, self.position = b"".join([rest, *parts] if rest else parts), 0
        return ahead

    def peek(self, size: int) -> bytes:
        self.fill(size)
        return self.data[self.position : self.position + size]

    def move_to(self, position: int) -> None:
        if self.data.find(b"\n", self.position, position) >= 0:  # Far quicker than counting none.
            self.line += self.data.count(b"\n", self.position, position)
        self.position = position


def _plain(chunks: Iterator[bytes], budget: DecodeBudget, layers: int) -> Iterator[bytes]:
    """UTF-8 text, or binary data that is not gzip. Names and headers lie, so content decides."""
    head = _at_least(4, b"", chunks)
    if head.startswith(_GZIP_MAGIC):
        if layers == MAX_LAYERS:
            raise UnreadableError(Reason.TOO_DEEP, f"has more than {MAX_LAYERS} layers of gzip")
        yield from _plain(_inflate(head, chunks, budget), budget, layers + 1)
    else:
        yield from to_utf8(head, chunks)


def _at_least(size: int, data: bytes, chunks: Iterator[bytes]) -> bytes:
    while len(data) < size and (chunk := next(chunks, None)) is not None:
        data += chunk
    return data


def _inflate(data: bytes, chunks: Iterator[bytes], budget: DecodeBudget) -> Iterator[bytes]:
    """The inflated bytes of every member of a gzip stream: Firehose joins many."""
    while data:
        if not data.startswith(_GZIP_MAGIC):
            raise UnreadableError(Reason.MALFORMED, "has other data after the end of its gzip")
        budget.take_pieces()
        inflater, start, inflated = isal_zlib.decompressobj(_GZIP_FORMAT), data, 0
        while not inflater.eof:
            try:
                piece = inflater.decompress(data, CHUNK_BYTES)
            except isal_zlib.error:  # type: ignore[misc]  # Its stub calls the class an instance.
                yield _salvage(start[:CHUNK_BYTES], inflated)
                raise UnreadableError(Reason.MALFORMED, "the gzip data is corrupt") from None
            inflated += len(piece)
            budget.spend(len(piece))
            yield piece
            data = inflater.unconsumed_tail
            if not (data or piece or inflater.eof or (data := _at_least(1, b"", chunks))):
                raise UnreadableError(Reason.TRUNCATED, "the gzip data is cut short")
        data = inflater.unused_data.lstrip(_PADDING)
        while len(data) < len(_GZIP_MAGIC) and (chunk := next(chunks, None)) is not None:
            data = (data + chunk).lstrip(_PADDING)


def _salvage(member: bytes, known: int) -> bytes:
    """What a corrupt member holds past `known` bytes. Inflated bytewise, to lose the least."""
    inflater, found = zlib.decompressobj(_GZIP_FORMAT), bytearray()
    with suppress(zlib.error):
        for index in range(len(member)):
            piece = inflater.decompress(member[index : index + 1])
            found += piece[max(known, 0) :]
            known -= len(piece)
            if len(found) >= CHUNK_BYTES:
                break
    return bytes(found)
