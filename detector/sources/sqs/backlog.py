"""Works out up to when a queue has been read. No I/O and no clock.

A queue has no offsets, and no one sign will do. A deep queue gives short batches, a busy one
gives no empty poll, and the counts trail. So the mark is the oldest message that was in hand
lately, and only with none in hand do the counts and an empty poll say that all has been read.
"""

from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from detector.sources.sqs.queue import BATCH, POLLS_AT_ONCE, Counts, Receipt
from detector.util.durations import MINUTE

LONGEST_WAIT_FOR_FILE = 5 * MINUTE

# SQS hands out the oldest only roughly first, so a deep queue is judged on a longer sample.
_DEEP = BATCH * POLLS_AT_ONCE
_DEEP_SAMPLE_SECONDS = 10
# A count of waiting messages that no poll has borne out for this long is out of date.
_STALE_SECONDS = 4
_STRAY_RETURN_SECONDS = 0.4


class QueueProgress(NamedTuple):
    read_up_to: float | None
    behind: bool


class _PutBack(NamedTuple):
    sent_at: float
    awaited_until: float
    """Until then, the queue is not read past it."""
    forget_at: float
    """By then it has gone to another replica, or to the dead-letter queue."""


class Backlog:
    def __init__(self, strays_until: float) -> None:
        """Until `strays_until`, messages that an earlier process received may be hidden."""
        self.in_hand: dict[str, Receipt] = {}
        self._strays_until = strays_until
        self._put_back: dict[str, _PutBack] = {}
        self._settled: deque[tuple[float, float]] = deque()
        self._failing_since: float | None = None
        """When the present run of failing files began."""
        self._looked_at = self._count_agreed_at = self._strays_seen_at = 0.0
        self._has_polled = self._last_poll_was_empty = False

    @property
    def has_put_back(self) -> bool:
        return bool(self._put_back)

    def received(self, receipts: list[Receipt]) -> None:
        self._has_polled, self._last_poll_was_empty = True, not receipts
        self.in_hand.update((receipt.handle, receipt) for receipt in receipts)

    def settled(self, receipts: Iterable[Receipt], clock: float) -> None:
        for receipt in receipts:
            self.in_hand.pop(receipt.handle, None)
            self._put_back.pop(receipt.id, None)
            self._settled.append((clock, receipt.sent_at))

    def file_was_read(self) -> None:
        self._failing_since = None

    def put_back(
        self, receipt: Receipt, clock: float, forget_at: float, *, worth_waiting_for: bool
    ) -> None:
        self.in_hand.pop(receipt.handle, None)
        if not worth_waiting_for:
            awaited_until = 0.0
        elif earlier := self._put_back.get(receipt.id):
            awaited_until = earlier.awaited_until
        else:
            # A run of failing files shares one limit, or it would make every page late for good.
            if self._failing_since is None:
                self._failing_since = clock
            awaited_until = self._failing_since + LONGEST_WAIT_FOR_FILE
        self._put_back[receipt.id] = _PutBack(receipt.sent_at, awaited_until, forget_at)

    def judge(self, counts: Counts, asked_at: float) -> QueueProgress:
        self._forget(asked_at)
        since = 0 if counts.waiting > _DEEP and not self._last_poll_was_empty else self._looked_at
        self._looked_at = asked_at
        recent = [sent_at for settled_at, sent_at in self._settled if settled_at >= since]
        given_up = {key for key, file in self._put_back.items() if file.awaited_until <= asked_at}
        recent += [
            receipt.sent_at for receipt in self.in_hand.values() if receipt.id not in given_up
        ]
        if recent or not counts.waiting:
            self._count_agreed_at = asked_at
        is_stale = self._last_poll_was_empty and asked_at > self._count_agreed_at + _STALE_SECONDS
        is_unread = counts.waiting > 0 and not recent and not is_stale
        if self._has_strays(counts, asked_at) or is_unread or not self._has_polled:
            return QueueProgress(None, behind=True)
        owed = (file.sent_at for key, file in self._put_back.items() if key not in given_up)
        return QueueProgress(min([asked_at, *recent, *owed]), behind=bool(recent))

    def _has_strays(self, counts: Counts, asked_at: float) -> bool:
        just_settled = sum(settled_at >= asked_at for settled_at, _ in self._settled)
        ours = len(self.in_hand) + len(self._put_back) + just_settled
        if asked_at < self._strays_until and counts.hidden > ours:
            self._strays_seen_at = asked_at
        # One that is just coming back may be in neither count.
        return asked_at < self._strays_seen_at + _STRAY_RETURN_SECONDS

    def _forget(self, clock: float) -> None:
        while self._settled and self._settled[0][0] < clock - _DEEP_SAMPLE_SECONDS:
            self._settled.popleft()
        retried = {receipt.id for receipt in self.in_hand.values()}
        self._put_back = {
            key: file
            for key, file in self._put_back.items()
            if file.forget_at > clock or key in retried
        }
        if not self._put_back:
            self._failing_since = None
