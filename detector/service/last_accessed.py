"""Reads each role's last-accessed report once a day, slowly, and stores it as usage.

The store says when each report was read. So a restart goes on where the last run stopped, and
replicas share the work: each takes the roles in an order of its own, and skips what another read.
"""

import asyncio
import random
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import NoReturn

import structlog

from detector.access.last_accessed import report_read_at, report_usage
from detector.access.observed import Observed
from detector.cloudtrail.subjects import SubjectKey
from detector.incidents.append import append_entries
from detector.service.runtime import Runtime
from detector.sources.aws import Client, advice, error_code, is_not_found
from detector.sources.iam import ASSUME_PERMISSIONS
from detector.sources.last_accessed import PERMISSIONS, read_report
from detector.store.ledger import StoredLedger
from detector.util.deadline import deadline
from detector.util.durations import DAY, HOUR, MINUTE
from detector.util.wakeup import Wakeup

LOOK_EVERY = HOUR
# IAM's rate limits are those of one account.
_ACCOUNTS_AT_ONCE = 8
# Together these stay well within the hour that an assumed role's session lasts.
_LONGEST_TURN, _LONGEST_REPORT = 10 * MINUTE, 5 * MINUTE
# One role can be out of reach by itself, as under an SCP. So many in a row mean that all are.
_MOST_FAILURES_IN_A_ROW = 3
_GIVE_WAY_SECONDS = 1

log = structlog.get_logger()


@dataclass(slots=True)
class Role:
    key: SubjectKey
    arn: str
    due_at: float = 0
    """A time before which its report is known not to be due. It spares reads of the store."""


@dataclass(slots=True)
class _Pass:
    """One attempt to read all the reports that are due in an account."""

    account: str
    due: list[Role] = field(default_factory=list)
    failures_in_a_row: int = 0
    has_failed: bool = False

    @property
    def is_over(self) -> bool:
        return not self.due or self.failures_in_a_row >= _MOST_FAILURES_IN_A_ROW


def roles_to_read(account: str, found: Iterable[Observed]) -> list[Role]:
    """The roles in a page of a snapshot, less the service-linked ones, whose policies are AWS's."""
    return [
        Role(SubjectKey.of(account, holder.subject), holder.arn)
        for holder in found
        if holder.subject.startswith("role/") and ":role/aws-service-role/" not in holder.arn
    ]


class LastAccessedReader:
    def __init__(
        self,
        runtime: Runtime,
        connect: Callable[[str], AbstractAsyncContextManager[Client]],
        is_busy: Callable[[str], bool],
    ) -> None:
        """`is_busy` says whether an account's IAM is being read for something more urgent."""
        self._runtime, self._connect, self._is_busy = runtime, connect, is_busy
        self._roles: dict[str, list[Role]] = {}
        self._wakeup = Wakeup()
        self._turns = asyncio.Semaphore(_ACCOUNTS_AT_ONCE)
        self._logged: defaultdict[str, set[str]] = defaultdict(set)
        """By account, the error codes that have been logged since its last pass without any."""

    def follow(self, roles: dict[str, list[Role]]) -> None:
        """Takes the roles of each account, in place of those that it had."""
        if roles != self._roles:
            self._roles = roles
            self._wakeup.wake()

    async def run(self) -> NoReturn:
        while True:
            await self._wakeup.pause(LOOK_EVERY)
            async with asyncio.TaskGroup() as group:
                for account, roles in self._roles.items():
                    group.create_task(self._read_account(account, roles))

    async def _read_account(self, account: str, roles: list[Role]) -> None:
        work = _Pass(account)
        try:
            async with self._turns:  # Or every account would be in the queue for the store at once.
                work.due = [role for role in roles if await self._is_due(role)]
            random.shuffle(work.due)
            while not work.is_over:
                async with self._turns, self._connect(account) as client:
                    await self._take_turn(client, work)
        except Exception as error:
            self._failed(work, None, error)
        if not work.has_failed:
            self._logged.pop(account, None)

    async def _take_turn(self, client: Client, work: _Pass) -> None:
        """Reads one report at a time, until it is another account's turn."""
        ends_at = time.monotonic() + _LONGEST_TURN
        while not work.is_over and time.monotonic() < ends_at:
            if self._is_busy(work.account):
                await asyncio.sleep(_GIVE_WAY_SECONDS)
            elif await self._is_due(role := work.due.pop()):
                try:
                    await self._read(client, role)
                    work.failures_in_a_row = 0
                except Exception as error:
                    if not is_not_found(error):  # The role may have gone since the snapshot.
                        self._failed(work, role, error)

    async def _is_due(self, role: Role) -> bool:
        now = int(self._runtime.now())
        if now >= role.due_at:
            read_at = await self._runtime.store.read(
                lambda connection: report_read_at(StoredLedger(connection), role.key, now)
            )
            role.due_at = 0 if read_at is None else read_at + DAY
        return now >= role.due_at

    async def _read(self, client: Client, role: Role) -> None:
        runtime, read_at = self._runtime, int(self._runtime.now())
        async with deadline(_LONGEST_REPORT, "IAM"):
            tried_at = await read_report(client, role.arn)
        usage = report_usage(role.key, role.arn, tried_at, read_at)
        appended = await runtime.store.write(
            append_entries, [], runtime.rulebook, runtime.now(), usage=usage
        )
        runtime.appended(appended)
        runtime.metrics.last_accessed_reads.labels("ok").inc()

    def _failed(self, work: _Pass, role: Role | None, error: Exception) -> None:
        work.has_failed = True
        work.failures_in_a_row += 1
        self._runtime.metrics.last_accessed_reads.labels("failed").inc()
        if (code := error_code(error)) not in self._logged[work.account]:
            self._logged[work.account].add(code)
            log.warning(
                "cannot read last-accessed reports; retrying hourly",
                account=work.account,
                role=role and role.arn,
                error=advice(error, PERMISSIONS if role else ASSUME_PERMISSIONS),
            )
