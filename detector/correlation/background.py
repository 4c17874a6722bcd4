"""What the ledger adds to a finished incident, so that its story is true.

This background never decides whether the incident opens or ends.
"""

from itertools import islice

from msgspec.structs import replace

from detector.access.attempt_log import AttemptedCall
from detector.access.holder import Holder
from detector.access.holdings import holdings_at
from detector.access.ledger import FOREVER, Ledger
from detector.access.links import RETRIED_WITHIN, refusals_around
from detector.access.losses import AccessLoss
from detector.access.profile import profile_before
from detector.access.successors import deletion_since, fate_of
from detector.cloudtrail.event import Event
from detector.cloudtrail.subjects import SubjectKey
from detector.correlation.incident import Incident, Replacement
from detector.policy.permissions import Statements, lacking, overlap
from detector.rules.schema import Rule, consults_ledger
from detector.util.durations import MINUTE

_MOST_HOLDERS_READ = 200
_AROUND_REMOVAL = 2 * MINUTE
_MOST_REFUSALS_WEIGHED = 60


def with_background(incident: Incident, rule: Rule, ledger: Ledger, key: SubjectKey) -> Incident:
    """A copy of the incident, with what the ledger knows of its subject and its remover."""
    incident = _with_profiles(incident, ledger, key)
    losses = [loss.access for loss in incident.losses.values() if loss.access]
    if losses and consults_ledger(rule):
        holder = Holder(ledger, key, rule.successor_within)
        _add_fate(incident, holder, min(loss.time for loss in losses))
    if incident.losses and not incident.failures:
        removals = (loss.removal for loss in incident.losses.values())
        first = min(removals, key=lambda removal: (removal.time, removal.id))
        incident.run_refusal = _run_refusal(ledger, key.account, first)
    if incident.is_open:
        heir = SubjectKey.of(key.account, incident.subject, key.region)
        incident.still_allowed = _still_allowed(ledger, heir, losses)
        incident.trust_now = incident.trust and profile_before(ledger, heir, FOREVER, FOREVER).trust
    return incident


def _with_profiles(incident: Incident, ledger: Ledger, key: SubjectKey) -> Incident:
    """The incident with tags and trust as of its start, or as of its role's deletion."""
    losses = (loss.access for loss in incident.losses.values())
    time = next((loss.time for loss in losses if loss and loss.with_holder), incident.started_at)
    until = FOREVER if incident.resolved_at is None else incident.resolved_at - 1
    tags, trust = profile_before(ledger, key, time, until)
    holder_tags = {
        name: found
        for name in incident.holders[:_MOST_HOLDERS_READ]
        if (found := profile_before(ledger, SubjectKey.of(key.account, name), time, until).tags)
    }
    return replace(incident, tags=tags, trust=trust, holder_tags=holder_tags)


def _add_fate(incident: Incident, holder: Holder, since: int) -> None:
    """Notes what became of the role, if it was deleted."""
    until = incident.resolved_at or FOREVER
    if not (holder.is_a("role") and (deleted := deletion_since(holder, since, until))):
        return
    # A role that was torn down has no successor, but anyone may have created it again.
    created = (fate_of(holder, since, until).heir or holder).existence(until)
    if created and created.is_creation:
        creation = created.event.brief()
        incident.replacement = Replacement(
            deleted.subject, deleted.event, created.subject, creation
        )
    elif incident.is_open:
        incident.role_deletion = deleted.event


def _run_refusal(ledger: Ledger, account: str | None, removal: Event) -> AttemptedCall | None:
    """A write of the remover's run that failed around the removal, and was not soon made."""
    if removal.caller is None:
        return None
    start, end = removal.time - _AROUND_REMOVAL, removal.time + _AROUND_REMOVAL
    around = refusals_around(ledger, account, removal, start, end)
    for call in islice(around, _MOST_REFUSALS_WEIGHED):
        is_of_run = call.event.is_of_run(removal)
        if is_of_run and not ledger.got_through(account, call, end + RETRIED_WITHIN):
            return AttemptedCall(call.event.brief(), replace(call.attempt, document=None))
    return None


def _still_allowed(ledger: Ledger, key: SubjectKey, losses: list[AccessLoss]) -> Statements:
    """The holder's Allows that are in force, and give a part of what it lost."""
    found = []
    for loss in losses:
        # A policy that is created again gives nothing until it is attached.
        if loss.statements and not loss.deletes_policy:
            has = holdings_at(ledger, key, FOREVER).permissions(admitting=loss.admitting)
            found += [
                allow
                for allow in has.statements
                if overlap([allow], loss.statements) and not lacking(has, (allow,))
            ]
    return tuple(dict.fromkeys(found))
