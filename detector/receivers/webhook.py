"""A POST of the alert as JSON, with its incidents as the API gives them, and a signature."""

import asyncio
import hmac
from collections.abc import Iterable
from typing import Any

import orjson
from aiohttp import ClientSession

from detector.policy.secrets import Quoting
from detector.receivers.base import AlertIncident, Memo, Notification
from detector.receivers.content import AlertContent, name_of
from detector.receivers.http import post
from detector.receivers.settings import WebhookSettings
from detector.report.alert import worst_first
from detector.report.run_links import run_url_of
from detector.report.view import describe
from detector.util.durations import format_time

# With the few other fields, under 1 MB, which is where nginx, for one, draws the line by default.
_ROOM = 950_000
_ROOM_FOR_SUBJECTS = 200_000


async def send(
    settings: WebhookSettings, session: ClientSession, notification: Notification
) -> Memo:
    # Diagnosing hundreds of documents would hold up ingestion.
    body = await asyncio.to_thread(_body, notification, settings.documents)
    timestamp = str(int(notification.clock))
    headers = {"X-Detector-Timestamp": timestamp}
    if secret := settings.secret:
        signature = hmac.new(secret.encode(), f"{timestamp}.".encode() + body, "sha256")
        headers["X-Detector-Signature"] = f"sha256={signature.hexdigest()}"
    await post(session, settings.url, body, headers)
    return {}


def _body(notification: Notification, documents: bool) -> bytes:
    content = AlertContent(notification, documents)
    members = sorted(notification.incidents, key=lambda member: worst_first(member.incident))
    described = (_describe(member, notification, content.store, documents) for member in members)
    subjects = _as_many_as_fit(map(_mention, members), _ROOM_FOR_SUBJECTS)
    return orjson.dumps(
        {
            "version": 1,
            "kind": notification.kind,
            "alert_id": notification.alert_id,
            "status": "resolved" if notification.kind == "resolve" else "open",
            "sent_at": format_time(notification.clock),
            "summary": content.opening(1024),
            "url": content.url,
            "restore_command": content.restore_command,
            "impact": {
                "denied": content.summary.denied,
                "actions": sorted(content.summary.actions),
            },
            "total": len(members),
            "subjects": subjects,
            "incidents": _as_many_as_fit(described, _ROOM - len(orjson.dumps(subjects))),
        }
    )


def _describe(
    listed: AlertIncident, notification: Notification, store: list[str], documents: bool
) -> dict[str, Any]:
    incident = listed.incident
    described = describe(
        incident,
        way_back=listed.way_back,
        quoting=Quoting.for_receiver(documents),
        alert_id=notification.alert_id,
        store=store,
    )
    return described | {
        "account_name": listed.account_name,
        "account_labels": dict(listed.account_labels),
        "url": listed.url,
        "run_url": run_url_of(incident, notification.run_links),
    }


def _mention(listed: AlertIncident) -> dict[str, Any]:
    incident = listed.incident
    return {
        "id": incident.id,
        "account": incident.account,
        "region": incident.region,
        "subject": name_of(incident.subject),
        "status": "open" if incident.is_open else "resolved",
    }


def _as_many_as_fit(items: Iterable[dict[str, Any]], room: int) -> list[orjson.Fragment]:
    """The first items, encoded, that take no more than `room` bytes in a list."""
    kept = []
    for encoded in map(orjson.dumps, items):
        if (room := room - len(encoded) - len(",")) < 0:
            break
        kept.append(orjson.Fragment(encoded))
    return kept
