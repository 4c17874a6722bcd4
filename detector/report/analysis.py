"""What can be worked out from an incident: its causes, and the steps that undo it."""

import difflib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from detector.access.grants import GrantKind
from detector.access.ledger import Ledger
from detector.cloudtrail.event import Event
from detector.correlation.incident import Incident, Loss
from detector.diagnosis.causes import diagnose_call, refusal_of
from detector.policy.documents import parse_document
from detector.policy.finding import Diagnosis
from detector.policy.secrets import Quoting
from detector.recovery.shell import Step
from detector.recovery.way_back import Recovery, WayBack
from detector.report.fallback import note_failure
from detector.report.links import show_mention
from detector.report.lost import Lost, concerned_losses, lost_in

_MOST_LINES_COMPARED = 2000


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
class ItemRecovery:
    """The way back for one item that is still gone, as far as it may be shown."""

    item: str
    document: str | None
    as_of: int | None
    step: Step
    diff: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Analysis:
    lost: Lost
    failure: Failure | None
    """The newest refusal for an item that is still gone, or else the newest of all."""
    items: list[ItemAnalysis]
    """Those that are still gone, or once the incident has ended, all."""
    recoveries: list[ItemRecovery]
    steps: list[Step]
    change_diff: tuple[str, ...]
    """The diff of the first suspect, or with none, of an edit that took access away."""


def read_way_back(ledger: Ledger, incident: Incident) -> WayBack | None:
    """The incident's way back, or None if it cannot be worked out: a page matters more."""
    try:
        return WayBack(incident, ledger)
    except Exception as error:
        note_failure(f"incident {incident.id}", error, "is shown without its way back")
        return None


def analyse(
    incident: Incident, way_back: WayBack | None, quoting: Quoting, store: Sequence[str] = ()
) -> Analysis:
    """What `quoting` keeps back is left out wherever it may be quoted, AWS's message included."""
    show = show_mention(incident.id, store)

    @cache
    def failure(call: Event) -> Failure:
        diagnosis = diagnose_call(incident, call)
        if quoting.allows(call.document, call.error_message):
            return Failure(call, diagnosis)
        fix = f"{show} gives the details and the fix."
        summary = diagnosis and Diagnosis(diagnosis.cause, diagnosis.cause.summary, fix)
        return Failure(call.brief(), summary)

    def diff(loss: Loss) -> tuple[str, ...]:
        refusal = refusal_of(incident, loss)
        documents = loss.document, refusal.event.document if refusal else None
        return (
            diff_documents(*documents, "last good", "refused") if quoting.allows(*documents) else ()
        )

    def item(loss: Loss) -> ItemAnalysis:
        refusal = refusal_of(incident, loss)
        return ItemAnalysis(loss, failure(refusal.event) if refusal else None, diff(loss))

    def recovery(found: Recovery) -> ItemRecovery:
        text = f"{found.text} {found.actions}".strip() if quoting.allows() else found.text
        loss, step = found.loss, Step(text, found.command)
        if found.documents and not quoting.allows(*found.documents):
            step = Step(f"{text} {show} prints the command.")
        document = loss.document if quoting.allows(loss.document) else None
        return ItemRecovery(loss.name, document, loss.as_of, step, diff(loss))

    items = list(map(item, concerned_losses(incident)))
    own = [item.failure.call for item in items if item.failure]
    refused = [noted.event for noted in incident.refusals]
    calls = [call for call in refused if call in own] or refused
    newest = failure(calls[-1]) if calls else None
    lost = lost_in(incident) if quoting.allows() else lost_in(incident)._replace(actions=[])
    recoveries = list(map(recovery, way_back.recoveries)) if way_back else []
    steps = way_back.steps([found.step for found in recoveries]) if way_back else []
    changed = _changed_documents(incident)
    change_diff = diff_documents(*changed, "before", "after") if quoting.allows(*changed) else ()
    return Analysis(lost, newest, items, recoveries, steps, change_diff)


def _changed_documents(incident: Incident) -> tuple[str | None, str | None]:
    """The documents before and after the change that the incident is blamed on."""
    if incident.suspects:
        return incident.suspects[0].before, incident.suspects[0].after
    for access in (loss.access for loss in concerned_losses(incident)):
        # What a change of boundary leaves in its place is an ARN, and no document.
        if access and access.narrowed and access.kind is not GrantKind.BOUNDARY:
            return access.document, access.left
    return None, None


def diff_documents(
    first: str | None, second: str | None, old_label: str, new_label: str
) -> tuple[str, ...]:
    """The lines of a unified diff from one document to another, if both are known."""
    if not first or not second:
        return ()
    # Text that is not JSON cannot be laid out, so it is compared with the other as written.
    both_parse = parse_document(first) is not None and parse_document(second) is not None
    before, after = (_laid_out(text) if both_parse else text for text in (first, second))
    old, new = before.split("\n"), after.split("\n")
    if max(len(old), len(new)) > _MOST_LINES_COMPARED:
        return ()
    return tuple(difflib.unified_diff(old, new, old_label, new_label, n=2, lineterm=""))


def _laid_out(text: str) -> str:
    try:
        return json.dumps(parse_document(text), indent=2, sort_keys=True, ensure_ascii=False)
    except RecursionError:
        return text
