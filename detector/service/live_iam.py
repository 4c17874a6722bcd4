"""Takes IAM snapshots: daily of everything, and often of subjects with an open incident.

They supply documents from before the service began, and repairs whose event never arrived.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Iterator
from typing import NoReturn

import structlog

from detector.cloudtrail.call import Call
from detector.cloudtrail.event import Event
from detector.cloudtrail.subjects import PRINCIPAL_KINDS, subject_key
from detector.config import IamSettings
from detector.correlation.incident import Incident
from detector.incidents.append import append_entries
from detector.policy.documents import document_size
from detector.rules.entry import Entry, EventRole, RuleMatch, TimelineEntry, TimelineKey
from detector.service.runtime import Runtime
from detector.sources import iam
from detector.sources.aws import Client
from detector.store.incidents import Filter, list_incidents
from detector.util.durations import DAY, MINUTE
from detector.util.errors import describe_error

# IAM is eventually consistent. A snapshot is dated this much before it began, so a stale answer
# sorts before the removal that it has missed, and cannot pass for the repair.
STALENESS = 10
RETRY_SNAPSHOT_AFTER = 15 * MINUTE

log = structlog.get_logger()


class LiveIam:
    def __init__(self, runtime: Runtime, settings: IamSettings) -> None:
        self._runtime, self._settings = runtime, settings
        self._own: iam.Identity | None = None

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._keep_snapshots())
            group.create_task(self._keep_rechecking())

    async def _keep_snapshots(self) -> NoReturn:
        taken_at: dict[str, float] = {}
        while True:
            accounts = set(self._settings.accounts)
            with self._counted(None):
                own = (await self._identity()).account
                accounts = accounts or {
                    own,
                    *(self._runtime.config.accounts if self._settings.role else ()),
                }
            for account in sorted(accounts):
                if time.time() - taken_at.get(account, 0) >= DAY:
                    with self._counted(account):
                        await self._snapshot(account)
                        taken_at[account] = time.time()
            await asyncio.sleep(RETRY_SNAPSHOT_AFTER)

    async def _snapshot(self, account: str) -> None:
        async with self._client(account) as client:
            dated = int(time.time()) - STALENESS
            async for page in iam.all_principals(client):
                await self._append(
                    [self._snapshot_entry(account, each, dated) for each in page if each.inline]
                )

    async def _keep_rechecking(self) -> NoReturn:
        while True:
            by_account: dict[str, dict[str, list[Incident]]] = {}
            with self._counted(None):
                found = await self._runtime.store.read(list_incidents, Filter("open"))
                for incident in filter(self._can_be_rechecked, found):
                    subjects = by_account.setdefault(incident.account or "", {})
                    subjects.setdefault(subject_key(incident.subject), []).append(incident)
            for account, subjects in by_account.items():
                with self._counted(account):
                    async with self._client(account) as client:
                        for incidents in subjects.values():
                            with self._counted(account):
                                await self._recheck(client, account, incidents)
            await asyncio.sleep(max(self._settings.recheck_every, 1))

    def _can_be_rechecked(self, incident: Incident) -> bool:
        accounts = self._settings.accounts
        in_scope = incident.account in accounts if accounts else incident.account is not None
        is_principal = incident.subject.startswith(PRINCIPAL_KINDS)
        return in_scope and is_principal and bool(incident.missing or incident.size_in_place)

    async def _recheck(self, client: Client, account: str, incidents: list[Incident]) -> None:
        """Appends a snapshot only if it has news: one every 30 seconds would pile up."""
        subject, dated = incidents[0].subject, int(time.time()) - STALENESS
        if dated <= max(map(_opened_at, incidents)):
            return  # Sorted before the evidence, it would disprove the incident, not end it.
        policies = await iam.principal_policies(client, subject)
        if policies is None:
            await self._append([self._deletion_entry(account, subject, dated)])
        elif any(_is_news(policies, incident) for incident in incidents):
            await self._append([self._snapshot_entry(account, policies, dated)])

    def _snapshot_entry(
        self, account: str, policies: iam.PrincipalPolicies, dated: int
    ) -> TimelineEntry:
        """An entry that shows each rule the policies that it would have seen applied."""
        kind = policies.subject.partition("/")[0].title()
        held: dict[str, list[str]] = {}
        for action, parameter, names in (
            (f"Put{kind}Policy", "policyName", list(policies.inline)),
            (f"Attach{kind}Policy", "policyArn", policies.attached),
        ):
            for match in self._matches(
                action, policies.subject, {parameter: "any"}, EventRole.APPLY
            ):
                held.setdefault(match.rule, []).extend(names)
        matches = tuple(
            RuleMatch(rule, EventRole.SNAPSHOT, None, tuple(names)) for rule, names in held.items()
        )
        entry = Entry(policies.subject, _event(dated), matches, documents=policies.inline)
        return TimelineKey.of(account, policies.subject), entry

    def _deletion_entry(self, account: str, subject: str, dated: int) -> TimelineEntry:
        action = f"Delete{subject.partition('/')[0].title()}"
        matches = tuple(self._matches(action, subject, {}, EventRole.DESTROY))
        return TimelineKey.of(account, subject), Entry(subject, _event(dated), matches)

    def _matches(
        self, action: str, subject: str, request: dict[str, str], part: EventRole
    ) -> list[RuleMatch]:
        kind, _, name = subject.partition("/")
        record = {
            "eventSource": "iam.amazonaws.com",
            "eventName": action,
            "requestParameters": {f"{kind}Name": name, **request},
        }
        entries = self._runtime.rulebook.selector.select(Call(record, "", 0, None))
        return [match for _, entry in entries for match in entry.matches if match.role is part]

    async def _append(self, entries: list[TimelineEntry]) -> None:
        runtime = self._runtime
        appended = await runtime.store.write(append_entries, entries, runtime.rulebook, time.time())
        runtime.committed(appended.changes)

    async def _identity(self) -> iam.Identity:
        self._own = self._own or await iam.own_identity()
        return self._own

    @contextlib.asynccontextmanager
    async def _client(self, account: str) -> AsyncIterator[Client]:
        own, settings = await self._identity(), self._settings
        async with iam.iam_in(account, own, settings.role, settings.external_id) as client:
            yield client
        self._runtime.metrics.iam_looks.labels("ok").inc()

    @contextlib.contextmanager
    def _counted(self, account: str | None) -> Iterator[None]:
        """Counts and logs a failure, which changes nothing else."""
        try:
            yield
        except Exception as error:
            self._runtime.metrics.iam_looks.labels("failed").inc()
            log.warning("cannot look at IAM", account=account, error=describe_error(error))


def _opened_at(incident: Incident) -> int:
    evidence = (each.event.time for each in incident.events if each.kind != "removed")
    return max(incident.visible_from, min(evidence, default=incident.started_at))


def _is_news(policies: iam.PrincipalPolicies, incident: Incident) -> bool:
    if not incident.missing:  # It is about size.
        return sum(map(document_size, policies.inline.values())) != incident.size_in_place
    found = {name.lower() for name in (*policies.inline, *policies.attached)}
    return any(name.lower() in found for name in (*incident.missing, *incident.awaited))


def _event(dated: int) -> Event:
    return Event(f"look:{dated}", dated, "detector:LookAtIam")
