"""The base of every shape: the state of one rule on one timeline."""

from typing import Generic, NamedTuple, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from detector.access.ledger import FOREVER
from detector.cloudtrail.event import Event
from detector.correlation.evidence import Evidence
from detector.correlation.incident import Incident, Resolution
from detector.rules.entry import Entry, EventRole, ManualResolve, RuleMatch
from detector.rules.schema import BaseRule

R = TypeVar("R", bound=BaseRule)
ByRole = dict[EventRole, list[tuple[int, str | None]]]
"""The time and item of each of a rule's matches, oldest first."""


class MatchedEntry(NamedTuple):
    """An entry as one rule sees it."""

    entry: Entry
    match: RuleMatch
    excluded: bool
    """The call opens no incident, but can repair one: its caller or its time is excluded."""

    evidence: Evidence | None = None
    """For a rule that consults the ledger."""

    @property
    def event(self) -> Event:
        event, document = self.entry.event, self.match.document
        return replace(event, document=document) if document else event


class Tracker(Struct, Generic[R], tag_field="shape", kw_only=True, omit_defaults=True):
    """The state of one rule on one timeline."""

    ended: list[Incident] = []

    @staticmethod
    def could_open(rule: R, matched: ByRole, timeline: list[Entry]) -> bool:
        """False if the timeline, of which `rule` has `matched` these, cannot open an incident."""
        raise NotImplementedError

    def step(self, rule: R, matched: MatchedEntry) -> None:
        raise NotImplementedError

    def elapse(self, rule: R, time: int) -> None:
        """Applies what falls due by `time` if nothing else happens."""

    def ongoing(self) -> list[Incident]:
        raise NotImplementedError

    def is_blank(self) -> bool:
        """Whether nothing in this state can matter to a later entry."""
        raise NotImplementedError

    def denials_matter_until(self, rule: R) -> int:
        """The last time at which a denial could change this state."""
        return 0

    def newest_events(self, ended_since: int) -> list[int]:
        """The last-seen time of each incident that is not final, which decides if it yields."""
        recent = [each for each in self.ended if (each.resolved_at or 0) >= ended_since]
        return [incident.last_seen_at for incident in (*recent, *self.ongoing())]

    def end(self, incident: Incident, resolution: Resolution, time: int) -> None:
        incident.resolution, incident.resolved_at = resolution, time
        self.ended.append(incident)

    def resolve_by_hand(self, matched: MatchedEntry) -> Incident | None:
        """Ends the incident that a manual resolve was aimed at, if it was still shown as open."""
        resolve = matched.entry.resolve
        assert resolve is not None
        # While a source is behind, an incident that has run out of time is still shown as open.
        expired = [incident for incident in self.ended if incident.resolution == "quiet"]
        for incident in (*expired, *self.ongoing()):
            aimed_at = incident.key == matched.match.item and incident.covers(resolve.last_seen_at)
            if aimed_at and not _has_lost_more(incident, matched.match.held, resolve):
                self.ended = [each for each in self.ended if each is not incident]
                incident.resolved_by, incident.reason = matched.event.caller, resolve.reason
                incident.note("resolved", matched.event)
                self.end(incident, "manual", matched.event.time)
                return incident
        return None


def _has_lost_more(incident: Incident, shown: tuple[str, ...], resolve: ManualResolve) -> bool:
    """Whether it has a loss that the person who resolved it was not shown."""
    given_up = {name.lower() for name in shown}
    return bool(given_up) and any(
        item not in given_up or loss.last_lost_at > resolve.lost_at.get(item, FOREVER)
        for item, loss in incident.losses.items()
        if not loss.back
    )
