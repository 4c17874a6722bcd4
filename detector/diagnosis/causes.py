"""From a failed call to its cause: by its message if that is a known one, else by its code."""

import re
from collections.abc import Iterator

from detector.cloudtrail.error_codes import DENIAL_CODES, is_throttling
from detector.correlation.incident import Incident
from detector.diagnosis import calls, limits, malformed
from detector.diagnosis.refusal import Message, Refusal
from detector.policy.finding import Cause, Diagnosis

_MESSAGES = (*malformed.MESSAGES, *limits.MESSAGES, *calls.MESSAGES)


def diagnose_incident(incident: Incident) -> Diagnosis | None:
    latest = incident.latest
    if latest.error_code is None:
        return None
    refusal = Refusal(
        message=latest.error_message or "",
        code=latest.error_code,
        action=latest.action,
        subject=incident.subject,
        caller=latest.caller,
        document=latest.document,
        size_in_place=incident.size_in_place,
    )
    return diagnose(refusal)


def diagnose(refusal: Refusal) -> Diagnosis | None:
    """The cause of a failure, or None if neither its message nor its code is known."""
    for match, known in known_messages(refusal.message):
        return known.read(refusal, match)
    return _by_code(refusal)


def known_messages(text: str) -> Iterator[tuple[re.Match[str], Message]]:
    """The known messages in the order of the text. Of two that overlap, the first wins."""
    found = [(match, known) for known in _MESSAGES for match in known.pattern.finditer(text)]
    end = 0
    for match, known in sorted(found, key=lambda each: each[0].start()):
        if match.start() >= end:
            end = match.end()
            yield match, known


def _by_code(refusal: Refusal) -> Diagnosis | None:
    code = refusal.code or ""
    if code.startswith("MalformedPolicy"):
        return malformed.malformed(refusal)
    if is_throttling(code) or refusal.message.startswith("Rate exceeded"):
        return calls.throttled(refusal)
    if code in DENIAL_CODES:
        return calls.access_denied(refusal)
    if code == "LimitExceeded":
        return limits.limit_exceeded(refusal)
    if code in ("NoSuchEntity", "NoSuchBucket"):
        return calls.not_found(refusal)
    if code == "EntityAlreadyExists":
        return calls.already_exists(refusal)
    if code == "ConcurrentModification":
        fix = "Try again. If it goes on, find the second tool that manages the same thing."
        return Diagnosis(Cause.CONCURRENT, Cause.CONCURRENT.summary, fix)
    return None
