"""From a source's bytes to a commit. A source acknowledges only after `deliver` has returned."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import structlog
from sqlalchemy import Connection

from detector.decoding.outcomes import ReadStats, Reason, Rejection, S3Notification
from detector.decoding.prefilter import Known
from detector.decoding.reader import Readable
from detector.incidents.append import Appended, append_entries, append_isolating
from detector.incidents.isolation import RETRY_AFTER, Failure, isolating
from detector.incidents.recompute import recompute_stale
from detector.rules.entry import TimelineEntry
from detector.service.intake import OUTCOMES_PER_COMMIT, Batch, Intake
from detector.service.runtime import Runtime
from detector.sources.base import Message, Source
from detector.sources.position import Position
from detector.store import positions as stored_positions
from detector.store.database import StoreError, is_data_fault
from detector.store.heartbeats import save_heartbeats
from detector.store.quarantine import keep_rejected
from detector.store.set_aside import put_aside
from detector.store.usage import CALLS_PER_COMMIT
from detector.util.backoff import backoff
from detector.util.durations import DAY
from detector.util.errors import describe_error

# A backlog brings a timeline's entries piecemeal and out of order. So a batch of this size from a
# source this far behind is only stored, and its timelines are folded once, when more has been read.
BACKLOG_ENTRIES = 250
BACKLOG_SECONDS = 3
COMMIT_ATTEMPTS = 4
LOGGED_PER_COMMIT = 20
LONGEST_PAUSE = 15
LONGEST_SILENCE = 30
# A report that says only "still caught up" is saved this often, unless something waits for it.
IDLE_SAVE_SECONDS = 4.9

log = structlog.get_logger()


_Saved = tuple[Appended, list[Rejection]]
"""What a commit added, and all that it put in the quarantine."""


class Ingest:
    """The `Sink` of one source."""

    def __init__(self, runtime: Runtime, name: str) -> None:
        self._runtime, self._name = runtime, name
        self._store, self._metrics = runtime.store, runtime.metrics
        self._log = log.bind(source=name)
        self._troubled: set[str] = set()
        self._failures = 0
        self._newest = 0
        self._saved: dict[str, tuple[Position, float]] = {}
        """By shard, the last position that this process saved, and when."""
        self._selector, self._known = runtime.rulebook.selector, Known()
        self._calls_in_flight = 0
        self._heard_at = time.monotonic()
        self._set_up(False)

    async def keep_reading(self, source: Source) -> None:
        while True:
            self._heard()
            try:
                async with asyncio.TaskGroup() as group:
                    watching = group.create_task(self._raise_if_silent())
                    await _raising_stray_cancellation(source.run(self))
                    watching.cancel()
            except Exception as error:
                self._failures += 1
                self._note_failure(error)
                self._troubled.clear()
            await asyncio.sleep(backoff(self._failures, LONGEST_PAUSE))

    def now(self) -> float:
        return self._runtime.now()

    async def positions(self) -> dict[str, Position]:
        with self._called():
            return await self._store.read(stored_positions.load_positions, self._name)

    async def register(self, cursors: Mapping[str, str | None]) -> dict[str, Position]:
        with self._called():
            register = stored_positions.register_shards
            known = await self._store.write_progress(register, self._name, cursors, self.now())
        self._troubled &= cursors.keys()
        # A replica with no shard of its own to read is standing by, not down.
        self._set_up(not self._troubled)
        return known

    async def lease(self) -> dict[str, Position]:
        with self._called():
            lease, replica = stored_positions.lease_shards, self._runtime.replica
            leased = await self._store.write_progress(lease, self._name, replica, self.now())
        self._troubled &= leased.keys()
        return leased

    async def deliver(
        self, messages: Sequence[Message], positions: Sequence[Position] = ()
    ) -> list[tuple[Message, S3Notification]]:
        delivery = self.begin()
        await delivery.add([message.data for message in messages], messages.__getitem__)
        return await delivery.commit(positions)

    def begin(self) -> "_Delivery":
        selector = self._runtime.rulebook.selector
        if selector is not self._selector:
            self._selector, self._known = selector, Known()
        return _Delivery(
            self, Intake(selector, self._known, self.now(), usage=self._runtime.config.usage)
        )

    async def deliver_file(self, stream: Readable, name: str) -> None:
        intake = self.begin().intake
        with self._called():
            await asyncio.to_thread(intake.read_file, stream, name)
            await self._take_in(intake, ())

    async def reject(self, rejection: Rejection) -> None:
        with self._called():
            await self._commit(Batch(rejections=[rejection]), ())

    def trouble(self, shard: str, error: Exception) -> None:
        self._troubled.add(shard)
        self._note_failure(error, shard=shard)

    def gap(self, shard: str, detail: str) -> None:
        self._metrics.gaps.labels(self._name).inc()
        self._log.error("gap: records expired unread; backfill them", shard=shard, detail=detail)

    async def _raise_if_silent(self) -> None:
        """Raises TimeoutError once the source hangs in spite of the deadlines of its own calls."""
        while True:
            heard_at = self._heard_at
            # In steps, so that a pause of the whole process counts as one step.
            for _ in range(LONGEST_SILENCE // 5):
                await asyncio.sleep(5)
                if self._heard_at != heard_at or self._calls_in_flight:
                    break
            else:
                raise TimeoutError(f"no sign of life for {LONGEST_SILENCE} s")

    @contextmanager
    def _called(self) -> Iterator[None]:
        self._calls_in_flight += 1
        try:
            yield
        finally:
            self._calls_in_flight -= 1
            self._heard()

    def _heard(self) -> None:
        self._heard_at = time.monotonic()
        self._runtime.progress.made(f"source {self._name}")

    def _can_wait(self, position: Position) -> bool:
        """Whether the position says only that its shard is still caught up, as just saved."""
        if self._runtime.wants_every_report or position.shard not in self._saved:
            return False
        saved, saved_at = self._saved[position.shard]
        if position.caught_up_at and not saved.caught_up_at:
            return False  # Until the store has one such time, every page waits for this shard.
        # Only the time has moved. No cursor keeps the stored one.
        later = replace(saved, caught_up_at=position.caught_up_at, lag=position.lag)
        is_same = position in (later, replace(later, cursor=None))
        return is_same and not position.behind and time.monotonic() < saved_at + IDLE_SAVE_SECONDS

    async def _finish(self, intake: Intake, positions: Sequence[Position]) -> None:
        with self._called():
            if intake.has_read:
                await self._take_in(intake, positions)
            elif not all(map(self._can_wait, positions)):
                await self._commit(Batch(), positions)
        if positions:
            self._failures = 0
            self._troubled -= {position.shard for position in positions}
            self._set_up(not self._troubled)

    async def _take_in(self, intake: Intake, positions: Sequence[Position]) -> None:
        """Commits all that was read, in bounded transactions. The positions go with the last."""
        midway = [Position(position.shard, behind=True, lag=position.lag) for position in positions]
        while True:
            await asyncio.to_thread(intake.count_usage)
            batch = intake.batch
            times = [entry.event.time for _, entry in batch.future]
            times += [heartbeat.time for heartbeat in batch.heartbeats]
            if newest := max([intake.stats.newest or 0, *times]):
                self._runtime.clock.saw_event(newest)
            reached = positions if batch.is_last else midway
            batch.fold_later = _is_from_backlog(batch, reached)
            # Usage may be saved twice, so what is too much for one commit can go ahead of the rest.
            *ahead, batch.usage = batch.usage.in_parts(CALLS_PER_COMMIT)
            for usage in ahead:
                await self._commit(Batch(usage=usage, fold_later=True), ())
            await self._commit(batch, reached)
            if batch.fold_later:
                await self._put_off_folds()
            if batch.is_last:
                break
            await asyncio.to_thread(intake.read_on)
        self._count(intake.stats)
        self._metrics.successes.labels(self._name).inc(intake.successes)

    async def _put_off_folds(self) -> None:
        """Leaves the folds for later, unless they are overdue: then reading waits for them."""
        runtime, folds = self._runtime, self._runtime.backlog_folds
        folds.put_off()
        while folds.are_overdue:
            folded = await self._store.write(recompute_stale, runtime.rulebook, self.now())
            self._heard()
            if not runtime.recomputed(folded):
                folds.done()

    async def _commit(self, batch: Batch, positions: Sequence[Position]) -> None:
        saved: _Saved = Appended(), []
        if (
            batch.entries
            or batch.usage
            or batch.future
            or batch.heartbeats
            or batch.rejections
            or positions
        ):
            try:
                saved = await self._write(batch, positions, carefully=False)
            except Exception as error:
                if not is_data_fault(error):
                    raise
                saved = await self._write(batch, positions, carefully=True)
        saved_at = time.monotonic()
        self._saved |= {position.shard: (position, saved_at) for position in positions}
        self._heard()
        self._report(batch, *saved)

    async def _write(
        self, batch: Batch, positions: Sequence[Position], *, carefully: bool
    ) -> _Saved:
        write = self._store.write_progress if batch == Batch() else self._store.write
        for attempt in range(1, COMMIT_ATTEMPTS):
            try:
                return await write(self._save, batch, positions, carefully)
            except StoreError as error:
                if is_data_fault(error):
                    raise
                self._note_failure(error)
                await asyncio.sleep(backoff(attempt, LONGEST_PAUSE))
        return await write(self._save, batch, positions, carefully)

    def _save(
        self, connection: Connection, batch: Batch, positions: Sequence[Position], carefully: bool
    ) -> _Saved:
        """Saves a batch and its positions. Every replica takes its locks in this order.

        `carefully` sets aside each entry that the store refuses, and saves the rest.
        """
        clock, rulebook = self.now(), self._runtime.rulebook
        aside = [(filed, float(filed[1].event.time - DAY)) for filed in batch.future]
        if carefully:
            appended, failures = append_isolating(
                connection, batch.entries, rulebook, clock, batch.usage
            )
            aside += [(failure.item, clock + RETRY_AFTER) for failure in failures]
            isolating(connection, aside, lambda some: put_aside(connection, some, clock))
            isolating(
                connection, batch.heartbeats, lambda some: save_heartbeats(connection, some, clock)
            )
        else:
            entries, failures = batch.entries, []
            appended = append_entries(
                connection, entries, rulebook, clock, usage=batch.usage, fold_later=batch.fold_later
            )
            put_aside(connection, aside, clock)
            save_heartbeats(connection, batch.heartbeats, clock)
        rejections = [*batch.rejections, *map(_unsaved, failures)]
        keep_rejected(connection, self._name, rejections, clock)
        stored_positions.save_positions(connection, self._name, positions, clock)
        return appended, rejections

    def _report(self, batch: Batch, appended: Appended, rejections: list[Rejection]) -> None:
        self._runtime.appended(appended)
        for rejection in rejections:
            self._metrics.rejected.labels(self._name, rejection.reason).inc()
        for rejection in rejections[:LOGGED_PER_COMMIT]:
            self._log.warning(
                "rejected", place=rejection.place, reason=rejection.reason, detail=rejection.detail
            )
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
            self._newest = min(stats.newest, int(self.now()))
            self._metrics.last_event.labels(self._name).set(self._newest)

    def _note_failure(self, error: Exception, **context: str) -> None:
        self._heard()
        self._set_up(False)
        self._metrics.source_failures.labels(self._name).inc()
        self._log.error("source failed; retrying", error=describe_error(error), **context)

    def _set_up(self, up: bool) -> None:
        self._runtime.sources_up[self._name] = up
        self._metrics.source_up.labels(self._name).set(up)


@dataclass(slots=True)
class _Delivery:
    ingest: Ingest
    intake: Intake

    async def add(self, bodies: Sequence[bytes], message_at: Callable[[int], Message]) -> bool:
        if bodies:
            with self.ingest._called():
                await asyncio.to_thread(self.intake.read_messages, bodies, message_at)
        return self.intake.has_room

    async def commit(self, positions: Sequence[Position]) -> list[tuple[Message, S3Notification]]:
        await self.ingest._finish(self.intake, positions)
        return self.intake.notices


def _is_from_backlog(batch: Batch, positions: Sequence[Position]) -> bool:
    is_far_behind = any(
        position.behind and position.lag >= BACKLOG_SECONDS for position in positions
    )
    was_gathered = batch.outcomes > OUTCOMES_PER_COMMIT
    return was_gathered or (is_far_behind and len(batch.entries) >= BACKLOG_ENTRIES)


def _unsaved(failure: Failure[TimelineEntry]) -> Rejection:
    (key, entry), error = failure
    place = f"event {entry.event.id}, {entry.event.action} on {key.subject}"
    detail = f"saving it failed, and is tried again each hour: {error}"
    return Rejection(place[:500], Reason.INTERNAL_ERROR.value, detail)


async def _raising_stray_cancellation(run: Awaitable[None]) -> None:
    """Awaits `run`. If a client library leaks the cancellation of its own task, that fails it."""
    task = asyncio.current_task()
    assert task is not None
    asked_before = task.cancelling()
    try:
        await run
    except asyncio.CancelledError:
        if task.cancelling() > asked_before:
            raise
        raise ConnectionError("the client was cancelled from within") from None
