"""A structured log line for each incident of an alert, for when no other receiver is set."""

import asyncio
from dataclasses import replace

import structlog

from detector.receivers.base import Memo, Notification
from detector.receivers.content import AlertContent
from detector.receivers.settings import LogSettings
from detector.report.alert import worst_first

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
    for listed in sorted(notification.incidents, key=lambda each: worst_first(each.incident)):
        incident = listed.incident
        content = AlertContent(replace(notification, incidents=[listed]), documents)
        log.warning(
            "alert",
            summary=content.opening(1024),
            kind=notification.kind,
            alert=notification.alert_id,
            incident=listed.incident.id,
            rule=incident.rule,
            severity=incident.severity,
            title=incident.title,
            account=incident.account,
            region=incident.region,
            subject=incident.subject,
            status="open" if incident.is_open else "resolved",
            resolution=incident.resolution,
            **content.fields(),
            diff=content.change_diff() or None,
            way_back=content.recovery_steps(_ROOM_FOR_COMMANDS) or None,
            url=listed.url,
            run_url=content.story.run_url,
            **(group if whole.is_group else {}),
        )
