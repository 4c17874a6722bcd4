"""Goes through the calls of some incidents twice: to plan them, and to make those agreed to."""

import asyncio
import signal
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any, Literal, NamedTuple

from botocore.exceptions import ClientError, ParamValidationError
from msgspec import Struct, to_builtins

from detector.access.grants import GrantKind
from detector.cloudtrail.subjects import short_name, subject_key
from detector.recovery.plan import Change, RestoreCall
from detector.recovery.planner import Decision, Objection, Planner
from detector.recovery.reads import only_adds, reading_of
from detector.recovery.room import reversal_of
from detector.recovery.shell import is_account_id
from detector.recovery.state import State, by_slot
from detector.recovery.wanted import Skip
from detector.recovery.way_back import changes_since
from detector.restore import live
from detector.restore.account import Access, Account, entered
from detector.restore.incidents import ReportedIncident
from detector.sources.aws import AWS_ERRORS, advice, error_code
from detector.sources.iam import NoAccessError
from detector.util.grouping import grouped

Status = Literal["planned", "done", "skipped", "failed"]

_ACCOUNTS_AT_ONCE = 8
_FAILURES = (*AWS_ERRORS, NoAccessError, TimeoutError)
_ALREADY_THERE = ("AlreadyExists", "Duplicate")
# IAM can take some seconds to know of a role or a policy that was just created.
_WAITS_FOR_IAM = (1, 2, 4, 8)
_ORGANIZATION_WIDE = ("organizations:", "sso:", "sso-admin:", "identitystore:")
_NEVER_WRITTEN = Skip("`restore` never writes to Organizations or Identity Center.")
_UNREADABLE = Skip(
    "Its rule has no `read`, so the call could overwrite a newer repair. "
    "Look first, then use the incident's command."
)


class RestoreStep(Struct, frozen=True):
    incident: ReportedIncident
    decision: Decision
    status: Status
    reason: str
    is_unrestored: bool = False
    """Lost access stays lost, as it does until a planned step is made."""
    start: State | None = None
    """What AWS held before any step."""
    together: Sequence[Decision] = ()
    """A planned step's decision, and those that are made only with it, in order."""

    @property
    def call(self) -> RestoreCall:
        return self.decision.call

    @property
    def since(self) -> list[Change]:
        """The changes that bear on the step since its loss, newest first."""
        together = [decision.call for decision in self.together]
        return changes_since([self.call], self.incident.restore, together)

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
            "gives": list(self.decision.gives),
            "risky": bool(self.decision.risks),
            "risks": list(self.decision.risks),
            "taken_by": to_builtins(self.call.taken_by),
            "since": to_builtins(self.since),
            "status": self.status,
            "reason": self.reason,
        }


def plan(
    incidents: Sequence[ReportedIncident], access: Access, objection: Objection
) -> list[RestoreStep]:
    """Reads the live state, and changes nothing."""
    return asyncio.run(_Planning(incidents, objection).run(access))


def carry_out(
    incidents: Sequence[ReportedIncident],
    access: Access,
    objection: Objection,
    progress: Callable[[RestoreStep], None],
) -> list[RestoreStep]:
    """Reads the live state again, since the plan may have waited, and decides each call anew."""
    return asyncio.run(_Execution(incidents, objection, progress).run(access))


class _Job(NamedTuple):
    """One incident, with the clients and the planner of its account."""

    incident: ReportedIncident
    account: Account
    planner: Planner


