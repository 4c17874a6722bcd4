"""Finds the shards, leases a share of them, and reads each."""

import asyncio
import time
from dataclasses import replace
from typing import Any

from detector.sources.aws import calling, error_code
from detector.sources.base import Message, Sink
from detector.sources.kinesis.pool import Pool
from detector.sources.kinesis.stream import (
    CALLS_AT_ONCE,
    RECORDS_PER_CALL,
    Stream,
    cursor_at,
    open_stream,
    shard_id,
)
from detector.sources.position import Position
from detector.sources.settings import KinesisSettings
from detector.util.backoff import backoff
from detector.util.durations import format_duration, format_time
from detector.util.wakeup import Wakeup

LEASE_EVERY = 5
LIST_EVERY = 30
# A shard allows five calls a second, to all of its consumers together.
POLL_SECONDS = 0.7
POLL_SECONDS_BEHIND = 0.25
# A wide stream is polled less often, or the polls alone would fill a core.
POLLS_PER_SECOND = 250
LONGEST_PAUSE = 10

_ROUTINE = {"ExpiredIteratorException", "ProvisionedThroughputExceededException"}
_ROUTINE_IN_A_ROW = 3


class KinesisSource:
    def __init__(self, settings: KinesisSettings) -> None:
        self._settings = settings
        self._first_cursor = cursor_at(time.time()) if settings.start == "latest" else None

    async def run(self, sink: Sink) -> None:
        async with open_stream(self._settings) as stream:
            await _Reading(stream, sink, self._first_cursor).run()

    async def probe(self) -> str:
        async with open_stream(self._settings) as stream:
            shards, retention = await stream.layout()
            for shard in shards[-1:]:
                async with calling(f"stream {stream.name}", "kinesis:GetShardIterator"):
                    iterator = await stream.iterator(shard, None)
                async with calling(f"stream {stream.name}", "kinesis:GetRecords and kms:Decrypt"):
                    await stream.records(iterator, limit=1)
        count = f"{len(shards)} shard{'' if len(shards) == 1 else 's'}"
        return f"stream {stream.name} has {count}, and keeps {format_duration(retention)}"


class _Reading:
    """Reads all leased shards at once. No rule needs a parent read before its children."""

    def __init__(self, stream: Stream, sink: Sink, first_cursor: str | None) -> None:
        self._stream, self._sink, self._first_cursor = stream, sink, first_cursor
        self._pool = Pool(sink)
        self._readers: dict[str, asyncio.Task[None]] = {}
        # Held until the records are committed, which bounds the memory that a backlog takes.
        self._turn = asyncio.Semaphore(CALLS_AT_ONCE)
        self._listing = asyncio.Lock()
        self._listed: set[str] = set()
        self._list_at = 0.0
        self._retention = 0.0
        self._shard_ended = Wakeup()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._pool.run())
            while True:
                if time.monotonic() >= self._list_at:
                    async with self._listing:
                        await self._list_shards()
                await self._take_share(group)
                await self._shard_ended.pause(LEASE_EVERY)

    async def _list_shards(self) -> None:
        known = await self._sink.positions()
        shards, self._retention = await self._stream.layout()
        await self._sink.register(dict.fromkeys(shards, None if known else self._first_cursor))
        for shard in known.keys() - shards:
            if not known[shard].finished:
                self._sink.gap(shard, "the shard is gone, and was not read to its end")
        self._listed = set(map(shard_id, shards))
        self._list_at = time.monotonic() + LIST_EVERY

    async def _take_share(self, group: asyncio.TaskGroup) -> None:
        self._readers = {shard: task for shard, task in self._readers.items() if not task.done()}
        leased = await self._sink.lease()
        for shard in self._readers.keys() - leased.keys():
            self._readers.pop(shard).cancel()
        for shard in leased.keys() - self._readers.keys():
            self._readers[shard] = group.create_task(self._keep_reading(leased[shard]))

    async def _keep_reading(self, position: Position) -> None:
        shard, cursor = position.shard, position.cursor
        iterator, failures = None, 0
        while not position.finished:
            began = time.monotonic()
            try:
                async with self._turn:
                    if iterator is None:
                        iterator = await self._stream.iterator(shard, cursor)
                        position = self._past_any_gap(position)
                    position, iterator = await self._read(position, iterator)
            except Exception as error:
                iterator, failures = None, failures + 1
                if error_code(error) not in _ROUTINE or failures >= _ROUTINE_IN_A_ROW:
                    self._sink.trouble(shard, error)
                    self._list_at = 0  # The stream may have been replaced.
                await asyncio.sleep(backoff(failures, LONGEST_PAUSE, first=POLL_SECONDS))
                continue
            cursor, failures = position.cursor or cursor, 0
            if not position.finished:
                await asyncio.sleep(began + self._poll_seconds(position) - time.monotonic())
        self._shard_ended.wake()

    async def _read(self, last: Position, iterator: str | None) -> tuple[Position, str | None]:
        asked_at = self._sink.now()
        reply = await self._stream.records(iterator)
        position = _position_after(reply, last.shard, asked_at)
        if position.finished:
            await self._register_children(reply)
        place = f"{self._stream.name}, {shard_id(last.shard)}, record"
        messages = [
            Message(record["Data"], f"{place} {record['SequenceNumber']}")
            for record in reply["Records"]
        ]
        if messages or position.finished:
            await self._pool.commit(messages, position)
        else:
            self._pool.mention(position)
        return position, reply.get("NextShardIterator")

    async def _register_children(self, reply: dict[str, Any]) -> None:
        """Registers new shards before their parent ends, so the watermark waits for them."""
        children = {child["ShardId"] for child in reply.get("ChildShards") or ()}
        async with self._listing:
            if not children or children - self._listed:
                await self._list_shards()

    def _past_any_gap(self, position: Position) -> Position:
        """Reports records that expired unread, which Kinesis passes over in silence."""
        horizon = self._sink.now() - self._retention
        if not position.caught_up_at or position.caught_up_at >= horizon:
            return position
        since, until = format_time(position.caught_up_at), format_time(horizon)
        self._sink.gap(position.shard, f"what arrived from {since} to {until} has expired")
        return replace(position, caught_up_at=None)

    def _poll_seconds(self, position: Position) -> float:
        if position.behind:
            return POLL_SECONDS_BEHIND
        return max(POLL_SECONDS, len(self._readers) / POLLS_PER_SECOND)


def _position_after(reply: dict[str, Any], shard: str, asked_at: float) -> Position:
    records = reply["Records"]
    lag = (reply.get("MillisBehindLatest") or 0) / 1000
    # The lag is rounded, and may be nought in the middle of a burst.
    behind = lag > 0 or len(records) >= RECORDS_PER_CALL
    read_up_to = asked_at - lag
    if behind and records:
        read_up_to = min(read_up_to, records[-1]["ApproximateArrivalTimestamp"].timestamp())
    return Position(
        shard,
        cursor=records[-1]["SequenceNumber"] if records else None,
        caught_up_at=read_up_to,
        behind=behind,
        lag=lag,
        finished=not reply.get("NextShardIterator"),
    )
