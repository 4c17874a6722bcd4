"""Takes IAM snapshots: daily of everything, and often of subjects with an open incident.

They supply grants from before the service began, and repairs whose event never arrived. The
roles that they find have their last-accessed reports read, while nothing else is asking IAM.
"""

import asyncio
import contextlib
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import NoReturn, TypeVar

import structlog
from sqlalchemy import Connection

from detector.access.grants import GrantKind
from detector.access.ledger import EXISTENCE, FOREVER
from detector.access.observed import Observed
from detector.cloudtrail.arn import Arn
from detector.cloudtrail.subjects import PRINCIPAL_KINDS, SubjectKey
from detector.config import IamSettings
from detector.correlation.incident import Incident
from detector.correlation.signs.undone import DECIDED_WITHIN
from detector.incidents.append import Appended, append_entries
from detector.incidents.iam_snapshots import deletion_entry, snapshot_entries, with_items
from detector.policy.documents import document_size
from detector.service.last_accessed import LastAccessedReader, Role, roles_to_read
from detector.service.runtime import Runtime
from detector.sources import iam
from detector.sources.aws import Client, patiently
from detector.store.incidents import Filter, list_incidents
from detector.store.ledger import StoredLedger, recent_ties
from detector.util.backoff import backoff
from detector.util.deadline import deadline
from detector.util.durations import DAY, MINUTE
from detector.util.errors import describe_error

# How long IAM's answers may trail a change.
STALENESS = 10
_FIRST_RETRY, _LONGEST_RETRY = 2, 15 * MINUTE
# After so many failures on one page, a snapshot starts again: IAM's marker may have expired.
_MOST_TRIES_OF_A_PAGE = 8
# For one page of a snapshot, or all the calls about one subject.
LONGEST_READ = 2 * MINUTE
# Of a lost group or policy, so many holders are read at each check.
_MOST_HOLDERS_READ = 20
_MANAGED = (GrantKind.ATTACHMENT, GrantKind.BOUNDARY)

T = TypeVar("T")

log = structlog.get_logger()


@dataclass(slots=True)
class _Snapshot:
    """An account's next snapshot: when it is due, and how far it has got."""

    due_at: float = 0
    cursor: iam.SnapshotCursor = field(default_factory=iam.SnapshotCursor)
    roles: list[Role] = field(default_factory=list)
    failures: int = 0
    """Since the last page that was saved."""

    def put_off(self) -> None:
        self.failures += 1
        self.due_at = time.monotonic() + backoff(self.failures, _LONGEST_RETRY, _FIRST_RETRY)
        if self.failures >= _MOST_TRIES_OF_A_PAGE:
            self.cursor, self.roles = iam.SnapshotCursor(), []


