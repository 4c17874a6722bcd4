"""What can be worked out from an incident: its cause, and the steps that undo it."""

from dataclasses import dataclass, replace

from detector.correlation.incident import Incident
from detector.diagnosis.causes import diagnose_call
from detector.diagnosis.recovery import Recovery, Step, recoveries, recovery_steps
from detector.policy.finding import Diagnosis
from detector.report.lost import Lost, lost_in


@dataclass(frozen=True, slots=True)
class Analysis:
    lost: Lost
    error_message: str | None
    diagnosis: Diagnosis | None
    recoveries: list[Recovery]
    steps: list[Step]


def analyse(incident: Incident, *, documents: bool = True) -> Analysis:
    """Without `documents`, all that may quote a policy is left out, AWS's message included."""
    diagnosis, items = diagnose_call(incident, incident.latest), recoveries(incident)
    steps = recovery_steps(incident)
    if documents:
        return Analysis(lost_in(incident), incident.latest.error_message, diagnosis, items, steps)
    show = f"`detector incidents show {incident.id}`"
    if diagnosis:
        fix = f"{show} gives the details and the fix."
        diagnosis = Diagnosis(diagnosis.cause, diagnosis.cause.summary, fix)
    items = [replace(each, document=None, step=Step(each.step.text), diff=()) for each in items]
    steps = [
        Step(f"{step.text} {show} prints the command.") if step.has_policy_text else step
        for step in steps
    ]
    return Analysis(lost_in(incident)._replace(actions=[]), None, diagnosis, items, steps)
