"""A set of minutes. Merging two is a union, so order and duplicates change nothing."""

from collections.abc import Iterator, Mapping

from detector.util.durations import DAY, HOUR, MINUTE

_A_DAY, _AN_HOUR = DAY // MINUTE, HOUR // MINUTE
BITS = [1 << minute for minute in range(_A_DAY)]
"""The bit of each minute of a day."""


class Minutes(dict[int, int]):
    """By the number of each day, a bit for each of its minutes.

    Times are in seconds. A minute is given by its first second, and is in a period if any of its
    seconds is.
    """

    __slots__ = ()

    def add(self, time: int) -> None:
        day, second = divmod(time, DAY)
        self[day] = self.get(day, 0) | BITS[second // MINUTE]

    def merge(self, other: Mapping[int, int]) -> None:
        for day, bits in other.items():
            self[day] = self.get(day, 0) | bits

    def without(self, other: "Minutes") -> "Minutes":
        rest = ((day, bits & ~other.get(day, 0)) for day, bits in self.items())
        return Minutes((day, bits) for day, bits in rest if bits)

    def first(self, start: int, end: int) -> int | None:
        return next(self.between(start, end), None)

    def last(self, start: int, end: int) -> int | None:
        for day, bits in reversed(self._days(start, end)):
            return day * DAY + (bits.bit_length() - 1) * MINUTE
        return None

    def between(self, start: int, end: int) -> Iterator[int]:
        for day, bits in self._days(start, end):
            rest = bits
            while rest:
                lowest = rest & -rest
                yield day * DAY + (lowest.bit_length() - 1) * MINUTE
                rest ^= lowest

    def hours(self, start: int, end: int) -> set[int]:
        """The numbers of the hours that have a minute in the period."""
        return {
            day * 24 + minute // _AN_HOUR
            for day, bits in self._days(start, end)
            for minute in _last_of_each(bits, _AN_HOUR)
        }

    def coarsened(self, minutes_from: int, hours_from: int, days_from: int) -> "Minutes":
        """The set with only the last minute of each older hour, and of each still older day."""
        kept = Minutes()
        for day, bits in self.items():
            end = (day + 1) * DAY
            span = 1 if end > minutes_from else _AN_HOUR if end > hours_from else _A_DAY
            if end > days_from:
                kept[day] = bits if span == 1 else sum(BITS[m] for m in _last_of_each(bits, span))
        return kept

    def _days(self, start: int, end: int) -> list[tuple[int, int]]:
        """The days in the period that have minutes in it, oldest first, with those minutes."""
        first, last, found = start // MINUTE, end // MINUTE, []
        first_day, last_day = start // DAY, end // DAY
        for day, bits in sorted(self.items()):
            if first_day < day < last_day:
                found.append((day, bits))
            elif first_day <= day <= last_day:
                low, high = max(first - day * _A_DAY, 0), min(last - day * _A_DAY + 1, _A_DAY)
                if within := bits & (1 << high) - 1 >> low << low:
                    found.append((day, within))
        return found


def start_of_minute(time: int) -> int:
    return time - time % MINUTE


def _last_of_each(bits: int, span: int) -> Iterator[int]:
    """The number of the last minute in each `span` minutes of a day, from the latest back."""
    while bits:
        yield (last := bits.bit_length() - 1)
        bits &= BITS[last - last % span] - 1
