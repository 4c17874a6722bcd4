"""A plan and its outcome, for a terminal."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import count, groupby

from detector.access.grants import GrantKind
from detector.cloudtrail.subjects import short_name, subject_key
from detector.recovery.planner import SCAFFOLD
from detector.recovery.shell import Step
from detector.restore.incidents import ReportedIncident
from detector.restore.steps import RestoreStep
from detector.util.grouping import grouped
from detector.util.text import counted, listed

_ONE_A_HOLDER: dict[object, str] = {GrantKind.BOUNDARY: "boundary", GrantKind.TRUST: "trust policy"}
_MOST_ACTIONS = 12
_INDENT = " " * 14


def plan_lines(
    incidents: Sequence[ReportedIncident], steps: Sequence[RestoreStep], *, asks: bool
) -> Iterator[str]:
    """The plan, with its calls numbered. The risky ones come last, under a heading."""
    if pauses := [step for incident in incidents for step in incident.restore.pause]:
        yield "First pause the controller, or it will undo this:"
        yield from instructions(pauses, "  ")
        yield ""
    numbers = count(1)
    numbered = [(next(numbers) if step.status == "planned" else None, step) for step in steps]
    yield from _by_incident([pair for pair in numbered if not pair[1].decision.risks])
    with_steps = {step.incident.id for step in steps}
    for incident in incidents:
        if incident.id not in with_steps:
            yield from (heading(incident), f"  Nothing to restore: {_why_nothing(incident)}.")
    if risky := [pair for pair in numbered if pair[1].decision.risks]:
        yield from [""] * (len(risky) < len(steps))
        yield "Risky: nothing shows that these went by mistake."
        yield from _by_incident(risky)
    if asks and next(numbers) > 2:
        yield from ("", "To leave steps out, answer with their numbers, as in: skip 1 2")


def step_lines(step: RestoreStep, number: int | None = None) -> Iterator[str]:
    """A step: what it gives, who took that away, and what has changed since."""
    call, decision = step.call, step.decision
    position = f"{number}." if number else ""
    yield f"{position:>4} {_label(step):8} {_what(step, step.incident.subject)}"
    yield f"{_INDENT}{step.reason}"
    takers = listed([change.by_whom for change in call.taken_by], 3)
    facts = {
        "Gives": "" if decision.excess else listed(list(decision.gives), _MOST_ACTIONS),
        "Excess": listed(list(decision.excess), _MOST_ACTIONS),
        "Risk": f"it {listed(list(decision.risks))}" if decision.risks and number else "",
        "Taken": takers + ", a person" * any(change.by_person for change in call.taken_by),
        "Since": listed([*map(str, step.since), *_differences(step)]),
    }
    yield from (f"{_INDENT}{f'{label}:':8}{text}" for label, text in facts.items() if text)


def progress_line(step: RestoreStep) -> str:
    line = f"{step.status:8} {step.incident.place}: {_what(step)}"
    return line if step.status == "done" else f"{line}: {step.reason}"


def closing_lines(steps: Sequence[RestoreStep]) -> Iterator[str]:
    counts = Counter(step.status for step in steps)
    parts = ", ".join(f"{count:,} {status}" for status, count in sorted(counts.items()))
    yield ""
    yield f"{counted(len(steps), 'step')}: {parts}." if steps else "Nothing to restore."
    if counts["planned"]:
        yield "Nothing was changed. --yes makes the steps that are not risky, without asking."
    unmade = (step for step in steps if step.is_unrestored and step.status != "planned")
    if left := {f"{step.call.subject} in {step.incident.place}": None for step in unmade}:
        yield f"Not fully restored: {listed(list(left), 20)}."
    if changed := {step.incident.id: step.incident for step in steps if step.status == "done"}:
        yield "Each incident ends when CloudTrail shows its repair. Still to do:"
        afterwards = [step for incident in changed.values() for step in incident.restore.afterwards]
        yield from instructions(afterwards, "  ")


def _by_incident(numbered: list[tuple[int | None, RestoreStep]]) -> Iterator[str]:
    for incident, own in groupby(numbered, lambda pair: pair[1].incident):
        yield heading(incident)
        for number, step in own:
            yield from step_lines(step, number)


def _differences(step: RestoreStep) -> Iterator[str]:
    """What AWS holds that is not as it was before the loss, where no event or step tells of it."""
    call, plan, state = step.call, step.incident.restore, step.start
    if not state or subject_key(call.subject) not in state.holders:
        return
    told = {(subject_key(change.subject), change.item.lower()) for change in call.since}
    for subject in state.linked_from(filter(None, [call.subject, call.grant.link])):
        own = (other for other in plan.calls_and_guards if subject_key(other.subject) == subject)
        planned = {SCAFFOLD.slot, *(other.slot for other in own)}
        for grant in plan.baseline_of(call).differences(subject, state):
            is_told = grant.slot in planned or (subject, grant.slot[1]) in told
            if not (is_told or state.lacks(subject)):
                single = f"the {_ONE_A_HOLDER.get(grant.kind, 'document')}"
                name = short_name(grant.name) if grant.slot[1] else single
                yield f"{name} of {subject} is not as it was"


def _why_nothing(incident: ReportedIncident) -> str:
    if incident.resolution == "manual":
        return "resolving it by hand marked the loss as meant. `detector history` has the documents"
    if incident.resolution in (None, "quiet") and incident.impact.denied and not incident.items:
        return "no change was seen that could be undone. The denial says which policy AWS blames"
    return f"it has ended as {incident.resolution}" if incident.resolution else "it removed nothing"


def heading(incident: ReportedIncident) -> str:
    account = incident.account or "unknown"
    account = f"{incident.account_name} ({account})" if incident.account_name else account
    denied = incident.impact.denied
    impact = f", {counted(denied, 'call')} denied" if denied else ""
    return f"{incident.subject} in account {account}{impact} [{incident.id}]"


def _label(step: RestoreStep) -> str:
    if step.status != "planned":
        return step.status
    return "RISKY" if step.decision.risks else "REMOVES" if step.call.removes else step.status


def _what(step: RestoreStep, known_subject: str | None = None) -> str:
    call = step.call
    item = short_name(call.item)
    is_implied = call.subject.endswith(f"/{item}") or (call.call and call.kind in _ONE_A_HOLDER)
    words = [call.call, None if is_implied else item]
    if call.subject != known_subject or words[1] is None:
        words += ["on" if words[1] else None, call.subject]
    return " ".join(filter(None, [*words, call.region and f"in {call.region}"]))


def instructions(steps: Sequence[Step], indent: str) -> Iterator[str]:
    """The steps' lines. A text that several incidents share stands once, over their commands."""
    for text, commands in grouped(
        (step.text, step.command) for step in dict.fromkeys(steps)
    ).items():
        yield f"{indent}{text}"
        yield from (f"{indent}  {command}" for command in commands if command)
