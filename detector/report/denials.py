"""The story of a denied call: who is denied what, when it last worked, and what changed before.

Denials are known to the second. Successes come from usage, which keeps only their minutes.
"""

from typing import Literal

from detector.access.changes import Reach, change_call
from detector.access.losses import SNAPSHOT_ACTION
from detector.access.suspects import MOST_HOLDERS, Suspect
from detector.correlation.incident import Incident, Loss, MissedCall
from detector.correlation.titles import denied_caller, is_edit, loss_words, subject_words
from detector.report.who import named_briefly
from detector.usage.calls import IN_USE_WITHIN
from detector.util.durations import HOUR, MINUTE, format_minute, format_time, period, when
from detector.util.text import listed

Excuse = Literal["containment", "person", "lent", "harmless", "never-worked"]

# After this long with no denial, the call may simply not be made any more.
_ONGOING_WITHIN = 15 * MINUTE
_CALLS_NAMED = 3
_STANDINGS = {True: "proven", False: "not proven"}
_POLICIES = {
    "scp": "a service control policy",
    "rcp": "a resource control policy",
    "endpoint": "a VPC endpoint policy",
    "session": "a session policy",
    "boundary": "a permissions boundary",
    "identity": "an identity-based policy",
    "resource": "a resource-based policy",
}
_IN_ORGANIZATIONS = (
    "Such policies are changed in the management account or a delegated administrator's, so look "
    "in that trail, and check that it reaches the detector."
)
_BLIND_SPOTS = {
    "scp": _IN_ORGANIZATIONS,
    "rcp": _IN_ORGANIZATIONS,
    "endpoint": "Look in the trail of the account that owns the VPC, which the detector may lack.",
    "session": "Whoever assumes the role passes that policy, and the detector does not follow it.",
    "resource": "Look in the trail of the resource's account, which the detector may lack.",
}
_OTHER_BLIND_SPOTS = (
    "The detector cannot see into trails that it does not read, AWS's edits of its own managed "
    "policies, or a change in what a condition tests, such as a tag or an address."
)
_EXCUSES: dict[Excuse, str] = {
    "containment": "the change looks like containment, which denies everything or revokes sessions",
    "person": "a person was denied, in the console or through Identity Center, and not a workload",
    "lent": "the access was first given in the hour before it went, as in a loan or a rollback",
    "harmless": "no access is known to have gone",
    "never-worked": "the denied call is not known to have worked before",
}


def main_call(incident: Incident) -> MissedCall | None:
    """The incident's main call: the first of those denied lately, or else the last to work."""
    calls = [call for _, call in sorted(incident.calls.items())]
    if not (denied := [call for call in calls if call.is_denied]):
        return max(calls, key=lambda call: call.last_succeeded_at or 0, default=None)
    lately = max(call.latest.event.time for call in denied) - _ONGOING_WITHIN
    return min(denied, key=lambda call: (call.latest.event.time < lately, call.first_at))


def leading_denial(incident: Incident) -> MissedCall | None:
    """The denied call with which the story begins. A refused write comes before it."""
    call = main_call(incident)
    return call if call and call.is_denied and not incident.failures else None


def denial_headline(incident: Incident, call: MissedCall, where: str, now: float | None) -> str:
    """A headline such as `role/api has been denied s3:GetObject for 4 minutes (since ...)`."""
    denial, first, last = call.latest.denial, call.first_at, call.latest.event.time
    who, what = denied_caller(call.latest), denial.action
    if denial.principal:  # The account and region are those of the resource.
        what += f" on {call.latest.subject}{where}"
    else:
        who += where
    if not incident.is_open:
        start, end = format_time(first), format_time(last)
        return f"{who} was denied {what} " + (
            f"at {start}" if first == last else f"between {start} and {end}"
        )
    if now is None or now < first:
        return f"{who} has been denied {what} since {format_time(first)}"
    if now - last <= _ONGOING_WITHIN:
        since = format_minute(first, now)
        return f"{who} has been denied {what} for {period(now - first)} (since {since})"
    if first // MINUTE == last // MINUTE:
        return f"{who} was denied {what} {when(last, now)}"
    return f"{who} was denied {what}, first {when(first, now)} and last {when(last, now)}"


def lead_of(incident: Incident, now: float | None) -> str | None:
    """The sentences that follow the headline: when the call last worked, and what changed."""
    if call := leading_denial(incident):
        return f"{_last_worked(incident, call, now)} {_what_came_before(incident, call)}"
    if (call := main_call(incident)) is None or call.is_denied:
        return None
    who, use, at = denied_caller(call.latest), call.latest.use, _success_time(call, now)
    if use.is_whole_service:
        return f"IAM's last-accessed report has {who} using {use.action.removesuffix(':*')} {at}."
    risk = "may stop" if incident.is_open else "may have stopped"
    return f"It {risk} {who} calling {_call_words(call)}, which had last worked {at}."


def denied_sentence(incident: Incident) -> str | None:
    """Each denied call with its caller and resource, and the kind of policy that AWS blames."""
    if (main := main_call(incident)) is None or not main.is_denied:
        return None
    denied = (call for call in (main, *incident.calls.values()) if call.is_denied)
    named = (f"{_call_words(call)}, to {denied_caller(call.latest)}" for call in denied)
    calls = list(dict.fromkeys(named))
    more = f"; and {len(calls) - _CALLS_NAMED:,} more" if calls[_CALLS_NAMED:] else ""
    denial, blame = main.latest.denial, ""
    if policy := _POLICIES.get(denial.blames):
        # Some services word an SCP's missing Allow and its Deny alike.
        lack = "" if denial.blames == "scp" else "the lack of an Allow in "
        how = "an explicit deny in " if denial.is_explicit else lack
        blame = f" {'For the first, ' if len(calls) > 1 else ''}AWS blames {how}{policy}."
    return f"{'; '.join(calls[:_CALLS_NAMED])}{more}.{blame}"


