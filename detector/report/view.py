"""The JSON form of an incident, as `scan`, the API and the webhook give it."""

from collections.abc import Sequence
from typing import Any

import msgspec
import orjson

from detector.cloudtrail.event import Event
from detector.correlation.incident import Incident, IncidentEvent
from detector.policy.secrets import Quoting
from detector.recovery.plan import RestorePlan
from detector.recovery.way_back import WayBack
from detector.report.analysis import Failure, ItemAnalysis, ItemRecovery, analyse
from detector.report.fallback import json_document, or_in_brief
from detector.report.lost import lost_at
from detector.report.trust import trusted_by
from detector.report.who import identity_center_user
from detector.util.durations import format_time


@or_in_brief
def describe(
    incident: Incident,
    *,
    way_back: WayBack | None = None,
    quoting: Quoting = Quoting.ALL,
    alert_id: str | None = None,
    store: Sequence[str] = (),
) -> dict[str, Any]:
    """`restore` has every document, so only a medium that may quote all of them gets it."""
    plan = way_back.plan if way_back else RestorePlan()
    analysis = analyse(incident, way_back, quoting, store)
    failure = analysis.failure
    described = {
        "id": incident.id,
        "alert_id": alert_id,
        "rule": incident.rule,
        "severity": incident.severity,
        "drill": incident.is_drill,
        "title": incident.title,
        "runbook": incident.runbook or None,
        "status": "open" if incident.is_open else "resolved",
        "resolution": incident.resolution,
        "account": incident.account,
        "region": incident.region,
        "subject": incident.subject,
        "tags": incident.tags,
        "used_by": trusted_by(incident.trust) if quoting.allows() else [],
        "started_at": format_time(incident.started_at),
        "last_seen_at": format_time(incident.last_seen_at),
        "resolved_at": None if incident.resolved_at is None else format_time(incident.resolved_at),
        "resolved_by": incident.resolved_by,
        "reason": incident.reason,
        "replaced_by": incident.replaced_by,
        "removed": incident.removed,
        "missing": incident.missing,
        "fingerprint": incident.fingerprint,
        "lost": analysis.lost._asdict(),
        "failures": incident.failures,
        "event_ids": list(dict.fromkeys(_event_id(noted) for noted in incident.events)),
        "caller": _describe_caller(failure.call if failure else incident.latest),
        **_describe_failure(failure),
        "items": [_describe_item(incident, each) for each in analysis.items],
        "recovery": [_describe_recovery(recovery) for recovery in analysis.recoveries],
        "steps": [{"text": step.text, "command": step.command} for step in analysis.steps],
        "restore": msgspec.to_builtins(plan) if quoting is Quoting.ALL else None,
        "impact": {"denied": incident.impact.denied, "actions": sorted(incident.impact.actions)},
        "timeline": [_describe_event(noted) for noted in incident.events],
    }
    orjson.dumps(described)  # What cannot be written must fail here, and not in a whole list.
    return described


def _describe_caller(call: Event) -> dict[str, Any]:
    return {
        "arn": call.caller if call.caller and call.caller.startswith("arn:") else None,
        "name": call.caller,
        "tool": call.tool,
        "session": call.session,
        "source_identity": call.source_identity,
        "identity_center_user": identity_center_user(call),
    }


def _describe_failure(failure: Failure | None) -> dict[str, Any]:
    return {
        "error": failure
        and {"code": failure.call.error_code, "message": failure.call.error_message},
        "diagnosis": failure and failure.diagnosis and failure.diagnosis.to_json(),
    }


def _describe_item(incident: Incident, item: ItemAnalysis) -> dict[str, Any]:
    return {
        "name": item.loss.name,
        "started_at": format_time(lost_at(incident, item.loss)),
        "caller": _describe_caller(item.loss.removal),
        **_describe_failure(item.failure),
    }


def _describe_recovery(recovery: ItemRecovery) -> dict[str, Any]:
    return {
        "item": recovery.item,
        "document": recovery.document and json_document(recovery.document),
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
    return noted.event.id.removeprefix("denial:").removesuffix(":resource")
