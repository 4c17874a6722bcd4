"""The plan that travels in an incident's JSON, from which `detector restore` works."""

from typing import Any

from msgspec import Struct

from detector.access.grants import GrantKind
from detector.cloudtrail.event import Event
from detector.cloudtrail.subjects import short_name, subject_name
from detector.recovery.baseline import Baseline
from detector.recovery.shell import Step
from detector.recovery.state import Grant, Slot
from detector.rules.schema import Read
from detector.util.durations import format_time


class Change(Struct, frozen=True):
    """One call that changed a grant: who made it, and when."""

    time: str
    action: str
    subject: str
    item: str
    caller: str | None
    session: str | None
    by_person: bool

    @classmethod
    def of(cls, event: Event, subject: str, item: str) -> "Change":
        time = format_time(event.time)
        return cls(time, event.action, subject, item, event.caller, event.session, event.by_person)

    @property
    def by_whom(self) -> str:
        """Who and when, as in `by ci (session run-12) at 2026-03-03T09:00:00Z`."""
        name = subject_name(self.caller) if self.caller else "a caller that is not known"
        return f"by {name}{f' (session {self.session})' if self.session else ''} at {self.time}"

    def __str__(self) -> str:
        action = self.action.partition(":")[2] if self.caller else "A change to"
        item = f" {short_name(self.item)}" if self.item else ""
        return f"{action}{item} on {self.subject} {self.by_whom}"


class RestoreCall(Struct, frozen=True, kw_only=True):
    """A call to AWS, with what it takes to tell whether it is still wanted, and safe."""

    subject: str
    item: str
    note: str
    """What the call does, or why there is none."""
    call: str | None = None
    parameters: dict[str, Any] = {}
    region: str | None = None
    kind: GrantKind | None = None
    """The kind of grant, if the ledger follows it."""
    document: str | None = None
    boundary: str | None = None
    """The document that the item had, and the permissions boundary that its holder had."""
    left: str | None = None
    """The document, boundary or unseen version that the change left. Anything else came later."""
    is_edit: bool = False
    """The item is in place, and gives less."""
    writes_document: bool = False
    added: dict[str, str | None] = {}
    """What the same run gave the subject, newest first. It may go if the quota is taken."""
    read: Read | None = None
    removes: bool = False
    """The call takes away something that is in place."""
    lifts_deny: bool = False
    """The call takes off a policy or group that the change added, whose Deny stops a call."""
    taken_by: tuple[Change, ...] = ()
    since: tuple[Change, ...] = ()
    """The newest change to each grant that bears on it, since it was taken."""
    was_replaced: bool = False
    """A write under its name, or as its replacement, was refused: so it was not meant to go."""
    risks: tuple[str, ...] = ()
    """Why the call is risky whatever it gives, such as `undoes a change that is only suspected`."""
    baseline: int = 0
    """The call's place in the plan's `baselines`."""

    @property
    def slot(self) -> Slot:
        return Grant(self.kind, self.item).slot

    @property
    def grant(self) -> Grant:
        """The item, or for a boundary, the policy that it is to be."""
        return Grant(self.kind, self.boundary or self.item)

    @property
    def creates(self) -> bool:
        """Whether the call brings back a role, a group or a managed policy."""
        return self.kind in (GrantKind.EXISTENCE, GrantKind.POLICY) and not self.is_edit

    @property
    def place(self) -> tuple[str, str | None, Slot]:
        """What the call fills. Two calls with the same place are one step."""
        return self.subject.lower(), self.region, self.slot


class RestorePlan(Struct, frozen=True, kw_only=True):
    """An incident's calls, with what they are tested against and what a person does around them."""

    pause: list[Step] = []
    calls: list[RestoreCall] = []
    afterwards: list[Step] = []
    guards: list[RestoreCall] = []
    """The calls that put back the Denies and boundaries that the run took, if one is needed."""
    baselines: list[Baseline] = []

    @property
    def calls_and_guards(self) -> list[RestoreCall]:
        return [*self.calls, *self.guards]

    def baseline_of(self, call: RestoreCall) -> Baseline:
        """What was held just before the call's loss. It is empty if the ledger does not know."""
        return (
            self.baselines[call.baseline] if call.baseline < len(self.baselines) else Baseline({})
        )
