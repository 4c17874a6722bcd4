"""The minutes of a call as the store keeps them: the gaps between them, deflated.

A minute is one byte, which says how many minutes were passed over before it. So 00:00, 00:01 and
00:10 are 0, 0 and 8. A call on a schedule repeats its gaps, and deflates to almost nothing. Each
day starts afresh, so a commit or a question decodes only the days that it needs.

A packed call is the number of its first day, and then, deflated, the successes of each day from
that one on, `_THEN_DENIALS`, and the denials likewise.
"""

import zlib
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, lru_cache, reduce
from itertools import zip_longest
from operator import or_
from typing import NamedTuple

from detector.usage.calls import Outcomes, Use
from detector.usage.minutes import BITS, Minutes
from detector.util.durations import DAY, MINUTE

NO_HEADER = -zlib.MAX_WBITS
"""The `wbits` that leaves out zlib's header and checksum."""
# Higher levels take several times as long over a call that is made in every other minute.
_LEVEL = 5
_DAY_BYTES = 3

# The four highest bytes are no gaps. One passes over that many minutes, and one is 60 in a row.
_LONG_GAP, _BUSY_HOUR, _THEN_DENIALS, _NEXT_DAY = 252, b"\xfd", b"\xfe", b"\xff"
_BYTES = [bytes([_LONG_GAP] * (gap // _LONG_GAP) + [gap % _LONG_GAP]) for gap in range(len(BITS))]
_DIGITS = [*("0" * gap + "1" for gap in range(_LONG_GAP)), "0" * _LONG_GAP, "1" * 60]
_SHAPE = b"." * 255 + b"1"


class Span(NamedTuple):
    """The starts of the first and the last minute of a set."""

    first_at: int
    last_at: int


class _Days(NamedTuple):
    """A call's successes or its denials, inflated. Only the last day is sure to have gaps."""

    first: int
    last: int
    joined: bytes

    def gaps(self) -> dict[int, bytes]:
        """The gaps of each day that has any, by its number."""
        every_day = enumerate(self.joined.split(_NEXT_DAY), self.first)
        return {day: gaps for day, gaps in every_day if gaps}

    def minutes(self) -> Minutes:
        return Minutes((day, _bits(gaps)) for day, gaps in self.gaps().items())

    def day_bits(self) -> int:
        """A bit for each day that has any gaps, the lowest for the first. No day is split off."""
        # Such as `1..111.1`, where each 1 ends a day; then `1..100.1`, as two were empty.
        shape = (_NEXT_DAY + self.joined + _NEXT_DAY).translate(_SHAPE)
        shape = shape.replace(b"11", b"10").replace(b"01", b"00")
        return int(shape.translate(None, b".")[:0:-1], 2)

    def from_day(self, day: int) -> bytes:
        """The joined gaps from a day on."""
        if day <= self.first:
            return _NEXT_DAY * (self.first - day) + self.joined
        # Unlike `split`, this makes no object for each earlier day.
        return self.joined.replace(_NEXT_DAY, b"\0", day - self.first - 1).partition(_NEXT_DAY)[2]

    def span(self, since: int) -> Span | None:
        """The span of the minutes from a time on, or None if there are none."""
        day, minute = divmod(max(since, self.first * DAY) // MINUTE, DAY // MINUTE)
        gaps, _, later = self.from_day(day).partition(_NEXT_DAY)
        if not (bits := _bits(gaps) >> minute << minute):
            if not (rest := later.lstrip(_NEXT_DAY)):
                return None
            day, bits = day + 1 + len(later) - len(rest), _bits(rest.partition(_NEXT_DAY)[0])
        last_bits = _bits(self.joined.rpartition(_NEXT_DAY)[2])
        return Span(_last_time(day, bits & -bits), _last_time(self.last, last_bits))


class PackedCalls(Mapping[Use, Outcomes]):
    """A holder's calls, each unpacked when it is asked for.

    A year of one call takes 0.1 ms to unpack. To read all of 5,000, use `spans` or `union`.
    """

    def __init__(self, packed: dict[Use, bytes]) -> None:
        self._packed = packed
        self._unpack, self._inflate = cache(unpack), cache(_inflate)

    def __getitem__(self, use: Use) -> Outcomes:
        return self._unpack(self._packed[use])

    def __iter__(self) -> Iterator[Use]:
        return iter(self._packed)

    def __len__(self) -> int:
        return len(self._packed)

    def spans(self, use: Use, since: int) -> list[Span | None]:
        """The span of a call's successes from a time on, and that of its denials."""
        both = self._inflate(self._packed[use])
        return [days.span(since) if days.joined else None for days in both]

    def union(self, uses: Iterable[Use], days: range, *, by_day: bool) -> Outcomes:
        """The outcomes of some calls together, on these days.

        With `by_day`, only the last day has its minutes, and each day that has any gets its 00:00.
        """
        both = zip(*(self._inflate(self._packed[use]) for use in uses), strict=True)
        unite = _marked if by_day else _merged
        return Outcomes(*(unite([call for call in calls if call.joined], days) for calls in both))


def pack(outcomes: Outcomes) -> bytes:
    both = (outcomes.succeeded, outcomes.denied)
    return _deflate([{day: _gaps(bits) for day, bits in minutes.items()} for minutes in both])


def unpack(packed: bytes) -> Outcomes:
    return Outcomes(*(days.minutes() for days in _inflate(packed)))


def add_to(packed: bytes | None, outcomes: Outcomes) -> tuple[bytes, Minutes] | None:
    """The packed union and the minutes that are new to it, or None if none is."""
    both, new = [days.gaps() for days in _inflate(packed)] if packed else [{}, {}], Minutes()
    for gaps, minutes in zip(both, (outcomes.succeeded, outcomes.denied), strict=True):
        for day, bits in minutes.items():
            old = _bits(gaps.get(day, b""))
            if added := bits & ~old:
                gaps[day] = _gaps(old | added)
                new[day] = new.get(day, 0) | added
    return (_deflate(both), new) if new else None


def outline(packed: bytes) -> Minutes:
    """The successes of the first and the last day. Each other day that has any gets its 00:00."""
    gaps = _inflate(packed)[0].gaps()
    ends = min(gaps), max(gaps)
    return Minutes((day, _bits(gaps[day]) if day in ends else BITS[0]) for day in gaps)


def _deflate(both: list[dict[int, bytes]]) -> bytes:
    first = min((min(gaps) for gaps in both if gaps), default=0)
    joined = _THEN_DENIALS.join(
        _NEXT_DAY.join([gaps.get(day, b"") for day in range(first, max(gaps, default=first) + 1)])
        for gaps in both
    )
    return first.to_bytes(_DAY_BYTES, signed=True) + zlib.compress(joined, _LEVEL, NO_HEADER)


def _inflate(packed: bytes) -> list[_Days]:
    first = int.from_bytes(packed[:_DAY_BYTES], signed=True)
    both = zlib.decompress(packed[_DAY_BYTES:], NO_HEADER).split(_THEN_DENIALS)
    return [_Days(first, first + joined.count(_NEXT_DAY), joined) for joined in both]


def _merged(calls: list[_Days], days: range) -> Minutes:
    """The union of the calls' minutes on these days."""
    rows = (call.from_day(days.start).split(_NEXT_DAY, len(days)) for call in calls)
    columns = zip(days, zip_longest(*rows, fillvalue=b""), strict=False)
    return Minutes((day, reduce(or_, map(_bits, set(gaps)))) for day, gaps in columns if any(gaps))


def _marked(calls: list[_Days], days: range) -> Minutes:
    """The 00:00 of each of these days on which any call has a minute, and the last day whole."""
    having, start = 0, min([days.start, *(call.first for call in calls)])
    for call in calls:
        # Most calls have no day between their first and last that another has not marked.
        if ((2 << call.last - start) - (1 << call.first - start)) & ~having:
            having |= call.day_bits() << call.first - start
    union = Minutes((day, BITS[0]) for day in days if having >> day - start & 1)
    if union:
        union.merge(_merged(calls, range(max(union), max(union) + 1)))
    return union


def _last_time(day: int, bits: int) -> int:
    return day * DAY + (bits.bit_length() - 1) * MINUTE


@lru_cache(maxsize=2048)  # Old days have one minute each, and a schedule's days are all alike.
def _gaps(bits: int) -> bytes:
    passed_over = f"{bits:b}"[::-1].split("1")[:-1]
    return b"".join([_BYTES[len(zeros)] for zeros in passed_over]).replace(bytes(60), _BUSY_HOUR)


@lru_cache(maxsize=2048)
def _bits(gaps: bytes) -> int:
    return int("".join([_DIGITS[gap] for gap in gaps])[::-1] or "0", 2)
