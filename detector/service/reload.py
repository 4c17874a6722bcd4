"""Puts an edited config and edited rules in force, while the sources go on being read."""

import asyncio
import signal
from collections.abc import Callable
from itertools import count
from typing import NoReturn

import structlog
from msgspec.structs import replace
from sqlalchemy import Connection

from detector.alerting.grouping import route_again
from detector.config import Config
from detector.incidents.rulebook import Rulebook
from detector.service.dispatchers import Dispatchers
from detector.service.runtime import Runtime
from detector.store.alerts import review_waiting_now
from detector.store.database import StoreError
from detector.store.deliveries import retry_at_once
from detector.util.backoff import backoff
from detector.util.errors import UserError, describe_error

# These decide which sockets are open and which tasks run.
NEED_A_RESTART = ("listen", "store", "sources", "organization", "iam", "usage")
_LONGEST_PAUSE = 5

ReadConfig = Callable[[], Config]

log = structlog.get_logger()


async def reload_on_sighup(
    runtime: Runtime, dispatchers: Dispatchers, read_config: ReadConfig
) -> NoReturn:
    """Reloads at each SIGHUP. One during the start, or during a reload, is answered after it."""
    loop, asked = asyncio.get_running_loop(), asyncio.Event()
    # The loop's own handlers end with it, and SIGHUP would then kill a service that is stopping.
    signal.signal(signal.SIGHUP, lambda *_: loop.call_soon_threadsafe(asked.set))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])
    try:
        while True:
            await asked.wait()
            asked.clear()
            await _reload(runtime, dispatchers, read_config)
    finally:
        signal.signal(signal.SIGHUP, signal.SIG_IGN)


async def _reload(runtime: Runtime, dispatchers: Dispatchers, read_config: ReadConfig) -> None:
    try:
        written = await asyncio.to_thread(read_config)
        rulebook = await asyncio.to_thread(lambda: Rulebook(written.load_rules()))
        rulebook.outgoing = runtime.rulebook.versions.values()
        await runtime.store.write(rulebook.register)
    except Exception as error:  # No file may stop a service that is running.
        cause = str(error) if isinstance(error, UserError) else describe_error(error)
        runtime.metrics.reloaded.set(0)
        log.error("cannot reload; nothing has changed", error=cause)
        return

    kept = {key: getattr(runtime.config, key) for key in NEED_A_RESTART}
    config = replace(written, **kept)
    config.directory.learn(runtime.config.directory.members)
    runtime.config, runtime.rulebook = config, rulebook
    runtime.metrics.follow(config, rulebook.rules)
    runtime.accounts_changed.wake()
    dispatchers.follow_config()

    # Writes run in order, so this one follows all that were begun under the old config and rules.
    for failures in count(1):
        try:
            await runtime.store.write(reconsider_alerts, config, runtime.now())
            break
        except StoreError as error:
            log.error("cannot route the open alerts again; retrying", error=str(error))
            await asyncio.sleep(backoff(failures, _LONGEST_PAUSE))
    rulebook.outgoing = ()
    dispatchers.wake()

    runtime.metrics.reloaded.set(1)
    if waiting := [key for key, value in kept.items() if getattr(written, key) != value]:
        log.warning("these keys have changed, and need a restart", keys=waiting)
    log.info("reloaded", rules=len(rulebook.rules), receivers=len(config.receivers))


def reconsider_alerts(
    connection: Connection, config: Config, clock: float, *, end_leases: bool = False
) -> None:
    """Applies the config's routes, receivers and `hold` to what is open, failed or waiting."""
    route_again(connection, config)
    review_waiting_now(connection, clock)
    retry_at_once(connection, end_leases=end_leases)
