"""`can`: whether a request is allowed, by which statements, and which change took it away."""

import dataclasses
from collections.abc import Iterator

from msgspec.structs import replace

from detector.access.ledger import Ledger
from detector.access.losses import losses_at
from detector.cloudtrail.subjects import CALLER_KINDS, PRINCIPAL_KINDS, SubjectKey, subject_of_arn
from detector.policy.access_entries import as_policy
from detector.policy.documents import as_list, parse_document
from detector.policy.evaluation import Request, applies
from detector.policy.operators import all_of, holds
from detector.policy.permissions import lacking
from detector.policy.statements import statements_of
from detector.queries.changes import Change, changes_at
from detector.queries.history import target_moments
from detector.queries.ledger import end_time, held_at, read_request
from detector.queries.paging import fill_page, start_place, what_is_older
from detector.queries.questions import CanQuestion
from detector.queries.sides import (
    KUBERNETES,
    ONLY_ACCESS_ENTRIES,
    OUTCOMES,
    Resource,
    Side,
    Weighing,
    arn_of,
    caller_account,
    find_resource,
    resource_at,
    weigh,
)
from detector.queries.targets import WEB_IDENTITY, Binding, Target, find_target
from detector.report.access import Json
from detector.store.ledger import StoredLedger
from detector.store.ledger_queries import Moment, has_rows, moments_of
from detector.usage.calls import Use, cut
from detector.util.durations import MINUTE, format_minute, format_time
from detector.util.text import listed

_RESULTS = {True: "holds", False: "fails", None: "unknown"}


@dataclasses.dataclass
class _Verdict:
    allows: bool | None
    sides: list[Side]
    reasons: list[str] = dataclasses.field(default_factory=list)
    counts_account: bool = True
    """Whether it matters that the resource admits the caller's whole account."""
    is_two_sided: bool = False
    unseen_side: str | None = None
    """For an Allow: `identity` or `resource`, if that side must allow it too and was never seen."""
    lost_by: Change | None = None
    """The change to blame, where no loss of a grant would show it, as for a deleted association."""


def describe_decision(ledger: StoredLedger, question: CanQuestion, clock: float) -> Json:
    ledger.as_of = at = end_time("--at", question.at, clock)
    target = find_target(ledger, question.subject, question.account, question.region, at)
    request = read_request(question.action, question.resource, question.context)
    request = dataclasses.replace(request, principal=question.principal)
    if target.bindings and not request.principal:
        target, verdict = _of_service_account(ledger, target, request, at)
    else:
        verdict = _of_holder(ledger, target.key, request, at)
    is_allowed, is_complete = verdict.allows is True, held_at(ledger, target.key, at).is_complete
    loss = {} if is_allowed else _search_for_loss(ledger, verdict, question.cursor, at)
    uncounted = ["Service control policies", "session policies"]
    if not verdict.is_two_sided:
        is_resource = verdict.sides[0].admitting
        uncounted.append("the caller's own policies" if is_resource else "the resource's policy")
    return target.as_json() | {
        "action": request.action,
        "resource": request.resource,
        "principal": request.principal,
        "decision": OUTCOMES[verdict.allows],
        "unseen_side": verdict.unseen_side if is_allowed else None,
        "sides": list(map(_describe_side, verdict.sides)),
        "statements": [found for side in verdict.sides for found in _describe_statements(side)],
        "conditions": [] if is_allowed else describe_conditions(verdict.sides),
        "reasons": verdict.reasons,
        "lost_by": None,
        "older_at": None,
        **loss,
        "unknown": sorted({name for side in verdict.sides for name in side.unseen}),
        "complete": is_complete,
        "note": f"{listed(uncounted)} are not counted.",
    }


def _of_holder(ledger: StoredLedger, key: SubjectKey, request: Request, at: int) -> _Verdict:
    """The verdict for a holder. With a principal, or for a resource, it is on whom that admits."""
    is_identity = key.subject.startswith((*PRINCIPAL_KINDS, "policy/", "aws-policy/"))
    if request.principal:
        caller = _known_caller(ledger, request.principal, at)
        # An object's ARN or a secret's suffix cannot be told from the name.
        if not (request.resource or key.subject.startswith(("bucket/", "secret/", "cluster/"))):
            request = dataclasses.replace(request, resource=arn_of(ledger, key, request, at))
        resource = resource_at(ledger, key, at)
        is_seen = resource.holdings is not None
        resource = Resource(key.account, key, resource.holdings or held_at(ledger, key, at))
    elif key.subject.startswith(CALLER_KINDS) and key.account:
        caller, is_seen = key, True
        resource = find_resource(ledger, request.action, request.resource, key.account, at)
    else:
        side = Side(key, held_at(ledger, key, at), request, admitting=not is_identity)
        return _Verdict(side.allows, [side])
    if request.action.startswith(KUBERNETES) and subject_of_arn(request.resource or ""):
        request = dataclasses.replace(request, resource=None)  # It is the cluster, not a namespace.
    weighed = weigh(ledger, request, caller, resource, at)
    sides = weighed.sides
    is_two_sided = len(sides) == 2 or not weighed.has_own_policies
    # A side that was never seen is not counted, and the answer says so.
    allows = weighed.allows if is_two_sided or not sides[0].allows else True
    reasons = [f"The policy of {key.subject} was never seen."] * (not is_seen)
    reasons += reasons_for(weighed)
    if caller:
        reasons += _against_the_trail(ledger, caller, weighed, allows, at)
    verdict = _Verdict(allows, sides, reasons, weighed.must_be_admitted, is_two_sided)
    if allows and not weighed.allows:
        verdict.unseen_side = "resource" if weighed.own else "identity"
    if weighed.recreated and caller and (weighed.must_be_admitted or allows is False):
        verdict.lost_by = _last_change(ledger, caller, weighed.recreated.time)
    return verdict


