"""Keeps the directory of accounts current. Replicas share each read through the store."""

import asyncio
import contextlib
import time
from typing import NoReturn

import structlog

from detector.accounts import Member, OrganizationSettings
from detector.alerting.grouping import route_again
from detector.service.runtime import Runtime
from detector.sources.organization import read_members
from detector.store.accounts import accounts_seen, list_members, members_read_at, save_members
from detector.store.database import StoreError
from detector.util.backoff import backoff
from detector.util.durations import MINUTE
from detector.util.errors import describe_error

POLL_SECONDS = 5
_LONGEST_RETRY = 5 * MINUTE

log = structlog.get_logger()


class OrganizationSync:
    def __init__(self, runtime: Runtime, settings: OrganizationSettings) -> None:
        self._runtime, self._settings = runtime, settings
        self._store = runtime.store
        self._members: list[Member] = []
        self._read_at = 0.0
        self._looked_for: set[str] = set()
        self._failures, self._retry_at = 0, 0.0

    async def run(self) -> NoReturn:
        while True:
            with contextlib.suppress(StoreError):  # The scheduler logs the outage.
                await self._load()
                if time.monotonic() >= self._retry_at:
                    await self._read_if_due()
            await asyncio.sleep(min(POLL_SECONDS, max(self._settings.refresh_every, 1)))

    async def _read_if_due(self) -> None:
        """Reads the organisation on schedule, and once early for each account that appears."""
        seen = await self._store.read(accounts_seen)
        new = set(filter(self._runtime.config.directory.is_unknown, seen)) - self._looked_for
        if not new and abs(self._runtime.now() - self._read_at) < self._settings.refresh_every:
            return
        reads = self._runtime.metrics.organization_reads
        try:
            members = await read_members(self._settings)
            await self._store.write(save_members, members, self._runtime.now())
        except Exception as error:
            self._failures += 1
            self._retry_at = time.monotonic() + backoff(self._failures, _LONGEST_RETRY)
            reads.labels("failed").inc()
            log.warning("cannot read the organization; retrying", error=describe_error(error))
            return
        self._failures = 0
        self._looked_for |= new
        await self._load()
        reads.labels("ok").inc()

    async def _load(self) -> None:
        if (read_at := await self._store.read(members_read_at)) == self._read_at:
            return
        if (members := await self._store.read(list_members)) != self._members:
            self._runtime.config.directory.learn(members)
            self._runtime.accounts_changed.wake()
            await self._store.write(route_again, self._runtime.config)
            log.info("accounts updated", active=len(self._runtime.config.directory.active))
        self._members, self._read_at = members, read_at
