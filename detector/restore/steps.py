"""Goes through the calls of some incidents twice: to plan them, and to make those agreed to."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

from botocore.exceptions import BotoCoreError, ClientError, ParamValidationError
from msgspec import Struct, json
from msgspec.structs import replace

from detector.diagnosis.restore import RestoreCall
from detector.diagnosis.room import reversal_of
from detector.diagnosis.shell import is_account_id
from detector.restore.account import Access, Account, entered
from detector.restore.decision import Skip, decide
from detector.restore.incidents import ReportedIncident
from detector.restore.live_iam import LiveIam
from detector.sources.aws import advice, error_code
from detector.sources.iam import NoAccessError

Status = Literal["planned", "done", "skipped", "failed"]

_ACCOUNTS_AT_ONCE = 8
_FAILURES = (BotoCoreError, ClientError, NoAccessError, TimeoutError)
_ALREADY_THERE = ("AlreadyExists", "Duplicate")
# IAM can take some seconds to know of a role or a policy that was just created.
_WAITS_FOR_IAM = (1, 2, 4, 8)


class RestoreStep(Struct, frozen=True):
    incident: ReportedIncident
    call: RestoreCall
    status: Status
    reason: str
    removes: bool = False
    """It takes away something that is in place, to make room."""
    is_unrestored: bool = False

    @property
    def identity(self) -> bytes:
        call = self.call
        return json.encode([self.incident.account, call.region, call.call, call.parameters])

    def to_json(self) -> dict[str, Any]:
        return {
            "incident": self.incident.id,
            "account": self.incident.account,
            "region": self.call.region,
            "subject": self.call.subject,
            "item": self.call.item,
            "call": self.call.call,
            "parameters": self.call.parameters,
            "removes": self.removes,
            "status": self.status,
            "reason": self.reason,
        }


Progress = Callable[[RestoreStep], None]


def plan(incidents: Sequence[ReportedIncident], access: Access) -> list[RestoreStep]:
    """Reads the live state, and changes nothing."""
    return asyncio.run(_in_every_account(incidents, access, None, lambda _: None))


def carry_out(
    incidents: Sequence[ReportedIncident],
    access: Access,
    agreed: Iterable[RestoreStep],
    progress: Progress,
) -> list[RestoreStep]:
    """Reads the live state again, since the plan may have waited, and makes no call outside it."""
    identities = {each.identity for each in agreed}
    return asyncio.run(_in_every_account(incidents, access, identities, progress))


async def _in_every_account(
    incidents: Sequence[ReportedIncident],
    access: Access,
    agreed: set[bytes] | None,
    progress: Progress,
) -> list[RestoreStep]:
    """The steps in the order of `incidents`. One account's calls are made one after another."""
    steps: dict[str, list[RestoreStep]] = {each.id: [] for each in incidents}
    by_account = defaultdict(list)
    for incident in incidents:
        if incident.restore.calls:
            by_account[incident.account].append(incident)
    at_once = asyncio.Semaphore(_ACCOUNTS_AT_ONCE)

    def report(step: RestoreStep) -> None:
        steps[step.incident.id].append(step)
        progress(step)

    async def in_account(account_id: str | None, own: list[ReportedIncident]) -> None:
        try:
            if account_id is None or not is_account_id(account_id):
                raise NoAccessError("the events do not name the account; use the printed command")
            async with at_once, entered(account_id, access) as account:
                worker = _Worker(account, agreed, report)
                for incident in own:
                    await worker.restore(incident)
        except _FAILURES as error:
            for incident in own:
                for call in incident.restore.calls:
                    report(_failed(incident, call, error, "sts:AssumeRole"))

    await asyncio.gather(*(in_account(*each) for each in by_account.items()))
    return [step for each in steps.values() for step in each]


class _Worker:
    """Plans the calls of one account if `agreed` is None, and else makes them."""

    def __init__(self, account: Account, agreed: set[bytes] | None, report: Progress) -> None:
        self._account, self._agreed, self._report = account, agreed, report
        self._iam = LiveIam(account)
        self._has_created = False

    async def restore(self, incident: ReportedIncident) -> None:
        for call in incident.restore.calls:
            try:
                decision = await decide(self._account, self._iam, call, incident.restore.calls)
            except _FAILURES as error:
                self._report(_failed(incident, call, error, "reading it first"))
                continue
            if isinstance(decision, Skip):
                self._skip(incident, call, *decision)
                continue
            removals = [
                RestoreStep(incident, e, "planned", e.note, True) for e in decision.removals
            ]
            steps = [*removals, RestoreStep(incident, call, "planned", call.note)]
            if self._agreed is None:
                for step in steps:
                    self._iam.note(step.call, puts=not step.removes)
                    self._report(step)
            elif all(each.identity in self._agreed for each in steps):
                await self._make_all(steps)
            else:
                why = "It needs a removal" if removals else "It is a call"
                self._skip(incident, call, f"{why} that was not agreed to.", is_unrestored=True)

    def _skip(
        self, incident: ReportedIncident, call: RestoreCall, reason: str, is_unrestored: bool
    ) -> None:
        self._report(RestoreStep(incident, call, "skipped", reason, is_unrestored=is_unrestored))

    async def _make_all(self, steps: list[RestoreStep]) -> None:
        """The removals, then the call. If one fails, what was removed for it is put back."""
        removed = []
        for step in steps:
            made = await self._make(step)
            if made.status == "done":
                removed.append(step)
                continue
            if step.removes:
                self._skip(step.incident, steps[-1].call, "No room was made.", is_unrestored=True)
            for reversal in filter(None, (reversal_of(each.call) for each in removed)):
                await self._make(RestoreStep(step.incident, reversal, "planned", reversal.note))
            return

    async def _make(self, step: RestoreStep) -> RestoreStep:
        try:
            await self._call(step.call)
        except _FAILURES as error:
            if any(each in error_code(error) for each in _ALREADY_THERE):
                made = replace(step, status="skipped", reason=f"AWS has it already: {error}")
            else:
                failed = _failed(step.incident, step.call, error, step.call.call or "")
                made = replace(failed, removes=step.removes)
        else:
            self._iam.note(step.call, puts=not step.removes)
            self._has_created |= step.call.creates
            made = replace(step, status="done")
        self._report(made)
        return made

    async def _call(self, call: RestoreCall) -> None:
        for wait in (*(_WAITS_FOR_IAM if self._has_created else ()), None):
            try:
                await self._account.call(call.call or "", call.parameters, call.region)
                return
            except ClientError as error:
                if wait is None or error_code(error) != "NoSuchEntity":
                    raise
                await asyncio.sleep(wait)


def _failed(
    incident: ReportedIncident, call: RestoreCall, error: Exception, permission: str
) -> RestoreStep:
    is_own_text = isinstance(error, ParamValidationError)
    reason = " ".join(str(error).split()) if is_own_text else advice(error, permission)
    return RestoreStep(incident, call, "failed", f"{reason[:1].upper()}{reason[1:]}", False, True)
