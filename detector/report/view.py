"""The JSON form of an incident, as `scan`, the API and the webhook give it."""

from collections.abc import Sequence

import msgspec
import orjson

from detector.access.suspects import Suspect
from detector.cloudtrail.event import Event
from detector.correlation.incident import Incident, IncidentEvent, MissedCall
from detector.correlation.titles import denied_caller
from detector.policy.secrets import Quoting
from detector.recovery.plan import RestorePlan
from detector.recovery.way_back import Recovery, WayBack
from detector.report.access import Json
from detector.report.analysis import Analysis, Failure, LostItem
from detector.report.denials import excuse_of, lead_of, main_call
from detector.report.ending import ending_of
from detector.report.fallback import json_document, or_in_brief
from detector.report.lost import headline_of, lost_at
from detector.report.timeline import events_of, is_from_trail
from detector.report.trust import trusted_by
from detector.report.who import identity_center_user
from detector.util.durations import format_time
from detector.util.text import printable


@or_in_brief
def describe(
    incident: Incident,
    *,
    way_back: WayBack | None = None,
    quoting: Quoting = Quoting.ALL,
    alert_id: str | None = None,
    store: Sequence[str] = (),
) -> Json:
    """The incident as JSON. `restore` has every document, and so needs `Quoting.ALL`."""
    plan = way_back.plan if way_back else RestorePlan()
    has_plan = quoting is Quoting.ALL and not (way_back and way_back.is_left_out)
    analysis = Analysis(incident, way_back, quoting, store)
    failure, call = analysis.failure, main_call(incident)
    timeline = list(map(_describe_event, events_of(incident)))
    opening = (headline_of(incident, None, None), lead_of(incident, None))
    described = {
        "id": incident.id,
        "alert_id": alert_id,
        "rule": incident.rule,
        "severity": incident.severity,
        "drill": incident.is_drill,
        "title": incident.title,
        "summary": ". ".join(filter(None, opening)),
        "only_a_warning": excuse_of(incident),
        "runbook": incident.runbook or None,
        "status": "open" if incident.is_open else "resolved",
        "resolution": incident.resolution,
        "ending": ending_of(incident, store),
        "account": incident.account,
        "region": incident.region,
        "subject": incident.subject,
        "predecessor": incident.replacement.old if incident.replacement else None,
        "tags": incident.tags,
        "used_by": trusted_by(incident.trust) if quoting.allows() else [],
        "started_at": format_time(incident.started_at),
        "last_seen_at": format_time(incident.last_seen_at),
        "resolved_at": _time(incident.resolved_at),
        "resolved_by": incident.resolved_by,
        "reason": incident.reason,
        "replaced_by": incident.replaced_by,
        "removed": incident.removed,
        "missing": incident.missing,
        "fingerprint": incident.fingerprint,
        "lost": analysis.lost._asdict(),
        "failures": incident.failures,
        "event_ids": list(dict.fromkeys(filter(None, (row["event_id"] for row in timeline)))),
        "caller": _describe_caller(failure.call if failure else incident.latest),
        **_describe_failure(failure),
        "items": [_describe_item(incident, item) for item in analysis.items],
        "recovery": [_describe_recovery(analysis, found, quoting) for found in analysis.recoveries],
        "steps": [{"text": step.text, "command": step.command} for step in analysis.steps],
        "restore": msgspec.to_builtins(plan) if has_plan else None,
        "impact": {
            "denied": incident.impact.denied,
            "actions": sorted(incident.impact.actions),
            "last_succeeded_at": _time(call.last_succeeded_at if call else None),
        },
        "calls": [_describe_call(missed) for _, missed in sorted(incident.calls.items())],
        "suspects": list(map(describe_suspect, incident.suspects)),
        "change": {
            "diff": "\n".join(map(printable, analysis.change_diff)) or None,
            "others": list(incident.suspects[0].others) if incident.suspects else [],
        },
        "timeline": timeline,
    }
    orjson.dumps(described)  # What cannot be written must fail here, and not in a whole list.
    return described


def _describe_caller(call: Event) -> Json:
    return {
        "arn": call.caller if call.caller and call.caller.startswith("arn:") else None,
        "name": call.caller,
        "tool": call.tool,
        "session": call.session,
        "source_identity": call.source_identity,
        "identity_center_user": identity_center_user(call),
    }


def _describe_call(call: MissedCall) -> Json:
    denied = call.latest
    return {
        "caller": denied_caller(denied),
        "action": denied.denial.action,
        "resource": denied.denial.resource,
        "region": denied.event.region,
        "first_denied_at": _time(call.first_at if call.is_denied else None),
        "last_denied_at": _time(denied.event.time if call.is_denied else None),
        "last_succeeded_at": _time(call.last_succeeded_at),
    }


def describe_suspect(suspect: Suspect) -> Json:
    event = suspect.event
    return {
        "time": format_time(event.time),
        "action": event.action,
        "subject": suspect.subject,
        "account": suspect.account,
        "caller": event.caller,
        "event_id": _event_id(event),
        "proven": suspect.proven,
    }


def _describe_failure(failure: Failure | None) -> Json:
    return {
        "error": failure
        and {"code": failure.call.error_code, "message": failure.call.error_message},
        "diagnosis": failure and failure.diagnosis and failure.diagnosis.to_json(),
    }


def _describe_item(incident: Incident, item: LostItem) -> Json:
    return {
        "name": item.loss.name,
        "started_at": format_time(lost_at(incident, item.loss)),
        "caller": _describe_caller(item.loss.removal),
        **_describe_failure(item.failure),
    }


def _describe_recovery(analysis: Analysis, recovery: Recovery, quoting: Quoting) -> Json:
    loss, step = recovery.loss, analysis.step(recovery)
    document = loss.document if quoting.allows(loss.document) else None
    return {
        "item": loss.name,
        "document": document and json_document(document),
        "as_of": _time(loss.as_of),
        "command": step.command,
        "note": step.text,
        "diff": "\n".join(analysis.diff(loss)) or None,
    }


def _describe_event(noted: IncidentEvent) -> Json:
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
        "event_id": _event_id(event),
    }


def _event_id(event: Event) -> str | None:
    """CloudTrail's id of the event, if it has one."""
    is_real = is_from_trail(event)
    return event.id.removeprefix("denial:").removesuffix(":resource") if is_real else None


def _time(time: int | None) -> str | None:
    return None if time is None else format_time(time)
