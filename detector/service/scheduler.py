"""What happens with no event arriving: timed openings and ends, alerts past `hold`, clean-up."""

import asyncio
import time
from collections.abc import Sequence

import structlog
from sqlalchemy import Connection

from detector.alerting.grouping import plan_alerts
from detector.incidents.recompute import recompute_due
from detector.incidents.retention import sweep_history, sweep_timelines
from detector.service.runtime import Runtime
from detector.store.alerts import REVIEW_BATCH
from detector.store.database import StoreError
from detector.store.positions import advance_watermark
from detector.util.durations import HOUR
from detector.util.wakeup import Wakeup

TICK_SECONDS = 0.25
_PAUSE_AFTER_FAULT = 2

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
    """Timers come before alerts, so that what ran out during a backlog pages no one."""
    config, store = runtime.config, runtime.store
    looked_at = time.time()
    delays = {source.name: source.delay for source in config.sources}
    read_up_to = await store.write(advance_watermark, delays)
    more = True
    while more:
        changes, more = await store.write(recompute_due, runtime.rulebook, time.time())
        runtime.committed(changes)

    def plan(connection: Connection) -> int:
        # An incident that opened after `read_up_to` was read waits for the next tick.
        return plan_alerts(connection, config, looked_at, read_up_to)

    reviewed = await store.write(plan)
    busy = reviewed > 0
    while reviewed == REVIEW_BATCH:
        reviewed = await store.write(plan)
    return busy


async def run_retention(runtime: Runtime) -> None:
    while True:
        try:
            more = True
            while more:
                more = await runtime.store.write(sweep_timelines, runtime.rulebook, time.time())
            await runtime.store.write(sweep_history, time.time())
        except StoreError as error:
            log.error("cannot clean up; retrying later", error=str(error))
        await asyncio.sleep(HOUR)
