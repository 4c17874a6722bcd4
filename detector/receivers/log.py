"""A structured log line for each incident of an alert, for when no other receiver is set."""

import asyncio
from dataclasses import replace
from typing import Any

import structlog

from detector.receivers.base import AlertIncident, Memo, Notification
from detector.receivers.content import AlertContent
from detector.receivers.settings import LogSettings
from detector.report.alert import worst_first

MOST_STORIES = 200
"""How many of an alert's incidents are told in full. Thousands would outlast a send's timeout."""
_ROOM_FOR_COMMANDS = 30_000

log = structlog.get_logger()


async def send(settings: LogSettings, notification: Notification) -> Memo:
    # Diagnosing hundreds of documents would hold up ingestion.
    await asyncio.to_thread(_write, notification, settings.documents)
    return {}


def _write(notification: Notification, documents: bool) -> None:
    whole = AlertContent(notification, documents)
    # A reader who takes any one line should learn of the others.
    group = {
        "alert_summary": whole.opening(1024),
        "alert_impact": whole.facts().get("Impact"),
        "alert_restore_command": whole.restore_command,
        "alert_url": whole.url,
    }
    in_order = sorted(notification.incidents, key=lambda listed: worst_first(listed.incident))
    for number, listed in enumerate(in_order):
        incident = listed.incident
        story = _story(notification, listed, documents) if number < MOST_STORIES else {}
        log.warning(
            "alert",
            summary=story.pop("summary", incident.title),
            kind=notification.kind,
            alert=notification.alert_id,
            incident=incident.id,
            rule=incident.rule,
            severity=incident.severity,
            title=incident.title,
            account=incident.account,
            region=incident.region,
            subject=incident.subject,
            status="open" if incident.is_open else "resolved",
            resolution=incident.resolution,
            **story,
            url=listed.url,
            **(group if whole.is_group else {}),
        )


def _story(notification: Notification, listed: AlertIncident, documents: bool) -> dict[str, Any]:
    """The fields that take a diagnosis: what happened to one incident, and its way back."""
    content = AlertContent(replace(notification, incidents=[listed]), documents)
    return {
        "summary": content.opening(1024),
        **content.fields(),
        "diff": content.change_diff() or None,
        "way_back": content.recovery_steps(_ROOM_FOR_COMMANDS) or None,
        "run_url": content.story.run_url,
    }
