"""The answers of `history` and `can`: as JSON, and that JSON as text."""

from collections.abc import Iterator
from typing import Any

import orjson

from detector.access.grants import GrantKind
from detector.access.holdings import grant_name, link_of
from detector.access.ledger import Ledger
from detector.access.losses import SNAPSHOT_ACTION
from detector.access.questions import AccessChange, ask, changes_of, held_at
from detector.cloudtrail.subjects import SubjectKey, short_name
from detector.cloudtrail.tools import TOOLS
from detector.policy.documents import as_list, parse_document
from detector.policy.evaluation import Request
from detector.policy.permissions import action_names
from detector.policy.statements import statements_of
from detector.report.fallback import json_document
from detector.util.durations import format_time
from detector.util.text import listed

Json = dict[str, Any]
_EFFECTS = {"gained": "gained", "lost": "lost", "unknown": "document never seen"}
OUTSIDE = (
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
        "held_by": _held_by(ledger, key, at),
        "complete": holdings.is_complete,
    }


def _held_by(ledger: Ledger, key: SubjectKey, at: int) -> list[str]:
    """Who has this policy or is in this group."""
    linked = {row.subject for row in ledger.holders(key, at - 1, at)}
    slots = {each: ledger.slots(SubjectKey.of(key.account, each), at) for each in linked}
    return sorted(
        e for e in linked if any(link_of(key, row.grant) == key for row in slots[e].values())
    )


def describe_answer(ledger: Ledger, key: SubjectKey, request: Request, at: int) -> Json:
    decision, holdings, lost_by = ask(ledger, key, request, at)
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
        "note": OUTSIDE,
    }


def history_lines(history: Json) -> Iterator[str]:
    yield f"Changes to {_holder(history)}:"
    for change in history["changes"]:
        yield f"  {change['time']}  {change_sentence(change)}"
        for key, label in _EFFECTS.items():
            if change[key]:
                yield f"{'':24}{label}: {listed(change[key], 12)}"
    yield from ["  None in this period."] * (not history["changes"])
    yield "It holds:" if history["holds"] else "It holds nothing that is known."
    for grant in history["holds"]:
        statements = statements_of(orjson.dumps(grant["document"]).decode())
        allows = (
            f": {listed(action_names(statements), 12) or 'allows nothing'}" if statements else ""
        )
        yield f"  {grant['kind']} {grant['name']}, since {grant['since']}{allows}"
    if not history["complete"]:
        yield "It may hold more: it was not seen created, or in an IAM snapshot."


def answer_lines(answer: Json) -> Iterator[str]:
    on = f" on {answer['resource']}" if answer["resource"] else ""
    yield f"{answer['decision'].upper()}  {answer['action']}{on}, for {_holder(answer)}"
    for each in answer["statements"]:
        doubt = "" if each["certain"] else ", depending on the resource or a condition"
        yield f"  {each['effect']} in {each['policy']}, statement {each['index']}{doubt}:"
        yield f"    {orjson.dumps(each['statement']).decode()}"
    if not any(each["effect"] == "Allow" for each in answer["statements"]):
        yield "  No known statement allows it."
    elif answer["decision"] == "denied" and all(
        e["effect"] == "Allow" for e in answer["statements"]
    ):
        yield "  Both a policy and the permissions boundary must allow it."
    if answer["lost_by"]:
        yield f"  {lost_by_sentence(answer['lost_by'])}"
    if answer["unknown"]:
        yield f"  Never seen, and may allow or deny it: {listed(answer['unknown'])}."
    if not answer["complete"] and answer["decision"] == "unknown":
        yield "  It may have other grants: it was not seen created, or in an IAM snapshot."
    yield answer["note"]


def lost_by_sentence(change: Json) -> str:
    return f"It was taken away at {change['time']}: {change_sentence(change)}."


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


def _holder(described: Json) -> str:
    places = [described["account"] and f"account {described['account']}", described["region"]]
    return " in ".join(filter(None, [described["subject"], ", ".join(filter(None, places))]))


def change_sentence(change: Json) -> str:
    if change["action"].startswith("detector:"):
        return (
            "found by an IAM snapshot"
            if change["action"] == SNAPSHOT_ACTION
            else "known before the upgrade"
        )
    what = listed(list(map(short_name, change["names"]))) or change["subject"]
    tool = TOOLS.get(change["tool"] or "")
    by = f" by {change['caller']}" if change["caller"] else ""
    return f"{change['action']} {what}{by}{f' with {tool.name}' if tool else ''}"
