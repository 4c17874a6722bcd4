"""Receives, commits, and only then deletes."""

import asyncio
import contextlib
import time

from detector.decoding.outcomes import S3Notification
from detector.sources.aws import advice, aws_client, error_code, is_denial
from detector.sources.base import Message, Sink
from detector.sources.position import Position
from detector.sources.settings import SqsSettings
from detector.sources.sqs.backlog import Backlog
from detector.sources.sqs.queue import POLLS_AT_ONCE, Queue, Receipt, open_queue, region_of
from detector.sources.sqs.trail_files import TrailFiles
from detector.sources.stopping import briefly, despite_stop
from detector.util.errors import UserError

SHARD = "queue"
# No position is stored under this name. It keeps trouble with S3 apart from trouble with SQS.
FILES = "trail files"

LONG_POLL = 10
# After a start or a message, an empty poll is news, and is wanted soon.
SHORT_POLL = 1
# Under the default `hold`, so that a repair held by a replica that dies is back before the page.
LONGEST_VISIBILITY = 20
SHORTEST_VISIBILITY = 2
# How long a batch waits for those of the other polls, to share their commit.
LINGER_SECONDS = 0.05
REPORT_SECONDS = 0.25
IDLE_REPORT_SECONDS = 2

_Announced = dict[Message, list[S3Notification]]


class SqsSource:
    def __init__(self, settings: SqsSettings) -> None:
        self._settings = settings

    async def run(self, sink: Sink) -> None:
        settings = self._settings
        async with open_queue(settings) as queue, aws_client("s3", region_of(settings)) as s3:
            visibility = (await queue.counts()).visibility
            await sink.register({SHARD: None})
            await _Reading(queue, TrailFiles(s3, sink), sink, visibility).run()

    async def probe(self) -> str:
        async with open_queue(self._settings) as queue:
            counts = await queue.counts()
            await queue.check_permissions()
        return f"queue {queue.name} has {counts.waiting:,} waiting and {counts.hidden:,} in flight"


class _Reading:
    def __init__(self, queue: Queue, files: TrailFiles, sink: Sink, visibility: int) -> None:
        self._queue, self._files, self._sink = queue, files, sink
        # The queue's own timeout paces retries, as its redrive policy expects.
        self._retry_after = max(visibility, SHORTEST_VISIBILITY)
        self._visibility = min(self._retry_after, LONGEST_VISIBILITY)
        # The polls of a process that is gone can still take messages until they run out.
        self._backlog = Backlog(strays_until=time.monotonic() + LONG_POLL + self._visibility + 1)
        self._got_messages = asyncio.Event()
        self._uncommitted = asyncio.Queue[tuple[list[Receipt], asyncio.Future[_Announced]]]()
        self._lag = 0.0
        self._has_trail_files = self._files_are_failing = False

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(POLLS_AT_ONCE):
                    group.create_task(self._poll())
                group.create_task(self._keep_committing())
                group.create_task(self._report())
                group.create_task(self._keep_hidden())
        finally:
            await briefly(self._queue.hide([*self._backlog.in_hand.values()], 0))

    async def _poll(self) -> None:
        wait = SHORT_POLL
        while True:
            receipts = await self._queue.receive(wait, self._visibility)
            self._backlog.received(receipts)
            wait = SHORT_POLL if receipts else LONG_POLL
            if receipts:
                self._got_messages.set()
                await self._take_in(receipts)

    async def _keep_committing(self) -> None:
        while True:
            batches = [await self._uncommitted.get()]
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(LINGER_SECONDS):
                    while len(batches) < POLLS_AT_ONCE:
                        batches.append(await self._uncommitted.get())
            # Any batch may be the first of a backlog. The next report says whether it was.
            unsure = Position(SHARD, behind=True, lag=self._lag)
            messages = [receipt.message for receipts, _ in batches for receipt in receipts]
            announced: _Announced = {}
            for message, notice in await self._sink.deliver(messages, [unsure]):
                announced.setdefault(message, []).append(notice)
                self._has_trail_files = True
            for _, committed in batches:
                if not committed.cancelled():
                    committed.set_result(announced)

    async def _take_in(self, receipts: list[Receipt]) -> None:
        committed: asyncio.Future[_Announced] = asyncio.Future()
        self._uncommitted.put_nowait((receipts, committed))
        announced = await committed
        await self._acknowledge(
            [receipt for receipt in receipts if receipt.message not in announced]
        )
        async with asyncio.TaskGroup() as group:
            for receipt in receipts:
                if receipt.message in announced:
                    group.create_task(self._follow(receipt, announced[receipt.message]))

    async def _follow(self, receipt: Receipt, notices: list[S3Notification]) -> None:
        errors = []
        for notice in notices:
            try:
                await self._files.take_in(notice)
            except Exception as error:
                errors.append(error)
                why = advice(error, "s3:GetObject and kms:Decrypt")
                self._sink.trouble(FILES, UserError(f"s3://{notice.bucket}/{notice.key}: {why}"))
        self._files_are_failing = bool(errors)
        if not errors:
            self._backlog.file_was_read()
            await self._acknowledge([receipt])
            return
        now = time.monotonic()
        forget_at = now + self._retry_after + LONG_POLL
        passing = not all(map(_is_permanent, errors))
        self._backlog.put_back(receipt, now, forget_at, worth_waiting_for=passing)
        await self._queue.hide([receipt], self._retry_after)

    async def _acknowledge(self, receipts: list[Receipt]) -> None:
        try:
            await despite_stop(self._queue.delete(receipts))
        finally:
            self._backlog.settled(receipts, time.monotonic())

    async def _report(self) -> None:
        while True:
            self._got_messages.clear()
            asked_at = time.monotonic()
            read_up_to, behind = self._backlog.judge(await self._queue.counts(), asked_at)
            caught_up_at = None
            if read_up_to is not None:
                self._lag = asked_at - read_up_to
                caught_up_at = self._sink.now() - (time.monotonic() - read_up_to)
            position = Position(
                SHARD, None, caught_up_at, behind, self._lag, trail_files=self._has_trail_files
            )
            failing = self._files_are_failing and self._backlog.has_put_back
            await self._sink.deliver([], [position] if failing else [position, Position(FILES)])
            await asyncio.sleep(REPORT_SECONDS)
            if not behind:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(IDLE_REPORT_SECONDS - REPORT_SECONDS):
                        await self._got_messages.wait()

    async def _keep_hidden(self) -> None:
        """Extends the visibility of what takes long, such as a large file."""
        earlier: set[str] = set()
        while True:
            await asyncio.sleep(self._visibility / 4)
            in_hand = self._backlog.in_hand
            slow = [in_hand[handle] for handle in earlier & in_hand.keys()]
            earlier = set(in_hand)
            await self._queue.hide(slow, self._visibility)


def _is_permanent(error: Exception) -> bool:
    """Whether the file is forbidden or archived. It stays queued, but nothing waits for it."""
    return is_denial(error) or error_code(error) in {"403", "InvalidObjectState"}
