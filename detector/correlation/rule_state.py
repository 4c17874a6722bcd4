"""The state of one rule on one timeline: the base of episodes and trackers."""

from typing import Generic, TypeVar

from msgspec import Struct

from detector.access.ledger import FOREVER
from detector.cloudtrail.event import Event
from detector.cloudtrail.tools import TOOLS
from detector.correlation.incident import Incident, Resolution
from detector.rules.entry import Entry, ManualResolve, RuleMatch
from detector.rules.schema import BaseRule
from detector.util.durations import MINUTE

R = TypeVar("R", bound=BaseRule)
RETRYING_WITHIN = 15 * MINUTE
"""A controller that has been silent for longer than this has been paused or mended."""


class RuleState(Struct, Generic[R], kw_only=True, omit_defaults=True):
    ended: list[Incident] = []

    def elapse(self, rule: R, time: int) -> None:
        """Applies what falls due by `time` if nothing else happens."""

    def ongoing(self) -> list[Incident]:
        raise NotImplementedError

    def is_blank(self) -> bool:
        """Whether nothing in this state can matter to a later entry."""
        return not self.ongoing()

    def denials_matter_until(self, rule: R) -> int:
        """The last time at which a denial could change this state."""
        return 0

    def newest_events(self, ended_since: int) -> list[int]:
        """The last-seen time of each incident that is not final, by which it may be suppressed."""
        recent = [ended for ended in self.ended if (ended.resolved_at or 0) >= ended_since]
        return [incident.last_seen_at for incident in (*recent, *self.ongoing())]

    def end(self, incident: Incident, resolution: Resolution, time: int) -> None:
        incident.resolution, incident.resolved_at = resolution, time
        self.ended.append(incident)

    def resolve_by_hand(self, entry: Entry, match: RuleMatch) -> Incident | None:
        """Ends the incident that a manual resolve was aimed at, if it was still shown as open."""
        resolve, event = entry.resolve, entry.event
        assert resolve is not None
        # While a source is behind, an incident that has run out of time is still shown as open.
        expired = [incident for incident in self.ended if incident.ended_by_timer]
        for incident in (*expired, *self.ongoing()):
            aimed_at = incident.key == match.item and incident.covers(resolve.last_seen_at)
            if aimed_at and not _has_lost_more(incident, match.held, resolve):
                self.ended = [other for other in self.ended if other is not incident]
                incident.resolved_by, incident.reason = event.caller, resolve.reason
                incident.is_presumed_mended = False
                incident.note("resolved", event)
                self.end(incident, "manual", event.time)
                return incident
        return None


def is_retrying(incident: Incident, repair: Event) -> bool:
    """Whether a controller was being refused just before the repair, and so will undo it."""
    tool = TOOLS.get(incident.latest.tool or "")
    is_recent = repair.time - incident.last_seen_at <= RETRYING_WITHIN
    return is_recent and tool is not None and tool.reconciles


def _has_lost_more(incident: Incident, shown: tuple[str, ...], resolve: ManualResolve) -> bool:
    """Whether the incident has a loss that the person who resolved it was not shown."""
    given_up = {name.lower() for name in shown}
    return bool(given_up) and any(
        item not in given_up or loss.last_lost_at > resolve.lost_at.get(item, FOREVER)
        for item, loss in incident.losses.items()
        if not loss.back
    )
