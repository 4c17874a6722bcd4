"""`who-can`: who is allowed a request, by their own policies or by the resource's.

The store's index gives the holders whose policies may allow it, and each of those is weighed as
`can` would. Those that only usage knows, and the holders of policies never seen, come last.
"""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from detector.access.holdings import BOUNDARY
from detector.cloudtrail.arn import Arn
from detector.cloudtrail.resources import SECRET_SUFFIX
from detector.cloudtrail.subjects import CALLER_KINDS, SubjectKey, short_name, subject_of_arn
from detector.policy.catalogue import is_known_action
from detector.policy.evaluation import Request, applies
from detector.policy.patterns import Patterns
from detector.policy.resources import is_on_objects
from detector.policy.statements import Statement
from detector.queries.can import describe_conditions, reasons_for
from detector.queries.ledger import end_time, find_holder, read_request
from detector.queries.paging import fill_page
from detector.queries.questions import WhoCanQuestion
from detector.queries.sides import (
    KUBERNETES,
    ONLY_ACCESS_ENTRIES,
    OUTCOMES,
    Resource,
    Weighing,
    arn_of,
    caller_account,
    find_resource,
    weigh,
)
from detector.report.access import Json
from detector.store.ledger import StoredLedger
from detector.store.ledger_directory import known_accounts
from detector.store.ledger_queries import (
    has_rows,
    holders_allowing,
    holders_linked_to,
    unseen_policies,
)
from detector.util.errors import UserError
from detector.util.text import listed

_ON_A_PAGE, _LOADED_AT_ONCE, _MOST_PARTS = 500, 50, 10
_NOT_COUNTED = (
    "A role, user or group not seen created, or in an IAM snapshot, may have unseen grants.",
    "Service control policies, session policies, ACLs and KMS grants are not counted.",
)
_NAMED, _ALLOWING, _SEEN_CALLING, _UNSEEN = range(4)


class _Candidate(NamedTuple):
    cursor: str
    """The candidate's place in the answer."""
    key: SubjectKey
    tier: int


def describe_principals(ledger: StoredLedger, question: WhoCanQuestion, clock: float) -> Json:
    ledger.as_of = at = end_time("--at", question.at, clock)
    request = read_request(question.action, question.resource, question.context)
    request, resource = _resource_of(ledger, question, request, at)
    unseen = list(_unseen_of(request, resource))
    is_ownerless = resource.account is None and _is_in_bucket(request)
    if is_ownerless and len(accounts := known_accounts(ledger.connection, 2)) == 1:
        resource, is_ownerless = Resource(accounts[0]), False
        unseen.append(f"It is taken to be in {accounts[0]}, the only account that was seen.")
    elif is_ownerless:
        unseen.append("Its account is not known, and a role of any other must be admitted by it.")
    tiers = _tiers(ledger, request, resource, at)

    def describe(candidate: _Candidate) -> list[Json]:
        found = _describe(ledger, request, candidate, resource, at)
        if found and is_ownerless:
            found["decision"] = "unknown"
            found["why"].append("The bucket's account is unknown.")
        return [found] if found else []

    page = fill_page(_in_order(ledger, tiers, question.cursor or "", at), describe, _ON_A_PAGE)
    return {
        "action": request.action,
        "resource": request.resource,
        "account": resource.account,
        "subject": resource.key.subject if resource.key else None,
        "principals": page.items,
        "unseen": [*unseen, *_NOT_COUNTED],
        "next_cursor": page.last and page.last.cursor,
    }


def _resource_of(
    ledger: StoredLedger, question: WhoCanQuestion, request: Request, at: int
) -> tuple[Request, Resource]:
    """The request on an ARN, where a bucket stands for its objects if the action is on those."""
    text = request.resource or ""
    if text == "*" or Arn.parse(text):
        resource = find_resource(ledger, request.action, text, question.account, at)
        resource = resource if resource.account else Resource(question.account)
    else:
        key = find_holder(ledger.connection, text, question.account, question.region)
        if not (arn := arn_of(ledger, key, request, at)):
            raise UserError(f"the path of {key.subject} was never seen, so give its ARN")
        text = arn + (SECRET_SUFFIX if key.subject.startswith("secret/") else "")
        resource = find_resource(ledger, request.action, text, key.account, at)
    request = dataclasses.replace(request, resource=text)
    if _is_in_bucket(request) and "/" not in text and is_on_objects(request.action):
        request = dataclasses.replace(request, resource=f"{text}/*")
    elif request.action.startswith(KUBERNETES):
        request = dataclasses.replace(request, resource="*")  # In any namespace.
    return request, resource


