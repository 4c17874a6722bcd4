"""An incident's way back as far as the ledger shows: steps to read, and commands to paste."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

from msgspec.structs import replace

from detector.access.grants import GrantKind
from detector.access.ledger import Ledger
from detector.cloudtrail.subjects import PRINCIPAL_KINDS, short_name
from detector.correlation.incident import Incident, Loss
from detector.recovery.commands import checked_command
from detector.recovery.controllers import pause_for
from detector.recovery.plan import Change, RestoreCall, RestorePlan
from detector.recovery.planner import Decision, Planner
from detector.recovery.shell import ACCOUNT_VARIABLE, Step, is_account_id, only_in
from detector.recovery.state import State
from detector.recovery.survey import Survey, still_gone
from detector.recovery.suspects import to_be_undone, what_happened
from detector.recovery.wanted import Skip
from detector.util.text import listed

_MOST_CALLS_IN_A_COMMAND = 25
_MOST_CHANGES_TOLD = 3
_DEPENDS_ON_LATER = Skip(
    "It could give too much if a later change is undone too. `detector restore` weighs both."
)
_LEFT_OUT = Step(
    "The way back concerns too many holders to be shown here. `detector restore` plans it for all."
)
_ATTACHMENT_QUOTA = re.compile(r"quota for PoliciesPer(\w+): (\d{1,6})")


@dataclass(frozen=True, slots=True)
class Recovery:
    """The way back for one lost item."""

    loss: Loss
    text: str
    """What the command does, or why there is none. It quotes no policy."""
    actions: str
    """What the command gives, in a sentence that names a policy's actions."""
    command: str | None
    documents: tuple[str, ...]
    """The documents that the command quotes."""


class TooManyHoldersError(Exception):
    """A ledger that answers for the service will not read so many holders of a policy or group."""


class WayBack:
    """An incident's way back, read from the ledger at once and planned when first asked for."""

    def __init__(self, incident: Incident, ledger: Ledger) -> None:
        self._incident = incident
        self._suspects = to_be_undone(incident)
        self._survey: Survey | None = None
        self.is_left_out = False
        """The loss has too many holders for a plan: one for only some could not be tested."""
        try:
            if still_gone(incident) or self._suspects:
                self._survey = Survey(ledger, incident)
        except TooManyHoldersError:
            self.is_left_out = True

    @cached_property
    def plan(self) -> RestorePlan:
        plan = self._survey.plan if self._survey else RestorePlan()
        if not any(call.call for call in plan.calls):
            return plan
        before, after = self.around
        return replace(plan, pause=before, afterwards=[after])

    @cached_property
    def around(self) -> tuple[list[Step], Step]:
        """What to do before the access is put back, and after."""
        incident = self._incident
        if self._suspects:  # It is what the suspect changed that a controller would change again.
            first = self._suspects[0]
            changed = replace(incident, subject=first.subject, account=first.account)
            again = Step("Undo the change at its source too, or it will be made again.")
            return pause_for(replace(changed, latest=first.event, predecessor=None)) or ([], again)
        if pause := pause_for(incident):
            return pause
        if incident.failures:
            return [], Step("Mend the change at its source before it is applied again.")
        return [], Step("If it should stay, put it back at its source too.")

    @cached_property
    def recoveries(self) -> list[Recovery]:
        """A way back for each item that is still gone, also after an incident has gone quiet."""
        if self._survey is None:
            return []
        plan, state = self._survey.plan, self._survey.now
        planner = Planner(state, _quotas(self._incident, plan, state), _if_risky)
        others = [Planner(earlier, {}, _if_risky) for earlier in self._survey.if_undone]
        losses = self._survey.losses
        return [
            self._recovery(losses[key], list(_decided(planner, others, calls, plan)), state)
            for key, calls in self._survey.by_item.items()
        ]

    def steps(self, of_items: Sequence[Step]) -> list[Step]:
        """The whole way back: the steps of the items, with what comes before and after."""
        steps = [_LEFT_OUT] if self.is_left_out else list(of_items)
        if not steps and not self._incident.may_relapse:
            return []
        if any(step.command for step in steps) and not is_account_id(self._incident.account):
            ask = "The events do not name the account. The restore command does nothing until you"
            steps.insert(0, Step(f"{ask} set {ACCOUNT_VARIABLE} to its id in your shell."))
        before, after = self.around
        return [*before, *steps, after]

    def _recovery(self, loss: Loss, groups: list[list[Decision]], start: State) -> Recovery:
        decisions = [decision for group in groups for decision in group]
        if not decisions:
            text = f"A step above also brings back {short_name(loss.name)}."
            return Recovery(loss, text, "", None, ())
        made = [group for group in groups if not group[0].skip]
        shown = [decision for group in made[:_MOST_CALLS_IN_A_COMMAND] for decision in group]
        notes = _notes(self._incident, decisions)
        for suspect in (suspect for suspect in self._suspects if suspect.event == loss.removal):
            told = what_happened(self._incident, suspect)
            notes = notes if notes[0].startswith(told) else [told, *notes]
        if more := sum(map(len, made[_MOST_CALLS_IN_A_COMMAND:])):
            notes.append(
                f"The command leaves out {more:,} calls; `detector restore` makes them all."
            )
        if since := changes_since([decision.call for decision in decisions], self.plan):
            notes.append(f"Since then: {listed(list(map(str, since)), _MOST_CHANGES_TOLD)}.")
        gives = sorted({name for decision in shown for name in decision.gives})
        excess = sorted({name for decision in decisions for name in decision.excess})
        sentences = {"It gives": gives, "The excess is": excess}
        quoting = (call for call, *_ in shown if call.writes_document or call.removes)
        knows_holders = self.plan.baseline_of(decisions[-1].call).knows_all_of
        command = checked_command(shown, start, knows_holders) if shown else None
        return Recovery(
            loss,
            " ".join(notes),
            " ".join(f"{lead} {listed(names)}." for lead, names in sentences.items() if names),
            command and only_in(self._incident.account, command),
            tuple(call.document for call in quoting if call.document),
        )


