"""`usage`: what a subject called, who used it, and which of its grants nothing seen has used."""

import dataclasses
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from detector.access.denials import DeniedCall
from detector.access.grants import ADMITTING
from detector.access.holdings import BOUNDARY, Grant, Holdings, grant_name, link_of
from detector.access.ledger import FOREVER
from detector.access.service_accounts import service_account_of
from detector.cloudtrail.event import Event
from detector.cloudtrail.subjects import CALLER_KINDS, SubjectKey
from detector.policy.statements import Statement
from detector.queries.changes import pattern_names
from detector.queries.history import SHARED_KINDS
from detector.queries.ledger import held_at, start_time
from detector.queries.paging import BAD_CURSOR, fill_page
from detector.queries.questions import UsageQuestion
from detector.queries.targets import find_target
from detector.queries.unused import DOUBTS, Evidence, Finding
from detector.report.access import Json
from detector.store.ledger import StoredLedger
from detector.store.ledger_queries import holders_of
from detector.store.packed_minutes import PackedCalls
from detector.store.timelines import digest_of
from detector.store.usage import load_coverage
from detector.usage.calls import Use
from detector.usage.coverage import AccountCoverage, Seen
from detector.usage.visibility import spoken_for_by
from detector.util.durations import DAY, format_time
from detector.util.errors import UserError
from detector.util.grouping import grouped

_HOLDERS_ON_A_PAGE, _CALLS_OF_A_HOLDER = 500, 20
_LISTS = ("calls", "denied", "services", "used_by", "holders", "grants", "unused")
_minute = lru_cache(maxsize=4096)(format_time)  # Thousands of calls share far fewer minutes.


class _Call(NamedTuple):
    """One call of a holder, with the first and the last minute in which it had one outcome."""

    use: Use
    first_at: int
    last_at: int

    def as_json(self) -> Json:
        period = {"first_at": _minute(self.first_at), "last_at": _minute(self.last_at)}
        return self.use._asdict() | period


class _Permission(NamedTuple):
    """An Allow cut down to one action, and the position of the grant that has it."""

    grant: int
    statement: Statement


def describe_usage(ledger: StoredLedger, question: UsageQuestion, clock: float) -> Json:
    since, where = start_time(question.since, clock), (question.account, question.region)
    target = find_target(ledger, question.subject, *where, FOREVER, prefers_ledger=False)
    key, coverage = target.key, coverage_since(ledger, target.key.account, since)
    holdings = held_at(ledger, key, FOREVER)
    described: Json = target.as_json() | {name: [] for name in _LISTS}
    described |= {"complete": holdings.is_complete, "last_accessed_at": None}
    if key.subject.startswith(SHARED_KINDS):
        described |= _of_holders(ledger, key, holdings, coverage, since, question.cursor)
    elif key.subject.startswith(CALLER_KINDS):
        described |= _of_own_calls(ledger, key, holdings, coverage, since)
    else:
        described |= _of_resource(ledger.load_usage(key, None), since, question.cursor)
    described["unused"] = [
        {"kind": grant["kind"], "name": grant["name"], "actions": grant["unused"]}
        for grant in described["grants"]
        if grant["verdict"] == "unused"
    ]
    basis = {"since": format_time(since) if since else None, "sentence": coverage.sentence()}
    basis["last_accessed_at"] = described.pop("last_accessed_at")
    return described | {"coverage": coverage.as_json() | basis}


