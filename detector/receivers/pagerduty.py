"""PagerDuty's Events API v2: one `dedup_key` for each alert, from trigger to resolve."""

from typing import Any

import orjson
from aiohttp import ClientSession

from detector.receivers.base import Memo, Notification
from detector.receivers.content import AlertContent, account_of, name_of
from detector.receivers.http import post
from detector.receivers.settings import PagerDutySettings
from detector.util.durations import format_time

_LONGEST_SUMMARY = 1024
# An event may have 512 KB. These two, doubled by JSON's escapes, leave ample room for the rest.
_ROOM_FOR_COMMANDS = 100_000
_ROOM_FOR_SUBJECTS = 60_000


async def send(
    settings: PagerDutySettings, session: ClientSession, notification: Notification
) -> Memo:
    event = {"routing_key": settings.routing_key, "dedup_key": notification.alert_id}
    if notification.kind == "resolve":
        event["event_action"] = "resolve"
    else:
        event |= _trigger(AlertContent(notification, settings.documents))
    await post(session, settings.url, orjson.dumps(event))
    return {}


def _trigger(content: AlertContent) -> dict[str, Any]:
    lead, incident = content.lead, content.lead.incident
    details = {
        "diff": content.change_diff(),
        **content.fields(),
        "title": name_of(incident.title),
        "region": incident.region,
        "way_back": content.recovery_steps(_ROOM_FOR_COMMANDS),
        "subjects": content.subjects(2000, _ROOM_FOR_SUBJECTS),
        "incident": incident.id,
        "account_labels": dict(lead.account_labels),
    }
    return {
        "event_action": "trigger",
        "payload": {
            "summary": content.opening(_LONGEST_SUMMARY),
            "severity": incident.severity,
            "timestamp": format_time(incident.started_at),
            "source": account_of(lead),
            "component": name_of(incident.subject),
            "class": incident.rule,
            "custom_details": {key: value for key, value in details.items() if value},
        },
        "links": [{"text": text, "href": url} for text, url in content.links().items()],
        "client": "cloudtrail-detector",
        **({"client_url": content.url} if content.url else {}),
    }