def changes_since(
    calls: Sequence[RestoreCall], plan: RestorePlan, guards: Sequence[RestoreCall] = ()
) -> list[Change]:
    """The changes that bear on these calls and that the plan does not undo, newest first."""

    def identity(change: Change) -> tuple[str, ...]:
        return change.time, change.action, change.item.lower()

    undone = {identity(taken) for call in (*plan.calls, *calls, *guards) for taken in call.taken_by}
    changes = dict.fromkeys(change for call in calls for change in call.since)
    others = (change for change in changes if identity(change) not in undone)
    return sorted(others, key=lambda change: change.time, reverse=True)


def _decided(
    planner: Planner, others: list[Planner], calls: list[RestoreCall], plan: RestorePlan
) -> Iterator[list[Decision]]:
    """Each call's decisions. Commands are pasted in any order, so `others` must pass them too."""
    for call in calls:
        if planner.has_made(call):
            continue
        decisions = planner.decide(call, plan)
        made = [decision.call for decision in decisions if not decision.skip]
        if any(other.excess_on_the_way(made, plan) for other in others):
            made, decisions = [], [Decision(call, planner.now, skip=_DEPENDS_ON_LATER)]
        yield decisions
        for told, made_call in product((planner, *others), made):
            told.made(made_call)


def _if_risky(decision: Decision) -> str | None:
    """The objection of an alert, which prints no command for a risky step."""
    if not decision.risks:
        return None
    risks = listed(list(decision.risks))
    is_undo = decision.call.is_edit or decision.call.risks
    doubt = "the change may have been meant" if is_undo else "may have been meant to go"
    return f"It {risks}, and {doubt}. `detector restore` asks about it."


def _quotas(incident: Incident, plan: RestorePlan, state: State) -> dict[str, int]:
    """The quota of attachments, if a refusal states it. It can be raised, so is not assumed."""
    stated = _ATTACHMENT_QUOTA.search(incident.latest.error_message or "")
    if not stated:
        return {}
    # The holder was full, so where the ledger knows of fewer, the rest are unseen.
    is_complete = any(baseline.knows_all_of(incident.subject) for baseline in plan.baselines)
    held = len(state.of_kind(incident.subject, GrantKind.ATTACHMENT))
    return {stated[1].lower(): int(stated[2]) if is_complete else held}


def _notes(incident: Incident, decisions: list[Decision]) -> list[str]:
    """The decisions' notes, each once. They name their principals if there are several."""
    subjects: dict[str, list[str]] = {}
    for decision in decisions:
        call, skip, note = decision.call, decision.skip, decision.call.note
        if skip and skip.reason != note:
            note = f"No command for {short_name(call.item)}. {skip.reason}"
        is_on_principal = call.subject.startswith(PRINCIPAL_KINDS) and not call.creates
        subjects.setdefault(note, []).extend([call.subject] if is_on_principal else [])
    named = {name.lower() for names in subjects.values() for name in names}
    if named <= {incident.subject.lower()}:
        return list(subjects)
    return [f"On {listed(names)}: {note}" if names else note for note, names in subjects.items()]
