"""The minutes of a call as the store keeps them: the gaps between them, deflated.

A minute is one byte, which says how many minutes were passed over before it. So 00:00, 00:01 and
00:10 are 0, 0 and 8. A call on a schedule repeats its gaps, and deflates to almost nothing. Each
day starts afresh, so a commit decodes only the days that it adds to.
"""

import zlib
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache, reduce
from itertools import accumulate, starmap, zip_longest
from operator import itemgetter, or_
from typing import NamedTuple

import msgspec

from detector.usage.calls import Calls, Outcomes, Use
from detector.usage.minutes import BITS, Minutes
from detector.util.durations import DAY, MINUTE

NO_HEADER = -zlib.MAX_WBITS
"""The `wbits` that leaves out zlib's header and checksum."""
_LONG_GAP = 253
"""The byte that passes over so many minutes, and marks none."""
_AS_DAY_BEFORE, _NEXT_DAY = b"\xfe", b"\xff"
_SHAPE = b"." * 255 + b"0"
_DIGITS = [*("0" * gap + "1" for gap in range(_LONG_GAP)), "0" * _LONG_GAP]
_BYTES = [bytes([_LONG_GAP] * (gap // _LONG_GAP) + [gap % _LONG_GAP]) for gap in range(len(BITS))]
# Higher levels take several times as long over a call that is made in every other minute.
_LEVEL = 5

_Days = dict[int, bytes]
"""By the number of each day, its gaps."""
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(list[tuple[int, bytes]]).decode


class Span(NamedTuple):
    """The starts of the first and the last minute of a set."""

    first_at: int
    last_at: int


class PackedCalls(Mapping[Use, Outcomes]):
    """A holder's calls, each unpacked when it is asked for.

    A year of one call takes 0.1 ms to unpack. To read all of 5,000, use `spans` or `union`.
    """

    def __init__(self, packed: dict[Use, bytes]) -> None:
        self._packed, self._unpacked = packed, Calls()

    def __getitem__(self, use: Use) -> Outcomes:
        if use not in self._unpacked:
            self._unpacked[use] = unpack(self._packed[use])
        return self._unpacked[use]

    def __iter__(self) -> Iterator[Use]:
        return iter(self._packed)

    def __len__(self) -> int:
        return len(self._packed)

    def spans(self, use: Use, since: int) -> list[Span | None]:
        """The span of a call's successes from a time on, and that of its denials."""
        return [_span(*joined, since) for joined in _joined_in(self._packed[use])]

    def union(self, uses: Iterable[Use], days: range, *, by_day: bool) -> Outcomes:
        """The outcomes of some calls together, on these days.

        With `by_day`, only the last day has its minutes, and each day that has any gets its 00:00.
        """
        both = zip(*(_joined_in(self._packed[use]) for use in uses), strict=True)
        having = ([one for one in sets if one[1]] for sets in both)
        return Outcomes(*((_marked if by_day else _merged)(sets, days) for sets in having))


def pack(outcomes: Outcomes) -> bytes:
    both = (outcomes.succeeded, outcomes.denied)
    return _deflate([{day: _gaps(bits) for day, bits in minutes.items()} for minutes in both])


def unpack(packed: bytes) -> Outcomes:
    return Outcomes(*starmap(_minutes, _joined_in(packed)))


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
    return list(starmap(_split, _joined_in(packed)))


def _joined_in(packed: bytes) -> list[tuple[int, bytes]]:
    return _decode(zlib.decompress(packed, NO_HEADER))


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


def _minutes(first: int, joined: bytes) -> Minutes:
    days = _split(first, joined)
    return Minutes(zip(days, map(_bits, days.values()), strict=True))


def _merged(sets: list[tuple[int, bytes]], days: range) -> Minutes:
    rows = (_window(first, joined, days) for first, joined in sets)
    whole = (accumulate(row, _resolved) if _AS_DAY_BEFORE in row else row for row in rows)
    by_day = (reduce(or_, map(_bits, set(own))) for own in zip_longest(*whole, fillvalue=b""))
    return Minutes((day, bits) for day, bits in enumerate(by_day, days.start) if bits)


def _resolved(before: bytes, gaps: bytes) -> bytes:
    return before if gaps == _AS_DAY_BEFORE else gaps


def _marked(sets: list[tuple[int, bytes]], days: range) -> Minutes:
    having = reduce(or_, (_day_bits(joined) << first for first, joined in sets), 0) >> days.start
    union = Minutes((day, BITS[0]) for day in days if having >> day - days.start & 1)
    if union:
        union.merge(_merged(sets, range(max(union), max(union) + 1)))
    return union


def _day_bits(joined: bytes) -> int:
    """A bit for each day that has any gaps, the lowest for the first. No day is split off."""
    shape = (_NEXT_DAY + joined).translate(_SHAPE)  # Such as `0..00.`, where each 0 begins a day.
    return int(shape.replace(b"0.", b"1").translate(None, b".")[::-1], 2)


def _window(first: int, joined: bytes, days: range) -> list[bytes]:
    """The gaps of each of these days, up to the call's last. The first stands on its own."""
    if days.start <= first:
        return ([b""] * (first - days.start) + joined.split(_NEXT_DAY))[: len(days)]
    earlier, *kept = joined.rsplit(_NEXT_DAY, max(_last_day_of(first, joined) + 1 - days.start, 0))
    if kept[:1] == [_AS_DAY_BEFORE]:
        kept[0] = _last_gaps(earlier)
    return kept[: len(days)]


def _last_day_of(first: int, joined: bytes) -> int:
    return first + joined.count(_NEXT_DAY)


def _last_gaps(joined: bytes) -> bytes:
    """The gaps of the last day that has any."""
    return joined.rstrip(_AS_DAY_BEFORE + _NEXT_DAY).rpartition(_NEXT_DAY)[2]


def _span(first: int, joined: bytes, since: int) -> Span | None:
    if not joined:
        return None
    last_at = _last_day_of(first, joined) * DAY + _last_minute(_last_gaps(joined)) * MINUTE
    if last_at + MINUTE <= since:
        return None
    if since >= first * DAY:
        days = range(since // DAY, last_at // DAY + 1)
        window = _window(first, joined, days)
        minute = since % DAY // MINUTE
        if later := _bits(window[0]) >> minute << minute:
            return Span(days[0] * DAY + ((later & -later).bit_length() - 1) * MINUTE, last_at)
        first, gaps = next(filter(itemgetter(1), zip(days[1:], window[1:], strict=True)))
        joined = _resolved(window[0], gaps)
    long_gaps = len(joined) - len(joined.lstrip(bytes([_LONG_GAP])))
    return Span(first * DAY + _last_minute(joined[: long_gaps + 1]) * MINUTE, last_at)


def _last_minute(gaps: bytes) -> int:
    return sum(gaps) + len(gaps) - gaps.count(_LONG_GAP) - 1


@lru_cache(maxsize=2048)  # Old days have one minute each, and a schedule's days are all alike.
def _gaps(bits: int) -> bytes:
    passed_over = f"{bits:b}"[::-1].split("1")[:-1]
    return b"".join([_BYTES[len(zeros)] for zeros in passed_over])


@lru_cache(maxsize=2048)
def _bits(gaps: bytes) -> int:
    return int("".join([_DIGITS[gap] for gap in gaps])[::-1] or "0", 2)