def _against_the_trail(
    ledger: Ledger, caller: SubjectKey, weighed: Weighing, allows: bool | None, at: int
) -> Iterator[str]:
    """A sentence if the call's last outcome differs, as with an SCP or a KMS grant."""
    action, resource = weighed.request.action, weighed.request.resource
    calls = ledger.call_history(caller, Use(action, resource=cut(resource)), 0, at)
    denied_at, worked_at = calls.denied.last(0, at) or 0, calls.succeeded.last(0, at) or 0

    def has_changed(since: int) -> bool:
        then = [
            dataclasses.replace(side, holdings=held_at(ledger, side.key, since))
            for side in weighed.sides
        ]
        return [side.policies for side in then] != [side.policies for side in weighed.sides]

    if denied_at > worked_at and allows is not False:
        later = " Its policies have changed since then." * has_changed(denied_at + MINUTE - 1)
        minute = format_minute(denied_at, None)
        yield f"The trail shows such a call denied at {minute}, and no success since.{later}"
    is_exact = cut(resource) == resource  # Of an object, usage knows only the bucket.
    if worked_at > denied_at and not allows and is_exact and not has_changed(worked_at - 1):
        minute = format_minute(worked_at, None)
        yield f"The trail shows such a call working at {minute}, under these policies."


def _known_caller(ledger: StoredLedger, principal: str, at: int) -> SubjectKey | None:
    key = SubjectKey.of(caller_account(principal), subject_of_arn(principal) or "")
    is_known = key.subject.startswith(CALLER_KINDS) and has_rows(ledger.connection, key, at)
    return key if is_known else None


def _of_service_account(
    ledger: StoredLedger, target: Target, request: Request, at: int
) -> tuple[Target, _Verdict]:
    """The verdict for a pod: it must get its role, and the role must be allowed the call."""
    asks_for_role = request.action.lower() == WEB_IDENTITY.lower()
    named = asks_for_role and request.resource and subject_of_arn(request.resource)
    binding = target.bindings[0]
    if named and (role := SubjectKey.of(binding.role.account, named)) != binding.role:
        binding = next((other for other in target.bindings if other.role == role), binding)
        target = target._replace(key=role)
    key = target.key
    context = dict(binding.assuming.context) | dict(request.context)
    assuming = dataclasses.replace(binding.assuming, context=context)
    trust = Side(key, held_at(ledger, key, at), assuming, admitting=True)
    verdict = _Verdict(True, [], is_two_sided=True)
    if not asks_for_role:
        verdict = _of_holder(ledger, key, request, at)
    verdict.sides.append(trust)
    verdict.allows = all_of([verdict.allows, trust.allows])
    if not trust.allows:
        doubt = "does not" if trust.allows is False else "is not known to"
        verdict.reasons.append(f"The trust policy of {key.subject} {doubt} admit its pods.")
    if gone := _gone_gate(ledger, binding, at):
        verdict.allows, verdict.lost_by = False, gone
        what = "pod identity association" if binding.via == "pod-identity" else "OIDC provider"
        verdict.reasons.append(f"Its {what} was deleted, so its pods do not get {key.subject}.")
    return target, verdict


def _gone_gate(ledger: StoredLedger, binding: Binding, at: int) -> Change | None:
    """The deletion of the binding's association or provider, if that is gone."""
    if binding.gate is None or ledger.slots(binding.gate, at):
        return None
    return _last_change(ledger, binding.gate, at)


def _last_change(ledger: StoredLedger, key: SubjectKey, time: int) -> Change | None:
    moment = next(moments_of(ledger.connection, key, 0, (time + 1, b"")), None)
    changes = changes_at(StoredLedger(ledger.connection), moment) if moment else []
    created = (change for change in changes if any(row.is_creation for row in change.rows))
    return next(created, changes[-1] if changes else None)