class _Planning:
    """One pass over the incidents. The calls of one account are taken one after another."""

    def __init__(self, incidents: Sequence[ReportedIncident], objection: Objection) -> None:
        self._incidents, self._objection = incidents, objection
        self._steps: dict[str, list[RestoreStep]] = {incident.id: [] for incident in incidents}
        self._retried: dict[str | None, list[RestoreStep]] = {}
        self._reported: set[object] = set()
        self._at_once = asyncio.Semaphore(_ACCOUNTS_AT_ONCE)

    async def run(self, access: Access) -> list[RestoreStep]:
        """The steps, in the order of the incidents, and then those that had to wait for them."""
        with_calls = (incident for incident in self._incidents if incident.restore.calls)
        by_account = grouped((incident.account, incident) for incident in with_calls)
        await asyncio.gather(*(self._in_account(*pair, access) for pair in by_account.items()))
        return list(chain(*self._steps.values(), *self._retried.values()))

    async def proceed(self, job: _Job, decisions: list[Decision]) -> None:
        """Takes calls that are wanted, safe and agreed to."""
        incident, _, planner = job
        for decision in decisions:
            planner.made(decision.call)
            note, start = decision.call.note, planner.start
            self.report(RestoreStep(incident, decision, "planned", note, True, start, decisions))

    def passes_over(self) -> Skip | None:
        """Why all remaining calls are skipped, if they are."""
        return None

    def report(self, step: RestoreStep) -> None:
        retried = self._retried.get(step.incident.account) if step.status != "skipped" else None
        (self._steps[step.incident.id] if retried is None else retried).append(step)
        self._reported.add((step.incident.id, step.call.place))

    async def _in_account(
        self, account_id: str | None, incidents: list[ReportedIncident], access: Access
    ) -> None:
        if not any(call.call for incident in incidents for call in incident.restore.calls):
            for incident in incidents:  # There are only words, which need no credentials.
                for call in incident.restore.calls:
                    self.report(_in_words(incident, call))
            return
        try:
            if account_id is None or not is_account_id(account_id):
                raise NoAccessError("the events do not name the account; use the printed command")
            async with self._at_once, entered(account_id, access) as account:
                every = chain(*(incident.restore.calls_and_guards for incident in incidents))
                attaches = any(call.kind is GrantKind.ATTACHMENT for call in every)
                quotas = await live.attachment_quotas(account) if attaches else {}
                planner = Planner(State(account_id, {}), quotas, self._objection)
                jobs = [_Job(incident, account, planner) for incident in incidents]
                refused = [(job, call) for job in jobs for call in await self._take(job)]
                # What failed the test may pass now, as when a widened policy has been put back.
                self._retried[account_id] = []
                for job, call in refused:
                    await self._take_call(job, call)
        except _FAILURES as error:
            for incident in incidents:
                self._fail(incident, incident.restore.calls, error, "sts:AssumeRole")

    async def _take(self, job: _Job) -> list[RestoreCall]:
        """Takes the incident's calls, and returns those that failed the test."""
        plan, planner = job.incident.restore, job.planner
        try:
            if not self.passes_over():
                planner.learn(await live.read_holders(job.account, plan, planner.now.holders))
        except _FAILURES as error:
            self._fail(job.incident, plan.calls, error, "reading it first")
            return []
        return [call for call in plan.calls if not await self._take_call(job, call)]

    async def _take_call(self, job: _Job, call: RestoreCall) -> bool:
        """Returns whether the call has been dealt with. An unsafe one is left for a second try."""
        incident, account, planner = job
        if (incident.id, call.place) in self._reported:
            return True  # It went earlier, as another call's guard.
        try:
            skip = self.passes_over() or await _look(account, planner, call)
        except _FAILURES as error:
            self._fail(incident, [call], error, "reading it first")
            return True
        unmade = skip and [Decision(call, planner.now, skip=skip)]
        decisions = unmade or planner.decide(call, incident.restore)
        if decisions[0].excess and incident.account not in self._retried:
            return False
        if skip := decisions[0].skip:
            self.report(RestoreStep(incident, decisions[0], "skipped", *skip, start=planner.start))
        else:
            await self.proceed(job, decisions)
        return True

    def _fail(
        self, incident: ReportedIncident, calls: list[RestoreCall], error: Exception, doing: str
    ) -> None:
        for call in calls:
            failed = _failed(incident, Decision(call, State(None, {})), error, doing)
            self.report(failed if call.call else _in_words(incident, call))


