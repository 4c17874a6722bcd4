"""Which steps of a plan a person wants: by options, or by answering."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec import json

from detector.recovery.planner import Decision, Objection
from detector.restore.steps import RestoreStep
from detector.rules.schema import matches_any
from detector.util.errors import UserError
from detector.util.text import counted, listed


@dataclass(frozen=True, slots=True)
class Options:
    skipped: list[str]
    """Globs on a step's item or subject."""
    allows_risky: bool

    def objection(self, decision: Decision) -> str | None:
        names = decision.call.item, decision.call.subject
        if any(matches_any(name, self.skipped) for name in names):
            return "It is left out by --skip."
        if decision.risks and not self.allows_risky:
            return f"It is risky: it {listed(list(decision.risks))}. --allow-risky makes it."
        return None


def check_skipped(options: Options, steps: Sequence[RestoreStep]) -> None:
    """Raises UserError for a --skip that names no step: a slip would let that step be made."""
    calls = [call for step in steps for call in (step.call, *step.incident.restore.guards)]
    names = [name for call in calls for name in (call.item, call.subject, *call.added)]
    for glob in options.skipped:
        if not any(matches_any(name, [glob]) for name in names):
            raise UserError(f"--skip {glob}: no step of the plan has such an item or subject")


def only(agreed: Sequence[RestoreStep], options: Options) -> Objection:
    """Objects to any call but these, and to one of them that has become risky since."""
    risks = {_identity(step.decision): set(step.decision.risks) for step in agreed}

    def objection(decision: Decision) -> str | None:
        known = risks.get(_identity(decision))
        is_agreed = known is not None and known >= set(decision.risks)
        return options.objection(decision) or (None if is_agreed else "It was not agreed to.")

    return objection


def confirmed(planned: Sequence[RestoreStep]) -> list[RestoreStep]:
    """Asks about the plain steps together, then about removals, then about each risky one."""
    numbered = dict(enumerate(planned, 1))
    plain = {number: step for number, step in numbered.items() if not step.decision.risks}
    agreed = _without_those_left_out(plain)
    if plain and agreed is None:
        return []
    chosen = agreed or []
    removals = sum(step.call.removes for step in chosen)
    if removals and not _is_yes(_ask(f"Also the {counted(removals, 'removal')} marked REMOVES?")):
        chosen = [step for step in chosen if not step.call.removes]
    for number, step in numbered.items():
        question = f"Step {number} {listed(list(step.decision.risks))}. Make it all the same?"
        if step.decision.risks and _is_yes(_ask(question)):
            chosen.append(step)
    return chosen


def _without_those_left_out(steps: dict[int, RestoreStep]) -> list[RestoreStep] | None:
    """The steps that stay after any answers such as `skip 2 4`, or None for a no."""
    while steps:
        accounts = counted(len({step.incident.account for step in steps.values()}), "account")
        answer = _ask(f"Make {counted(len(steps), 'call')} in {accounts}?")
        if answer[:1] != ["skip"]:
            return list(steps.values()) if _is_yes(answer) else None
        if unknown := [word for word in answer[1:] if word not in map(str, steps)]:
            print(f"No step in this question has the number {unknown[0]!r}.", file=sys.stderr)
        else:
            steps = {number: step for number, step in steps.items() if str(number) not in answer}
    return []


def _ask(question: str) -> list[str]:
    """The words of the answer."""
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    if not (answer := sys.stdin.readline()):
        print(file=sys.stderr)
    return answer.lower().replace(",", " ").split()


def _is_yes(answer: list[str]) -> bool:
    return answer in (["y"], ["yes"])


def _identity(decision: Decision) -> bytes:
    call = decision.call
    return json.encode([decision.state.account, call.region, call.call, call.parameters])