def _is_in_bucket(request: Request) -> bool:
    arn = Arn.parse(request.resource)
    return arn.service == "s3" and not arn.account


def _unseen_of(request: Request, resource: Resource) -> Iterator[str]:
    if request.action.startswith(KUBERNETES):
        yield ONLY_ACCESS_ENTRIES
    elif not is_known_action(request.action):
        yield f"{request.action} is not a known action; check its spelling."
    if request.resource == "*" and not resource.key:
        yield "No resource's own policy is counted."
    elif resource.holdings is None:
        doubt = "It may have one that admits others, or denies these."
        yield f"No policy of {resource.name} was seen. {doubt}"


def _named_by(resource: Resource, request: Request) -> set[SubjectKey]:
    """Whom the resource's policy may admit: `role/NAME`, `account/ID`, a service, or `*`."""
    named = set()
    for statement in _bearing(resource.statements, request):
        for principal in statement.principals.sides()[0] if statement.allows else ():
            account = caller_account(principal)
            subject = principal.partition("/")[2] if account else principal
            if not (account and subject == "*"):
                named.add(SubjectKey.of(account, subject))
            elif account != resource.account:
                named.add(SubjectKey(account, f"account/{account}"))
    return named


def _tiers(
    ledger: StoredLedger, request: Request, resource: Resource, at: int
) -> Iterator[set[SubjectKey]]:
    """The candidates of each tier, from `_NAMED` to `_UNSEEN`. A page may not need them all."""
    connection, named, accounts = ledger.connection, _named_by(resource, request), None
    if resource.account:
        accounts = {resource.account, *filter(None, (key.account for key in named))}

    def callers(keys: set[SubjectKey]) -> set[SubjectKey]:
        """The roles and users among the keys, and those that have the others."""
        if not (shared := {key for key in keys if not key.subject.startswith(CALLER_KINDS)}):
            return keys
        return keys - shared | callers(holders_linked_to(connection, shared, at))

    yield named
    if not request.action.startswith(KUBERNETES):
        arn = request.resource or "*"
        yield (allowing := callers(holders_allowing(connection, request.action, arn, accounts, at)))
        yield set(_seen_calling(ledger, request, resource, allowing, at))
        yield callers(unseen_policies(connection, accounts, at))


def _seen_calling(
    ledger: StoredLedger, request: Request, resource: Resource, known: set[SubjectKey], at: int
) -> Iterator[SubjectKey]:
    """The other roles and users of the resource's account whose call on it has succeeded."""
    if resource.key is None:
        return
    calls = ledger.load_usage(resource.key, request.action)
    for use in calls:
        key = SubjectKey.of(resource.account, subject_of_arn(use.principal or "") or "")
        is_new = key.subject.startswith(CALLER_KINDS) and key not in known
        if is_new and (worked := calls.spans(use, 0)[0]) and worked.first_at <= at:
            yield key


def _in_order(
    ledger: StoredLedger, tiers: Iterable[set[SubjectKey]], cursor: str, at: int
) -> Iterator[_Candidate]:
    """The candidates after a cursor, each in its first tier. Grants are loaded in batches."""
    earlier: set[SubjectKey] = set()
    for tier, keys in enumerate(tiers):
        own = (_Candidate(f"{tier} {key}", key, tier) for key in keys - earlier)
        left = sorted(candidate for candidate in own if candidate.cursor > cursor)
        for start in range(0, len(left), _LOADED_AT_ONCE):
            batch = left[start : start + _LOADED_AT_ONCE]
            ledger.prefetch([candidate.key for candidate in batch], at)
            yield from batch
        earlier |= keys


