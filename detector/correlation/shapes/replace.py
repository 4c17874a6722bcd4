"""The shape `replace`: something was removed, and what should replace it was refused.

    in place --remove--> removed --apply--> in place
    removed --refused apply, inside a window--> OPEN
    OPEN --every item is back, or every refusal has gone through--> restored
    OPEN --destroy--> deleted
    OPEN --resolve--> manual

After `restored` or `deleted`, an item that is still gone counts as removed at that moment.
"""

from collections.abc import Iterator

from msgspec import Struct

from detector.cloudtrail.event import Event
from detector.cloudtrail.ingress import IpPermission, without
from detector.correlation.incident import EventKind, Incident, Resolution
from detector.correlation.rule_state import is_retrying
from detector.correlation.shapes.items import Item, ItemTracker, Removal
from detector.correlation.shapes.tracker import ByRole, MatchedEntry
from detector.policy.documents import document_digest, same_document
from detector.rules.entry import Entry, EventRole
from detector.rules.schema import ReplaceRule


class Failure(Struct, frozen=True, omit_defaults=True):
    """A caller's newest refused `apply` under one name, which has not gone through since."""

    name: str | None
    caller: str | None
    time: int
    document_digest: str | None
    parts: list[IpPermission] | None = None


class ReplaceTracker(ItemTracker[ReplaceRule], tag="replace", kw_only=True):
    failures: list[Failure] = []

    @staticmethod
    def could_open(rule: ReplaceRule, matched: ByRole, timeline: list[Entry]) -> bool:
        return EventRole.REFUSED in matched

    def window(self, rule: ReplaceRule) -> int:
        return max(rule.within, rule.same_caller_within)

    def step(self, rule: ReplaceRule, matched: MatchedEntry) -> None:
        if matched.match.role is EventRole.REFUSED:
            self._refused(rule, matched)
        else:
            super().step(rule, matched)
        if self.incident is None:
            self.failures = []
        else:
            names = {failure.name for failure in self.failures if failure.name}
            self.incident.awaited = sorted(name for name in names if not self.is_in_place(name))

    def applied(
        self, rule: ReplaceRule, matched: MatchedEntry, name: str, document: str | None
    ) -> None:
        if self._leaves_parts_gone(rule, matched, name):
            return
        was_in_place = self.is_in_place(name)
        super().applied(rule, matched, name, document)
        incident = self.incident
        if incident is None:
            return
        key, event = name.lower(), matched.event
        from_snapshot = matched.match.role is EventRole.SNAPSHOT
        is_new_name = key not in incident.losses and not was_in_place
        digest = document and document_digest(document)

        def went_through(failure: Failure) -> bool:
            own = failure.caller == event.caller and not from_snapshot
            if failure.name is None:
                return own
            if failure.name in incident.losses:
                return own and failure.name == key
            corrected = is_new_name and digest is not None and digest == failure.document_digest
            later = event.time - failure.time > rule.same_caller_within
            return failure.name == key or (own and corrected and later)

        self.failures = [failure for failure in self.failures if not went_through(failure)]
        if not (self.failures and incident.missing):
            incident.may_relapse = self._is_restored_by_hand(incident, matched, key, document)
            self.close("restored", "seen" if from_snapshot else "put", event, name)

    def close(
        self, resolution: Resolution, kind: EventKind, event: Event, item: str | None = None
    ) -> None:
        """Ends the incident. What is still gone counts as removed now, by whoever ended it."""
        for gone, removal in self.removals():
            if self.incident and self.is_missing(gone.name):
                gone.removal = Removal(removal.subject, removal.call, event.brief())
                if removal.parts is not None:
                    gone.removal.parts = self.incident.losses[gone.name.lower()].parts
                gone.gone_at = self.last_removal_at = event.time
        super().close(resolution, kind, event, item)

    def _leaves_parts_gone(self, rule: ReplaceRule, matched: MatchedEntry, name: str) -> bool:
        """Notes a put that gives a port fewer rules than its run revoked, unless it is a retry.

        Two rules of port 443 are replaced, and one is accepted. The other may yet be refused.
        """
        event, parts = matched.event, matched.match.parts
        own = [
            removal
            for item, removal in self._removals_for(event.caller)
            if item.name == name and removal.call.caller == event.caller
            if event.time - removal.call.time <= rule.same_caller_within
        ]
        lacking = sum(len(removal.parts or ()) - len(removal.accepted) for removal in own)
        if not parts or len(parts) >= lacking:
            return False
        if any(failure.parts and not without(failure.parts, parts) for failure in self.failures):
            return False
        own[-1].accepted = [*own[-1].accepted, *parts]
        if self.incident and self.is_missing(name):
            self.incident.losses[name].drop_parts(parts)
        return True

    def _refused(self, rule: ReplaceRule, matched: MatchedEntry) -> None:
        event, name = matched.event, matched.match.item
        # Without its message, this error could be about the subject or about the policy.
        unexplained = event.error_code == "NoSuchEntity" and not event.error_message
        if matched.excluded or (unexplained and self.subject_deleted):
            return
        key = name and name.lower()
        already_failing = any(
            failure.name == key and (key is not None or failure.caller == event.caller)
            for failure in self.failures
        )
        counts = already_failing or self.is_missing(name)
        removals = list(self._removals_for(event.caller))
        for item, removal in removals:
            accepted = [part for of, other in removals if of is item for part in other.accepted]
            age = event.time - removal.counts_from.time
            same_name = item.name.lower() == key and (age <= rule.within or already_failing)
            same_run = removal.counts_from.caller == event.caller and age <= rule.same_caller_within
            # A revoke that names no rule may have been of any port, also one that seems in place.
            may_be_gone = not self.is_in_place(name) or removal.parts == []
            if same_name or (same_run and may_be_gone and not accepted):
                self.lose(item, removal).losses[item.name.lower()].drop_parts(accepted)
                counts = True
        if counts and self.incident:
            self._count(self.incident, matched)

    def _count(self, incident: Incident, matched: MatchedEntry) -> None:
        event, name = matched.event, matched.match.item
        incident.size_in_place = self.size_in_place()
        if incident.latest.id == event.id:  # One call can be refused for several ports.
            incident.set_latest(event, name)
        else:
            incident.record(event, name)
        key, digest = name and name.lower(), event.document and document_digest(event.document)
        others = [old for old in self.failures if (old.name, old.caller) != (key, event.caller)]
        self.failures = [
            *others,
            Failure(key, event.caller, event.time, digest, matched.match.parts),
        ]

    def _removals_for(self, caller: str | None) -> Iterator[tuple[Item, Removal]]:
        """The removals that this caller's refusal may be for: of an item, its own if it has any."""
        for item, newest in self.removals():
            every = [*newest.earlier, newest]
            for removal in [own for own in every if own.call.caller == caller] or every:
                yield item, removal

    def _is_restored_by_hand(
        self, incident: Incident, matched: MatchedEntry, key: str, document: str | None
    ) -> bool:
        """Whether a controller that still wants the refused document will undo this repair."""
        if not (self.failures and is_retrying(incident, matched.event)):
            return False
        if matched.match.role is not EventRole.SNAPSHOT:
            return True
        # An IAM snapshot does not say who put the policy, but only a person would put the old one.
        return key in incident.losses and same_document(incident.losses[key].document, document)
