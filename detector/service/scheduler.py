"""The work that no event starts: timers, alerts past their `hold`, and clean-up."""

import asyncio
import contextlib
import math
import time
from collections.abc import Callable, Mapping

import structlog
from sqlalchemy import Connection

from detector.alerting.grouping import (
    LONGEST_BACKLOG_WAIT,
    RETRY_FAILED_AFTER,
    REVIEW_BATCH,
    plan_alerts,
)
from detector.incidents.append import retry_set_aside
from detector.incidents.isolation import RETRY_AFTER, LeftOut
from detector.incidents.recompute import Recomputed, recompute_due, recompute_stale
from detector.incidents.retention import sweep_history, sweep_ledger, sweep_timelines, sweep_usage
from detector.service.catch_up import read_up_to
from detector.service.dispatcher import LEASE_SECONDS
from detector.service.runtime import Runtime
from detector.store import alerts, clock_steps, positions, set_aside
from detector.store.agenda import Agenda, read_agenda
from detector.store.database import OutdatedError, StoreError, end_stalled_sessions
from detector.store.positions import DEAD_AFTER, Shard
from detector.store.usage import count_calls
from detector.util.durations import HOUR, MINUTE

# This process's own news wakes the scheduler. It polls for what other processes have done.
IDLE_POLL_SECONDS = 3
BUSY_POLL_SECONDS = 0.5
UPKEEP_SECONDS = 5
_PAUSE_AFTER_FAULT = 2
# A shard that was caught up this recently is taken to be so still. While an incident is on hold,
# every report is saved; before that, only one in `IDLE_SAVE_SECONDS`.
_CURRENT_WHEN_IDLE, _CURRENT_WHEN_BUSY = 10, 4

log = structlog.get_logger()


