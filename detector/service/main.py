"""Starts the service's tasks, and stops them in order."""

import asyncio
import contextlib
import signal
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from typing import Any

import aiohttp
import structlog
from aiohttp import web
from sqlalchemy import Connection

from detector.alerting.dispatcher import Dispatcher
from detector.alerting.grouping import resume_alerting
from detector.config import Config
from detector.incidents.rulebook import Rulebook
from detector.receivers.base import SEND_TIMEOUT
from detector.receivers.factory import build_receiver
from detector.service.ingest import Ingest
from detector.service.metrics import Metrics
from detector.service.runtime import Runtime
from detector.service.scheduler import (
    run_retention,
    run_rule_refresh,
    run_scheduler,
    run_stale_folds,
    tick,
)
from detector.service.web.app import build_app
from detector.sources.factory import build_source
from detector.store import positions
from detector.store.database import Store, StoreError, lock
from detector.util.errors import UserError

DRAIN_SECONDS = SEND_TIMEOUT + 2

Task = Coroutine[Any, Any, None]
Companion = Callable[[Runtime, str], Task]

log = structlog.get_logger()


async def serve(config: Config, companion: Companion | None = None) -> None:
    """Runs until SIGTERM or SIGINT. If any task dies, the rest are cancelled and this raises.

    `companion` is run beside the service with its URL, and stops it by returning.
    """
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    rulebook = Rulebook(config.load_rules())
    with Store(config.store) as store:
        store.claim_for_service()
        await asyncio.to_thread(store.migrate)
        await store.write(_prepare, config, rulebook, store.file is not None)
        metrics = Metrics(config, rulebook.rules)
        runtime = Runtime(config, store, rulebook, metrics)
        async with _listening(runtime) as url, aiohttp.ClientSession(trust_env=True) as session:
            log.info("started", url=url, store=store.name, rules=len(rulebook.rules))
            await _run_tasks(runtime, session, stop, companion and companion(runtime, url))
    log.info("stopped")


async def _run_tasks(
    runtime: Runtime, session: aiohttp.ClientSession, stop: asyncio.Event, companion: Task | None
) -> None:
    config, outcomes = runtime.config, runtime.metrics.notifications
    dispatchers = [
        Dispatcher(config, runtime.store, each, build_receiver(each, session), outcomes)
        for each in config.receivers
    ]
    sources = {each.name: build_source(each) for each in config.sources}
    draining = asyncio.Event()
    async with asyncio.TaskGroup() as group:
        sending = [group.create_task(dispatcher.run(draining)) for dispatcher in dispatchers]
        work = [Ingest(runtime, name).keep_reading(source) for name, source in sources.items()]
        work += [
            run_scheduler(runtime, [dispatcher.wakeup for dispatcher in dispatchers]),
            run_stale_folds(runtime),
            run_retention(runtime),
            run_rule_refresh(runtime),
        ]
        if config.iam:
            from detector.service.live_iam import LiveIam

            work.append(LiveIam(runtime, config.iam).run())
        working = [group.create_task(each) for each in (*work, *filter(None, [companion]))]
        for task in working:
            task.add_done_callback(lambda _: stop.set())
        await stop.wait()

        log.info("draining")
        await _cancel(working)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(DRAIN_SECONDS):
                with contextlib.suppress(StoreError):  # A send in flight must still finish.
                    await runtime.store.write(positions.end_leases, runtime.replica)
                    await tick(runtime)
                draining.set()
                await asyncio.wait(sending)
        await _cancel(sending)


def _prepare(connection: Connection, config: Config, rulebook: Rulebook, alone: bool) -> None:
    lock(connection, "alerts")
    for source in sorted(each.name for each in config.sources):
        positions.assume_behind(connection, source)
    if alone:
        positions.end_leases(connection)
    resume_alerting(connection, config, time.time(), alone=alone)
    rulebook.register(connection)


@contextlib.asynccontextmanager
async def _listening(runtime: Runtime) -> AsyncIterator[str]:
    runner = web.AppRunner(build_app(runtime), access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        host, port = runtime.config.address
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            raise UserError(f"listen: {runtime.config.listen}: {error.strerror}") from None
        yield f"http://{f'[{host}]' if ':' in host else host}:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


async def _cancel(tasks: Iterable[asyncio.Task[None]]) -> None:
    """Client libraries have been known to swallow a cancellation, so it is repeated."""
    pending = set(tasks)
    while pending:
        for task in pending:
            task.cancel()
        _, pending = await asyncio.wait(pending, timeout=5)
