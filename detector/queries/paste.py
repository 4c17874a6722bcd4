"""What a pasted error means, and for a denial: when the call last worked, and what changed."""

import contextlib
import time
from collections import Counter
from collections.abc import Iterator
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace
from sqlalchemy import Connection

from detector.access.denials import DeniedCall, denied_calls
from detector.access.holder import Holder
from detector.access.ledger import Ledger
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
from detector.queries.answers import answer
from detector.queries.paging import CPU_SECONDS
from detector.queries.questions import CanQuestion
from detector.report.access import Json
from detector.report.view import describe_suspect
from detector.store.ledger import StoredLedger
from detector.store.ledger_directory import find_subjects
from detector.store.usage import load_calls, load_coverage
from detector.usage.calls import resource_holder
from detector.util.durations import DAY, MINUTE, format_time
from detector.util.errors import UserError

LONGEST_PASTE = 65_536


class Paste(Struct, frozen=True, forbid_unknown_fields=True):
    """The body of `POST /api/v1/explain`."""

    text: Annotated[str, Meta(max_length=LONGEST_PASTE)]

    def findings(self) -> Counter[Explanation]:
        return explain_output(self.text, None)


def explain_findings(
    connection: Connection, found: Counter[Explanation], now: int, ledger: Ledger | None = None
) -> Json:
    """The JSON of `detector explain` with a store. Give a `ledger` if the store has no denials.

    The first denial is always looked up, and the others while there is time.
    """
    ledger, known = ledger or StoredLedger(connection), {}
    deadline = time.thread_time() + CPU_SECONDS
    for error, request in requests_to_ask(found).items():
        known[error] = _describe_request(connection, ledger, request, now)
        if time.thread_time() > deadline:
            break
    return describe_findings(found, known)


def _describe_request(
    connection: Connection, ledger: Ledger, request: DeniedRequest, now: int
) -> Json:
    """A finding's `call` and `lost_by`."""
    resource = _resource_holder(connection, request)
    caller = request.caller or (resource and _last_denied_on(connection, resource, request.action))
    pasted = caller and _as_denied_call(request._replace(caller=caller), resource, now)
    if not pasted:
        return {}
    denied, is_seen = _latest_denial(ledger, pasted, now)
    case = DenialCase(Holder(ledger, denied.key), denied)
    own = ledger.call_history(denied.key, denied.use, case.time, now)
    worked_since = own.works_again_at(case.time, now) and own.last_success(now)
    seen = load_coverage(connection, [denied.key.account])[denied.key.account]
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
        "suspects": [
            describe_suspect(suspect) | {"what": suspect.what} for suspect in case.suspects
        ],
        "coverage": seen.as_json() | {"sentence": seen.sentence()},
    }
    return {"call": call, "lost_by": _lost_by(connection, call, now)}


def _resource_holder(connection: Connection, request: DeniedRequest) -> SubjectKey | None:
    """The resource whose own policy has a say. Only the ledger knows a bucket's account."""
    key = resource_holder(request.action, request.resource, None)
    if key is None or key.account:
        return key
    found = find_subjects(connection, [key.subject])
    return max(sorted(found, key=str), key=found.__getitem__, default=key)


def _last_denied_on(connection: Connection, resource: SubjectKey, action: str) -> str | None:
    """Who was last denied the action on the resource."""
    calls = load_calls(connection, resource, action)
    spans = ((calls.spans(use, 0)[1], use.principal) for use in calls)
    denied = [(span.last_at, principal) for span, principal in spans if span and principal]
    return max(denied)[1] if denied else None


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


def _lost_by(connection: Connection, call: Json, now: int) -> Json | None:
    """The change that took the access from the caller, or else from the resource."""
    for question in _questions(call["caller"], call["action"], call["resource"]):
        with contextlib.suppress(UserError):  # The ledger does not know that holder.
            if change := answer(StoredLedger(connection), question, now)["lost_by"]:
                return dict(change)
    return None


def _questions(principal: str, action: str, resource: str | None) -> Iterator[CanQuestion]:
    if Arn.parse(principal):
        yield CanQuestion(subject=principal, action=action, resource=resource)
    if resource and (":iam::" not in resource or action.startswith("sts:")):
        yield CanQuestion(subject=resource, action=action, resource=resource, principal=principal)
