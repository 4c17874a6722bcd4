"""Records that the Kinesis Producer Library has packed into one."""

import hashlib
from collections.abc import Callable, Iterator

from detector.decoding.outcomes import Reason, UnreadableError

KPL_MAGIC = b"\xf3\x89\x9a\xc2"

_CHECKSUM_BYTES = 16
_RECORDS_FIELD = _DATA_FIELD = 3
_VARINT, _LENGTH_PREFIXED = 0, 2


def deaggregate(data: bytes, on_field: Callable[[], None]) -> Iterator[bytes]:
    """Yields all that can be read before it raises for damage."""
    message, checksum = data[len(KPL_MAGIC) : -_CHECKSUM_BYTES], data[-_CHECKSUM_BYTES:]
    intact = hashlib.md5(message, usedforsecurity=False).digest() == checksum
    for record in _fields(message, _RECORDS_FIELD, on_field):
        yield from _fields(record, _DATA_FIELD, on_field)
    if not intact:
        raise UnreadableError(Reason.MALFORMED, "the KPL aggregate fails its checksum")


def _fields(message: bytes, wanted: int, on_field: Callable[[], None]) -> Iterator[bytes]:
    """The values of one protobuf field. Two wire types are too few to need a library."""
    position = 0
    while position < len(message):
        on_field()
        tag, position = _varint(message, position)
        length, position = _varint(message, position)
        number, wire_type = divmod(tag, 8)
        if wire_type == _VARINT and number:
            continue
        if wire_type != _LENGTH_PREFIXED or position + length > len(message):
            raise _corrupt()
        if number == wanted:
            yield message[position : position + length]
        position += length


def _varint(message: bytes, position: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(message[position : position + 10]):
        value |= (byte & 0x7F) << (7 * index)
        if byte < 0x80:
            return value, position + index + 1
    raise _corrupt()


def _corrupt() -> UnreadableError:
    return UnreadableError(Reason.MALFORMED, "the KPL aggregate is corrupt")
