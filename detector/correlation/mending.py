"""When the calls of an incident work again. A mend that gives only what they need is a mend."""

from typing import NamedTuple

from detector.access.call_changes import CallChanges
from detector.access.denials import DeniedCall
from detector.access.last_accessed import service_given_back
from detector.access.ledger import FOREVER, Ledger
from detector.access.sides import resources_of
from detector.access.suspects import Mend
from detector.cloudtrail.event import Event
from detector.correlation.incident import Incident, MissedCall

SUCCESS = "detector:Succeeded"


class _Wanted(NamedTuple):
    """What an incident adds to the question of when one of its calls is mended."""

    since: int | None
    """The time of its oldest suspect."""
    has_loss: bool
    is_known_lost: bool
    """The ledger has the statements that went."""
    is_denied: bool


class _Found(NamedTuple):
    denied_at: int
    next_change: int
    """A like denial before this time can put the mend off, and can do nothing else."""
    mend: Mend | None


class Mends:
    """Finds when an incident's calls work again, without starting over at each of its denials."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._found: dict[tuple[object, ...], _Found] = {}

    def of(self, incident: Incident, time: int) -> Mend | None:
        """The success or change after which the last of the calls works, if each has one.

        A mend after `time` is the earliest that it can be, as a further denial may put it off.
        """
        mends = []
        for call in incident.calls.values():
            if (mend := self._of_call(incident, call, time)) is None:
                return None
            mends.append(mend)
        return max(mends, key=lambda mend: (mend.time, mend.is_presumed, mend.event.id))

    def _of_call(self, incident: Incident, call: MissedCall, time: int) -> Mend | None:
        denied, since = call.latest, min((s.event.time for s in incident.suspects), default=None)
        losses = [loss.access for loss in incident.losses.values() if loss.access]
        wanted = _Wanted(
            since,
            has_loss=bool(losses),
            is_known_lost=any(loss.statements for loss in losses),
            is_denied=call.is_denied,
        )
        resources = resources_of(self._ledger, denied)
        identity = denied.key, denied.event.region, denied.denial, resources, wanted
        found = self._found.get(identity)
        if found and found.denied_at != denied.event.time:
            is_due = found.mend is not None and found.mend.time <= time
            is_alike = found.denied_at < denied.event.time < found.next_change
            found = found if is_alike and not is_due else None
        if found is None:
            changes = CallChanges(self._ledger, denied)
            mend = _mend_of_call(self._ledger, changes, denied, wanted)
            found = self._found[identity] = _Found(denied.event.time, changes.next_change(), mend)
        return found.mend


def _mend_of_call(
    ledger: Ledger, changes: CallChanges, denied: DeniedCall, wanted: _Wanted
) -> Mend | None:
    """The change that mends the call, or its next success if that comes first."""
    key, use, denied_at = denied.key, denied.use, denied.event.time
    if use.is_whole_service:
        given = service_given_back(ledger, key, use.action, denied_at)
        mend = Mend(given.time, given) if given else None
    else:
        standing = [] if wanted.since is None else changes.suspects(wanted.since, denied_at)
        mend = changes.mend(standing, has_loss=wanted.has_loss)
    # Usage has only the bucket of an object, and a success may have been on another object.
    is_object = wanted.is_denied and use.resource != denied.denial.resource
    own, *others = changes.sides
    if is_object and (
        wanted.is_known_lost
        or own.denies(denied_at)
        or any(other.has_deny(denied_at) for other in others)
    ):
        return mend
    end = mend.time if mend else FOREVER
    time = ledger.call_history(key, use, denied_at, denied_at).works_again_at(denied_at, end)
    ledger.call_history(key, use, denied_at, time or end)  # Only now is the period to watch known.
    return mend if time is None else Mend(time, Event(f"succeeded:{time}", time, SUCCESS))
