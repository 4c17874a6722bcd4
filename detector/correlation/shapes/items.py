"""The base of the shapes that follow what a subject holds: which items, with which documents."""

from typing import Any, TypeVar

from msgspec import Struct, field
from msgspec.structs import replace

from detector.access.ledger import FOREVER
from detector.cloudtrail.event import Event
from detector.cloudtrail.ingress import IpPermission
from detector.correlation.incident import EventKind, Impact, Incident, Loss, Resolution
from detector.correlation.shapes.tracker import MatchedEntry, Tracker
from detector.policy.documents import document_size, same_document
from detector.rules.entry import EventRole
from detector.rules.schema import ItemRule
from detector.util.durations import DAY

R = TypeVar("R", bound=ItemRule)
_MOST_STALE_ITEMS = 20


class Removal(Struct, omit_defaults=True):
    """The removal of an item, which a later event may turn into an incident."""

    subject: str
    call: Event
    counts_from: Event = field(name="as_if")
    """The caller and time that windows start from: the call, or an earlier incident's end."""
    impact: Impact = field(default_factory=Impact)
    parts: list[IpPermission] | None = None
    """The removed parts of an item that can go piece by piece: a port's rules."""
    earlier: list["Removal"] = []
    """The recent removals of the item's other parts, oldest first."""
    accepted: list[IpPermission] = []
    """The parts that its caller has put since, while they were fewer than those that went."""


class Item(Struct, omit_defaults=True):
    name: str
    document: str | None = None
    as_of: int | None = None
    put_at: int | None = None
    put_by: str | None = None
    since: int | None = None
    """When the item was first put, if it has been in place ever since."""
    gone_at: int | None = None
    removal: Removal | None = None
    fields: dict[str, Any] = {}


class ItemTracker(Tracker[R], kw_only=True):
    items: dict[str, Item] = {}
    incident: Incident | None = None
    subject_deleted: bool = False
    last_removal_at: int = 0

    def window(self, rule: R) -> int:
        """The time after a removal in which an incident can still open on it."""
        return 0

    def step(self, rule: R, matched: MatchedEntry) -> None:
        name = matched.match.item
        match matched.match.role:
            case EventRole.REMOVE if name:
                self.removed(rule, matched, name)
            case EventRole.APPLY if name:
                self.applied(rule, matched, name, matched.event.document)
            # A revision shows that the item exists, but cannot bring back one that was removed.
            case EventRole.REVISE if name and (
                self.is_in_place(name) or name.lower() not in self.items
            ):
                self.applied(rule, matched, name, matched.event.document)
            case EventRole.SNAPSHOT:
                self._apply_snapshot(rule, matched)
            case EventRole.DENIAL:
                self.denied(rule, matched)
            case EventRole.CREATE:
                self.subject_deleted = False
            case EventRole.DESTROY:
                self._destroyed(matched)
            case EventRole.RESOLVE:
                self._resolved_by_hand(matched)

    def elapse(self, rule: R, time: int) -> None:
        """Forgets removed items: those past the window stay for a day, but only the newest few."""
        past = time - self.window(rule)
        stale = [
            (item.gone_at, key)
            for key, item in self.items.items()
            if item.gone_at is not None and item.gone_at < past and not self.is_missing(key)
        ]
        for rank, (gone_at, key) in enumerate(sorted(stale, reverse=True)):
            if rank >= _MOST_STALE_ITEMS or gone_at <= past - DAY:
                del self.items[key]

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
        return self.incident is not None and self.incident.lacks(name)

    def removed(self, rule: R, matched: MatchedEntry, name: str) -> None:
        item = self.items.setdefault(name.lower(), Item(name))
        item.name, item.gone_at = name, matched.event.time
        item.fields = item.fields | (matched.match.fields or {})
        if not matched.excluded:
            event, old, parts = matched.event, item.removal, matched.match.parts
            item.removal = Removal(matched.entry.subject, event, event, parts=parts)
            if old and parts is not None:
                past, newest = event.time - self.window(rule), replace(old, earlier=[])
                item.removal.earlier = [
                    other for other in (*old.earlier, newest) if other.counts_from.time >= past
                ]
            self.last_removal_at = event.time

    def applied(self, rule: R, matched: MatchedEntry, name: str, document: str | None) -> None:
        event, from_snapshot = matched.event, matched.match.role is EventRole.SNAPSHOT
        put_at = None if from_snapshot else event.time
        old = self.items[name.lower()] if self.is_in_place(name) else None
        since = old.since or old.as_of if old else put_at or 0
        item = Item(name, document, event.time, put_at, event.caller, since)
        item.fields, self.items[name.lower()] = matched.match.fields or {}, item
        self.subject_deleted = False
        if self.incident and self.is_missing(name):
            self.incident.losses[name.lower()].back = True
            self.incident.note("seen" if from_snapshot else "put", event, name)

    def denied(self, rule: R, matched: MatchedEntry) -> None:
        assert matched.entry.denial is not None
        action = matched.entry.denial.action
        if matched.entry.denial.principal:  # The subject was the resource, not the one denied.
            return
        for _, removal in self.removals():
            if matched.event.time <= removal.counts_from.time + self.window(rule):
                removal.impact.add(action)
        if self.incident:
            self.incident.impact.add(action)
            self.incident.note("denied", matched.event, action)

    def lose(self, item: Item, removal: Removal) -> Incident:
        """Counts a removal into the open incident, opening one if need be."""
        time = removal.counts_from.time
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
            incident.losses[key] = Loss(
                name, removal.call, item.document, as_of, False, item.fields
            )
            incident.note(
                "removed", removal.counts_from, name, removal.counts_from.id != removal.call.id
            )
        incident.losses[item.name.lower()].add_parts(removal.parts or [], removal.call.caller)
        return incident

    def close(
        self, resolution: Resolution, kind: EventKind, event: Event, item: str | None = None
    ) -> None:
        incident = self.incident
        assert incident is not None
        incident.note_end(kind, event, item)
        self.incident = None
        self.end(incident, resolution, max(event.time, incident.last_seen_at))

    def _apply_snapshot(self, rule: R, matched: MatchedEntry) -> None:
        found = {name.lower() for name in matched.match.held}
        for key, item in self.items.items():
            if key not in found and item.gone_at is None:
                item.gone_at = matched.event.time
        for name in matched.match.held:
            document = (matched.entry.documents or {}).get(name)
            known = self.items[name.lower()] if self.is_in_place(name) else None
            if known is None or not same_document(known.document, document):
                self.applied(rule, matched, name, document)

    def _destroyed(self, matched: MatchedEntry) -> None:
        self.subject_deleted = True
        for item in self.items.values():
            item.gone_at = item.gone_at or matched.event.time
        if self.incident:
            self.close("deleted", "deleted", matched.event)

    def _resolved_by_hand(self, matched: MatchedEntry) -> None:
        incident = self.resolve_by_hand(matched.entry, matched.match)
        if incident is None:
            return
        if incident is self.incident:
            self.incident = None
        for key, loss in incident.losses.items():
            if not loss.back and key in self.items:
                self.items[key].removal = None
