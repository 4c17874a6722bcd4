"""Who made a call: the role, the session and the person behind it, and the tool."""

import re

from detector.access.attempt_log import AttemptedCall
from detector.access.grants import GrantKind
from detector.access.losses import SNAPSHOT_ACTION
from detector.cloudtrail.event import Event
from detector.cloudtrail.subjects import short_name, subject_name
from detector.cloudtrail.tools import TOOLS
from detector.correlation.incident import Incident, Loss
from detector.correlation.titles import is_edit
from detector.util.durations import format_time
from detector.util.text import listed


def who_removed(incident: Incident, losses: list[Loss], refusal: Event | None) -> str:
    """Who took these items away and when, and who was refused, if that was someone else."""
    removals = [loss.removal for loss in losses]
    verb, noun = ("Changed", "change") if all(map(is_edit, losses)) else ("Removed", "removal")
    if all(loss.access and loss.access.kind is GrantKind.NAMED_BY for loss in losses):
        return who_changed("Created again", removals)
    removed = who_changed(verb, removals)
    if all(removal.action == SNAPSHOT_ACTION for removal in removals):
        return removed
    if incident.run_refusal:
        return f"{removed} In the same run, {_failure(incident.run_refusal)}."
    if not incident.failures:
        calm = "No lasting failure of that run was seen around then"
        return f"{removed} {calm}, so the {noun} may be deliberate."
    if refusal is None or actor(refusal) in map(actor, removals):
        return removed
    if refusal.session and _but_for_session(refusal) in map(_but_for_session, removals):
        return f"{removed} The last failed call came from its session {refusal.session}."
    return f"{removed} The last failed call came from {actor(refusal)}."


def who_changed(verb: str, changes: list[Event]) -> str:
    """A sentence such as `Removed by CALLER at TIME.`, with the first time of each caller."""
    first: dict[str, int] = {}
    for change in sorted(changes, key=lambda change: change.time):
        is_found = change.action == SNAPSHOT_ACTION
        who = "someone unknown, as an IAM snapshot found" if is_found else actor(change)
        first.setdefault(who, change.time)
    callers = [f"{who} at {format_time(time)}" for who, time in first.items()]
    return f"{verb} by {listed(callers, 3)}."


def actor(event: Event) -> str:
    """The caller in full: `arn:aws:iam::111122223333:role/ci (session run-12) with Terraform`."""
    tool = tool_name(event)
    if not event.caller:
        return f"{tool} (the events name no caller)" if tool else "a caller that is not named"
    details = [event.source_identity and f"source identity {event.source_identity}"]
    name = event.caller
    if user := identity_center_user(event):
        name = f"Identity Center user {user} as {name}"
    if event.session != user:
        details.insert(0, event.session and f"session {event.session}")
    if any(details):
        name += f" ({', '.join(filter(None, details))})"
    return f"{name} with {tool}" if tool else name


def named_briefly(event: Event) -> str | None:
    """The caller in a few words: the name of a role or user, or the person behind it."""
    if user := identity_center_user(event):
        return f"Identity Center user {user}"
    return event.caller and subject_name(event.caller)


def identity_center_user(event: Event) -> str | None:
    """The user's name, after which a permission set's sessions are named, or else the id."""
    is_permission_set = re.search(r":role/(.*/)?AWSReservedSSO_[^/]+$", event.caller or "")
    return (event.session if is_permission_set else None) or event.on_behalf_of


def tool_name(event: Event) -> str | None:
    tool = TOOLS.get(event.tool or "")
    return tool.name if tool else None


def _failure(call: AttemptedCall) -> str:
    """A refusal in words: `iam:PutRolePolicy app on role/api failed with Throttling at TIME`."""
    event, attempt = call
    name = f" {short_name(attempt.name)}" if attempt.name and not call.creates else ""
    holder = f" on {attempt.holder}" if attempt.holder else ""
    at = format_time(event.time)
    return f"{event.action}{name}{holder} failed with {event.error_code} at {at}"


def _but_for_session(event: Event) -> tuple[str | None, ...]:
    return event.caller, event.tool, event.source_identity, identity_center_user(event)
