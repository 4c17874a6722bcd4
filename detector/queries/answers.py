"""The JSON of `history` and `can`."""

from detector.access.grants import GrantKind
from detector.access.holdings import grant_name, link_of
from detector.access.ledger import Ledger
from detector.cloudtrail.subjects import PRINCIPAL_KINDS, SubjectKey
from detector.policy.documents import as_list, parse_document
from detector.policy.evaluation import Request
from detector.queries.ledger import AccessChange, change_that_took, changes_of, held_at
from detector.report.access import Json
from detector.report.fallback import json_document
from detector.util.durations import format_time

_OUTSIDE = (
    "Service control policies, session policies and the other side's policies are not counted."
)


def describe_history(ledger: Ledger, key: SubjectKey, since: int, at: int) -> Json:
    holdings = held_at(ledger, key, at)
    holds = [
        {
            "kind": slot[0].value,
            "name": grant.row.grant.name
            if slot[0] is GrantKind.BOUNDARY
            else grant_name(grant.row.subject, grant.row.grant),
            "document": grant.document and json_document(grant.document),
            "since": format_time(grant.row.time),
        }
        for slot, grant in sorted(holdings.grants.items())
    ]
    changes = list(map(_describe_change, changes_of(ledger, key, since, at)))
    return key._asdict() | {
        "changes": changes,
        "holds": holds,
        "held_by": held_by(ledger, key, at),
        "complete": holdings.is_complete,
    }


def held_by(ledger: Ledger, key: SubjectKey, at: int) -> list[str]:
    """Who has this policy or is in this group."""
    linked = {row.subject for row in ledger.holders(key, at - 1, at)}
    slots = {each: ledger.slots(SubjectKey.of(key.account, each), at) for each in linked}
    return sorted(
        e for e in linked if any(link_of(key, row.grant) == key for row in slots[e].values())
    )


def describe_answer(ledger: Ledger, key: SubjectKey, request: Request, at: int) -> Json:
    """A request with a principal, or about a resource, asks whom the holder admits."""
    is_identity = key.subject.startswith((*PRINCIPAL_KINDS, "policy/", "aws-policy/"))
    admitting = request.principal is not None or not is_identity
    holdings, lost_by = held_at(ledger, key, at), None
    decision = holdings.decide(request, admitting=admitting)
    if decision.outcome != "allowed":
        has = holdings.permissions(admitting=admitting)
        lost_by = change_that_took(ledger, key, request, has, at, admitting)
    statements = [
        {
            "policy": each.policy.name,
            "index": each.position,
            "effect": "Allow" if each.allows else "Deny",
            "certain": each.is_certain,
            "statement": as_list(parse_document(each.policy.document or "")["Statement"])[
                each.position
            ],
        }
        for each in decision.statements
    ]
    policies = (policy for grant in holdings.grants.values() for policy in grant.policies)
    return key._asdict() | {
        "action": request.action,
        "resource": request.resource,
        "decision": decision.outcome,
        "statements": statements,
        "lost_by": lost_by and _describe_change(lost_by),
        "unknown": sorted(each.name for each in policies if each.document is None),
        "complete": holdings.is_complete,
        "note": _OUTSIDE,
    }


def _describe_change(change: AccessChange) -> Json:
    event = change.event
    return {
        "time": format_time(event.time),
        "action": event.action,
        "caller": event.caller,
        "tool": event.tool,
        "event_id": event.id,
        "subject": change.subject,
        "names": change.names,
        "gained": change.gained,
        "lost": change.lost,
        "unknown": change.unknown,
    }
