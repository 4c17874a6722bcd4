"""When to fold stale timelines during a backlog."""

import math
import time

_LONGEST_WAIT = 30
_BETWEEN_BATCHES = 10
# More late events are likely to come, and would have the same timelines folded again.
_SHARE_OF_TIME = 0.1


class BacklogFolds:
    """Folds wait while batches keep coming, as the next would undo them, but not for ever."""

    def __init__(self) -> None:
        self._last_batch_at = self._due_at = self._rested_at = -math.inf

    @property
    def are_early(self) -> bool:
        """Whether another large batch is expected, or folds have had their share of the time."""
        return time.monotonic() < max(self._last_batch_at + _BETWEEN_BATCHES, self._rested_at)

    @property
    def are_overdue(self) -> bool:
        return time.monotonic() >= self._due_at

    def put_off(self) -> None:
        """Notes a batch that was stored and not folded."""
        now = time.monotonic()
        if now > self._last_batch_at + _LONGEST_WAIT:  # An earlier backlog's are done.
            self._due_at = now + _LONGEST_WAIT
        self._last_batch_at = now

    def rest_after(self, began: float) -> None:
        """Notes a turn of folding that has just ended."""
        self._rested_at = began + (time.monotonic() - began) / _SHARE_OF_TIME

    def done(self) -> None:
        self._last_batch_at = time.monotonic()
        self._due_at = self._last_batch_at + _LONGEST_WAIT
