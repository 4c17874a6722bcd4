"""The minutes of a call as the store keeps them: the gaps between them, deflated.

A minute is one byte, which says how many minutes were passed over before it. So 00:00, 00:01 and
00:10 are 0, 0 and 8. A call on a schedule repeats its gaps, and deflates to almost nothing. Each
day starts afresh, so a commit decodes only the days that it adds to.
"""

import zlib
from functools import lru_cache

import msgspec

from detector.usage.calls import Outcomes
from detector.usage.minutes import BITS, Minutes

NO_HEADER = -zlib.MAX_WBITS
"""The `wbits` that leaves out zlib's header and checksum."""
_LONG_GAP = 253
"""The byte that passes over so many minutes, and marks none."""
_AS_DAY_BEFORE, _NEXT_DAY = b"\xfe", b"\xff"
_DIGITS = [*("0" * gap + "1" for gap in range(_LONG_GAP)), "0" * _LONG_GAP]
_BYTES = [bytes([_LONG_GAP] * (gap // _LONG_GAP) + [gap % _LONG_GAP]) for gap in range(len(BITS))]
# Higher levels take several times as long over a call that is made in every other minute.
_LEVEL = 5

_Days = dict[int, bytes]
"""By the number of each day, its gaps."""
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(list[tuple[int, bytes]]).decode


def pack(outcomes: Outcomes) -> bytes:
    both = (outcomes.succeeded, outcomes.denied)
    return _deflate([{day: _gaps(bits) for day, bits in minutes.items()} for minutes in both])


def unpack(packed: bytes) -> Outcomes:
    both = _inflate(packed)
    return Outcomes(*(Minutes(zip(days, map(_bits, days.values()), strict=True)) for days in both))


def outline(packed: bytes) -> Minutes:
    """The successes of the first and the last day. Each other day that has any gets its 00:00."""
    days, _ = _inflate(packed)
    minutes = Minutes(dict.fromkeys(days, BITS[0]))
    minutes.update({day: _bits(days[day]) for day in (min(days), max(days))})
    return minutes


def add_to(packed: bytes | None, outcomes: Outcomes) -> tuple[bytes, Minutes] | None:
    """The packed union and the minutes that are new to it, or None if none is."""
    both, new = _inflate(packed) if packed else [{}, {}], Minutes()
    for days, minutes in zip(both, (outcomes.succeeded, outcomes.denied), strict=True):
        for day, bits in minutes.items():
            old = _bits(days.get(day, b""))
            if added := bits & ~old:
                days[day] = _gaps(old | added)
                new[day] = new.get(day, 0) | added
    return (_deflate(both), new) if new else None


def _deflate(both: list[_Days]) -> bytes:
    return zlib.compress(_encode(list(map(_joined, both))), _LEVEL, NO_HEADER)


def _inflate(packed: bytes) -> list[_Days]:
    return [_split(*joined) for joined in _decode(zlib.decompress(packed, NO_HEADER))]


def _joined(days: _Days) -> tuple[int, bytes]:
    """The first day, and the gaps of every day from then on."""
    first, parts, before = min(days, default=0), [], None
    for day in range(first, max(days, default=0) + 1):
        gaps = days.get(day, b"")
        parts.append(_AS_DAY_BEFORE if gaps and gaps == before else gaps)
        before = gaps
    return first, _NEXT_DAY.join(parts)


def _split(first: int, joined: bytes) -> _Days:
    days: _Days = {}
    for day, gaps in enumerate(joined.split(_NEXT_DAY), first):
        if gaps:
            days[day] = days[day - 1] if gaps == _AS_DAY_BEFORE else gaps
    return days


@lru_cache(maxsize=2048)  # Old days have one minute each, and a schedule's days are all alike.
def _gaps(bits: int) -> bytes:
    passed_over = f"{bits:b}"[::-1].split("1")[:-1]
    return b"".join([_BYTES[len(zeros)] for zeros in passed_over])


@lru_cache(maxsize=2048)
def _bits(gaps: bytes) -> int:
    return int("".join([_DIGITS[gap] for gap in gaps])[::-1] or "0", 2)
