"""Goes through the calls of some incidents twice: to plan them, and to make those agreed to."""

import asyncio
import signal
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

from botocore.exceptions import BotoCoreError, ClientError, ParamValidationError
from msgspec import Struct, json

from detector.recovery.calls import RestoreCall
from detector.recovery.room import reversal_of
from detector.recovery.shell import is_account_id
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


_Work = list[tuple[ReportedIncident, RestoreCall]]


class RestoreStep(Struct, frozen=True):
    incident: ReportedIncident
    call: RestoreCall
    status: Status
    reason: str
    is_unrestored: bool = False

    def to_json(self) -> dict[str, Any]:
        return {
            "incident": self.incident.id,
            "account": self.incident.account,
            "region": self.call.region,
            "subject": self.call.subject,
            "item": self.call.item,
            "call": self.call.call,
            "parameters": self.call.parameters,
            "removes": self.call.removes,
            "status": self.status,
            "reason": self.reason,
        }


def plan(incidents: Sequence[ReportedIncident], access: Access) -> list[RestoreStep]:
    """Reads the live state, and changes nothing."""
    return asyncio.run(_Planning(incidents).run(access))


def carry_out(
    incidents: Sequence[ReportedIncident],
    access: Access,
    agreed: Iterable[RestoreStep],
    progress: Callable[[RestoreStep], None],
) -> list[RestoreStep]:
    """Reads the live state again, since the plan may have waited, and makes no call outside it."""
    return asyncio.run(_Execution(incidents, agreed, progress).run(access))


class _Pass(ABC):
    """One pass over the incidents. The calls of one account are taken one after another."""

    def __init__(self, incidents: Sequence[ReportedIncident]) -> None:
        self._incidents = incidents
        self._steps: dict[str, list[RestoreStep]] = {each.id: [] for each in incidents}
        self._at_once = asyncio.Semaphore(_ACCOUNTS_AT_ONCE)

    async def run(self, access: Access) -> list[RestoreStep]:
        """The steps, in the order of the incidents."""
        by_account: defaultdict[str | None, _Work] = defaultdict(list)
        for incident in self._incidents:
            by_account[incident.account] += [(incident, call) for call in incident.restore.calls]
        await asyncio.gather(*(self._in_account(*each, access) for each in by_account.items()))
        return [step for each in self._steps.values() for step in each]

    @abstractmethod
    async def proceed(
        self, account: Account, iam: LiveIam, incident: ReportedIncident, calls: list[RestoreCall]
    ) -> None:
        """Takes a call that is still wanted. It is the last of `calls`, after its removals."""

    def passes_over(self, incident: ReportedIncident, call: RestoreCall) -> Skip | None:
        return None

    def report(self, step: RestoreStep) -> None:
        self._steps[step.incident.id].append(step)

    async def _in_account(
        self,
        account_id: str | None,
        work: _Work,
        access: Access,
    ) -> None:
        if not work:
            return
        try:
            if account_id is None or not is_account_id(account_id):
                raise NoAccessError("the events do not name the account; use the printed command")
            async with self._at_once, entered(account_id, access) as account:
                iam = LiveIam(account)
                for incident, call in work:
                    await self._take(account, iam, incident, call)
        except _FAILURES as error:
            for incident, call in work:
                self.report(_failed(incident, call, error, "sts:AssumeRole"))

    async def _take(
        self, account: Account, iam: LiveIam, incident: ReportedIncident, call: RestoreCall
    ) -> None:
        try:
            decision = self.passes_over(incident, call) or await decide(
                account, iam, call, incident.restore.calls
            )
        except _FAILURES as error:
            self.report(_failed(incident, call, error, "reading it first"))
            return
        if isinstance(decision, Skip):
            self.report(RestoreStep(incident, call, "skipped", *decision))
        else:
            await self.proceed(account, iam, incident, [*decision.removals, call])


