"""Alertmanager's API v2. Every peer is told, again and again, under the same labels."""

import asyncio
from typing import Any

import orjson
import structlog
from aiohttp import ClientSession

from detector.receivers.base import DeliveryError, Memo, Notification
from detector.receivers.content import AlertContent, name_of
from detector.receivers.http import post
from detector.receivers.settings import AlertmanagerSettings
from detector.report.alert import gravity
from detector.util.durations import HOUR, format_time

# Far longer than the gap between sends, so that our own outage does not read as a repair.
_FIRES_FOR = HOUR
# An end is judged by Alertmanager's clock, which may be behind ours.
_CLOCK_SKEW = 5
# How long the other peers get once one has the alert; and a peer that missed the last one.
_GRACE = 2
_SHORT_GRACE = 0.1
_PATH = "/api/v2/alerts"
# Most routes group by `alertname`, and a real alert that joined a drill's group would be late.
_DRILL_LABELS = {"alertname": "detector-drill", "drill": "true"}

log = structlog.get_logger()


class AlertmanagerReceiver:
    """Posts alerts to every peer. Its memo holds the alert's labels and start."""

    def __init__(self, settings: AlertmanagerSettings, session: ClientSession) -> None:
        self._settings, self._session = settings, session
        self._peers = [url.rstrip("/").removesuffix(_PATH) + _PATH for url in settings.urls]
        self._lagging: set[int] = set()

    async def send(self, notification: Notification) -> Memo:
        content = AlertContent(notification, self._settings.documents)
        memo, identity = notification.memo, _identity(notification, self._settings.extra_labels)
        alerts = []
        if memo and notification.kind != "resolve" and _needs_another_route(memo, identity):
            # Other labels make another alert, so the one that fires is ended.
            alerts.append(_alert(memo, content, notification.clock - _CLOCK_SKEW))
            memo = identity
        memo = memo or identity
        left = -_CLOCK_SKEW if notification.kind == "resolve" else _FIRES_FOR
        alerts.append(_alert(memo, content, notification.clock + left))
        await self._post_to_peers(orjson.dumps(alerts))
        return memo

    async def _post_to_peers(self, body: bytes) -> None:
        """Posts to all peers, and succeeds if one accepts: the rest get the next send."""
        sends = [asyncio.create_task(self._post(url, body)) for url in self._peers]
        try:
            for finished in asyncio.as_completed(sends):
                if await finished is None:
                    break
            else:
                raise _all_failed([failure for send in sends if (failure := send.result())])
            prompt = [send for peer, send in enumerate(sends) if peer not in self._lagging]
            await asyncio.wait(prompt or sends, timeout=_GRACE)
            await asyncio.wait(sends, timeout=_SHORT_GRACE)
            self._note_lagging(sends)
        finally:
            for send in sends:
                send.cancel()

    async def _post(self, url: str, body: bytes) -> DeliveryError | None:
        try:
            await post(self._session, url, body, {"Content-Type": "application/json"})
        except DeliveryError as error:
            return error
        return None

    def _note_lagging(self, sends: list[asyncio.Task[DeliveryError | None]]) -> None:
        for peer, send in enumerate(sends):
            problem = send.result() if send.done() else "no answer"
            if problem is None:
                self._lagging.discard(peer)
            elif peer not in self._lagging:
                self._lagging.add(peer)
                where = {"receiver": self._settings.name, "peer": f"urls[{peer}]"}
                log.warning("a peer was not reached", error=str(problem), **where)


def _alert(memo: Memo, content: AlertContent, ends_at: float) -> dict[str, object]:
    return {
        "labels": orjson.loads(memo["labels"]),
        "annotations": _annotations(content),
        "startsAt": memo["starts_at"],
        "endsAt": max(memo["starts_at"], format_time(ends_at)),
        **({"generatorURL": content.url} if content.url else {}),
    }


def _needs_another_route(memo: Memo, identity: Memo) -> bool:
    """Whether the alert is graver now, or was sent before Organizations told of its account."""
    sent, current = orjson.loads(memo["labels"]), orjson.loads(identity["labels"])
    return _gravity(current) > _gravity(sent) or ("ou_path" in current and "ou_path" not in sent)


def _gravity(labels: dict[str, Any]) -> tuple[bool, int]:
    return labels.get("drill") != "true", gravity(labels["severity"])


def _identity(notification: Notification, extra_labels: dict[str, str]) -> Memo:
    """An alert's memo: the first incident's labels and start, with the worst severity of all."""
    first = min(
        notification.incidents,
        key=lambda member: (
            member.incident.id != notification.alert_id,
            member.incident.started_at,
            member.incident.id,
        ),
    )
    incident = first.incident
    labels = {
        # An account's own label of this name was there first.
        "region": name_of(incident.region or ""),
        **extra_labels,
        **first.account_labels,
        "alertname": incident.rule,
        "alert_id": notification.alert_id,
        "rule": incident.rule,
        "severity": max(
            (member.incident.severity for member in notification.incidents), key=gravity
        ),
        "account": name_of(incident.account or ""),
        "account_name": first.account_name,
        "subject": name_of(incident.subject),
        **(_DRILL_LABELS if incident.is_drill else {}),
    }
    return {
        "labels": orjson.dumps({name: value for name, value in labels.items() if value}).decode(),
        "starts_at": format_time(min(incident.started_at, notification.clock - _CLOCK_SKEW)),
    }


def _annotations(content: AlertContent) -> dict[str, str]:
    facts, links = content.facts(), content.links()
    annotations = {
        "summary": content.opening(1024),
        "description": "\n".join(f"{label}: {text}" for label, text in facts.items()),
        "diff": content.change_diff(),
        "title": name_of(content.lead.incident.title),
        "runbook": facts.get("Runbook"),
        "way_back": content.recovery_steps(30_000),
        "subjects": "\n".join(content.subjects(2000, 30_000)),
        "incident": content.lead.incident.id,
        "restore_command": content.restore_command,
        "run_url": links.get("Pipeline run"),
        "console_url": links.get("AWS console"),
    }
    return {name: text for name, text in annotations.items() if text}


def _all_failed(failures: list[DeliveryError]) -> DeliveryError:
    waits = [failure.retry_after for failure in failures if failure.retry_after is not None]
    return DeliveryError(
        "; ".join(f"urls[{peer}]: {failure}" for peer, failure in enumerate(failures)),
        permanent=all(failure.permanent for failure in failures),
        maybe_delivered=any(failure.maybe_delivered for failure in failures),
        retry_after=min(waits) if len(waits) == len(failures) else None,
    )
