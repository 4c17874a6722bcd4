"""The shape `removal`: something was removed, and evidence other than a refusal shows a mistake.

in place --remove--> removed --apply--> in place
removed --the subject is denied what the item allowed--> OPEN     (evidence: denied)
removed just after its put --`wait` passes--> OPEN                (evidence: undone)
OPEN --every item is back--> restored
OPEN --`quiet` passes with no more evidence--> quiet
OPEN --destroy--> deleted
OPEN --resolve--> manual
"""

from detector.correlation.incident import Incident
from detector.correlation.shapes.items import Item, ItemTracker, Removal
from detector.correlation.shapes.tracker import ByRole, MatchedEntry
from detector.policy.evaluation import may_allow
from detector.rules.entry import Entry, EventRole
from detector.rules.schema import RemovalRule
from detector.util.durations import any_between


class RemovalTracker(ItemTracker[RemovalRule], tag="removal", kw_only=True):
    undone: list[str] = []
    """Items that were put and removed, oldest first, while they may still come back."""

    @staticmethod
    def could_open(rule: RemovalRule, matched: ByRole, timeline: list[Entry]) -> bool:
        if rule.evidence != "undone":
            return EventRole.REMOVE in matched and any(entry.denial for entry in timeline)
        puts = sorted(_times(matched, EventRole.APPLY) + _times(matched, EventRole.REVISE))
        deletions = _times(matched, EventRole.DESTROY)
        return any(
            any_between(puts, time - rule.within, time)
            and not any_between(deletions, time, time + rule.wait)
            for time in _times(matched, EventRole.REMOVE)
        )

    def window(self, rule: RemovalRule) -> int:
        return rule.within if rule.evidence == "denied" else rule.wait

    def step(self, rule: RemovalRule, matched: MatchedEntry) -> None:
        super().step(rule, matched)
        if matched.match.role is EventRole.DESTROY:
            for item, _ in self.removals():
                item.removal = None
        self.undone = [key for key in self.undone if self.items[key].removal]

    def elapse(self, rule: RemovalRule, time: int) -> None:
        while self.undone:
            item = self.items[self.undone[0]]
            assert item.removal is not None
            due = item.removal.call.time + rule.wait
            if due >= time:
                break
            del self.undone[0]
            self._expire(rule, due)
            incident = self.lose(item, item.removal)
            incident.visible_from = incident.visible_from or due
            self._point_at(incident, item, item.removal, item.removal.call.time)
        self._expire(rule, time)
        super().elapse(rule, time)

    def newest_events(self, ended_since: int) -> list[int]:
        pending = [self.items[key].gone_at or 0 for key in self.undone]
        return [*super().newest_events(ended_since), *pending]

    def removed(self, rule: RemovalRule, matched: MatchedEntry, name: str) -> None:
        put = self.items[name.lower()] if self.is_in_place(name) else None
        super().removed(rule, matched, name)
        if rule.evidence == "undone" and put and put.put_at is not None:
            age = matched.event.time - put.put_at
            held_for = matched.event.time - (put.put_at if put.since is None else put.since)
            is_standing = rule.standing_after is not None and held_for > rule.standing_after
            if put.put_by == matched.event.caller and 1 <= age <= rule.within and not is_standing:
                self.undone.append(name.lower())

    def applied(
        self, rule: RemovalRule, matched: MatchedEntry, name: str, document: str | None
    ) -> None:
        super().applied(rule, matched, name, document)
        if self.incident and not self.incident.missing:
            self.close("restored", "put", matched.event, name)

    def denied(self, rule: RemovalRule, matched: MatchedEntry) -> None:
        blamed = self._blamed_for(rule, matched) if rule.evidence == "denied" else []
        for item, removal in blamed:
            self._point_at(self.lose(item, removal), item, removal, matched.event.time)
        if blamed and self.incident:
            self.incident.count += 1
        super().denied(rule, matched)

    def _blamed_for(self, rule: RemovalRule, matched: MatchedEntry) -> list[tuple[Item, Removal]]:
        denial = matched.entry.denial
        if denial is None or denial.blames_guardrail or denial.principal:
            return []
        blamed = [
            (item, removal)
            for item, removal in self.removals()
            if self.is_missing(item.name) or matched.event.time - removal.call.time <= rule.within
            if item.document and may_allow(item.document, denial.action)
        ]
        if blamed and any(may_allow(kept, denial.action) for kept in self.documents_in_place()):
            return []
        return blamed

    def _expire(self, rule: RemovalRule, time: int) -> None:
        incident = self.incident
        if incident is None or rule.quiet is None:
            return
        if incident.last_seen_at + rule.quiet <= time:
            self.incident = None
            self.end(incident, "quiet", incident.last_seen_at + rule.quiet)

    @staticmethod
    def _point_at(incident: Incident, item: Item, removal: Removal, time: int) -> None:
        incident.last_seen_at, incident.latest, incident.latest_item = time, removal.call, item.name


def _times(matched: ByRole, role: EventRole) -> list[int]:
    return [time for time, _ in matched.get(role, ())]
