"""From a source's bytes to a commit. A source acknowledges only after `deliver` has returned."""

import asyncio
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import structlog
from sqlalchemy import Connection

from detector.cloudtrail.call import Call
from detector.decoding.outcomes import (
    Heartbeat,
    Outcome,
    ReadStats,
    ReadWarning,
    Rejection,
    S3Notification,
)
from detector.decoding.reader import Readable, Reader
from detector.incidents.append import Appended, append_entries
from detector.rules.entry import TimelineEntry
from detector.service.runtime import Runtime
from detector.sources.base import Message, Source
from detector.sources.position import Position
from detector.store import positions as stored_positions
from detector.store.database import StoreError
from detector.store.heartbeats import save_heartbeats
from detector.store.quarantine import keep_rejected
from detector.util.backoff import backoff
from detector.util.errors import describe_error

OUTCOMES_PER_COMMIT = 2000
COMMIT_ATTEMPTS = 4
LOGGED_PER_COMMIT = 20
LONGEST_PAUSE = 15

log = structlog.get_logger()


@dataclass(slots=True)
class _Batch:
    entries: list[TimelineEntry] = field(default_factory=list)
    rejections: list[Rejection] = field(default_factory=list)
    warnings: list[ReadWarning] = field(default_factory=list)
    heartbeats: list[Heartbeat] = field(default_factory=list)
    is_last: bool = True


class Ingest:
    """The `Sink` of one source."""

    def __init__(self, runtime: Runtime, name: str) -> None:
        self._runtime, self._name = runtime, name
        self._store, self._metrics = runtime.store, runtime.metrics
        self._log = log.bind(source=name)
        self._troubled: set[str] = set()
        self._failures = 0
        self._newest = 0
        self._set_up(False)

    async def keep_reading(self, source: Source) -> None:
        while True:
            try:
                await source.run(self)
            except Exception as error:
                self._failures += 1
                self._note_failure(error)
                self._troubled.clear()
            await asyncio.sleep(backoff(self._failures, LONGEST_PAUSE))

    async def positions(self) -> dict[str, Position]:
        return await self._store.read(stored_positions.load_positions, self._name)

    async def register(self, cursors: Mapping[str, str | None]) -> dict[str, Position]:
        register = stored_positions.register_shards
        known = await self._store.write(register, self._name, cursors, time.time())
        self._troubled &= cursors.keys()
        # A replica with no shard of its own to read is standing by, not down.
        self._set_up(not self._troubled)
        return known

    async def lease(self, shards: Collection[str]) -> set[str]:
        lease, replica = stored_positions.lease_shards, self._runtime.replica
        leased = await self._store.write(lease, self._name, replica, shards, time.time())
        self._troubled &= leased
        return leased

    async def deliver(
        self, messages: Sequence[Message], positions: Sequence[Position] = ()
    ) -> list[tuple[Message, S3Notification]]:
        reader = self._reader()
        notices: list[tuple[Message, S3Notification]] = []

        def outcomes() -> Iterator[Outcome]:
            bodies = [message.data for message in messages]
            for index, outcome in reader.read_messages(bodies, lambda at: messages[at].place):
                if isinstance(outcome, S3Notification):
                    notices.append((messages[index], outcome))
                yield outcome

        await self._take_in(outcomes(), reader.stats, positions)
        return notices

    async def deliver_file(self, stream: Readable, name: str) -> None:
        reader = self._reader()
        await self._take_in(reader.read_file(stream, name), reader.stats, ())

    async def reject(self, rejection: Rejection) -> None:
        await self._commit(_Batch(rejections=[rejection]), ())

    def trouble(self, shard: str, error: Exception) -> None:
        self._troubled.add(shard)
        self._note_failure(error, shard=shard)

    def gap(self, shard: str, detail: str) -> None:
        self._metrics.gaps.labels(self._name).inc()
        self._log.error("gap: records expired unread; backfill them", shard=shard, detail=detail)

    def _reader(self) -> Reader:
        return Reader(self._runtime.rulebook.selector.wants, clock=time.time())

    async def _take_in(
        self, outcomes: Iterator[Outcome], stats: ReadStats, positions: Sequence[Position]
    ) -> None:
        """Commits the outcomes in bounded transactions. The positions go with the last."""
        midway = [Position(each.shard, behind=True, lag=each.lag) for each in positions]
        while not (batch := await asyncio.to_thread(self._next_batch, outcomes)).is_last:
            await self._commit(batch, midway)
        await self._commit(batch, positions)
        self._count(stats)
        if positions:
            self._failures = 0
            self._troubled -= {position.shard for position in positions}
            self._set_up(not self._troubled)

    def _next_batch(self, outcomes: Iterable[Outcome]) -> _Batch:
        batch = _Batch()
        for count, outcome in enumerate(outcomes, 1):
            match outcome:
                case Call():
                    batch.entries += self._runtime.rulebook.selector.select(outcome)
                case Rejection():
                    batch.rejections.append(outcome)
                case ReadWarning():
                    batch.warnings.append(outcome)
                case Heartbeat():
                    batch.heartbeats.append(outcome)
            if count == OUTCOMES_PER_COMMIT:
                batch.is_last = False
                break
        return batch

    async def _commit(self, batch: _Batch, positions: Sequence[Position]) -> None:
        def save(connection: Connection) -> Appended:
            # Every replica takes its locks in this order.
            clock = time.time()
            appended = append_entries(connection, batch.entries, self._runtime.rulebook, clock)
            save_heartbeats(connection, batch.heartbeats, clock)
            keep_rejected(connection, self._name, batch.rejections, clock)
            stored_positions.save_positions(connection, self._name, positions, clock)
            return appended

        appended = Appended()
        has_content = batch.entries or batch.heartbeats or batch.rejections or positions
        for attempt in range(1, COMMIT_ATTEMPTS + 1) if has_content else ():
            try:
                appended = await self._store.write(save)
                break
            except StoreError as error:
                if attempt == COMMIT_ATTEMPTS:
                    raise
                self._note_failure(error)
                await asyncio.sleep(backoff(attempt, LONGEST_PAUSE))
        self._report(batch, appended)

    def _report(self, batch: _Batch, appended: Appended) -> None:
        self._runtime.committed(appended.changes)
        for rejection in batch.rejections:
            self._metrics.rejected.labels(self._name, rejection.reason).inc()
        for each in batch.rejections[:LOGGED_PER_COMMIT]:
            self._log.warning("rejected", place=each.place, reason=each.reason, detail=each.detail)
        for warning in batch.warnings[:LOGGED_PER_COMMIT]:
            self._log.warning(warning.detail, place=warning.place)
        if appended.too_late:
            self._metrics.ignored.labels(self._name, "too_late").inc(appended.too_late)
            self._log.warning("events came too late to be counted", count=appended.too_late)

    def _count(self, stats: ReadStats) -> None:
        self._metrics.events.labels(self._name).inc(stats.read)
        self._metrics.skipped.labels(self._name).inc(stats.skipped)
        self._metrics.ignored.labels(self._name, "future").inc(stats.future)
        if stats.newest and stats.newest > self._newest:
            self._newest = min(stats.newest, int(time.time()))
            self._metrics.last_event.labels(self._name).set(self._newest)

    def _note_failure(self, error: Exception, **context: str) -> None:
        self._set_up(False)
        self._metrics.source_failures.labels(self._name).inc()
        self._log.error("source failed; retrying", error=describe_error(error), **context)

    def _set_up(self, up: bool) -> None:
        self._runtime.sources_up[self._name] = up
        self._metrics.source_up.labels(self._name).set(up)
