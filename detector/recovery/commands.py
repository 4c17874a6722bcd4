"""The recovery from a loss: the last good document, and the steps that put it back."""

import difflib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from msgspec import Struct

from detector.cloudtrail.subjects import PRINCIPAL_KINDS, short_name
from detector.correlation.incident import Incident, Loss
from detector.diagnosis.causes import refusal_of
from detector.policy.documents import parse_document
from detector.recovery.calls import RestoreCall, calls_by_item
from detector.recovery.controllers import pause_for
from detector.recovery.room import expected_removals, reversal_of
from detector.recovery.shell import ACCOUNT_VARIABLE, Step, aws, is_account_id, only_in
from detector.util.text import listed

_MOST_LINES_COMPARED = 2000
_MOST_CALLS_IN_A_COMMAND = 25


@dataclass(frozen=True, slots=True)
class Recovery:
    item: str
    document: str | None
    as_of: int | None
    step: Step
    diff: tuple[str, ...]
    """The lines of a unified diff, from the last good document to the refused one."""


class RestorePlan(Struct, frozen=True):
    """What `detector restore` works from. It travels in the incident's JSON."""

    pause: list[Step]
    calls: list[RestoreCall]
    afterwards: list[Step]


def recoveries(incident: Incident) -> list[Recovery]:
    """One for each item that is still gone, also after an incident has merely gone quiet."""
    by_item = calls_by_item(incident)
    removals = expected_removals(incident, [call for each in by_item.values() for call in each])
    found = []
    for key, calls in by_item.items():
        loss = incident.losses[key]
        with_room = [
            each
            for call in calls
            for each in (*(removals.pop((call.subject, call.kind), ()) if call.call else ()), call)
        ]
        step = _as_one_step(incident, with_room, loss.name)
        diff = diff_of(incident, loss)
        found.append(Recovery(loss.name, loss.document, loss.as_of, step, diff))
    return found


def recovery_steps(incident: Incident, of_items: Sequence[Recovery]) -> list[Step]:
    """The whole way back: the steps of the items, with what comes before and after."""
    steps = [recovery.step for recovery in of_items]
    if not steps and not incident.may_relapse:
        return []
    if any(step.command for step in steps) and not is_account_id(incident.account):
        ask = "The events do not name the account. The restore command does nothing until you set"
        steps.insert(0, Step(f"{ask} {ACCOUNT_VARIABLE} to its id in your shell."))
    before, after = _around(incident)
    return [*before, *steps, after]


def restore_plan(incident: Incident) -> RestorePlan:
    calls = [call for each in calls_by_item(incident).values() for call in each]
    if not any(each.call for each in calls):
        return RestorePlan([], calls, [])
    before, after = _around(incident)
    return RestorePlan(before, calls, [after])


def command_of(call: RestoreCall) -> str:
    service, _, operation = (call.call or "").partition(":")
    return aws(service, operation, call.parameters, call.region)


def commands_of(calls: Sequence[RestoreCall]) -> Iterator[str]:
    """One for each call. A call that fails puts back what was removed to make room for it."""
    reversals: list[RestoreCall] = []
    for call in calls:
        if call.removes:
            reversals += filter(None, [reversal_of(call)])
            yield command_of(call)
        else:
            back = "".join(f"{command_of(each)}; " for each in reversals)
            yield command_of(call) + (f" || {{ {back}false; }}" if back else "")
            reversals = []


def _around(incident: Incident) -> tuple[list[Step], Step]:
    """What to do before the access is put back, and after."""
    if pause := pause_for(incident):
        return pause
    if incident.failures:
        return [], Step("Mend the change at its source before it is applied again.")
    return [], Step("If it should stay, put it back at its source too.")


def _as_one_step(incident: Incident, calls: list[RestoreCall], item: str) -> Step:
    """One command for all the calls of an item. A call that fails does not stop the next."""
    if not calls:
        return Step(f"The step above also brings back {short_name(item)}.")
    shown, more = calls[:_MOST_CALLS_IN_A_COMMAND], len(calls) - _MOST_CALLS_IN_A_COMMAND
    notes = _notes(incident, calls)
    if more > 0:
        notes.append(f"The command leaves out {more:,} calls; `detector restore` makes them all.")
    commands = "; ".join(commands_of([each for each in shown if each.call]))
    return Step(
        " ".join(notes),
        only_in(incident.account, commands) if commands else None,
        any(each.writes_document or (each.removes and each.document) for each in shown),
    )


def _notes(incident: Incident, calls: list[RestoreCall]) -> list[str]:
    """Each note once. If other principals are concerned too, it says which."""
    subjects: dict[str, list[str]] = {}
    for call in calls:
        is_on_principal = call.subject.startswith(PRINCIPAL_KINDS) and not call.creates
        subjects.setdefault(call.note, []).extend([call.subject] if is_on_principal else [])
    if {name for names in subjects.values() for name in names} <= {incident.subject}:
        return list(subjects)
    return [f"On {listed(names)}: {note}" if names else note for note, names in subjects.items()]


def diff_of(incident: Incident, loss: Loss) -> tuple[str, ...]:
    """The lines of a unified diff, from the item's last good document to the refused one."""
    refusal = refusal_of(incident, loss)
    return _diff(loss.document, refusal.event.document if refusal else None)


def _diff(good: str | None, refused: str | None) -> tuple[str, ...]:
    if not good or not refused:
        return ()
    # Text that is not JSON cannot be laid out, so it is compared with the other as written.
    both_parse = parse_document(good) is not None and parse_document(refused) is not None
    before, after = (_laid_out(text) if both_parse else text for text in (good, refused))
    old, new = before.split("\n"), after.split("\n")
    if max(len(old), len(new)) > _MOST_LINES_COMPARED:
        return ()
    return tuple(difflib.unified_diff(old, new, "last good", "refused", n=2, lineterm=""))


def _laid_out(text: str) -> str:
    try:
        return json.dumps(parse_document(text), indent=2, sort_keys=True, ensure_ascii=False)
    except RecursionError:
        return text
