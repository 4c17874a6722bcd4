"""The minutes of a call as the store keeps them: the gaps between them, deflated.

A minute is one byte, which says how many minutes were passed over before it. So 00:00, 00:01 and
00:10 are 0, 0 and 8. A call on a schedule repeats its gaps, and deflates to almost nothing. Each
day starts afresh, so a commit decodes only the days that it adds to.
"""

import zlib
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache, reduce
from itertools import accumulate, starmap, zip_longest
from operator import or_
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
_SHAPE = b"." * 255 + b"1"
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


class _Run(NamedTuple):
    """A set that is not empty, inflated: its first and last day, and the gaps of all between."""

    first: int
    last: int
    joined: bytes


class PackedCalls(Mapping[Use, Outcomes]):
    """A holder's calls, each unpacked when it is asked for.

    A year of one call takes 0.1 ms to unpack. To read all of 5,000, use `spans` or `union`.
    """

    def __init__(self, packed: dict[Use, bytes]) -> None:
        self._packed, self._unpacked = packed, Calls()
        self._inflated: dict[Use, list[_Run | None]] = {}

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
        return [run and _span(run, since) for run in self._runs(use)]

    def union(self, uses: Iterable[Use], days: range, *, by_day: bool) -> Outcomes:
        """The outcomes of some calls together, on these days.

        With `by_day`, only the last day has its minutes, and each day that has any gets its 00:00.
        """
        both = (list(filter(None, runs)) for runs in zip(*map(self._runs, uses), strict=True))
        return Outcomes(*((_marked if by_day else _merged)(runs, days) for runs in both))

    def _runs(self, use: Use) -> list[_Run | None]:
        """A call's successes and its denials. A subject's page reads each of them twice."""
        if (runs := self._inflated.get(use)) is None:
            runs = self._inflated[use] = [
                _Run(first, first + joined.count(_NEXT_DAY), joined) if joined else None
                for first, joined in _joined_in(self._packed[use])
            ]
        return runs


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


def _merged(runs: list[_Run], days: range) -> Minutes:
    rows = (_window(run, days) for run in runs if run.last >= days.start)
    whole = (accumulate(row, _resolved) if _AS_DAY_BEFORE in row else row for row in rows)
    by_day = (reduce(or_, map(_bits, set(own))) for own in zip_longest(*whole, fillvalue=b""))
    return Minutes((day, bits) for day, bits in enumerate(by_day, days.start) if bits)


def _resolved(before: bytes, gaps: bytes) -> bytes:
    return before if gaps == _AS_DAY_BEFORE else gaps


def _marked(runs: list[_Run], days: range) -> Minutes:
    having, start = 0, min([days.start, *(run.first for run in runs)])
    for first, last, joined in runs:
        # Most runs have no day between their first and last that another has not marked.
        if ((2 << last - start) - (1 << first - start)) & ~having:
            having |= _day_bits(joined) << first - start
    union = Minutes((day, BITS[0]) for day in days if having >> day - start & 1)
    if union:
        union.merge(_merged(runs, range(max(union), max(union) + 1)))
    return union


def _day_bits(joined: bytes) -> int:
    """A bit for each day that has any gaps, the lowest for the first. No day is split off."""
    shape = (joined + _NEXT_DAY).translate(_SHAPE)  # Such as `..111.1`, where each 1 ends a day.
    shape = shape.replace(b"11", b"10").replace(b"01", b"00")  # Then `..100.1`: two were empty.
    return int(shape.translate(None, b".")[::-1], 2)


def _window(run: _Run, days: range) -> list[bytes]:
    """The gaps of each of these days, up to the call's last. The first stands on its own."""
    return _from_day(run, days.start).split(_NEXT_DAY, len(days))[: len(days)]


def _from_day(run: _Run, day: int) -> bytes:
    """The gaps from a day on, which is not after the last."""
    first, _, joined = run
    if day <= first:
        return _NEXT_DAY * (first - day) + joined
    # This finds the end of the day before, with no object made for each earlier day.
    end = joined.replace(_NEXT_DAY, b"\0", day - first - 1).index(_NEXT_DAY)
    rest = joined[end + 1 :]
    return _last_gaps(joined[:end]) + rest[1:] if rest.startswith(_AS_DAY_BEFORE) else rest


def _last_gaps(joined: bytes) -> bytes:
    """The gaps of the last day that has any."""
    return joined.rstrip(_AS_DAY_BEFORE + _NEXT_DAY).rpartition(_NEXT_DAY)[2]


def _span(run: _Run, since: int) -> Span | None:
    first, last, joined = run
    last_at = last * DAY + _last_minute(_last_gaps(joined)) * MINUTE
    if last_at + MINUTE <= since:
        return None
    if since >= first * DAY:
        day, minute = divmod(since // MINUTE, DAY // MINUTE)
        gaps, _, rest = _from_day(run, day).partition(_NEXT_DAY)
        if later := _bits(gaps) >> minute << minute:
            return Span(day * DAY + ((later & -later).bit_length() - 1) * MINUTE, last_at)
        joined = rest.lstrip(_NEXT_DAY)
        first = day + 1 + len(rest) - len(joined)
        joined = gaps if joined.startswith(_AS_DAY_BEFORE) else joined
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
