"""When to fold the timelines that a backlog's batches have only marked stale."""

import math
import time

_LONGEST_WAIT = 30
_BETWEEN_BATCHES = 10


class BacklogFolds:
    """They wait while batches keep coming, as the next would undo them, but not for ever."""

    def __init__(self) -> None:
        self._last_batch_at = self._due_at = -math.inf

    @property
    def awaits_batches(self) -> bool:
        return time.monotonic() < self._last_batch_at + _BETWEEN_BATCHES

    @property
    def are_overdue(self) -> bool:
        return time.monotonic() >= self._due_at

    def put_off(self) -> None:
        """Notes a batch that was stored and not folded."""
        now = time.monotonic()
        if now > self._last_batch_at + _LONGEST_WAIT:  # An earlier backlog's are done.
            self._due_at = now + _LONGEST_WAIT
        self._last_batch_at = now

    def done(self) -> None:
        self._last_batch_at = time.monotonic()
        self._due_at = self._last_batch_at + _LONGEST_WAIT
