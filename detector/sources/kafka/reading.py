"""Fetches, commits to the store, and only then commits the offsets."""

import asyncio
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import structlog
from aiokafka import ConsumerRebalanceListener, TopicPartition
from aiokafka.errors import IllegalStateError, KafkaError

from detector.sources.base import Delivery, Message, Sink, warn_unfollowed
from detector.sources.kafka.connection import Consumer, partitions_of
from detector.sources.kafka.partition import Partition
from detector.sources.position import Position
from detector.sources.settings import KafkaSettings
from detector.sources.stopping import briefly
from detector.util.deadline import deadline
from detector.util.wakeup import Wakeup

# No position is stored under this name. It stands for the cluster when that is in trouble.
BROKERS = "brokers"

RECORDS_AT_ONCE = 2000
# Much of a commit's cost is fixed. So fetches are gathered while more is waiting, for longer in a
# backlog, and a commit that leaves nothing waiting is followed by a pause.
GATHER_SECONDS = 0.2
GATHER_SECONDS_IN_BACKLOG = 3
BACKLOG_RECORDS = 10_000
PAUSE_SECONDS = 0.1
# Other requests to a broker wait behind a fetch, so it is kept short.
FETCH_WAIT_MS = 300
IDLE_WAIT_MS = 1000
WATCH_SECONDS = 2
COMMIT_SECONDS = 1
PATIENCE_SECONDS = 5

log = structlog.get_logger()


class _Span(NamedTuple):
    """What one batch took from a partition."""

    first: int
    last: int
    last_sent_at: float


Fetched = dict[TopicPartition, _Span]


