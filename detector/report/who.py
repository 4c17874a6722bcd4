"""Who made a call: the role, the session and the person behind it, and the tool."""

import re

from detector.cloudtrail.event import Event
from detector.cloudtrail.tools import TOOLS
from detector.correlation.incident import Incident, Loss
from detector.util.durations import format_time
from detector.util.text import listed


def who_removed(incident: Incident, losses: list[Loss], refusal: Event | None) -> str:
    """Who took these items away and when, and who was refused, if that was someone else."""
    removals = sorted((loss.removal for loss in losses), key=lambda each: each.time)
    first: dict[str, int] = {}
    for removal in removals:
        first.setdefault(actor(removal), removal.time)
    removers = [f"{name} at {format_time(time)}" for name, time in first.items()]
    is_edit = all(loss.access and loss.access.narrowed for loss in losses)
    verb, noun = ("Changed", "change") if is_edit else ("Removed", "removal")
    removed = f"{verb} by {listed(removers, 3)}."
    if not incident.failures:
        return f"{removed} No put was seen to fail, so the {noun} may be deliberate."
    if refusal is None or actor(refusal) in first:
        return removed
    if refusal.session and any(_but_for_session(e) == _but_for_session(refusal) for e in removals):
        return f"{removed} The last failed call came from its session {refusal.session}."
    return f"{removed} The last failed call came from {actor(refusal)}."


def actor(event: Event) -> str:
    """Such as `arn:aws:iam::111122223333:role/ci (session run-12) with Terraform`."""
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


def identity_center_user(event: Event) -> str | None:
    """The user's name, after which a permission set's sessions are named, or else the id."""
    is_permission_set = re.search(r":role/(.*/)?AWSReservedSSO_[^/]+$", event.caller or "")
    return (event.session if is_permission_set else None) or event.on_behalf_of


def tool_name(event: Event) -> str | None:
    tool = TOOLS.get(event.tool or "")
    return tool.name if tool else None


def _but_for_session(event: Event) -> tuple[str | None, ...]:
    return event.caller, event.tool, event.source_identity, identity_center_user(event)