class LiveIam:
    def __init__(self, runtime: Runtime, settings: IamSettings) -> None:
        self._runtime, self._settings = runtime, settings
        self._own: Arn | None = None
        self._ties: set[tuple[SubjectKey, int]] = set()
        """The subjects with a put and a removal in one second, and that second."""
        self._decided: set[tuple[SubjectKey, int]] = set()
        self._looks: Counter[str] = Counter()
        """By account, the snapshots and re-checks that are under way."""
        self._reports = LastAccessedReader(
            runtime, self._connect, is_busy=lambda account: self._looks[account] > 0
        )

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._keep_snapshots())
            group.create_task(self._keep_rechecking())
            if self._runtime.config.usage:
                group.create_task(self._reports.run())

    async def _keep_snapshots(self) -> NoReturn:
        """Takes each account's daily snapshot. One that fails goes on later, from its page."""
        for failures in count(1):
            with self._counted(None):
                own = (await self._identity()).account
                break
            await asyncio.sleep(backoff(failures, _LONGEST_RETRY, _FIRST_RETRY))
        snapshots: defaultdict[str, _Snapshot] = defaultdict(_Snapshot)
        roles: dict[str, list[Role]] = {}
        while True:
            accounts = self._settings.accounts_to_read(own, self._runtime.config.directory)
            for account in accounts:
                if (snapshot := snapshots[account]).due_at <= time.monotonic():
                    with self._counted(account, on_failure=snapshot.put_off):
                        await self._complete(account, snapshot)
                        roles[account] = snapshot.roles
                        snapshots[account] = _Snapshot(due_at=time.monotonic() + DAY)
            self._reports.follow({key: roles[key] for key in accounts if key in roles})
            due_at = min(snapshots[account].due_at for account in accounts)
            await self._runtime.accounts_changed.pause(due_at - time.monotonic())

    async def _complete(self, account: str, snapshot: _Snapshot) -> None:
        """Reads and saves the pages that the snapshot still lacks."""
        async with self._look(account) as client:

            async def read_page() -> tuple[int, list[Observed], iam.SnapshotCursor]:
                return self._dated(), *await _in_time(iam.read_page(client, snapshot.cursor))

            while snapshot.cursor.filters:
                dated, page, cursor = await patiently(read_page)
                await self._append(account, page, dated, _is_sized_or_used)
                snapshot.cursor, snapshot.failures = cursor, 0
                snapshot.roles += roles_to_read(account, page)

    async def _keep_rechecking(self) -> NoReturn:
        while True:
            due: dict[str, dict[str, list[Incident]]] = {}
            with self._counted(None):
                due = await self._due()
            for account, subjects in due.items():
                with self._counted(account):
                    async with self._look(account) as client:
                        for subject, incidents in subjects.items():
                            with self._counted(account):
                                await _in_time(self._recheck(client, account, subject, incidents))
                                key = SubjectKey.of(account, subject)
                                self._decided |= {tie for tie in self._ties if tie[0] == key}
            await asyncio.sleep(max(self._settings.recheck_every, 1))

    async def _due(self) -> dict[str, dict[str, list[Incident]]]:
        """By account, the subjects to read, with their open incidents."""
        store, dated = self._runtime.store, self._dated()
        # Only IAM can say whether a put or a removal of the same second came last.
        recent = await store.read(recent_ties, dated - DECIDED_WITHIN)
        ties = {(key, second) for key, second in recent if second < dated}
        due: dict[SubjectKey, list[Incident]] = {key: [] for key, _ in ties - self._decided}
        self._ties, self._decided = ties, self._decided & ties
        for incident in await store.read(list_incidents, Filter("open")):
            # Sorted before the evidence, a snapshot would disprove the incident, not end it.
            if (incident.missing or incident.size_in_place) and dated > _opened_at(incident):
                due.setdefault(incident.timeline, []).append(incident)
                for holder in _holders_of(incident):
                    due.setdefault(SubjectKey.of(incident.account, holder), [])
        by_account: dict[str, dict[str, list[Incident]]] = defaultdict(dict)
        for (account, subject, _), incidents in due.items():
            in_scope = not self._settings.accounts or account in self._settings.accounts
            is_readable = subject.startswith(PRINCIPAL_KINDS) or (
                incidents and subject.startswith("policy/")
            )
            if account and in_scope and is_readable:
                by_account[account][incidents[0].subject if incidents else subject] = incidents
        return by_account

    async def _recheck(
        self, client: Client, account: str, subject: str, incidents: list[Incident]
    ) -> None:
        """Reads one subject again, and the managed policies that could end its incidents."""
        dated = self._dated()
        losses = [
            loss for incident in incidents for loss in incident.losses.values() if not loss.back
        ]
        arns = {loss.removal.policy_arn for loss in losses if loss.removal.policy_arn}
        if not subject.startswith("policy/"):
            if (principal := await iam.read_principal(client, subject)) is None:
                await self._append_deletion(account, subject, dated)
                return
            is_news = any(_is_news(principal, incident) for incident in incidents)
            await self._append(account, [principal], dated, lambda _: is_news)
            arns = {grant.name for grant in principal.grants if losses and grant.kind in _MANAGED}
        policies = [await iam.read_policy(client, arn) for arn in sorted(arns)]
        await self._append(account, list(filter(None, policies)), dated, lambda _: False)

    async def _append(
        self, account: str, found: list[Observed], dated: int, matters: Callable[[Observed], bool]
    ) -> None:
        """Appends what the ledger lacks, or `matters` to a rule. The rest would only pile up."""
        rulebook, clock = self._runtime.rulebook, self._runtime.now()

        def append(connection: Connection) -> Appended:
            ledger, entries = StoredLedger(connection), []
            ledger.prefetch([SubjectKey.of(account, holder.subject) for holder in found], dated)
            for holder in found:
                (key, held), *gone = snapshot_entries(ledger, account, holder, dated, int(clock))
                if holder.subject.startswith(PRINCIPAL_KINDS) and matters(holder):
                    entries.append((key, with_items(held, holder, rulebook.selector)))
                elif held.grants:
                    entries.append((key, held))
                entries += gone
            return append_entries(connection, entries, rulebook, clock)

        self._runtime.appended(await self._runtime.store.write(append))

    async def _append_deletion(self, account: str, subject: str, dated: int) -> None:
        rulebook, clock = self._runtime.rulebook, self._runtime.now()
        key, entry = deletion_entry(account, subject, dated, rulebook.selector)

        def append(connection: Connection) -> Appended:
            # A deletion that the ledger knows of may be waiting for its successor.
            known = StoredLedger(connection).slots(key, FOREVER).get(EXISTENCE)
            is_known = known is not None and (not known.grant.puts or known.time >= dated)
            return append_entries(connection, [] if is_known else [(key, entry)], rulebook, clock)

        self._runtime.appended(await self._runtime.store.write(append))

    def _dated(self) -> int:
        """The time as of which an answer counts, if IAM is asked now."""
        return int(self._runtime.now()) - STALENESS

    async def _identity(self) -> Arn:
        self._own = self._own or await _in_time(iam.own_identity())
        return self._own

    @contextlib.asynccontextmanager
    async def _connect(self, account: str) -> AsyncIterator[Client]:
        own, settings = await self._identity(), self._settings
        opening = iam.iam_in(account, own, settings.role, settings.external_id)
        async with contextlib.AsyncExitStack() as stack:
            yield await _in_time(stack.enter_async_context(opening))

    @contextlib.asynccontextmanager
    async def _look(self, account: str) -> AsyncIterator[Client]:
        """A client for a snapshot or a re-check. No report is started while it is open."""
        self._looks[account] += 1
        try:
            async with self._connect(account) as client:
                yield client
        finally:
            self._looks[account] -= 1
        self._runtime.metrics.iam_looks.labels("ok").inc()

    @contextlib.contextmanager
    def _counted(
        self, account: str | None, on_failure: Callable[[], None] = lambda: None
    ) -> Iterator[None]:
        """Counts and logs a failure, and goes on."""
        try:
            yield
        except Exception as error:
            on_failure()
            self._runtime.metrics.iam_looks.labels("failed").inc()
            log.warning("cannot look at IAM", account=account, error=describe_error(error))