class Reading(ConsumerRebalanceListener):  # type: ignore[misc]  # aiokafka has no type hints.
    """One consumer's part in its group."""

    def __init__(self, consumer: Consumer, settings: KafkaSettings, sink: Sink) -> None:
        self._consumer, self._topics, self._sink = consumer, settings.topics, sink
        self._rebalance_seconds = 2 * (settings.session_timeout + 2 * PATIENCE_SECONDS)
        self._held: dict[TopicPartition, Partition] = {}
        self._is_reassigned = True
        self._is_rebalancing = False
        self._stored: dict[TopicPartition, int] = {}
        """Offsets that the store has and the group has not."""
        self._has_stored = asyncio.Event()
        self._brokers_answer = True
        self._has_new_ends = False
        self._needs_ends = Wakeup()

    async def run(self) -> None:
        self._consumer.subscribe(self._topics, listener=self)
        async with deadline(4 * PATIENCE_SECONDS, "the brokers"):
            await self._consumer.start()
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(self._watch_ends())
                group.create_task(self._keep_committing())
                await self._keep_reading()
        finally:
            await briefly(self._commit())

    async def on_partitions_revoked(self, _revoked: object) -> None:
        self._is_rebalancing = True
        await briefly(self._commit())
        self._stored.clear()

    async def on_partitions_assigned(self, _assigned: object) -> None:
        self._is_rebalancing, self._is_reassigned = False, True

    async def _keep_reading(self) -> None:
        while True:
            delivery = self._sink.begin()
            fetched = await self._gather(delivery)
            if self._is_reassigned:
                await self._register()
            reports_all, self._has_new_ends = self._has_new_ends, False
            changed = [
                key for key in self._held if await self._advance(key, fetched) or reports_all
            ]
            clock = self._sink.now()
            positions = [self._held[key].position(clock) for key in changed]
            if is_behind := bool(fetched) and any(position.behind for position in positions):
                # The consumer would go on fetching, up to a megabyte for every partition.
                self._consumer.pause(*self._consumer.assignment())
            if changed or fetched:
                warn_unfollowed(await delivery.commit(positions))
                self._consumer.resume(*self._consumer.paused())
            if fetched:
                self._stored |= {key: span.last + 1 for key, span in fetched.items()}
                self._has_stored.set()
            if is_behind:
                # A page waits for such a partition, until it is read up to an end asked since.
                self._needs_ends.wake()
            elif fetched:
                await asyncio.sleep(PAUSE_SECONDS)

    async def _gather(self, delivery: Delivery) -> Fetched:
        """Adds one batch to the delivery, and returns what it took."""
        consumer = self._consumer
        fetched: Fetched = {}
        unread: dict[TopicPartition, int] = {}
        began = 0.0
        is_current = self._held and all(partition.is_current for partition in self._held.values())
        wait_ms = IDLE_WAIT_MS if is_current else FETCH_WAIT_MS
        while True:
            async with deadline(self._rebalance_seconds, "the consumer group"):
                more = await consumer.getmany(timeout_ms=wait_ms, max_records=RECORDS_AT_ONCE)
            began = began or time.monotonic()  # The wait for a first record does not count.
            for key, records in more.items():
                first = fetched[key].first if key in fetched else records[0].offset
                fetched[key] = _Span(first, records[-1].offset, (records[-1].timestamp or 0) / 1000)
                unread[key] = (consumer.highwater(key) or 0) - records[-1].offset - 1
            has_room, wait_ms = await delivery.add(*_contents(more)), FETCH_WAIT_MS
            waiting = sum(unread.values())
            # A burst's first commit comes soon, so that pages know to wait for the rest.
            in_backlog = waiting > BACKLOG_RECORDS and not is_current
            longest = GATHER_SECONDS_IN_BACKLOG if in_backlog else GATHER_SECONDS
            if not (more and waiting > 0 and has_room and time.monotonic() < began + longest):
                return fetched

    async def _register(self) -> None:
        self._is_reassigned = False
        assigned = self._consumer.assignment()
        everyones = {*partitions_of(self._consumer, self._topics), *assigned}
        known = await self._sink.register(dict.fromkeys(map(_name, everyones)))
        self._held = {key: Partition(_name(key), known[_name(key)].cursor) for key in assigned}
        self._needs_ends.wake()

    async def _advance(self, key: TopicPartition, fetched: Fetched) -> bool:
        """Whether the partition has news for the store."""
        partition, span = self._held[key], fetched.get(key)
        try:
            # It waits only while the consumer is still finding its place.
            async with asyncio.timeout(0):
                reached = await self._consumer.position(key)
        except (TimeoutError, IllegalStateError):
            return False
        was_behind, highwater = partition.is_behind, self._consumer.highwater(key)
        if span:
            partition.read(range(span.first, reached), span.last_sent_at, highwater)
        else:
            partition.read(range(reached, reached), None, highwater)
        return bool(span) or partition.is_behind != was_behind

    async def _watch_ends(self) -> None:
        """Polls for end offsets. This also shows an outage, which the consumer retries silently."""
        while True:
            try:
                async with asyncio.timeout(PATIENCE_SECONDS):
                    await self._ask_for_ends()
            except (KafkaError, TimeoutError) as error:
                self._brokers_answer = False
                self._sink.trouble(BROKERS, error if str(error) else TimeoutError("no answer"))
            else:
                recovered = [] if self._brokers_answer else [Position(BROKERS)]
                self._brokers_answer = True
                # With no position too: standing by, or waiting for the group, is not hanging.
                await self._sink.deliver([], recovered)
            await self._needs_ends.pause(WATCH_SECONDS)

    async def _ask_for_ends(self) -> None:
        held, asked_at = self._held, self._sink.now()
        # A replica that stands by asks too, to know that it could take over.
        ends = await self._consumer.end_offsets(
            [*held] or partitions_of(self._consumer, self._topics)
        )
        for key, partition in held.items():
            partition.saw_end(ends[key], asked_at)
        self._has_new_ends = True
        if jumps := {
            key: partition.skipped for key, partition in held.items() if partition.skipped
        }:
            starts = await self._consumer.beginning_offsets([*jumps])
            for key, skipped in jumps.items():
                held[key].skipped = None
                if starts[key] > skipped.start:
                    detail = f"offsets {skipped[0]} to {skipped[-1]} have expired"
                    self._sink.gap(held[key].name, detail)

    async def _keep_committing(self) -> None:
        while True:
            await self._has_stored.wait()
            await asyncio.sleep(COMMIT_SECONDS)
            if self._is_rebalancing:
                # A commit would bear the old generation, and its refusal would undo the join.
                continue
            try:
                async with deadline(2 * PATIENCE_SECONDS, "the group's coordinator"):
                    await self._commit()
            except (KafkaError, TimeoutError) as error:
                # At worst the records come again, and their events are known by their ids.
                log.warning("cannot commit offsets; retrying", error=str(error))
            if not self._stored:
                self._has_stored.clear()

    async def _commit(self) -> None:
        assigned = self._consumer.assignment()
        self._stored = {key: offset for key, offset in self._stored.items() if key in assigned}
        if offsets := dict(self._stored):
            await self._consumer.commit(offsets)
            self._stored = dict(self._stored.items() - offsets.items())


def _name(key: TopicPartition) -> str:
    return f"{key.topic}/{key.partition}"


def _contents(
    fetched: dict[TopicPartition, list[Any]],
) -> tuple[list[bytes], Callable[[int], Message]]:
    """The values, and the message at each index. A record with no value is a tombstone."""
    records = [record for some in fetched.values() for record in some if record.value]

    def message_at(index: int) -> Message:
        record = records[index]
        return Message(record.value, f"{record.topic}/{record.partition}, offset {record.offset}")

    return [record.value for record in records], message_at
