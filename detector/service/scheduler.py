"""The work that no event starts: timers, alerts past their `hold`, and clean-up."""

import asyncio
import contextlib
import time
from collections.abc import Sequence

import structlog

from detector.alerting.grouping import REVIEW_BATCH, plan_alerts
from detector.incidents.recompute import recompute_due, recompute_stale
from detector.incidents.retention import sweep_history, sweep_ledger, sweep_timelines
from detector.service.runtime import Runtime
from detector.store.database import StoreError
from detector.store.positions import advance_watermark
from detector.util.durations import HOUR
from detector.util.wakeup import Wakeup

TICK_SECONDS = 0.25
RULE_REFRESH_SECONDS = 5
_PAUSE_AFTER_FAULT = 2
_STALE_POLL_SECONDS = 1

log = structlog.get_logger()


async def run_scheduler(runtime: Runtime, dispatcher_wakeups: Sequence[Wakeup]) -> None:
    while True:
        try:
            if await tick(runtime):
                for wakeup in dispatcher_wakeups:
                    wakeup.wake()
        except StoreError as error:
            log.error("cannot plan alerts; retrying", error=str(error))
            await asyncio.sleep(_PAUSE_AFTER_FAULT)
        await runtime.scheduler_wakeup.pause(TICK_SECONDS)


async def tick(runtime: Runtime) -> bool:
    """Runs timers, then groups alerts, so what ran out during a backlog pages no one.

    Returns whether any incident was reviewed.
    """
    config, store = runtime.config, runtime.store
    # An incident that opens after `read_up_to` is read waits for the next tick.
    clock = time.time()
    delays = {source.name: source.delay for source in config.sources}
    read_up_to = await store.write(advance_watermark, delays)
    more = True
    while more:
        changes, more = await store.write(recompute_due, runtime.rulebook, time.time())
        runtime.committed(changes)
    total = 0
    while True:
        reviewed = await store.write(plan_alerts, config, clock, read_up_to)
        runtime.reviewed(reviewed)
        total += len(reviewed)
        if len(reviewed) < REVIEW_BATCH:
            return total > 0


async def run_stale_folds(runtime: Runtime) -> None:
    """Goes one batch at a time, so that ingestion and alerts take turns with it."""
    while True:
        more = False
        with contextlib.suppress(StoreError):  # The scheduler logs the outage.
            changes, more = await runtime.store.write(
                recompute_stale, runtime.rulebook, time.time()
            )
            runtime.committed(changes)
        await asyncio.sleep(0 if more else _STALE_POLL_SECONDS)


async def run_retention(runtime: Runtime) -> None:
    while True:
        try:
            more = True
            while more:
                more = await runtime.store.write(sweep_timelines, runtime.rulebook, time.time())
            await runtime.store.write(sweep_history, time.time())
            await runtime.store.write(sweep_ledger, time.time(), runtime.config.history)
        except StoreError as error:
            log.error("cannot clean up; retrying later", error=str(error))
        await asyncio.sleep(HOUR)


async def run_rule_refresh(runtime: Runtime) -> None:
    """Follows the open incidents that a replica with other rules has begun, as in a rollout."""
    while True:
        await asyncio.sleep(RULE_REFRESH_SECONDS)
        with contextlib.suppress(StoreError):  # The scheduler logs the outage.
            await runtime.store.read(runtime.rulebook.refresh)