class Scheduler:
    def __init__(self, runtime: Runtime, wake_dispatchers: Callable[[], None]) -> None:
        self._runtime, self._wake_dispatchers = runtime, wake_dispatchers
        self._store, self._clock = runtime.store, runtime.clock
        self._stored_offset = runtime.clock.offset
        """The clock's offset when the stored times were last right."""
        self._started_at = time.monotonic()
        self._resumed_at = 0.0
        self._doubts_clock = False
        self._left_out = LeftOut()

    async def run(self) -> None:
        """Ticks until another release has migrated the store."""
        runtime = self._runtime
        self._made_progress()
        while True:
            try:
                pause = await self.tick()
            except OutdatedError:
                return
            except StoreError as error:
                log.error("cannot plan alerts; retrying", error=str(error))
                # A store that is away altogether fails /readyz, and a restart would not help.
                if not await self._store_answers():
                    self._made_progress()
                await asyncio.sleep(_PAUSE_AFTER_FAULT)
            else:
                self._made_progress()
                await runtime.scheduler_wakeup.pause(pause)

    async def tick(self) -> float:
        """Runs timers, then groups alerts, so what ran out during a backlog pages no one.

        Returns the seconds until the next tick.
        """
        runtime = self._runtime
        clock, agenda, shards = await self._survey()
        await self._check_clock(agenda)
        if await self._recover():
            clock, agenda, shards = await self._survey()
        readable = self._read_up_to(shards, clock)

        has_worked = await self._fold_due(agenda, clock, is_backlog=readable < math.inf)
        if agenda.review_at is not None and agenda.review_at <= clock:
            has_worked |= await self._plan(agenda, clock, readable)
        if agenda.delivery_at is not None and agenda.delivery_at <= clock:
            self._wake_dispatchers()

        timer_is_near = agenda.timer_at is not None and 0 <= clock - agenda.timer_at < MINUTE
        is_busy = agenda.review_at is not None or runtime.catch_up.holds_pages() or timer_is_near
        runtime.wants_every_report = is_busy
        if has_worked:
            return 0
        poll = BUSY_POLL_SECONDS if is_busy or agenda.has_stale else IDLE_POLL_SECONDS
        if self._left_out.ids():  # These stay due, so `review_at` says nothing of the others.
            return poll
        return min(poll, (agenda.review_at or math.inf) - self._clock.now())

    async def _survey(self) -> tuple[float, Agenda, list[Shard]]:
        """Advances the watermarks, and returns the time, what is due and the unfinished shards.

        An incident that opens after the shards are read waits for the next tick.
        """
        delays = {source.name: source.delay for source in self._runtime.config.sources}
        receivers = [receiver.name for receiver in self._runtime.config.receivers]

        def survey(connection: Connection) -> tuple[float, Agenda, list[Shard]]:
            clock, shards = self._clock.now(), positions.unfinished_shards(connection, delays)
            agenda = read_agenda(connection, receivers)
            now = max(agenda.watermark, positions.complete_up_to(shards, delays))
            live = max(agenda.live_watermark, now, self._live_up_to(shards, delays, clock))
            if (now, live) != (agenda.watermark, agenda.live_watermark):
                positions.advance_watermark(connection, now, live)
            return clock, agenda._replace(watermark=now, live_watermark=live), shards

        return await self._store.write_progress(survey)

    def _live_up_to(self, shards: list[Shard], delays: Mapping[str, float], clock: float) -> int:
        """The time up to which the shards that are not dead are complete, or 0 if unknown."""
        if self._runtime.catch_up.holds_pages():
            return 0  # After an interruption, a shard looks dead until it has been read again.
        alive = [shard for shard in shards if not shard.is_dead(clock)]
        awaited = {shard.source for shard in alive}
        if time.monotonic() < self._started_at + DEAD_AFTER:
            # A source that has yet to name its shards gets as long as a shard does.
            awaited |= delays.keys() - {shard.source for shard in shards}
        return positions.complete_up_to(alive, {source: delays[source] for source in awaited})

    async def _check_clock(self, agenda: Agenda) -> None:
        clock = self._clock
        if agenda.is_wall_offset_exact:
            clock.saw_wall_clock(agenda.wall_offset)
        if clock.disagreement and clock.last_event is None:
            clock.saw_event(await self._store.read(clock_steps.newest_event_time))
        if clock.disagreement and not self._doubts_clock:
            log.warning(
                "the wall clock has stepped, and no event bears it out; keeping to the old time",
                seconds=round(clock.disagreement),
            )
        self._doubts_clock = bool(clock.disagreement)

    async def _recover(self) -> bool:
        """Accounts for a step of the clock or an interruption, and says whether there was one."""
        offset, catch_up = self._clock.offset, self._runtime.catch_up
        if step := offset - self._stored_offset:
            await self._store.write(self._after_step, step)
            self._stored_offset = offset
            log.warning("following a step of the wall clock", seconds=round(step, 1))
            self._wake_dispatchers()
        if (down_since := catch_up.take_downtime()) is not None:
            try:
                await self._store.write(self._after_downtime, down_since)
            except StoreError:
                catch_up.interrupted(down_since)
                raise
        return bool(step) or down_since is not None

    def _after_step(self, connection: Connection, step: float) -> None:
        clock = self._clock.now()
        if step > 0:
            clock_steps.resume_holds(connection, clock - step, step, self._runtime.config.hold)
        else:
            clock_steps.pull_back(connection, clock, LEASE_SECONDS)
            # Any that is due later than a failed save could be is waiting for its own date.
            set_aside.retry_now(connection, clock, due_by=clock - step + RETRY_AFTER)
            self._resumed_at = min(self._resumed_at, clock)

    def _after_downtime(self, connection: Connection, down_since: float) -> None:
        """Keeps the time in which nothing could be read from using up the wait for a backlog."""
        config = self._runtime.config
        self._resumed_at = clock = self._clock.now()
        alerts.discount_downtime(connection, clock, config.hold)
        for source in sorted(settings.name for settings in config.sources):
            positions.discount_downtime(connection, source, time.monotonic() - down_since, clock)

    def _read_up_to(self, shards: list[Shard], clock: float) -> float:
        """The time up to which the sources are read, or 0 while they catch up from downtime."""
        runtime = self._runtime
        current_for = max(_CURRENT_WHEN_BUSY, _CURRENT_WHEN_IDLE - runtime.config.hold)
        failing = [source for source, is_up in runtime.sources_up.items() if not is_up]
        since = max(clock - current_for, self._resumed_at)
        readable = read_up_to(shards, clock, since, failing)
        if readable >= self._resumed_at:
            runtime.catch_up.caught_up()
        return 0 if runtime.catch_up.holds_pages() else readable

    async def _fold_due(self, agenda: Agenda, clock: float, *, is_backlog: bool) -> bool:
        """Folds what is set aside, timed or stale, and says whether there was anything."""
        store, runtime = self._store, self._runtime
        has_worked = False
        if agenda.retry_at is not None and agenda.retry_at <= clock:
            has_worked |= self._report(await store.write(retry_set_aside, runtime.rulebook, clock))
        if agenda.has_timer_due:
            while self._report(await store.write(recompute_due, runtime.rulebook, runtime.now())):
                has_worked = True
        folds = runtime.backlog_folds
        if agenda.has_stale and not (is_backlog and folds.are_early):
            # One batch a tick, so that ingestion and alerts take turns with it.
            began = time.monotonic()
            has_worked |= self._report(await store.write(recompute_stale, runtime.rulebook, clock))
            folds.rest_after(began)
        return has_worked

    async def _plan(self, agenda: Agenda, clock: float, readable: float) -> bool:
        """Puts the incidents that are due into alerts, and says whether any was reviewed."""
        store, runtime = self._store, self._runtime
        # A stale timeline may hold the repair of an incident that is about to page.
        opened_by = max(min(clock, readable), clock - LONGEST_BACKLOG_WAIT) - runtime.config.hold
        while agenda.has_stale and self._report(
            await store.write(recompute_stale, runtime.rulebook, clock, paging_since=opened_by)
        ):
            pass
        total = 0
        while True:
            reviewed, failures = await store.write(
                plan_alerts, runtime.config, clock, readable, self._left_out.ids()
            )
            runtime.reviewed(reviewed)
            runtime.alerting_failed(failures)
            for incident_id, _ in failures:
                self._left_out.add(incident_id, RETRY_FAILED_AFTER)
            total += len(reviewed)
            if len(reviewed) + len(failures) < REVIEW_BATCH:
                break
        if total:
            self._wake_dispatchers()
        else:  # Another replica has them in hand, or they are left out.
            await asyncio.sleep(BUSY_POLL_SECONDS / 10)
        return total > 0

    def _report(self, recomputed: Recomputed) -> bool:
        """Reports a commit of folds, and says whether there were any."""
        self._made_progress()
        return self._runtime.recomputed(recomputed)

    def _made_progress(self) -> None:
        self._runtime.progress.made("scheduler")

    async def _store_answers(self) -> bool:
        try:
            await self._store.read(self._store.check_format)
        except StoreError:
            return False
        return True