class _Execution(_Planning):
    """A pass that makes the calls, and stops between steps on a signal."""

    def __init__(
        self,
        incidents: Sequence[ReportedIncident],
        objection: Objection,
        progress: Callable[[RestoreStep], None],
    ) -> None:
        super().__init__(incidents, objection)
        self._progress = progress
        self._created_in: set[str | None] = set()
        self._interrupted = asyncio.Event()

    async def run(self, access: Access) -> list[RestoreStep]:
        # Stopping between a removal and its put would leave a role worse off than before.
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, self._interrupted.set)
        return await super().run(access)

    def passes_over(self) -> Skip | None:
        return Skip("Interrupted.") if self._interrupted.is_set() else None

    def report(self, step: RestoreStep) -> None:
        super().report(step)
        self._progress(step)

    async def proceed(self, job: _Job, decisions: list[Decision]) -> None:
        """Makes the calls. At a failure it stops, and puts back what was removed for that call."""
        reversals: list[RestoreCall] = []
        for index, decision in enumerate(decisions):
            if await self._make(job, decision):
                reversal = reversal_of(decision.call)
                reversals = [*reversals, reversal] if reversal else []
                continue
            for call in reversals:
                await self._make(job, Decision(call, job.planner.now))
            reason = f"It needs the call for {short_name(decision.call.item)}, which failed."
            for rest in decisions[index + 1 :]:
                self.report(RestoreStep(job.incident, rest, "skipped", reason, is_unrestored=True))
            return

    async def _make(self, job: _Job, decision: Decision) -> bool:
        """Returns whether the call succeeded."""
        incident, call = job.incident, decision.call
        waits = _WAITS_FOR_IAM if incident.account in self._created_in else ()
        try:
            await _call(job.account, call, waits)
        except _FAILURES as error:
            self.report(_refused(incident, decision, error))
            return False
        job.planner.made(call)
        if call.creates:
            self._created_in.add(incident.account)
        self.report(RestoreStep(incident, decision, "done", call.note))
        return True


async def _look(account: Account, planner: Planner, call: RestoreCall) -> Skip | None:
    """Tells the planner what else the call needs read, or returns why it cannot be made."""
    if call.call is None:
        return None
    if call.call.startswith(_ORGANIZATION_WIDE):
        return _NEVER_WRITTEN
    if planner.has_made(call):
        return Skip("A step above does this.", is_unrestored=False)
    if live.is_on_iam(call):
        return None
    if (reading := reading_of(call)) is None:
        return None if only_adds(call) else _UNREADABLE
    found = await live.read_item(account, call, reading)
    others = {s: grant for s, grant in planner.now.grants(call.subject).items() if s != call.slot}
    planner.learn({subject_key(call.subject): others | by_slot(filter(None, [found]))})
    return None


async def _call(account: Account, call: RestoreCall, waits: Sequence[int]) -> None:
    for wait in (*waits, None):
        try:
            await account.call(call.call or "", call.parameters, call.region)
            return
        except ClientError as error:
            if wait is None or error_code(error) != "NoSuchEntity":
                raise
            await asyncio.sleep(wait)


def _in_words(incident: ReportedIncident, call: RestoreCall) -> RestoreStep:
    """The step for what no call can undo. Its note says what a person must do."""
    decision = Decision(call, State(None, {}))
    return RestoreStep(incident, decision, "skipped", call.note, is_unrestored=True)


def _refused(incident: ReportedIncident, decision: Decision, error: Exception) -> RestoreStep:
    call = decision.call
    if not any(word in error_code(error) for word in _ALREADY_THERE):
        return _failed(incident, decision, error, call.call or "")
    if _has_several(call.parameters):
        reason = f"AWS has some of it already, and so took none. Add the rest by hand: {error}"
        return RestoreStep(incident, decision, "skipped", reason, is_unrestored=True)
    return RestoreStep(incident, decision, "skipped", f"AWS has it already: {error}")


def _has_several(value: Any) -> bool:
    """Whether the parameters list several things, such as the rules of a security group."""
    if isinstance(value, list):
        return len(value) > 1 or any(map(_has_several, value))
    return isinstance(value, dict) and any(map(_has_several, value.values()))


def _failed(
    incident: ReportedIncident, decision: Decision, error: Exception, permission: str
) -> RestoreStep:
    is_own_text = isinstance(error, ParamValidationError)
    reason = " ".join(str(error).split()) if is_own_text else advice(error, permission)
    sentence = reason[:1].upper() + reason[1:]
    return RestoreStep(incident, decision, "failed", sentence, is_unrestored=True)
