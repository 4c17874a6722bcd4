"""The base of the shapes that follow what a subject holds: which items, with which documents."""

from typing import TypeVar

from msgspec import Struct, field

from detector.correlation.incident import Impact, Incident, Loss, MomentKind, Resolution
from detector.correlation.tracker import FOREVER, Move, Tracker
from detector.durations import DAY
from detector.events.documents import document_digest, document_size
from detector.events.event import Event
from detector.rules.entry import Part
from detector.rules.schema import ItemRule

R = TypeVar("R", bound=ItemRule)


class Removal(Struct, omit_defaults=True):
    """An item is gone, and a later event may be counted against that."""

    subject: str
    call: Event
    as_if: Event
    """Whose removal it counts as, and from when: the call, or the end of an earlier incident."""
    impact: Impact = field(default_factory=Impact)


class Item(Struct, omit_defaults=True):
    name: str
    document: str | None = None
    as_of: int | None = None
    put_at: int | None = None
    put_by: str | None = None
    gone_at: int | None = None
    removal: Removal | None = None


class Holdings(Tracker[R], kw_only=True):
    items: dict[str, Item] = {}
    incident: Incident | None = None
    subject_deleted: bool = False
    last_removal_at: int = 0

    def window(self, rule: R) -> int:
        """For how long after a removal an incident can still open on it."""
        return 0

    def step(self, rule: R, move: Move) -> None:
        name = move.mark.item
        match move.mark.part:
            case Part.REMOVE if name:
                self.removed(rule, move, name)
            case Part.APPLY if name:
                self.applied(rule, move, name, move.event.document)
            # A revision shows that the item exists, but cannot bring back one that was removed.
            case Part.REVISE if name and (self.is_in_place(name) or name.lower() not in self.items):
                self.applied(rule, move, name, move.event.document)
            case Part.LOOK:
                self._looked(rule, move)
            case Part.DENIAL:
                self.denied(rule, move)
            case Part.CREATE:
                self.subject_deleted = False
            case Part.DESTROY:
                self._destroyed(move)
            case Part.RESOLVE:
                self._dismissed(move)

    def elapse(self, rule: R, time: int) -> None:
        if not self.items:
            return
        lost = self.incident.losses if self.incident else {}
        kept_since = time - DAY - self.window(rule)
        self.items = {
            key: item
            for key, item in self.items.items()
            if item.gone_at is None or item.gone_at > kept_since or key in lost
        }

    def ongoing(self) -> list[Incident]:
        return [self.incident] if self.incident else []

    def is_blank(self) -> bool:
        return not self.items and self.incident is None

    def denials_matter_until(self, rule: R) -> int:
        return FOREVER if self.incident else self.last_removal_at + self.window(rule)

    def is_in_place(self, name: str | None) -> bool:
        item = self.items.get(name.lower()) if name else None
        return item is not None and item.gone_at is None

    def documents_in_place(self) -> list[str]:
        return [item.document for item in self.items.values() if item.document and not item.gone_at]

    def size_in_place(self) -> int:
        return sum(map(document_size, self.documents_in_place()))

    def removals(self) -> list[tuple[Item, Removal]]:
        return [(item, item.removal) for item in self.items.values() if item.removal]

    def is_missing(self, name: str | None) -> bool:
        loss = self.incident.losses.get(name.lower()) if self.incident and name else None
        return loss is not None and not loss.back

    def removed(self, rule: R, move: Move, name: str) -> None:
        item = self.items.setdefault(name.lower(), Item(name))
        item.name, item.gone_at = name, move.event.time
        if not move.excluded:
            item.removal = Removal(move.entry.subject, move.event, move.event)
            self.last_removal_at = move.event.time

    def applied(self, rule: R, move: Move, name: str, document: str | None) -> None:
        event, looked = move.event, move.mark.part is Part.LOOK
        put_at = None if looked else event.time
        self.items[name.lower()] = Item(name, document, event.time, put_at, event.caller)
        self.subject_deleted = False
        if self.incident and self.is_missing(name):
            self.incident.losses[name.lower()].back = True
            self.incident.note("seen" if looked else "put", event, name)

    def denied(self, rule: R, move: Move) -> None:
        assert move.entry.denial is not None
        action = move.entry.denial.action
        for _, removal in self.removals():
            if move.event.time <= removal.as_if.time + self.window(rule):
                removal.impact.add(action)
        if self.incident:
            self.incident.impact.add(action)
            self.incident.note("denied", move.event, action)

    def lose(self, item: Item, removal: Removal) -> Incident:
        """Counts a removal into the open incident, opening one if need be."""
        time = removal.as_if.time
        incident = self.incident = self.incident or Incident(
            subject=removal.subject, started_at=FOREVER, last_seen_at=time, latest=removal.call
        )
        if time < incident.started_at:
            incident.subject, incident.started_at = removal.subject, time
            incident.impact = removal.impact.copy()
        if not self.is_missing(item.name):
            key = item.name.lower()
            name = incident.losses[key].name if key in incident.losses else item.name
            as_of = item.as_of if item.document else None
            incident.losses[key] = Loss(name, removal.call, item.document, as_of)
            incident.note("removed", removal.as_if, name)
        return incident

    def close(self, resolution: Resolution, kind: MomentKind, move: Move) -> None:
        incident = self.incident
        assert incident is not None
        if not any(moment.event.id == move.event.id for moment in incident.moments):
            incident.note(kind, move.event, None if kind == "deleted" else move.mark.item)
        incident.resolved_by = move.event.caller
        self.incident = None
        self.end(incident, resolution, move.event.time)

    def _looked(self, rule: R, move: Move) -> None:
        found = {name.lower() for name in move.mark.held}
        for key, item in self.items.items():
            if key not in found and item.gone_at is None:
                item.gone_at = move.event.time
        for name in move.mark.held:
            document = (move.entry.documents or {}).get(name)
            known = self.items[name.lower()] if self.is_in_place(name) else None
            if known is None or not same_document(known.document, document):
                self.applied(rule, move, name, document)

    def _destroyed(self, move: Move) -> None:
        self.subject_deleted = True
        for item in self.items.values():
            item.gone_at = item.gone_at or move.event.time
        if self.incident:
            self.close("deleted", "deleted", move)

    def _dismissed(self, move: Move) -> None:
        incident = self.dismiss(move)
        if incident is None:
            return
        if incident is self.incident:
            self.incident = None
        for key, loss in incident.losses.items():
            if not loss.back and key in self.items:
                self.items[key].removal = None


def same_document(one: str | None, other: str | None) -> bool:
    if one is None or other is None:
        return one is other
    return document_digest(one) == document_digest(other)
