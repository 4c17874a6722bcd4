"""The shape `quota`: the documents in place on a subject together near a limit."""

from detector.correlation.holdings import Holdings
from detector.correlation.incident import Incident
from detector.correlation.tracker import Move
from detector.rules.entry import Entry, Part
from detector.rules.schema import QuotaRule


class Quota(Holdings[QuotaRule], tag="quota", kw_only=True):
    reported: bool = False
    """It has been over the mark since the last incident, even if that was resolved by hand."""

    @staticmethod
    def could_open(rule: QuotaRule, parts: list[Part], timeline: list[Entry]) -> bool:
        ever_written = sum(len(entry.event.document or "") for entry in timeline)
        return Part.LOOK in parts or ever_written * 100 >= rule.limit * rule.percent

    def step(self, rule: QuotaRule, move: Move) -> None:
        part, event = move.mark.part, move.event
        if part is Part.DENIAL:
            return
        super().step(rule, move)
        size = self.size_in_place()
        if size * 100 < rule.limit * rule.percent:
            self.reported = False
            if self.incident:
                self.close("restored", "removed" if part is Part.REMOVE else "put", move)
            return
        if not self.reported and not move.excluded:
            self.reported = True
            self.incident = Incident(
                subject=move.entry.subject,
                started_at=event.time,
                last_seen_at=event.time,
                latest=event,
            )
        if self.incident and (part is Part.APPLY or size != self.incident.size_in_place):
            self.incident.record(event, move.mark.item)
            self.incident.size_in_place = size

    def denials_matter_until(self, rule: QuotaRule) -> int:
        return 0
