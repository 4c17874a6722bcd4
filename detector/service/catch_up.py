"""Holds pages back after an interruption, until the sources have been read again.

An interruption is a start, a pause of the process, or a store that failed or kept it waiting.
What is stored then may be out of date: the repair of a loss can be among the unread events.
"""

import asyncio
import math
import threading
import time
from collections.abc import Collection, Iterable
from enum import Enum, auto

from detector.alerting.grouping import LONGEST_BACKLOG_WAIT
from detector.store.positions import Shard
from detector.util.durations import MINUTE

_PULSE_SECONDS = 0.5
_SHORTEST_PAUSE = 2


class _State(Enum):
    CURRENT = auto()
    """The sources have been read since the last interruption."""
    INTERRUPTED = auto()
    """There was an interruption, and the scheduler has yet to allow for its downtime."""
    READING = auto()
    """The scheduler has allowed for the downtime, and the sources have yet to be read."""


class CatchUp:
    """Whether pages wait: from an interruption until the sources are read, or a limit has passed.

    Its times are monotonic. The store's threads call it too.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._state = _State.CURRENT
        self._ran_at = time.monotonic()
        self._down_since = self._gives_up_at = 0.0

    async def watch_for_pauses(self) -> None:
        while True:
            self._notice_pause()
            await asyncio.sleep(_PULSE_SECONDS)

    def interrupted(self, since: float) -> None:
        with self._lock:
            now = time.monotonic()
            if self._state is _State.INTERRUPTED:
                since = min(since, self._down_since)
            # A run of short interruptions shares one limit, or it could hold every page for good.
            if self._state is _State.CURRENT or now - since > MINUTE:
                self._gives_up_at = now + LONGEST_BACKLOG_WAIT
            self._state, self._down_since = _State.INTERRUPTED, since

    def holds_pages(self) -> bool:
        self._notice_pause()
        return self._state is not _State.CURRENT and time.monotonic() < self._gives_up_at

    def take_downtime(self) -> float | None:
        """The start of the downtime that has yet to be allowed for, or None. It is given once."""
        self._notice_pause()
        with self._lock:
            if self._state is not _State.INTERRUPTED:
                return None
            self._state = _State.READING
            return self._down_since if time.monotonic() < self._gives_up_at else None

    def caught_up(self) -> None:
        """Ends the wait, unless there has been another interruption meanwhile."""
        with self._lock:
            if self._state is _State.READING:
                self._state = _State.CURRENT

    def _notice_pause(self) -> None:
        before, self._ran_at = self._ran_at, time.monotonic()
        if self._ran_at - before > _SHORTEST_PAUSE:
            self.interrupted(before)


def read_up_to(
    shards: Iterable[Shard], clock: float, current_since: float, failing: Collection[str]
) -> float:
    """The moment up to which the shards that are worth waiting for have been read.

    There is no need to wait for one that was caught up at or after `current_since`, and no use in
    waiting for one that is dead.
    """
    awaited = (
        shard.caught_up_at
        for shard in shards
        if (shard.is_behind or shard.caught_up_at < current_since or shard.source in failing)
        and not shard.is_dead(clock)
    )
    return min(awaited, default=math.inf)
