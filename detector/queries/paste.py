"""What a pasted error means, and for a denial: when the call last worked, and what changed."""

import contextlib
from collections import Counter
from collections.abc import Iterator
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from detector.access.denials import DeniedCall, denied_calls
from detector.access.holder import Holder
from detector.access.ledger import Ledger
from detector.access.suspects import Suspect
from detector.cloudtrail.arn import Arn
from detector.cloudtrail.call import Call
from detector.cloudtrail.subjects import SubjectKey
from detector.correlation.denial_case import DenialCase
from detector.diagnosis.denied_request import DeniedRequest
from detector.diagnosis.explain.findings import (
    Explanation,
    describe_findings,
    explain_output,
    requests_to_ask,
)
from detector.queries.questions import Question, answer
from detector.report.access import Json
from detector.usage.calls import resource_holder
from detector.usage.coverage import Coverage
from detector.util.durations import DAY, MINUTE, format_time
from detector.util.errors import UserError

LONGEST_PASTE = 65_536


class Paste(Struct, frozen=True, forbid_unknown_fields=True):
    """The body of `POST /api/v1/explain`."""

    text: Annotated[str, Meta(max_length=LONGEST_PASTE)]

    def findings(self) -> Counter[Explanation]:
        return explain_output(self.text, None)


def explain_paste(ledger: Ledger, coverage: Coverage, paste: Paste, now: int) -> Json:
    """The JSON of `detector explain` with a store."""
    return explain_findings(ledger, coverage, paste.findings(), now)


def explain_findings(
    ledger: Ledger, coverage: Coverage, found: Counter[Explanation], now: int
) -> Json:
    """`explain_paste` for a text that has been read, so that reading it holds up no store."""
    known = {
        error: _describe_request(ledger, coverage, request, now)
        for error, request in requests_to_ask(found).items()
    }
    return describe_findings(found, known)


def _describe_request(ledger: Ledger, coverage: Coverage, request: DeniedRequest, now: int) -> Json:
    """A finding's `call` and `lost_by`."""
    resource = _resource_holder(ledger, request)
    caller = request.caller or (resource and _last_denied_on(ledger, resource, request, now))
    pasted = caller and _as_denied_call(request._replace(caller=caller), resource, now)
    if not pasted:
        return {}
    denied, is_seen = _latest_denial(ledger, pasted, now)
    case = DenialCase(Holder(ledger, denied.key), denied)
    own = ledger.call_history(denied.key, denied.use, case.time, now)
    worked_since = own.works_again_at(case.time, now) and own.last_success(now)
    seen = coverage[denied.key.account]
    call = {
        "caller": str(Arn.parse(caller).assumed_role or caller),
        "caller_in_text": bool(request.caller),
        "action": denied.denial.action,
        "resource": (request.caller and request.resource) or denied.denial.resource,
        "as_of": format_time(case.time),
        "denial_seen": is_seen,
        "last_succeeded_at": case.last_success and format_time(case.last_success),
        "succeeded_since_at": worked_since and format_time(worked_since),
        "changes_from": format_time(case.changes_from),
        "suspects": list(map(_describe_suspect, case.suspects)),
        "coverage": seen.as_json() | {"sentence": seen.sentence()},
    }
    return {"call": call, "lost_by": _lost_by(ledger, call, now)}


def _resource_holder(ledger: Ledger, request: DeniedRequest) -> SubjectKey | None:
    """The resource whose own policy has a say. Only the ledger knows a bucket's account."""
    key = resource_holder(request.action, request.resource, None)
    return next(iter(ledger.subjects(key.subject)), key) if key and not key.account else key


def _last_denied_on(
    ledger: Ledger, resource: SubjectKey, request: DeniedRequest, now: int
) -> str | None:
    """Who was last denied the action on the resource."""
    calls = ledger.usage(resource, request.action, 0, now)
    times = {use: outcomes.denied.last(0, now) or 0 for use, outcomes in calls.items()}
    last = max(times, key=lambda use: (times[use], use.principal or ""), default=None)
    return last.principal if last and times[last] else None


def _as_denied_call(
    request: DeniedRequest, resource: SubjectKey | None, now: int
) -> DeniedCall | None:
    """The denial as CloudTrail would record it: a role's or user's, or else the resource's."""
    record = {
        "eventSource": request.prefix,
        "eventName": request.action.partition(":")[2],
        "awsRegion": Arn.parse(request.resource).region,
        "errorCode": "AccessDenied",
        "errorMessage": request.message(),
        "userIdentity": {"arn": request.caller, "invokedBy": request.caller},
    }
    return next(
        iter(denied_calls(Call(record, "pasted", now, resource and resource.account))), None
    )


def _latest_denial(ledger: Ledger, pasted: DeniedCall, now: int) -> tuple[DeniedCall, bool]:
    """The call's latest stored denial and True, or else the pasted one and False."""
    key, use = pasted.key, pasted.use
    minute = ledger.call_history(key, use, 0, now).denied.last(0, now)
    # Denials come in floods, so usage says which minute to read. With `usage: false` it cannot.
    start, end = (minute, minute + MINUTE - 1) if minute else (now - DAY, now)
    for stored in reversed(ledger.denials(key, start, end)):
        if stored.use.action == use.action and use.is_same_call(stored.use):
            return stored, True
    # Usage outlasts the denials themselves, and knows the region where the text does not.
    calls = ledger.usage(key, use.action, 0, now)
    same = filter(use.is_same_call, calls)
    last = max(same, key=lambda other: calls[other].succeeded.last(0, now) or 0, default=use)
    event = replace(pasted.event, time=min(end, now), region=use.region or last.region)
    return pasted._replace(event=event), minute is not None


def _describe_suspect(suspect: Suspect) -> Json:
    event = suspect.event
    return {
        "time": format_time(event.time),
        "action": event.action,
        "subject": suspect.subject,
        "account": suspect.account,
        "caller": event.caller,
        "event_id": event.id,
        "proven": suspect.proven,
        "what": suspect.what,
    }


def _lost_by(ledger: Ledger, call: Json, now: int) -> Json | None:
    """The change, however old, that took the access from the caller, or else from the resource."""
    for question in _questions(call["caller"], call["action"], call["resource"]):
        with contextlib.suppress(UserError):  # The ledger does not know that holder.
            if change := answer(ledger, question, now)["lost_by"]:
                return dict(change)
    return None


def _questions(principal: str, action: str, resource: str | None) -> Iterator[Question]:
    if Arn.parse(principal):
        yield Question(subject=principal, action=action, resource=resource)
    if resource and (":iam::" not in resource or action.startswith("sts:")):
        yield Question(subject=resource, action=action, resource=resource, principal=principal)
