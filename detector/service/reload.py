"""Puts an edited config and edited rules in force, while the sources go on being read."""

import asyncio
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
from detector.store.database import StoreError
from detector.store.deliveries import retry_at_once
from detector.util.backoff import backoff
from detector.util.errors import UserError, describe_error

# These decide which sockets are open and which tasks run.
NEED_A_RESTART = ("listen", "store", "sources", "organization", "iam", "usage")
_LONGEST_PAUSE = 5

log = structlog.get_logger()


class Reloader:
    def __init__(self, read_config: Callable[[], Config]) -> None:
        self._read_config = read_config
        self._asked = asyncio.Event()

    def ask(self) -> None:
        """Asks for a reload. One that is under way is followed by another."""
        self._asked.set()

    async def run(self, runtime: Runtime, dispatchers: Dispatchers) -> NoReturn:
        while True:
            await self._asked.wait()
            self._asked.clear()
            try:
                config, rulebook = await self._prepare(runtime)
            except Exception as error:  # No file may stop a service that is running.
                cause = str(error) if isinstance(error, UserError) else describe_error(error)
                runtime.metrics.reloaded.set(0)
                log.error("cannot reload; nothing has changed", error=cause)
            else:
                await _switch(runtime, dispatchers, config, rulebook)

    async def _prepare(self, runtime: Runtime) -> tuple[Config, Rulebook]:
        """All of a reload that can fail. It changes nothing that the service does."""
        config = await asyncio.to_thread(self._read_config)
        rulebook = await asyncio.to_thread(lambda: Rulebook(config.load_rules()))
        rulebook.outgoing = runtime.rulebook.versions.values()
        await runtime.store.write(rulebook.register)
        return config, rulebook


async def _switch(
    runtime: Runtime, dispatchers: Dispatchers, written: Config, rulebook: Rulebook
) -> None:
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
            await runtime.store.write(reconsider_alerts, config)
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


def reconsider_alerts(connection: Connection, config: Config, *, end_leases: bool = False) -> None:
    """Has the open alerts routed by this config, and failed sends tried with its receivers."""
    route_again(connection, config)
    retry_at_once(connection, end_leases=end_leases)
