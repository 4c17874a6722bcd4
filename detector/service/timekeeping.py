"""What happens with no event arriving: timed openings and ends, alerts past `hold`, clean-up."""

import asyncio
import time
from collections.abc import Sequence

import structlog
from sqlalchemy import Connection

from detector.bell import Bell
from detector.durations import HOUR
from detector.service.planner import plan_alerts
from detector.service.runtime import Runtime
from detector.store.alerts import REVIEW_BATCH
from detector.store.database import StoreError
from detector.store.positions import advance_now
from detector.store.refold import refold_due
from detector.store.retention import sweep_history, sweep_timelines

TICK_SECONDS = 0.25
_PAUSE_AFTER_FAULT = 2

log = structlog.get_logger()


async def keep_time(runtime: Runtime, courier_bells: Sequence[Bell]) -> None:
    while True:
        try:
            if await tick(runtime):
                for bell in courier_bells:
                    bell.ring()
        except StoreError as error:
            log.error("cannot plan alerts; retrying", error=str(error))
            await asyncio.sleep(_PAUSE_AFTER_FAULT)
        await runtime.planner_bell.pause(TICK_SECONDS)


async def tick(runtime: Runtime) -> bool:
    """Timers come before alerts, so that what ran out during a backlog pages no one."""
    config, store = runtime.config, runtime.store
    looked_at = time.time()
    delays = {source.name: source.delay for source in config.sources}
    read_up_to = await store.write(advance_now, delays)
    more = True
    while more:
        changes, more = await store.write(refold_due, runtime.rulebook, time.time())
        runtime.committed(changes)

    def plan(connection: Connection) -> int:
        # An incident that opened after `read_up_to` was read waits for the next tick.
        return plan_alerts(connection, config, looked_at, read_up_to)

    reviewed = await store.write(plan)
    busy = reviewed > 0
    while reviewed == REVIEW_BATCH:
        reviewed = await store.write(plan)
    return busy


async def keep_tidy(runtime: Runtime) -> None:
    while True:
        try:
            more = True
            while more:
                more = await runtime.store.write(sweep_timelines, runtime.rulebook, time.time())
            await runtime.store.write(sweep_history, time.time())
        except StoreError as error:
            log.error("cannot clean up; retrying later", error=str(error))
        await asyncio.sleep(HOUR)