def reasons_for(weighed: Weighing) -> Iterator[str]:
    """Sentences on how the sides add up, where their statements do not show it."""
    name, own, other = weighed.resource.name, weighed.own, weighed.admitting
    if weighed.caller_is_deleted:
        yield "The caller has been deleted."
    elif weighed.request.action.startswith(KUBERNETES):
        yield ONLY_ACCESS_ENTRIES
    elif other is None and own and own.allows is False:
        if weighed.resource.key and weighed.is_in_one_account and not own.denies:
            yield f"The policy of {name} was never seen, and may admit it by name."
    elif other is None and weighed.must_be_admitted:
        yield f"The policy of {name} must admit it too, and was never seen."
    elif own is None and weighed.has_own_policies and weighed.allows is not False:
        needed = "" if weighed.allows or not (other and other.allows) else "must allow it too, and "
        yield f"The caller's own policies {needed}were never seen."
    elif other and weighed.must_be_admitted and not other.allows and weighed.has_own_policies:
        why = "its policy must admit the caller"
        if not weighed.is_in_one_account:
            why = f"it is in account {weighed.resource.account}, so {why}"
        yield f"For {name}, an Allow of the caller's own is not enough: {why}."
    elif own and other and other.allows and not weighed.allows and own.allows is False:
        yield f"The policy of {name} admits the caller, but its own policies must allow it too."
    if weighed.recreated:
        at = format_time(weighed.recreated.time)
        yield f"The policy of {name} names the deleted role, not the one created at {at}."


def _search_for_loss(ledger: StoredLedger, verdict: _Verdict, cursor: str | None, at: int) -> Json:
    """The last change that took away something that the request needs, and that is not back."""
    lacking_sides = [side for side in verdict.sides if not side.allows]
    if verdict.lost_by or not lacking_sides:
        return {"lost_by": verdict.lost_by and verdict.lost_by.as_json()}

    def describe(moment: Moment) -> list[Json]:
        ledger.as_of = time = moment.place[0]
        own = (side for side in lacking_sides if side.key == moment.key)
        taken = {event for side in own for event in _took(ledger, side, time, verdict)}
        changes = changes_at(ledger, moment) if taken else []
        return [change.as_json() for change in changes if change.event.id in taken]

    first, *others = (side.key for side in lacking_sides)
    moments = target_moments(ledger, Target(first), 0, start_place(cursor, at), *others)
    page = fill_page(moments, describe, 1)
    return {"lost_by": page.items[0]} if page.items else what_is_older(page)


def _took(ledger: Ledger, side: Side, time: int, verdict: _Verdict) -> Iterator[str]:
    """The ids of a second's events that took from a side what it still lacks for the request."""
    has = side.holdings.permissions(admitting=side.admitting)
    idle = () if verdict.counts_account else (f"{side.key.account}/*",)
    for loss in losses_at(ledger, side.key, time):
        gone = lacking(has, loss.statements) if loss.admitting == side.admitting else ()
        needed = (statement for statement in gone if statement.principals.values != idle)
        if any(applies(statement, side.request) is not False for statement in needed):
            yield loss.event.id


def _describe_side(side: Side) -> Json:
    return side.key._asdict() | {
        "side": side.name,
        "decision": side.decision.outcome,
        "complete": side.holdings.is_complete or side.admitting,
    }


def _describe_statements(side: Side) -> Iterator[Json]:
    for policy, position, allows, is_certain in side.decision.statements:
        document = as_policy(parse_document(policy.document or ""))
        yield _place(side, policy.name, position, allows=allows) | {
            "certain": is_certain,
            "statement": as_list(document["Statement"])[position],
        }


def describe_conditions(sides: list[Side]) -> list[Json]:
    """The conditions that stand in a request's way, or may.

    That is each of an Allow that does not hold, and each of a Deny of which none fails.
    """
    return [condition for side in sides if not side.allows for condition in _conditions(side)]


def _conditions(side: Side) -> Iterator[Json]:
    request = side.request
    for name, document in side.policies:
        for position, statement in enumerate(statements_of(document or "") or ()):
            tests = statement.conditions
            if not tests or applies(replace(statement, conditions=()), request) is False:
                continue
            results = {test: holds(test, request.context) for test in tests}
            for test, result in results.items():
                if result is not True if statement.allows else False not in results.values():
                    yield _place(side, name, position, allows=statement.allows) | {
                        "operator": test.operator,
                        "key": test.key,
                        "values": list(test.values),
                        "given": request.context.get(test.key),
                        "result": _RESULTS[result],
                    }


def _place(side: Side, policy: str, position: int, *, allows: bool) -> Json:
    where = {"side": side.name, "subject": side.key.subject, "policy": policy, "index": position}
    return where | {"effect": "Allow" if allows else "Deny"}