def coverage_since(ledger: StoredLedger, account: str | None, since: int) -> AccountCoverage:
    """The account's coverage, less what came before a time."""
    whole = load_coverage(ledger.connection, [account])[account]
    within = AccountCoverage(account, services=whole.services)
    for category, seen in whole.seen.items():
        if seen.last_at >= since:
            dropped = max(0, since // DAY - seen.first_at // DAY)
            bits = seen.day_bits >> dropped
            empty = (bits & -bits).bit_length() - 1
            first_day = seen.first_at // DAY + dropped + empty
            first_at = max(seen.first_at, since, first_day * DAY)
            within.seen[category] = Seen(first_at, seen.last_at, bits >> empty)
    return within


def _of_own_calls(
    ledger: StoredLedger, key: SubjectKey, holdings: Holdings, seen: AccountCoverage, since: int
) -> Json:
    """A role's or user's calls, and who assumed it."""
    succeeded, denied = _calls_of(ledger.load_usage(key, None), since)
    services = [call for call in succeeded if call.use.is_whole_service]
    on_it = [call for call in succeeded if call.use.principal]
    own = [call for call in succeeded if not (call.use.principal or call.use.is_whole_service)]
    grants, permissions = _permissions_in(holdings)
    evidence = Evidence(ledger, key, [call.use for call in own], seen, since)
    findings = [
        Finding.USED if any(evidence.uses_of(statement)) else evidence.silence_on(statement)
        for _, statement in permissions
    ]
    return {
        "calls": [call.as_json() for call in own],
        "denied": [call.as_json() for call in denied],
        "services": [
            {"service": call.use.action[:-2], "last_at": _minute(call.last_at)} for call in services
        ],
        "used_by": list(_describe_users(on_it)),
        "grants": list(_describe_grants(grants, permissions, findings)),
        "last_accessed_at": evidence.report_read_at and format_time(evidence.report_read_at),
    }


def _of_resource(calls: PackedCalls, since: int, cursor: str | None) -> Json:
    """The calls on a resource, a page of its principals at a time. The cursor is the last one."""
    by_principal = grouped((use.principal, use) for use in calls if use.principal)
    left = sorted(principal for principal in by_principal if principal > (cursor or ""))
    page = left[:_HOLDERS_ON_A_PAGE]
    succeeded, denied = _calls_of(
        calls, since, [use for principal in page for use in by_principal[principal]]
    )
    return {
        "calls": [call.as_json() for call in succeeded],
        "denied": [call.as_json() for call in denied],
        "used_by": list(_describe_users(succeeded)),
        "next_cursor": page[-1] if len(left) > len(page) else None,
    }


def _of_holders(
    ledger: StoredLedger,
    key: SubjectKey,
    holdings: Holdings,
    seen: AccountCoverage,
    since: int,
    cursor: str | None,
) -> Json:
    """The use that a policy's or group's holders make of it. A cursor carries the findings on."""
    grants, permissions = _permissions_in(holdings)
    version = digest_of(repr(permissions), 4).hex()
    findings, after = _read_cursor(cursor, version, len(permissions))
    direct = holders_of(ledger.connection, [key], FOREVER)
    groups = [holder for holder in direct if holder.subject.startswith("group/")]
    holders = direct | holders_of(ledger.connection, groups, FOREVER)
    calls: list[Json] = []
    reports: list[int] = []

    def describe(holder: SubjectKey) -> list[Json]:
        own = {call.use: call for call in _calls_of(ledger.load_usage(holder, None), since)[0]}
        uses = [use for use in own if not (use.principal or use.is_whole_service)]
        evidence, used = Evidence(ledger, holder, uses, seen, since), dict[Use, _Call]()
        for position, (_, statement) in enumerate(permissions):
            if matching := list(evidence.uses_of(statement)):
                used |= {use: own[use] for use in matching}
                findings[position] = Finding.USED
            elif findings[position] != Finding.USED:
                findings[position] = max(findings[position], evidence.silence_on(statement))
        newest = sorted(used.values(), key=lambda call: -call.last_at)[:_CALLS_OF_A_HOLDER]
        calls.extend(call.as_json() | {"principal": holders[holder]} for call in newest)
        reports.extend(filter(None, [evidence.report_read_at]))
        described = {"subject": holders[holder], "calls": len(used), "has_other_grants": None}
        if used:
            described["has_other_grants"] = _is_allowed_without(ledger, holder, key, list(used))
        return [described | {"last_at": format_time(newest[0].last_at) if newest else None}]

    callers = [holder for holder in holders if holder.subject.startswith(CALLER_KINDS)]
    left = sorted((holder for holder in callers if holder.subject > after), key=str)
    page = fill_page(left, describe, _HOLDERS_ON_A_PAGE)
    next_cursor = page.last and f"{version} {''.join(map(str, findings))} {page.last.subject}"
    if page.last or not holdings.is_complete:
        findings = [max(finding, Finding.OTHER_HOLDERS) for finding in findings]
    return {
        "calls": calls,
        "holders": page.items,
        "holder_count": len(callers),
        "grants": list(_describe_grants(grants, permissions, findings)),
        "last_accessed_at": format_time(min(reports)) if reports else None,
        "next_cursor": next_cursor,
    }


def _read_cursor(cursor: str | None, version: str, count: int) -> tuple[list[Finding], str]:
    """The findings so far, and the last holder that they rest on."""
    if not cursor:
        return [Finding.UNUSED] * count, ""
    if not (parts := re.fullmatch(f"{version} ([0-9]{{{count}}}) (.+)", cursor)):
        raise UserError(f"{BAD_CURSOR}, and that the policy has not changed since")
    return [Finding(int(digit)) for digit in parts[1]], parts[2]


def _is_allowed_without(
    ledger: StoredLedger, holder: SubjectKey, shared: SubjectKey, uses: list[Use]
) -> bool:
    """Whether the holder's other policies are known to allow all these calls."""
    holdings = held_at(ledger, holder, FOREVER)
    links = {slot: link_of(holder, held.row.grant) for slot, held in holdings.grants.items()}
    if links.get(BOUNDARY) == shared:
        return False
    # A group may pass on the very policy that is in question.
    gone = {slot for slot, link in links.items() if link == shared or slot[0] == "membership"}
    kept = {slot: held for slot, held in holdings.grants.items() if slot not in gone}
    others = dataclasses.replace(holdings, grants=kept)
    requests = (DeniedCall.like(holder, use, Event("", 0, "")).denial.request for use in uses)
    return all(others.decide(request, admitting=False).outcome == "allowed" for request in requests)


def _calls_of(
    calls: PackedCalls, since: int, among: list[Use] | None = None
) -> tuple[list[_Call], list[_Call]]:
    """The calls that succeeded since a time, and those that were denied. `among` narrows both."""
    succeeded, denied = list[_Call](), list[_Call]()
    for use in sorted(calls if among is None else among, key=repr):
        for own, span in zip((succeeded, denied), calls.spans(use, since), strict=True):
            if span:
                own.append(_Call(use, *span))
    return succeeded, denied


def _describe_users(calls: list[_Call]) -> Iterator[Json]:
    by_user = grouped(((call.use.principal, call.use.sub), call) for call in calls)
    for (principal, sub), own in sorted(by_user.items(), key=lambda user: repr(user[0])):
        yield {
            "principal": principal,
            "sub": sub,
            "service_account": service_account_of(sub),
            "actions": sorted({call.use.action for call in own}),
            "by_person": any(call.use.by_person for call in own),
            "first_at": format_time(min(call.first_at for call in own)),
            "last_at": format_time(max(call.last_at for call in own)),
        }


def _permissions_in(holdings: Holdings) -> tuple[list[Grant], list[_Permission]]:
    """The grants that give the holder access, and each action that they allow."""
    slots = (slot for slot in sorted(holdings.grants) if slot != BOUNDARY)
    grants = [holdings.grants[slot] for slot in slots if slot[0] not in ADMITTING]
    return grants, [
        _Permission(position, Statement(True, actions, statement.resources))
        for position, grant in enumerate(grants)
        for statement in grant.statements
        if statement.allows
        for actions in statement.actions.split()
    ]


def _describe_grants(
    grants: list[Grant], permissions: list[_Permission], findings: list[Finding]
) -> Iterator[Json]:
    by_action: list[dict[str, Finding]] = [{} for _ in grants]
    for (position, statement), finding in zip(permissions, findings, strict=True):
        (action,), own = pattern_names(statement.actions), by_action[position]
        own[action] = max(finding, own.get(action, finding))
    for grant, own in zip(grants, by_action, strict=True):
        own |= {
            action: own[host]
            for action, finding in own.items()
            if finding == Finding.NEVER_SHOWN and (host := spoken_for_by(action, own))
            if own[host] != Finding.USED
        }
        actions = grouped((finding, action) for action, finding in sorted(own.items()))
        doubts = {DOUBTS[doubt]: actions[doubt] for doubt in DOUBTS if doubt in actions}
        if grant.is_opaque:
            doubts["a document was never seen"] = []
        if not all(statement.allows for statement in grant.statements):
            doubts["it has a Deny, of which usage says nothing"] = []
        yield {
            "kind": grant.row.grant.kind.value,
            "name": grant_name(grant.row.subject, grant.row.grant),
            "link": grant.row.grant.link,
            "since": format_time(grant.row.time),
            "verdict": "used" if actions[Finding.USED] else "unknown" if doubts else "unused",
            "used": actions[Finding.USED],
            "unused": actions[Finding.UNUSED],
            "unknown": [{"actions": names, "why": why} for why, names in doubts.items()],
        }
