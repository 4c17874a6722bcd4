"""What can be worked out from an incident: its causes, and the steps that undo it."""

import difflib
import json
from collections.abc import Sequence
from typing import NamedTuple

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
from detector.report.lost import concerned_losses, lost_in

_MOST_LINES_COMPARED = 2000


class Failure(NamedTuple):
    """A call that failed, and why, if that is known."""

    call: Event
    diagnosis: Diagnosis | None


class LostItem(NamedTuple):
    loss: Loss
    failure: Failure | None
    """The newest refusal of this item's own replacement."""


class Analysis:
    """An incident's causes and steps, less the documents and messages that `quoting` keeps back."""

    def __init__(
        self, incident: Incident, way_back: WayBack | None, quoting: Quoting, store: Sequence[str]
    ) -> None:
        self._incident, self._quoting = incident, quoting
        self._show = show_mention(incident.id, store)
        self._failures: dict[Event, Failure] = {}
        self.items = list(map(self._item, concerned_losses(incident)))
        """The items that are still gone, or once the incident has ended, all."""
        own = [item.failure.call for item in self.items if item.failure]
        refused = [noted.event for noted in incident.refusals]
        calls = [call for call in refused if call in own] or refused
        self.failure = self._failure(calls[-1]) if calls else None
        """The newest refusal for one of those items, or else the newest of all."""
        lost = lost_in(incident)
        self.lost = lost if quoting.allows() else lost._replace(actions=[])
        self.recoveries = way_back.recoveries if way_back else []
        self.steps = way_back.steps(list(map(self.step, self.recoveries))) if way_back else []
        self.change_diff = self._diff(*_changed_documents(incident), "before", "after")
        """The diff of the first suspect, or with none, of an edit that took access away."""

    def diff(self, loss: Loss) -> tuple[str, ...]:
        """The diff from an item's last good document to the one that was refused."""
        refusal = refusal_of(self._incident, loss)
        refused = refusal.event.document if refusal else None
        return self._diff(loss.document, refused, "last good", "refused")

    def step(self, recovery: Recovery) -> Step:
        """The step that brings one item back."""
        actions = recovery.actions if self._quoting.allows() else ""
        text = f"{recovery.text} {actions}".strip()
        if recovery.documents and not self._quoting.allows(*recovery.documents):
            return Step(f"{text} {self._show} prints the command.")
        return Step(text, recovery.command)

    def _item(self, loss: Loss) -> LostItem:
        refusal = refusal_of(self._incident, loss)
        return LostItem(loss, self._failure(refusal.event) if refusal else None)

    def _failure(self, call: Event) -> Failure:
        if call not in self._failures:  # One refusal can be that of many items.
            self._failures[call] = Failure(call, diagnose_call(self._incident, call))
        if self._quoting.allows(call.document, call.error_message):
            return self._failures[call]
        found, fix = self._failures[call].diagnosis, f"{self._show} gives the details and the fix."
        return Failure(call.brief(), found and Diagnosis(found.cause, found.cause.summary, fix))

    def _diff(self, old: str | None, new: str | None, *labels: str) -> tuple[str, ...]:
        return diff_documents(old, new, *labels) if self._quoting.allows(old, new) else ()


def read_way_back(ledger: Ledger, incident: Incident) -> WayBack | None:
    """The incident's way back, or None if it cannot be worked out: a page matters more."""
    try:
        return WayBack(incident, ledger)
    except Exception as error:
        note_failure(f"incident {incident.id}", error, "is shown without its way back")
        return None


def _changed_documents(incident: Incident) -> tuple[str | None, str | None]:
    """The documents before and after the change that the incident is blamed on."""
    if incident.suspects:
        suspect = incident.suspects[0]
        # An SCP that is attached replaces nothing, so all of it is the change.
        is_new = suspect.event.action == "organizations:AttachPolicy"
        return "{}" if is_new else suspect.before, suspect.after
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
    old, new = ([] if text == "{}" else text.split("\n") for text in (before, after))
    if max(len(old), len(new)) > _MOST_LINES_COMPARED:
        return ()
    return tuple(difflib.unified_diff(old, new, old_label, new_label, n=2, lineterm=""))


def _laid_out(text: str) -> str:
    try:
        return json.dumps(parse_document(text), indent=2, sort_keys=True, ensure_ascii=False)
    except RecursionError:
        return text
