"""Runs a drill's stages in order, stops at the first that fails, and always cleans up."""

import asyncio
import secrets
import signal
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Literal, NamedTuple

import msgspec

from detector.alerting.drills import DrillProgress, DrillRun
from detector.client import Client
from detector.drill import waits
from detector.drill.role import DrillError, DrillRole
from detector.report.access import Json
from detector.restore.account import Access
from detector.util.errors import UserError

_POLL_SECONDS = 0.5
# A service that hangs must not hold up the clean-up, for which a pod is given only so long.
_ANSWER_SECONDS = 10

Step = Callable[[], Awaitable[str]]
Wait = Callable[[DrillProgress], waits.Finding]


class Stage(NamedTuple):
    name: str
    status: Literal["ok", "failed"]
    seconds: float
    detail: str


class Drill:
    def __init__(
        self, client: Client, role: str, account: str | None, access: Access, timeout: float
    ) -> None:
        self._client, self._timeout = client, timeout
        self._role = DrillRole(role, f"Drill{secrets.token_hex(8)}", account, access)
        self._run: DrillRun | None = None
        self._incident: str | None = None
        self._signal: signal.Signals | None = None
        self._stages: list[Stage] = []

    @property
    def failed_stage(self) -> str | None:
        return next((stage.name for stage in self._stages if stage.status == "failed"), None)

    @property
    def seconds(self) -> float:
        return round(sum(stage.seconds for stage in self._stages), 1)

    def to_json(self) -> Json:
        return {
            "passed": self.failed_stage is None,
            "failed_stage": self.failed_stage,
            "account": self._role.account,
            "role": self._role.name,
            "incident": self._incident,
            "seconds": self.seconds,
            "stages": [stage._asdict() for stage in self._stages],
        }

    async def run(self, report: Callable[[Stage], None]) -> None:
        # A signal cancels nothing: a call to IAM that is cut short could land after the clean-up.
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, self._interrupt, number)
        steps: dict[str, Step] = {
            "check": self._check,
            "prepare": self._role.prepare,
            # Read after the removal, the policy would be unknown, and its loss taken for real.
            "read": partial(self._until, waits.policy_is_read),
            "lose": self._role.lose_policy,
            "detect": partial(self._until, waits.incident_is_open),
            "alert": partial(self._until, waits.alert_is_accepted),
            "restore": self._role.restore_policy,
            "recover": partial(self._until, waits.incident_is_restored),
            "resolve": partial(self._until, waits.resolve_is_accepted),
        }
        try:
            for name, step in steps.items():
                report(await self._timed(name, partial(self._unless_interrupted, step)))
                if self.failed_stage:
                    break
        finally:
            report(await self._timed("cleanup", self._role.clean_up))

    async def _timed(self, name: str, step: Step) -> Stage:
        began = time.monotonic()
        status: Literal["ok", "failed"]
        try:
            status, detail = "ok", await step()
        except (DrillError, UserError) as error:
            status, detail = "failed", str(error)
        self._stages.append(Stage(name, status, round(time.monotonic() - began, 1), detail))
        return self._stages[-1]

    async def _check(self) -> str:
        self._run = await self._role.locate()
        return f"account {self._run.account}; {waits.receivers_ask(await self._progress()).detail}"

    async def _until(self, wait: Wait) -> str:
        deadline = time.monotonic() + self._timeout
        while True:
            try:
                passed, detail = wait(await self._progress())
            except UserError as error:  # The service may be restarting.
                passed, detail = False, str(error)
            if passed:
                return detail
            if self._signal:
                raise DrillError(f"interrupted by {self._signal.name}: {detail}")
            if time.monotonic() >= deadline:
                raise DrillError(f"timed out: {detail}")
            await asyncio.sleep(_POLL_SECONDS)

    async def _progress(self) -> DrillProgress:
        assert self._run is not None
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                answer = await asyncio.to_thread(self._client.drill_progress, self._run)
        except TimeoutError:
            raise UserError(f"the service gave no answer within {_ANSWER_SECONDS} s") from None
        progress = msgspec.convert(answer, DrillProgress)
        self._incident = progress.incident or self._incident
        return progress

    async def _unless_interrupted(self, step: Step) -> str:
        if self._signal:
            raise DrillError(f"interrupted by {self._signal.name}")
        return await step()

    def _interrupt(self, number: signal.Signals) -> None:
        self._signal = number
