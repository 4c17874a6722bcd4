"""When the calls of an incident work again. A mend that gives only what they need is a mend."""

from typing import NamedTuple

from detector.access.denials import DeniedCall
from detector.access.holdings import holdings_at
from detector.access.last_accessed import service_given_back
from detector.access.ledger import FOREVER, Ledger
from detector.access.suspects import CallChanges, Mend
from detector.cloudtrail.event import Event
from detector.correlation.incident import Incident, MissedCall
from detector.usage.minutes import start_of_minute

SUCCESS = "detector:Succeeded"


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
        is_lost = any(loss.access and loss.access.statements for loss in incident.losses.values())
        identity = denied.key, denied.event.region, denied.denial, since, is_lost
        found = self._found.get(identity)
        if found and found.denied_at != denied.event.time:
            is_due = found.mend is not None and found.mend.time <= time
            is_alike = found.denied_at < denied.event.time < found.next_change
            found = found if is_alike and not is_due else None
        if found is None:
            changes = CallChanges(self._ledger, denied)
            mend = _mend_of_call(self._ledger, changes, denied, since, is_lost=is_lost)
            found = self._found[identity] = _Found(denied.event.time, changes.next_change(), mend)
        return found.mend


def _mend_of_call(
    ledger: Ledger, changes: CallChanges, denied: DeniedCall, since: int | None, *, is_lost: bool
) -> Mend | None:
    """`since` is the time of the incident's oldest suspect."""
    standing = [] if since is None else changes.suspects(since, denied.event.time)
    if denied.use.is_whole_service:
        given = service_given_back(ledger, denied.key, denied.use.action, denied.event.time)
        mend = Mend(given.time, given) if given else None
    else:
        mend = changes.mend(next(iter(standing), None))
    end = mend.time if mend else FOREVER
    # Usage has only the bucket of an object, and a success may have been on another object.
    if denied.use.resource != denied.denial.resource and (is_lost or _is_denied(ledger, denied)):
        return mend
    history = ledger.call_history(denied.key, denied.use, denied.event.time, denied.event.time)
    time = history.works_again_at(denied.event.time, end)
    ledger.call_history(denied.key, denied.use, start_of_minute(denied.event.time), time or end)
    return mend if time is None else Mend(time, Event(f"succeeded:{time}", time, SUCCESS))


def _is_denied(ledger: Ledger, denied: DeniedCall) -> bool:
    holdings, denial = holdings_at(ledger, denied.key, denied.event.time), denied.denial
    decision = holdings.decide(denial.request, admitting=denial.principal is not None)
    return decision.outcome == "denied"