class _Planning(_Pass):
    def __init__(self, incidents: Sequence[ReportedIncident]) -> None:
        super().__init__(incidents)
        self._planned_for: dict[bytes, str] = {}

    def passes_over(self, incident: ReportedIncident, call: RestoreCall) -> Skip | None:
        subject = self._planned_for.get(_identity(incident, call))
        return Skip(f"The step for {subject} does this.") if subject else None

    async def proceed(
        self, account: Account, iam: LiveIam, incident: ReportedIncident, calls: list[RestoreCall]
    ) -> None:
        for call in calls:
            iam.note(call)
            self._planned_for[_identity(incident, call)] = incident.subject
            self.report(RestoreStep(incident, call, "planned", call.note))


class _Execution(_Pass):
    def __init__(
        self,
        incidents: Sequence[ReportedIncident],
        agreed: Iterable[RestoreStep],
        progress: Callable[[RestoreStep], None],
    ) -> None:
        super().__init__(incidents)
        self._agreed = {_identity(each.incident, each.call) for each in agreed}
        self._progress = progress
        self._created_in: set[str | None] = set()
        self._interrupted = asyncio.Event()

    async def run(self, access: Access) -> list[RestoreStep]:
        # Stopping between a removal and its put would leave a role worse off than before.
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, self._interrupted.set)
        return await super().run(access)

    def passes_over(self, incident: ReportedIncident, call: RestoreCall) -> Skip | None:
        return Skip("Interrupted.", is_unrestored=True) if self._interrupted.is_set() else None

    def report(self, step: RestoreStep) -> None:
        super().report(step)
        self._progress(step)

    async def proceed(
        self, account: Account, iam: LiveIam, incident: ReportedIncident, calls: list[RestoreCall]
    ) -> None:
        """If one call fails, what was removed for it is put back."""

        def give_up(reason: str) -> None:
            self.report(RestoreStep(incident, calls[-1], "skipped", reason, is_unrestored=True))

        if not all(_identity(incident, each) in self._agreed for each in calls):
            give_up(f"It {'needs a removal' if calls[1:] else 'is a call'} that was not agreed to.")
            return
        for index, call in enumerate(calls):
            if not await self._make(account, iam, incident, call):
                if call is not calls[-1]:
                    give_up("No room was made.")
                for reversal in filter(None, map(reversal_of, calls[:index])):
                    await self._make(account, iam, incident, reversal)
                return

    async def _make(
        self, account: Account, iam: LiveIam, incident: ReportedIncident, call: RestoreCall
    ) -> bool:
        """Returns whether the call succeeded."""
        try:
            await _call(
                account, call, _WAITS_FOR_IAM if incident.account in self._created_in else ()
            )
        except _FAILURES as error:
            self.report(_refused(incident, call, error))
            return False
        iam.note(call)
        if call.creates:
            self._created_in.add(incident.account)
        self.report(RestoreStep(incident, call, "done", call.note))
        return True


async def _call(account: Account, call: RestoreCall, waits: Sequence[int]) -> None:
    for wait in (*waits, None):
        try:
            await account.call(call.call or "", call.parameters, call.region)
            return
        except ClientError as error:
            if wait is None or error_code(error) != "NoSuchEntity":
                raise
            await asyncio.sleep(wait)


def _identity(incident: ReportedIncident, call: RestoreCall) -> bytes:
    return json.encode([incident.account, call.region, call.call, call.parameters])


def _refused(incident: ReportedIncident, call: RestoreCall, error: Exception) -> RestoreStep:
    if not any(each in error_code(error) for each in _ALREADY_THERE):
        return _failed(incident, call, error, call.call or "")
    if _has_several(call.parameters):
        reason = f"AWS has some of it already, and so took none. Add the rest by hand: {error}"
        return RestoreStep(incident, call, "skipped", reason, is_unrestored=True)
    return RestoreStep(incident, call, "skipped", f"AWS has it already: {error}")


def _has_several(value: Any) -> bool:
    """Whether the parameters list several things, such as the rules of a security group."""
    if isinstance(value, list):
        return len(value) > 1 or any(map(_has_several, value))
    return isinstance(value, dict) and any(map(_has_several, value.values()))


def _failed(
    incident: ReportedIncident, call: RestoreCall, error: Exception, permission: str
) -> RestoreStep:
    is_own_text = isinstance(error, ParamValidationError)
    reason = " ".join(str(error).split()) if is_own_text else advice(error, permission)
    return RestoreStep(
        incident, call, "failed", reason[:1].upper() + reason[1:], is_unrestored=True
    )
