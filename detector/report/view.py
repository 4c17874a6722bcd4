"""The JSON form of an incident, as `scan`, the API and the webhook give it."""

from typing import Any

from detector.correlation.incident import Incident, IncidentEvent
from detector.diagnosis.recovery import Recovery
from detector.policy.syntax import plain_document
from detector.report.analysis import analyse
from detector.util.durations import format_time


def describe(
    incident: Incident, *, documents: bool = True, alert_id: str | None = None
) -> dict[str, Any]:
    latest = incident.latest
    caller, analysis = latest.caller, analyse(incident, documents=documents)
    error = {"code": latest.error_code, "message": analysis.error_message}
    return {
        "id": incident.id,
        "alert_id": alert_id,
        "rule": incident.rule,
        "severity": incident.severity,
        "title": incident.title,
        "runbook": incident.runbook or None,
        "status": "open" if incident.is_open else "resolved",
        "resolution": incident.resolution,
        "account": incident.account,
        "region": incident.region,
        "subject": incident.subject,
        "tags": incident.tags,
        "started_at": format_time(incident.started_at),
        "last_seen_at": format_time(incident.last_seen_at),
        "resolved_at": None if incident.resolved_at is None else format_time(incident.resolved_at),
        "resolved_by": incident.resolved_by,
        "reason": incident.reason,
        "removed": incident.removed,
        "missing": incident.missing,
        "lost": analysis.lost._asdict(),
        "failures": incident.failures,
        "event_ids": list(dict.fromkeys(_event_id(noted) for noted in incident.events)),
        "error": error if latest.error_code else None,
        "caller": {
            "arn": caller if caller and caller.startswith("arn:") else None,
            "name": caller,
            "tool": latest.tool,
            "session": latest.session,
            "source_identity": latest.source_identity,
        },
        "diagnosis": analysis.diagnosis and analysis.diagnosis.to_json(),
        "recovery": [_describe_recovery(recovery) for recovery in analysis.recoveries],
        "steps": [{"text": step.text, "command": step.command} for step in analysis.steps],
        "impact": {"denied": incident.impact.denied, "actions": sorted(incident.impact.actions)},
        "timeline": [_describe_event(noted) for noted in incident.events],
    }


def _describe_recovery(recovery: Recovery) -> dict[str, Any]:
    return {
        "item": recovery.item,
        "document": recovery.document and plain_document(recovery.document),
        "as_of": None if recovery.as_of is None else format_time(recovery.as_of),
        "command": recovery.step.command,
        "note": recovery.step.text,
        "diff": "\n".join(recovery.diff) or None,
    }


def _describe_event(noted: IncidentEvent) -> dict[str, Any]:
    event = noted.event
    return {
        "time": format_time(event.time),
        "kind": noted.kind,
        "action": event.action,
        "item": noted.item,
        "error_code": event.error_code,
        "caller": event.caller,
        "session": event.session,
        "request_id": event.request_id,
        "event_id": _event_id(noted),
    }


def _event_id(noted: IncidentEvent) -> str:
    return noted.event.id.removeprefix("denial:")