def _describe(
    ledger: StoredLedger, request: Request, candidate: _Candidate, resource: Resource, at: int
) -> Json | None:
    """The principal's entry, or None if it is denied."""
    key, is_named = candidate.key, candidate.tier == _NAMED
    is_caller = key.account is not None and key.subject.startswith(CALLER_KINDS)
    caller = key if is_caller and (not is_named or has_rows(ledger.connection, key, at)) else None
    if caller is None:
        request = dataclasses.replace(request, principal=_as_principal(key, resource))
    is_whole = key.subject.startswith("account/") or key.subject == "*"

    def weighed_on(arn: str | None) -> Weighing:
        return weigh(ledger, dataclasses.replace(request, resource=arn), caller, resource, at)

    def allows(weighed: Weighing) -> bool | None:
        """The answer. For a whole account or for anyone, only the resource has a say."""
        return weighed.admitting.allows if is_whole and weighed.admitting else weighed.allows

    whole = weighed_on(request.resource)
    parts = {} if allows(whole) else {arn: weighed_on(arn) for arn in _parts(whole)}
    only = [arn for arn in parts if allows(parts[arn])]
    if not only and allows(whole) is False:
        only = [arn for arn in parts if allows(parts[arn]) is None]
    best = parts[only[0]] if only else whole
    if (outcome := allows(best)) is False:
        return None
    why = [*(() if is_whole else reasons_for(best)), *_doubts(best)] if outcome is None else []
    if key.subject.startswith("account/"):
        why.append("That account decides which of its roles and users may.")
    elif outcome and is_caller and not caller:
        why += reasons_for(best)  # Its own policies were never seen, and may deny it.
    elif outcome is None and candidate.tier == _SEEN_CALLING:
        why.append("It was seen to make such a call.")
    if outcome and _is_wildcard(best.request) and _is_partly_denied(best):
        why.append("A Deny may cover some of these resources.")
    described = {
        "subject": _as_spelled(ledger, key, at),
        "account": key.account,
        "decision": OUTCOMES[outcome],
    }
    return described | {"via": _via(best), "only": only, "why": why}


def _as_spelled(ledger: StoredLedger, key: SubjectKey, at: int) -> str:
    """The subject as events spell it. The key of a role or user is in lower case."""
    rows = ledger.slots(key, at).values() if key.subject.startswith(CALLER_KINDS) else ()
    return next((row.subject for row in rows if row.subject.lower() == key.subject), key.subject)


def _as_principal(key: SubjectKey, resource: Resource) -> str:
    """A principal that the resource's policy names, as a request gives it."""
    if key.account is None:
        return "anyone" if key.subject == "*" else key.subject
    subject = "root" if key.subject.startswith("account/") else key.subject
    spellings = (name for statement in resource.statements for name in statement.principals.values)
    wanted = f"{key.account}/{subject}"
    return next((name for name in spellings if name.lower() == wanted), wanted)


def _statements_of(weighed: Weighing) -> Iterator[Statement]:
    for side in weighed.sides:
        permissions = side.holdings.permissions(admitting=side.admitting)
        yield from (*permissions.statements, *(permissions.boundary or ()))


def _bearing(statements: Iterable[Statement], request: Request) -> Iterator[Statement]:
    """The statements on the request's action, and on some of its resources."""
    wanted, anywhere = Patterns((request.resource or "*",)), Request(request.action)
    on_action = (statement for statement in statements if applies(statement, anywhere) is not False)
    return (statement for statement in on_action if statement.resources.overlaps(wanted))


def _is_wildcard(request: Request) -> bool:
    return any(wild in (request.resource or "") for wild in "*?")


def _parts(weighed: Weighing) -> list[str]:
    """For a request on many resources, the narrower patterns that some Allow names."""
    if not _is_wildcard(request := weighed.request):
        return []
    wanted = Patterns((request.resource or "*",))
    allows = _bearing(
        (statement for statement in _statements_of(weighed) if statement.allows), request
    )
    common = (part for statement in allows for part in statement.resources.common(wanted))
    arns = {arn for part in common if not part.negated for arn in part.values}
    return sorted(arns - {request.resource or ""})[:_MOST_PARTS]


def _is_partly_denied(weighed: Weighing) -> bool:
    anywhere = dataclasses.replace(weighed.request, resource=None)
    bearing = _bearing(_statements_of(weighed), weighed.request)
    return any(
        not statement.allows and applies(statement, anywhere) is not False for statement in bearing
    )


def _via(weighed: Weighing) -> list[str]:
    """The policies that allow the request or may, the resource's by the resource's name."""
    names = []
    if own := weighed.own:
        boundary = own.holdings.grants.get(BOUNDARY)
        limits = boundary.policies if boundary else ()
        allowing = (match.policy for match in own.decision.statements if match.allows)
        names = [policy.name for policy in allowing if policy not in limits] or own.unseen
    if (other := weighed.admitting) and any(match.allows for match in other.decision.statements):
        names.append(f"the policy of {other.key.subject}")
    return list(dict.fromkeys(names))


def _doubts(weighed: Weighing) -> Iterator[str]:
    """Why the answer for a principal is unknown."""
    if unseen := [short_name(name) for side in weighed.sides for name in side.unseen]:
        yield f"The document of {listed(unseen)} was never seen."
    if weighed.own and not weighed.own.holdings.is_complete:
        yield "It was not seen created or in an IAM snapshot, so it may have other grants."
    conditions = describe_conditions(weighed.sides)
    if keys := sorted({test["key"] for test in conditions if test["result"] == "unknown"}):
        yield f"It depends on {listed(keys)}."