async def run_retention(runtime: Runtime) -> None:
    """Deletes what has expired, by the time that events confirm: a clock may be fast."""
    store = runtime.store
    while True:
        if (now := runtime.clock.confirmed()) is None:
            await asyncio.sleep(IDLE_POLL_SECONDS)
            continue
        try:
            more = True
            while more:
                swept = await store.write(sweep_timelines, runtime.rulebook, now)
                runtime.folds_failed(swept.failures)
                more = swept.has_worked
            await store.write(sweep_history, now)
            await store.write(sweep_ledger, now, runtime.config.history)
            while await store.write(sweep_usage, now, runtime.config.history):
                pass
            runtime.metrics.calls_stored = await store.read(count_calls)
        except StoreError as error:
            log.error("cannot clean up; retrying later", error=str(error))
        await asyncio.sleep(HOUR)


async def run_upkeep(runtime: Runtime) -> None:
    """Minds the other replicas, off the writer's thread, which may be waiting for one of them."""

    def upkeep(connection: Connection) -> int:
        # One with other rules, as in a rollout, may have opened incidents that must be followed.
        runtime.rulebook.refresh(connection)
        return end_stalled_sessions(connection)

    while True:
        await asyncio.sleep(UPKEEP_SECONDS)
        with contextlib.suppress(StoreError):  # The scheduler logs the outage.
            if ended := await runtime.store.read(upkeep):
                log.warning("ended the store sessions of a replica that has stopped", count=ended)
