"""When the calls of an incident work again. A mend that gives only what they need is a mend."""

from detector.access.holdings import holdings_at
from detector.access.last_accessed import service_given_back
from detector.access.ledger import FOREVER, Ledger
from detector.access.suspects import CallChanges, Mend
from detector.cloudtrail.event import Event
from detector.correlation.incident import Incident, MissedCall
from detector.usage.minutes import start_of_minute

SUCCESS = "detector:Succeeded"


def mend_of(ledger: Ledger, incident: Incident) -> Mend | None:
    """The success or change after which the last of the incident's calls works, if each has one."""
    mends = []
    for call in incident.calls.values():
        if (mend := _mend_of_call(ledger, incident, call)) is None:
            return None
        mends.append(mend)
    return max(mends, key=lambda mend: (mend.time, mend.is_presumed, mend.event.id), default=None)


def _mend_of_call(ledger: Ledger, incident: Incident, call: MissedCall) -> Mend | None:
    denied, changes = call.latest, CallChanges(ledger, call.latest)
    standing = (
        changes.suspects(min(e.event.time for e in incident.suspects), denied.event.time)
        if incident.suspects
        else []
    )
    if denied.use.is_whole_service:
        given = service_given_back(ledger, denied.key, denied.use.action, denied.event.time)
        mend = Mend(given.time, given) if given else None
    else:
        mend = changes.mend(next(iter(standing), None))
    end = mend.time if mend else FOREVER
    if not _success_proves_it(ledger, incident, call):
        return mend
    history = ledger.call_history(denied.key, denied.use, denied.event.time, denied.event.time)
    time = history.works_again_at(denied.event.time, end)
    ledger.call_history(denied.key, denied.use, start_of_minute(denied.event.time), time or end)
    return mend if time is None else Mend(time, Event(f"succeeded:{time}", time, SUCCESS))


def _success_proves_it(ledger: Ledger, incident: Incident, call: MissedCall) -> bool:
    """Whether usage can show the call working. It has only the bucket of an object."""
    denied, denial = call.latest, call.latest.denial
    if denied.use.resource == denial.resource:
        return True
    holdings = holdings_at(ledger, denied.key, denied.event.time)
    decision = holdings.decide(denial.request, admitting=denial.principal is not None)
    is_lost = any(loss.access and loss.access.statements for loss in incident.losses.values())
    return not (is_lost or decision.outcome == "denied")
