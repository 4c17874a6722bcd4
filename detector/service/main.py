"""Starts the service's tasks, and stops them in order."""

import asyncio
import contextlib
import gc
import os
import signal
import threading
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from typing import Any

import aiohttp
import structlog
from aiohttp import web

from detector.alerting.grouping import route_again
from detector.config import Config
from detector.incidents.rulebook import Rulebook
from detector.receivers.base import SEND_TIMEOUT
from detector.receivers.factory import build_receiver
from detector.service.catch_up import CatchUp
from detector.service.clock import Clock
from detector.service.dispatcher import Dispatcher
from detector.service.ingest import Ingest
from detector.service.metrics import Metrics
from detector.service.progress import Progress
from detector.service.runtime import Runtime
from detector.service.scheduler import Scheduler, run_retention, run_upkeep
from detector.service.web.app import build_app
from detector.sources.factory import build_source
from detector.store import positions
from detector.store.accounts import list_members
from detector.store.agenda import read_agenda
from detector.store.clock_steps import last_running_at
from detector.store.database import Store, StoreError, lock
from detector.store.deliveries import retry_at_once
from detector.util.errors import UserError

DRAIN_SECONDS = SEND_TIMEOUT + 2
# Within the 30 s that Kubernetes and ECS allow.
STOP_SECONDS = 25

Task = Coroutine[Any, Any, None]
Companion = Callable[[Runtime, str], Task]

log = structlog.get_logger()


async def serve(config: Config, companion: Companion | None = None) -> None:
    """Runs until SIGTERM or SIGINT. If any task dies, the rest are cancelled and this raises.

    `companion` is run beside the service with its URL, and stops it by returning.
    """
    stop = asyncio.Event()

    def on_signal() -> None:
        stop.set()
        _exit_within(STOP_SECONDS)  # The start may still be waiting for the store.

    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, on_signal)
    rulebook = Rulebook(config.load_rules())
    with Store(config.store) as store:
        store.claim_for_service()
        await asyncio.to_thread(store.migrate)
        runtime = await asyncio.to_thread(_prepare, config, store, rulebook)
        gc.freeze()  # What has been loaded stays, and need not be searched for cycles again.
        async with _listening(runtime) as url, aiohttp.ClientSession(trust_env=True) as session:
            log.info("started", url=url, store=store.name, rules=len(rulebook.rules))
            try:
                await _run_tasks(runtime, session, stop, companion and companion(runtime, url))
            except Exception:
                _exit_within(STOP_SECONDS)
                raise
    log.info("stopped")


async def _run_tasks(
    runtime: Runtime, session: aiohttp.ClientSession, stop: asyncio.Event, companion: Task | None
) -> None:
    config = runtime.config
    dispatchers = [
        Dispatcher(runtime, each, build_receiver(each, session)) for each in config.receivers
    ]
    sources = {each.name: build_source(each) for each in config.sources}
    scheduler = Scheduler(runtime, [dispatcher.wakeup for dispatcher in dispatchers])
    draining = asyncio.Event()
    async with asyncio.TaskGroup() as group:
        pulse = group.create_task(runtime.catch_up.watch_for_pauses())
        sending = [group.create_task(dispatcher.run(draining)) for dispatcher in dispatchers]
        work = [Ingest(runtime, name).keep_reading(source) for name, source in sources.items()]
        work += [
            scheduler.run(),
            run_retention(runtime),
            run_upkeep(runtime),
        ]
        if config.organization:
            from detector.service.organization import OrganizationSync

            work.append(OrganizationSync(runtime, config.organization).run())
        if config.iam:
            from detector.service.live_iam import LiveIam

            work.append(LiveIam(runtime, config.iam).run())
        working = [group.create_task(each) for each in (*work, *filter(None, [companion]))]
        for task in working:
            task.add_done_callback(lambda _: stop.set())
        await stop.wait()

        log.info("draining")
        _exit_within(STOP_SECONDS)
        await _cancel(working)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(DRAIN_SECONDS):
                with contextlib.suppress(StoreError):  # A send in flight must still finish.
                    await runtime.store.write(positions.end_leases, runtime.replica)
                    await scheduler.tick()
                draining.set()
                for dispatcher in dispatchers:
                    dispatcher.wakeup.wake()
                await asyncio.wait(sending)
        await _cancel([*sending, pulse])


def _prepare(config: Config, store: Store, rulebook: Rulebook) -> Runtime:
    alone = store.file is not None
    with store.transaction() as connection:
        lock(connection, "alerts")
        last_ran_at = last_running_at(connection)
        # If the store is ahead of the wall clock, that is a step like any other.
        clock = Clock(read_agenda(connection, ()).wall_offset, not_before=last_ran_at)
        if alone:
            positions.end_leases(connection)
        config.directory.learn(list_members(connection))
        retry_at_once(connection, end_leases=alone)
        route_again(connection, config)
        rulebook.register(connection)
    catch_up, progress = CatchUp(), Progress()
    catch_up.interrupted(since=time.monotonic() - (clock.now() - last_ran_at))
    store.on_interruption = catch_up.interrupted
    metrics = Metrics(config, rulebook.rules, clock, progress)
    return Runtime(config, store, rulebook, metrics, clock, catch_up, progress)


def _exit_within(seconds: float) -> None:
    """A thread that hangs on a disk cannot be cancelled. What is not committed is read again."""

    def give_up() -> None:
        log.error("something does not stop; exiting regardless", waited=seconds)
        os._exit(1)

    timer = threading.Timer(seconds, give_up)
    timer.daemon = True
    timer.start()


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