async def _in_time(work: Awaitable[T]) -> T:
    async with deadline(LONGEST_READ, "IAM"):
        return await work


def _is_sized_or_used(principal: Observed) -> bool:
    """Whether it has what rules read in a snapshot: inline policies, or the time of a last use."""
    return bool(principal.named(GrantKind.INLINE) or principal.last_used)


def _opened_at(incident: Incident) -> int:
    evidence = (listed.event.time for listed in incident.events if listed.kind != "removed")
    return max(incident.visible_from, min(evidence, default=incident.started_at))


def _holders_of(incident: Incident) -> list[str]:
    """The other principals whose grants can end the incident."""
    losses = (loss.access for loss in incident.losses.values() if not loss.back)
    names = {name for loss in losses if loss for name in (loss.holder, *loss.holders)}
    return sorted(names)[:_MOST_HOLDERS_READ]


def _is_news(principal: Observed, incident: Incident) -> bool:
    """Whether IAM's answer could change the incident."""
    inline = principal.named(GrantKind.INLINE)
    if not incident.missing:  # It is about size.
        return (
            sum(document_size(document or "") for document in inline.values())
            != incident.size_in_place
        )
    if principal.last_used and int(principal.last_used.timestamp()) != incident.last_used_at:
        return True
    found = {name.lower() for name in (*inline, *principal.named(GrantKind.ATTACHMENT))}
    standing = (loss for loss in incident.losses.values() if not loss.back)
    gone = (loss.name for loss in standing if not (loss.access and loss.access.narrowed))
    return any(name.lower() in found for name in (*gone, *incident.awaited))
