"""Works out up to when a partition has been read. No I/O and no clock.

A record's timestamp is whatever its producer chose. So the broker is asked where the partition
ends, and when reading gets there, all that had arrived at the time of asking has been read.
"""

from collections import deque
from typing import NamedTuple

from detector.sources.position import Position

_MOST_ENDS = 64


class _EndOffset(NamedTuple):
    end: int
    asked_at: float


class Partition:
    def __init__(self, name: str, stored_cursor: str | None) -> None:
        self.name = name
        self.is_behind = True
        self.skipped: range | None = None
        """Offsets that never came: expired, compacted away, or a transaction's markers."""
        self._next = int(stored_cursor) if stored_cursor else None
        self._ends: deque[_EndOffset] = deque()
        self._read_up_to: float | None = None
        self._last_record_at: float | None = None

    @property
    def is_current(self) -> bool:
        """Whether it has been read up to an end, and nothing is known to be waiting."""
        return self._read_up_to is not None and not self.is_behind

    def saw_end(self, end: int, asked_at: float) -> None:
        ends = self._ends
        while ends and (ends[-1].end >= end or len(ends) == _MOST_ENDS):
            ends.pop()
        ends.append(_EndOffset(end, asked_at))

    def read(self, offsets: range, last_record_at: float | None, highwater: int | None) -> None:
        if self._next is not None and offsets.start > self._next:
            self.skipped = self.skipped or range(self._next, offsets.start)
        self._next = offsets.stop
        self._last_record_at = last_record_at or self._last_record_at
        while self._ends and self._ends[0].end <= offsets.stop:
            self._read_up_to = self._ends.popleft().asked_at
        is_unknown = highwater is None and self._read_up_to is None
        self.is_behind = is_unknown or bool(self._ends) or offsets.stop < (highwater or 0)

    def position(self, clock: float) -> Position:
        reached = max(self._read_up_to or 0, self._last_record_at or 0) or clock
        lag = max(0, clock - reached) if self.is_behind else 0
        cursor = None if self._next is None else str(self._next)
        return Position(self.name, cursor, self._read_up_to, self.is_behind, lag)
