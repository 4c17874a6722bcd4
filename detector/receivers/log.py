"""A structured log line, for when no other receiver is set."""

import structlog

from detector.receivers.base import Memo, Notification

log = structlog.get_logger()


class LogReceiver:
    async def send(self, notification: Notification) -> Memo:
        for listed in notification.incidents:
            incident = listed.incident
            log.warning(
                "alert",
                kind=notification.kind,
                alert=notification.alert_id,
                incident=listed.id,
                rule=incident.rule,
                severity=incident.severity,
                title=incident.title,
                account=incident.account,
                subject=incident.subject,
                status="open" if incident.is_open else "resolved",
                resolution=incident.resolution,
            )
        return {}