def suspect_sentence(incident: Incident) -> str | None:
    """How sure the first suspect is, and the others. With none, where else to look."""
    if (call := leading_denial(incident)) is None:
        return None
    if not incident.suspects:
        unseen = _BLIND_SPOTS.get(call.latest.denial.blames, _OTHER_BLIND_SPOTS)
        return None if incident.losses else f"None was seen. {unseen}"
    first, *rest = incident.suspects
    verdict = "is not proven: it only touches the call, and came before a denial"
    if first.proven:
        verdict = f"is proven: {_proof(incident)}"
    others = "; ".join(
        f"{_deed(other)} at {format_time(other.event.time)} ({_STANDINGS[other.proven]})"
        for other in rest
    )
    sentence = f"The change at {format_time(first.event.time)} {verdict}."
    return f"{sentence} Other suspects: {others}." if others else sentence


def _proof(incident: Incident) -> str:
    """How the first suspect was proven. A suspect does not keep which of the two ways it was."""
    change = incident.suspects[0].event
    losses = (loss for loss in incident.losses.values() if loss.removal.id == change.id)
    is_blamed = any(call.latest.denial.blames for call in incident.calls.values())
    if is_blamed and any(map(_was_never_seen, losses)):
        return "AWS blames that kind of policy, though what this one allowed was never seen"
    return "the policies show that it stops the call, or AWS blames that kind of policy"


def _was_never_seen(loss: Loss) -> bool:
    return bool(loss.access and loss.access.unknown and not (loss.document or is_edit(loss)))


def others_sentence(incident: Incident) -> str | None:
    """Who else the first suspect may have hit."""
    if not incident.suspects:
        return None
    suspect, others = incident.suspects[0], list(incident.suspects[0].others)
    call = change_call(suspect.event.action)
    hit = "may be hit too" if incident.is_open else "may have been hit too"
    if call and call.reach is Reach.ORGANIZATION:
        places = [f"account {target}" if target.isdigit() else target for target in others]
        main = main_call(incident)
        is_rcp = main is not None and main.latest.denial.blames == "rcp"
        victims = "callers of resources" if is_rcp else "roles and users"
        return f"Other {victims} under {listed(places) or 'the same policies'} {hit}."
    if len(others) == MOST_HOLDERS:  # The list is cut short there.
        others = [*others[:_CALLS_NAMED], f"at least {MOST_HOLDERS - _CALLS_NAMED} more"]
    return f"{listed(others)} also held {suspect.subject}, and {hit}." if others else None


def excuse_of(incident: Incident) -> Excuse | None:
    """Why an incident is only a warning, if the events give a reason."""
    denied = [call for call in incident.calls.values() if call.is_denied]
    reasons: dict[Excuse, object] = {
        "containment": incident.is_excused
        and any(suspect.is_containment for suspect in incident.suspects),
        "person": denied and all(call.latest.denial.by_person for call in denied),
        "harmless": incident.is_harmless,
        "lent": incident.is_doubtful,
        "never-worked": denied and not any(call.last_succeeded_at for call in denied),
    }
    excuse = next((excuse for excuse, holds in reasons.items() if holds), None)
    return excuse if incident.severity == "warning" else None


def excuse_sentence(incident: Incident) -> str | None:
    excuse = excuse_of(incident)
    return excuse and f"This is only a warning, since {_EXCUSES[excuse]}."


def _last_worked(incident: Incident, call: MissedCall, now: float | None) -> str:
    if call.last_succeeded_at is None:
        return "No earlier success of it is known."
    # One call among several may have worked again without ending the incident.
    is_latest = incident.is_open and len(incident.calls) == 1
    replaced, role = incident.replacement, ""
    if (
        replaced
        and incident.predecessor
        and call.last_succeeded_at + MINUTE <= replaced.creation.time
    ):
        role = f", as {replaced.old}"
    return f"It {'' if is_latest else 'had '}last worked {_success_time(call, now)}{role}."


def _success_time(call: MissedCall, now: float | None) -> str:
    time = call.last_succeeded_at or 0
    if call.first_at - time > IN_USE_WITHIN:  # Of older successes, usage may keep one an hour.
        return f"in the hour from {format_minute(time - time % HOUR, now)}"
    return f"at {format_minute(time, now)}"


def _what_came_before(incident: Incident, call: MissedCall) -> str:
    if incident.suspects:
        time, deed = incident.suspects[0].event.time, _deed(incident.suspects[0])
    elif incident.losses:  # With no success known, a loss can be too old to be a suspect.
        loss = min(incident.losses.values(), key=lambda loss: (loss.removal.time, loss.name))
        time, deed = loss.removal.time, f"{subject_words(incident)} {loss_words([loss])}"
    else:
        return "No change that could explain it was seen."
    if time == call.first_at:
        return f"In the second of the first denial, {deed}."
    side = "before" if time < call.first_at else "after"
    return f"{period(abs(call.first_at - time))} {side} the first denial, {deed}."


def _deed(suspect: Suspect) -> str:
    """Who made a suspect and what it did, such as `platform-ci attached SCP region-lock`."""
    event = suspect.event
    if event.action == SNAPSHOT_ACTION:
        return f"an IAM snapshot showed that someone had {suspect.what}"
    return f"{named_briefly(event) or 'someone'} {suspect.what}"


def _call_words(call: MissedCall) -> str:
    denial = call.latest.denial
    return f"{denial.action} on {denial.resource}" if denial.resource else denial.action
