"""Starts the service's tasks, and stops them in order."""

import asyncio
import contextlib
import gc
import os
import signal
import threading
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Iterator
from pathlib import Path
from typing import Any

import aiohttp
import structlog
from aiohttp import web

from detector.config import Config, load_config
from detector.incidents.rulebook import Rulebook
from detector.receivers.base import SEND_TIMEOUT
from detector.service.catch_up import CatchUp
from detector.service.clock import Clock
from detector.service.dispatchers import Dispatchers
from detector.service.ingest import Ingest
from detector.service.metrics import Metrics
from detector.service.progress import Progress
from detector.service.reload import ReadConfig, reconsider_alerts, reload_on_sighup
from detector.service.runtime import Runtime
from detector.service.scheduler import Scheduler, run_retention, run_upkeep
from detector.service.web.app import build_app
from detector.sources.factory import build_source
from detector.store import positions
from detector.store.accounts import list_members
from detector.store.agenda import read_agenda
from detector.store.clock_steps import last_running_at
from detector.store.database import Store, StoreError, lock
from detector.util.errors import UserError
from detector.util.logs import configure_logs, redact

DRAIN_SECONDS = SEND_TIMEOUT + 2
# Within the 30 s that Kubernetes and ECS allow.
STOP_SECONDS = 25

Task = Coroutine[Any, Any, object]
Companion = Callable[[Runtime, str], Task]

log = structlog.get_logger()


def run_service(config_file: Path) -> None:
    """Runs the service of a config file, with that file's secrets kept out of the log."""
    secrets: list[str] = []  # Of each config that was read, as an old one may still be quoted.

    def read_config() -> Config:
        config = load_config(config_file)
        secrets.extend(set(config.secrets()).difference(secrets))
        if not config.sources:
            problem = "sources: Expected at least one; nothing would be watched"
            raise UserError(f"{config_file}: {problem}")
        return config

    config = read_config()
    configure_logs(secrets)
    try:
        asyncio.run(serve(config, read_config=read_config))
    except UserError as error:
        raise UserError(redact(str(error), secrets)) from None
    except Exception:
        log.exception("a task died; exiting")
        raise SystemExit(1) from None


async def serve(
    config: Config, companion: Companion | None = None, read_config: ReadConfig | None = None
) -> None:
    """Runs until SIGTERM or SIGINT. If any task dies, the rest are cancelled and this raises.

    `companion` is run beside the service with its URL, and stops it by returning. With
    `read_config`, SIGHUP reloads.
    """
    loop, stop = asyncio.get_running_loop(), asyncio.Event()

    def on_signal() -> None:
        stop.set()
        _exit_within(STOP_SECONDS)  # The start may still be waiting for the store.

    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, on_signal)
    rulebook = Rulebook(config.load_rules())
    with Store(config.store) as store:
        store.claim_for_service()
        await asyncio.to_thread(store.migrate)
        runtime = await asyncio.to_thread(_prepare, config, store, rulebook)
        gc.freeze()  # What has been loaded stays, and need not be searched for cycles again.
        async with _listening(runtime) as url, aiohttp.ClientSession(trust_env=True) as session:
            log.info("started", url=url, store=store.name, rules=len(rulebook.rules))
            ends: list[Task] = [stop.wait()]
            if companion:
                ends.append(companion(runtime, url))
            try:
                await _run_tasks(runtime, session, read_config, ends)
            except Exception:
                _exit_within(STOP_SECONDS)
                raise
            if store.outdated:
                # A restart would be refused, so it stays to answer the probes.
                log.error("no longer reading or alerting", error=store.outdated)
                for source in config.sources:
                    runtime.metrics.source_up.labels(source.name).set(0)
                await stop.wait()
    log.info("stopped")


async def _run_tasks(
    runtime: Runtime,
    session: aiohttp.ClientSession,
    read_config: ReadConfig | None,
    ends: list[Task],
) -> None:
    """Runs until one of `ends` returns, or the scheduler finds the store in another format."""
    async with asyncio.TaskGroup() as group:
        pulse = group.create_task(runtime.catch_up.watch_for_pauses())
        dispatchers = Dispatchers(runtime, session, group)
        dispatchers.follow_config()
        scheduler = Scheduler(runtime, dispatchers.wake)
        work = [*ends, *_readers(runtime), scheduler.run()]
        work += [run_retention(runtime), run_upkeep(runtime)]
        if read_config:
            work.append(reload_on_sighup(runtime, dispatchers, read_config))
        working = [group.create_task(task) for task in work]
        await asyncio.wait(working, return_when=asyncio.FIRST_COMPLETED)

        if runtime.store.outdated:
            await _cancel(working)
        else:
            log.info("draining")
            _exit_within(STOP_SECONDS)
            await _cancel(working)
            await _drain(runtime, scheduler, dispatchers)
        await _cancel([*dispatchers.tasks, pulse])


def _readers(runtime: Runtime) -> Iterator[Task]:
    """The tasks that read the sources, AWS Organizations and live IAM."""
    config = runtime.config
    for source in config.sources:
        yield Ingest(runtime, source.name).keep_reading(build_source(source))
    if config.organization:
        from detector.service.organization import OrganizationSync

        yield OrganizationSync(runtime, config.organization).run()
    if config.iam:
        from detector.service.live_iam import LiveIam

        yield LiveIam(runtime, config.iam).run()


async def _drain(runtime: Runtime, scheduler: Scheduler, dispatchers: Dispatchers) -> None:
    """Hands the shards over, and sends what is due."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(DRAIN_SECONDS):
            with contextlib.suppress(StoreError):  # A send in flight must still finish.
                await runtime.store.write(positions.end_leases, runtime.replica)
                await scheduler.tick()
            await dispatchers.drain()


def _prepare(config: Config, store: Store, rulebook: Rulebook) -> Runtime:
    """Takes over from the store's last service, and returns what the tasks share."""
    alone = store.file is not None
    with store.transaction() as connection:
        lock(connection, "alerts")
        last_ran_at = last_running_at(connection)
        # If the store is ahead of the wall clock, that is a step like any other.
        clock = Clock(read_agenda(connection, ()).wall_offset, not_before=last_ran_at)
        if alone:
            positions.end_leases(connection)
        config.directory.learn(list_members(connection))
        reconsider_alerts(connection, config, clock.now(), end_leases=alone)
        rulebook.register(connection)
    catch_up, progress = CatchUp(), Progress()
    catch_up.interrupted(since=time.monotonic() - (clock.now() - last_ran_at))
    store.on_interruption = catch_up.interrupted
    metrics = Metrics(config, rulebook.rules, clock, progress)
    return Runtime(config, store, rulebook, metrics, clock, catch_up, progress)


def _exit_within(seconds: float) -> None:
    """Ends the process by then, since a thread that hangs on a disk cannot be cancelled."""

    def give_up() -> None:
        log.error("something does not stop; exiting regardless", waited=seconds)
        os._exit(1)  # What is not committed is read again.

    timer = threading.Timer(seconds, give_up)
    timer.daemon = True
    timer.start()


@contextlib.asynccontextmanager
async def _listening(runtime: Runtime) -> AsyncIterator[str]:
    """Serves the page and the API, and gives their URL."""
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


async def _cancel(tasks: Iterable[asyncio.Task[object]]) -> None:
    """Cancels the tasks until they end: client libraries have been known to swallow one."""
    pending = set(tasks)
    while pending:
        for task in pending:
            task.cancel()
        _, pending = await asyncio.wait(pending, timeout=5)
