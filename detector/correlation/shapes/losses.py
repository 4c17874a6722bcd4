"""The base of `replace` and `removal`: how the ledger's evidence opens and ends an incident.

a loss --a sign that it was not meant--> OPEN
OPEN --all of its access is back, by any route--> restored
OPEN --every refused change has gone through--> restored
OPEN --the holder is deleted, and has no successor--> deleted
"""

from collections.abc import Callable
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from detector.access.ledger import FOREVER, AttemptedCall
from detector.access.links import names_the_loss
from detector.access.losses import SNAPSHOT_ACTION, AccessLoss
from detector.access.names import are_similar
from detector.cloudtrail.event import Event
from detector.cloudtrail.subjects import short_name
from detector.cloudtrail.tools import TOOLS
from detector.correlation.evidence import Granted, Sign
from detector.correlation.incident import Incident, Loss
from detector.correlation.shapes.items import ItemTracker
from detector.correlation.shapes.tracker import MatchedEntry
from detector.policy.permissions import Permissions, lacking
from detector.rules.schema import LossRule
from detector.util.durations import MINUTE

R = TypeVar("R", bound=LossRule)
# A controller that has been silent for longer than this has been paused or mended.
RETRYING_WITHIN = 15 * MINUTE
# Long enough to know a refusal again when it is linked to a second loss.
_COUNTED_FOR = 5 * MINUTE


class Failure(Struct, frozen=True, omit_defaults=True):
    """A caller's newest refused grant under one name, which has not gone through since."""

    name: str | None
    caller: str | None
    time: int
    document_digest: str | None
    linked_action: str | None = None
    """Set if the ledger linked it, and not the rule's own `apply`."""


class LossTracker(ItemTracker[R], kw_only=True):
    failures: list[Failure] = []
    counted: dict[str, int] = {}
    """The times of the refusals that were counted lately, by event id."""

    def signed(self, sign: Sign, time: int) -> None:
        """Counts the sign's loss into the open incident, opening one if need be."""
        access, is_timed = sign.loss, not (sign.refusal or sign.denial)
        if self.incident is None:
            self.failures = []
            self.incident = Incident(
                subject=access.holder, started_at=FOREVER, last_seen_at=0, latest=access.event
            )
            self.incident.visible_from = time
        incident = self.incident
        if not is_timed:
            incident.visible_from = 0
        if not incident.lacks(access.name):
            if access.time < incident.started_at:
                incident.started_at, incident.impact = access.time, sign.earlier or incident.impact
            loss = Loss(access.name, access.event, access.document, access.as_of, access=access)
            incident.losses[access.name.lower()] = loss
            incident.note("removed", access.event, access.name)
        else:
            _add_further_loss(incident, access)
        if sign.refusal and sign.is_open and not self._is_retry(sign.refusal, access):
            return
        if sign.refusal:
            self._linked(incident, sign.refusal, time)
        elif not incident.failures:
            incident.latest, incident.latest_item = access.event, access.name
        incident.last_seen_at = max(incident.last_seen_at, access.time if is_timed else time)

    def count(self, event: Event, name: str | None, failure: Failure) -> None:
        """Counts a refusal into the open incident."""
        assert self.incident is not None
        if self.incident.latest.id == event.id:  # One call can be refused for several ports.
            self.incident.set_latest(event, name)
        else:
            self.incident.record(event, name)
        recent = {key: at for key, at in self.counted.items() if at > event.time - _COUNTED_FOR}
        self.counted = recent | {event.id: event.time}
        same = (failure.name, failure.caller)
        self.failures = [*(e for e in self.failures if (e.name, e.caller) != same), failure]

    def regained(self, name: str, event: Event) -> None:
        if self.incident and self.incident.lacks(name):
            self.incident.losses[name].back = True
            self.incident.note(
                "seen" if event.action == SNAPSHOT_ACTION else "put",
                event,
                self.incident.losses[name].name,
            )
            if not self.incident.missing:
                refused = {each.caller for each in self.failures}
                self.incident.may_relapse = self.is_retrying(event.time) and event.caller not in (
                    None,
                    *refused,
                )
                self.close("restored", "put", event)

    def granted(self, grant: Granted) -> None:
        def went_through(failure: Failure) -> bool:
            if failure.caller != grant.event.caller:
                return False
            if failure.name is None:
                return failure.linked_action == grant.event.action
            if short_name(failure.name) == short_name(grant.name).lower():
                return failure.linked_action != "iam:CreateRole"
            return grant.may_replace and are_similar(failure.name, grant.name)

        if self.incident and self.drop_failures(went_through):
            self.close("restored", "put", grant.event, grant.name)

    def drop_failures(self, went_through: Callable[[Failure], bool]) -> bool:
        """Returns whether this has made the whole change go through."""
        before, self.failures = self.failures, [e for e in self.failures if not went_through(e)]
        # A role that could not be created at first is there, if it has just been given a grant.
        is_done = all(each.linked_action == "iam:CreateRole" for each in self.failures)
        return is_done and self.failures != before and not self.awaits_holders()

    def awaits_holders(self) -> bool:
        """Whether a managed policy is lost, and counts as back only when its holders have it."""
        losses = self.incident.losses.values() if self.incident else ()
        return any(not each.back and each.needs_holders for each in losses)

    def is_retrying(self, time: int) -> bool:
        """Whether a controller still wants its refused change, and so will undo a repair."""
        incident = self.incident
        if not (incident and self.failures and time - incident.last_seen_at <= RETRYING_WITHIN):
            return False
        tool = TOOLS.get(incident.latest.tool or "")
        return tool is not None and tool.reconciles

    def destroyed(self, matched: MatchedEntry) -> None:
        """Where only the ledger's evidence holds it open, the ledger says if it is a teardown."""
        if evidence := matched.evidence:
            by_ledger = all(each.linked_action for each in self.failures)
            if self.incident and (evidence.is_rollback or by_ledger):
                return
        super().destroyed(matched)

    def _is_retry(self, refusal: AttemptedCall, loss: AccessLoss) -> bool:
        """Whether a later refusal is still about the change that failed."""
        name = refusal.attempt.name and refusal.attempt.name.lower()
        return names_the_loss(name, loss) or any(
            each.name == name or each.linked_action == "iam:CreateRole" for each in self.failures
        )

    def _linked(self, incident: Incident, refusal: AttemptedCall, time: int) -> None:
        event, attempt = refusal
        incident.never_quiet = True
        if event.id not in self.counted:
            name = attempt.name and attempt.name.lower()
            event = replace(event, document=attempt.document or event.document)
            self.count(event, attempt.name, Failure(name, event.caller, time, None, event.action))


def _add_further_loss(incident: Incident, access: AccessLoss) -> None:
    """Counts another edit of an item that the incident already has."""
    loss = incident.losses[access.name.lower()]
    if loss.access and access.time != loss.access.time:
        known = Permissions(loss.access.statements)
        if more := lacking(known, access.statements):
            loss.access = replace(loss.access, statements=known.statements + more, left=access.left)
            loss.lost_more_at = max(loss.lost_more_at, access.time)
            incident.note("removed", access.event, access.name)
