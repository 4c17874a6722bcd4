"""How an incident ended, claiming no more of a mend than was seen."""

from collections.abc import Sequence

from detector.access.grants import GrantKind
from detector.access.suspects import PRESUMED_MENDED_AFTER
from detector.correlation.incident import Incident
from detector.correlation.titles import is_edit, item_words
from detector.report.fallback import is_stand_in
from detector.report.links import show_mention
from detector.report.who import identity_center_user, tool_name
from detector.util.durations import format_minute, format_time, period
from detector.util.text import listed


def ending_of(incident: Incident, store: Sequence[str]) -> str | None:
    """The sentences on how and when the incident ended. None while it is open."""
    if incident.resolved_at is None:
        return None
    at = format_time(incident.resolved_at)
    if is_stand_in(incident):
        return f"At {at}. How is not known."
    by, not_back = _by(incident), _not_back(incident)
    match incident.resolution:
        case "restored" if incident.may_relapse:
            tool = tool_name(incident.latest) or "The controller"
            return f"Put back{by} at {at}. {tool} will remove it again unless paused or mended."
        case "restored" if _is_about_old_id(incident):
            # An access entry that is deleted names the old role no more, and admits no one.
            return f"Since a change{by} at {at}, the policy or entry no longer names the old role."
        case "restored" if incident.losses and not not_back:
            return f"Restored{by} at {at}."
        case "restored" if incident.calls and not incident.failures:
            return _calls_mended(incident, by, at) + not_back
        case "restored":
            return f"A change{by} went through at {at}.{not_back}"
        case "deleted":
            return f"{incident.subject} was deleted{by} at {at}."
        case "manual":
            reason = f" Reason: {incident.reason}" if incident.reason else ""
            return f"Resolved{by} at {at}.{not_back}{reason}"
        case "quiet":
            return _went_quiet(incident) + not_back
        case _ if other := incident.replaced_by:
            return f"Withdrawn: incident {other} took its place. See {show_mention(other, store)}."
        case _:
            return "Withdrawn: later events show that this was no incident, or part of another."


def _by(incident: Incident) -> str:
    """Who ended it, as ` by CALLER`. Many people share a role of Identity Center."""
    ending = (noted.event for noted in reversed(incident.events))
    last = next((event for event in ending if event.caller == incident.resolved_by), None)
    user = last and identity_center_user(last)
    person = f"Identity Center user {user} as " if user else ""
    return f" by {person}{incident.resolved_by}" if incident.resolved_by else ""


def _is_about_old_id(incident: Incident) -> bool:
    """Whether all that was lost went because a policy or access entry named a deleted role."""
    kinds = {loss.access and loss.access.kind for loss in incident.losses.values()}
    return kinds == {GrantKind.NAMED_BY} and not (incident.calls or _not_back(incident))


def _calls_mended(incident: Incident, by: str, at: str) -> str:
    call = "the last of the calls" if len(incident.calls) > 1 else "the call"
    if incident.is_presumed_mended:
        return (
            f"Presumed mended at {at}: a change{by} bore on {call}, and no denial of it was seen "
            f"in the {period(PRESUMED_MENDED_AFTER)} after."
        )
    for noted in incident.events:
        if noted.kind == "succeeded":
            return f"{call.capitalize()} worked again at {format_minute(noted.event.time, None)}."
    if incident.suspects and not incident.losses:
        return f"A change{by} at {at} undid the suspect, or made up for it."
    return f"A change{by} at {at} gave back what {call} needs."


def _not_back(incident: Incident) -> str:
    gone = [loss for loss in incident.losses.values() if not loss.back]
    removed = listed([item_words(loss) for loss in gone if not is_edit(loss)])
    edited = listed([item_words(loss) for loss in gone if is_edit(loss)])
    return (f" Not seen to come back: {removed}." if removed else "") + (
        f" Not all that the change to {edited} took was seen to come back." if edited else ""
    )


def _went_quiet(incident: Incident) -> str:
    last = format_time(incident.last_seen_at)
    if incident.calls:
        silence = period((incident.resolved_at or 0) - incident.last_seen_at)
        return f"Ended by {silence} of silence after {last}, which is no sign of a mend."
    if incident.losses or not incident.failures:
        return f"Nothing more was seen after {last}."
    if incident.wording.sees_success:
        return f"No more failures were seen after {last}, and no success either."
    return (
        f"No more failures were seen after {last}. "
        "Whether the call went through or was given up is not known."
    )
