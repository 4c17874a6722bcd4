"""Finds the cause of a failed call: by its message if that is a known one, else by its code."""

from detector.access.names import are_similar
from detector.cloudtrail.error_codes import DENIAL_CODES, is_throttling
from detector.cloudtrail.event import Event
from detector.cloudtrail.subjects import short_name
from detector.correlation.incident import Incident, IncidentEvent, Loss
from detector.diagnosis import calls, denials, limits, malformed
from detector.diagnosis.catalogue import known_messages
from detector.diagnosis.refusal import Refusal
from detector.policy.finding import Cause, Diagnosis


def refusal_of(incident: Incident, loss: Loss) -> IncidentEvent | None:
    """The newest refused call that would have replaced this item, and no other lost item."""
    refusals = incident.refusals[::-1]
    if len(incident.losses) == 1:
        return next(iter(refusals), None)
    return next((call for call in refusals if loss in _replaced_by(incident, call)), None)


def _replaced_by(incident: Incident, refusal: IncidentEvent) -> list[Loss]:
    """The lost items that a call was for: by name, by a similar name, or else by its caller."""
    losses, name = list(incident.losses.values()), short_name(refusal.item or "").lower()
    if named := [loss for loss in losses if short_name(loss.name).lower() == name]:
        return named
    if similar := [loss for loss in losses if name and are_similar(loss.name, name)]:
        return similar
    taken = {short_name(call.item or "").lower() for call in incident.refusals}
    rest = [loss for loss in losses if short_name(loss.name).lower() not in taken]
    return [loss for loss in rest if loss.removal.caller == refusal.event.caller] or rest


def diagnose_call(incident: Incident, call: Event) -> Diagnosis | None:
    """The cause of one of the incident's calls, if it failed."""
    if call.error_code is None:
        return None
    refusal = Refusal(
        message=call.error_message or "",
        code=call.error_code,
        action=call.action,
        subject=incident.subject,
        caller=call.caller,
        document=call.document,
        size_in_place=incident.size_in_place,
    )
    return diagnose(refusal)


def diagnose(refusal: Refusal) -> Diagnosis | None:
    """The cause of a failure, or None if neither its message nor its code is known."""
    for match, known in known_messages(refusal.message, f"{refusal.action} {refusal.code}"):
        return known.diagnose(refusal, match)
    return _by_code(refusal)


def _by_code(refusal: Refusal) -> Diagnosis | None:
    code = refusal.code or ""
    if code.startswith("MalformedPolicy"):
        return malformed.malformed(refusal, {})
    if is_throttling(code) or refusal.message.startswith("Rate exceeded"):
        return calls.throttled(refusal)
    if code in DENIAL_CODES:
        return denials.access_denied(refusal, {})
    if code == "LimitExceeded":
        return limits.limit_exceeded(refusal)
    if code in ("NoSuchEntity", "NoSuchBucket"):
        return calls.not_found(refusal, {})
    if code == "EntityAlreadyExists":
        return calls.already_exists(refusal)
    if code == "ConcurrentModification":
        fix = "Try again. If it goes on, find the second tool that manages the same thing."
        return Diagnosis(Cause.CONCURRENT, Cause.CONCURRENT.summary, fix)
    return None
