"""The shape `quota`: the documents in place on a subject together near a limit.

under the mark --apply--> OPEN
OPEN --remove or apply, to under the mark--> restored
OPEN --destroy--> deleted
OPEN --resolve--> manual, and nothing opens until it has been under the mark again
"""

from detector.correlation.incident import EventKind, Incident
from detector.correlation.shapes.items import ItemTracker
from detector.correlation.shapes.tracker import ByRole, MatchedEntry
from detector.rules.entry import Entry, EventRole
from detector.rules.schema import QuotaRule


class QuotaTracker(ItemTracker[QuotaRule], tag="quota", kw_only=True):
    reported: bool = False
    """The size has stayed over the mark since the last incident, even one resolved by hand."""

    @staticmethod
    def could_open(rule: QuotaRule, matched: ByRole, timeline: list[Entry]) -> bool:
        ever_written = sum(len(entry.event.document or "") for entry in timeline)
        elsewhere = rule.document is not None or EventRole.SNAPSHOT in matched
        return elsewhere or ever_written * 100 >= rule.limit * rule.percent

    def step(self, rule: QuotaRule, matched: MatchedEntry) -> None:
        role, event = matched.match.role, matched.event
        if role is EventRole.DENIAL:
            return
        super().step(rule, matched)
        size = self.size_in_place()
        if size * 100 < rule.limit * rule.percent:
            self.reported = False
            if self.incident:
                kind: EventKind = "removed" if role is EventRole.REMOVE else "put"
                self.close("restored", kind, event, matched.match.item)
            return
        if not self.reported and not matched.excluded:
            self.reported = True
            subject, at = matched.entry.subject, event.time
            self.incident = Incident(subject=subject, started_at=at, last_seen_at=at, latest=event)
        if self.incident and (role is EventRole.APPLY or size != self.incident.size_in_place):
            self.incident.record(event, matched.match.item)
            self.incident.size_in_place = size

    def denials_matter_until(self, rule: QuotaRule) -> int:
        return 0
