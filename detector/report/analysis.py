"""What can be worked out from an incident: its causes, and the steps that undo it."""

from dataclasses import dataclass, replace
from functools import cache

from detector.cloudtrail.event import Event
from detector.correlation.incident import Incident, Loss
from detector.diagnosis.causes import diagnose_call, refusal_of
from detector.policy.finding import Diagnosis
from detector.recovery.commands import Recovery, diff_of, recoveries, recovery_steps
from detector.recovery.shell import Step
from detector.report.lost import Lost, concerned_losses, lost_in


@dataclass(frozen=True, slots=True)
class Failure:
    """A call that failed, and why, if that is known."""

    call: Event
    diagnosis: Diagnosis | None


@dataclass(frozen=True, slots=True)
class ItemAnalysis:
    loss: Loss
    failure: Failure | None
    """The newest refusal of this item's own replacement."""
    diff: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Analysis:
    lost: Lost
    failure: Failure | None
    """The newest refusal for an item that is still gone, or else the newest of all."""
    items: list[ItemAnalysis]
    """Those that are still gone, or once the incident has ended, all."""
    recoveries: list[Recovery]
    steps: list[Step]


def analyse(incident: Incident, *, documents: bool = True) -> Analysis:
    """Without `documents`, all that may quote a policy is left out, AWS's message included."""
    show = f"`detector incidents show {incident.id}`"

    @cache
    def failure(call: Event) -> Failure:
        diagnosis = diagnose_call(incident, call)
        if documents:
            return Failure(call, diagnosis)
        fix = f"{show} gives the details and the fix."
        summary = diagnosis and Diagnosis(diagnosis.cause, diagnosis.cause.summary, fix)
        return Failure(call.brief(), summary)

    def item(loss: Loss) -> ItemAnalysis:
        refusal = refusal_of(incident, loss)
        diff = diff_of(incident, loss) if documents else ()
        return ItemAnalysis(loss, failure(refusal.event) if refusal else None, diff)

    items = list(map(item, concerned_losses(incident)))
    own = [each.failure.call for each in items if each.failure]
    refused = [each.event for each in incident.refusals]
    calls = [each for each in refused if each in own] or refused
    newest = failure(calls[-1]) if calls else None
    lost, restores = lost_in(incident), recoveries(incident)
    steps = recovery_steps(incident, restores)
    if documents:
        return Analysis(lost, newest, items, restores, steps)
    restores = [replace(e, document=None, step=Step(e.step.text), diff=()) for e in restores]
    steps = [
        Step(f"{step.text} {show} prints the command.") if step.has_policy_text else step
        for step in steps
    ]
    return Analysis(lost._replace(actions=[]), newest, items, restores, steps)
