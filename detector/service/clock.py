"""The service's time of day, which does not jump just because the wall clock does."""

import time

from detector.util.durations import HOUR

SMALLEST_STEP = 0.25
LARGEST_UNQUESTIONED_STEP = 5
LONGEST_DOUBT = HOUR


class Clock:
    """Runs on the monotonic clock, and is compared with the store's wall clock.

    When the two part, either can be the wrong one, and CloudTrail decides: the clock that is nearer
    to the last event read is taken. After `LONGEST_DOUBT`, the wall clock is taken regardless.
    """

    def __init__(self, wall_offset: float, not_before: float = 0) -> None:
        """`wall_offset` is the time of day less `time.monotonic()`."""
        self.offset = max(wall_offset, not_before - time.monotonic())
        self.last_event: int | None = None
        self._wall_offset = wall_offset
        self._agreed_at = time.monotonic()

    def now(self) -> float:
        return time.monotonic() + self.offset

    @property
    def disagreement(self) -> float:
        """Seconds by which the wall clock is ahead of this one; 0 if they agree."""
        ahead = self._wall_offset - self.offset
        return ahead if abs(ahead) >= SMALLEST_STEP else 0

    def confirmed(self) -> float | None:
        """A time that both this clock and CloudTrail say has come, or None if in doubt."""
        if self.last_event is None or self.disagreement:
            return None
        return min(self.now(), self.last_event)

    def saw_wall_clock(self, offset: float) -> None:
        self._wall_offset = offset
        self._decide()

    def saw_event(self, event_time: int) -> None:
        self.last_event = event_time
        self._decide()

    def _decide(self) -> None:
        if (step := self.disagreement) and self._is_borne_out(step):
            self.offset = self._wall_offset
        if not self.disagreement:
            self._agreed_at = time.monotonic()

    def _is_borne_out(self, step: float) -> bool:
        if abs(step) <= LARGEST_UNQUESTIONED_STEP:
            return True
        if time.monotonic() >= self._agreed_at + LONGEST_DOUBT:
            return True
        if self.last_event is None:
            return False
        age = self.now() - self.last_event
        return abs(age + step) < abs(age)
