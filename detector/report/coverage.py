"""What an input covered, and which rules it could not serve: an empty result must not mislead."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from detector.events.call import action_of
from detector.events.event import format_time
from detector.events.outcomes import Tally
from detector.events.regions import IAM_REGIONS
from detector.report.safety import printable
from detector.rules.entry import Part
from detector.rules.schema import QuotaRule, RemovalRule, RepeatRule, ReplaceRule, Rule
from detector.rules.selection import Clause
from detector.rules.selector import routes_of

_OPENING_PARTS = (Part.REMOVE, Part.APPLY, Part.REFUSED, Part.MATCH)
_OUTCOME_FIELDS = frozenset({"denied", "error_code", "errorCode", "throttled"})
_LISTED = 8


def describe_coverage(
    tally: Tally, rules: Iterable[Rule], unserved: Mapping[str, str]
) -> dict[str, Any]:
    """`unserved` has the reasons that the events themselves do not show."""
    services = {
        action_of(kind.event_source, kind.event_name).partition(":")[0] for kind in tally.kinds
    }
    return {
        "accounts": sorted(tally.accounts),
        "regions": sorted(tally.regions),
        "from": None if tally.oldest is None else format_time(tally.oldest),
        "to": None if tally.newest is None else format_time(tally.newest),
        "outside_period": tally.outside,
        "future": tally.future,
        "unserved_rules": [
            {"rule": rule.id, "reason": reason}
            for rule in rules
            if (reason := unserved.get(rule.id) or _obstacle(rule, tally, services))
        ],
    }


def coverage_lines(tally: Tally, coverage: dict[str, Any]) -> Iterator[str]:
    """The same for a terminal."""
    asides = {
        "rejected": tally.rejected,
        "skipped as no API call": tally.skipped,
        "outside the period asked for": tally.outside,
        "dated in the future and set aside": tally.future,
    }
    counts = [f"{count:,} {words}" for words, count in asides.items() if count]
    yield "; ".join([f"Read {tally.read:,} event{'' if tally.read == 1 else 's'}", *counts]) + "."
    if coverage["from"] is None:
        yield "No rule could be checked."
        return
    yield f"Period:   {coverage['from']} to {coverage['to']}"
    yield f"Accounts: {_listed(coverage['accounts'])}"
    yield f"Regions:  {_listed(coverage['regions'])}"
    by_reason: dict[str, list[str]] = {}
    for each in coverage["unserved_rules"]:
        by_reason.setdefault(each["reason"], []).append(each["rule"])
    if by_reason:
        yield "This input cannot serve every rule:"
    for reason, rule_ids in by_reason.items():
        yield printable(f"  {reason[0].upper()}{reason[1:]}: {', '.join(rule_ids)}")


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _LISTED:,} more" if len(names) > _LISTED else ""
    return printable(", ".join(names[:_LISTED]) + more) or "not stated in the input"


def _obstacle(rule: Rule, tally: Tally, services: set[str]) -> str | None:
    """Why the rule could find nothing here, or nothing in a part of the input."""
    counted = tally.read - tally.future
    if not counted:
        return "the input has no events"
    clauses = [route.clause for route in routes_of(rule) if route.part in _OPENING_PARTS]
    needed = _services(clauses)
    if needed and not needed & services:
        reason = f"the input has no {' or '.join(sorted(needed)).upper()} events"
        if "iam" in needed and tally.regions and tally.regions.isdisjoint(IAM_REGIONS.values()):
            reason += " (IAM's are recorded in us-east-1 only)"
        return reason
    gaps = (
        ("error codes", tally.without_result, _needs_errors(rule, clauses)),
        ("resource names", tally.without_target, rule.subject not in ("subject", "caller")),
        (
            "policy documents or other parameters",
            tally.without_request,
            _needs_request(rule, clauses),
        ),
    )
    for what, lacking, needs in gaps:
        if lacking and needs:
            where = "the export has" if lacking >= counted else f"{lacking:,} exported events have"
            return f"{where} no {what}"
    return None


def _services(clauses: list[Clause]) -> set[str]:
    """The services of which the rule needs at least one. Empty if any will do."""
    services: set[str] = set()
    for clause in clauses:
        named = {
            str(value).lower().replace(".", ":").partition(":")[0]
            for condition in clause.conditions
            if condition.field in ("action", "service", "eventSource") and not condition.operator
            for value in condition.values
        }
        if not named or any("*" in name or "?" in name for name in named):
            return set()
        services |= named
    return services


def _needs_errors(rule: Rule, clauses: list[Clause]) -> bool:
    return (
        _rests_on_denials(rule)
        or isinstance(rule, ReplaceRule)
        or all(
            any(
                each.field in _OUTCOME_FIELDS or (each.field == "failed" and True in each.values)
                for each in clause.conditions
            )
            for clause in clauses
        )
    )


def _needs_request(rule: Rule, clauses: list[Clause]) -> bool:
    if isinstance(rule, QuotaRule) or _rests_on_denials(rule):
        return True
    if isinstance(rule, RepeatRule) and "document" in rule.per:
        return True
    return all(
        any(
            each.field == "document" or each.field.startswith("requestParameters.")
            for each in clause.conditions
        )
        for clause in clauses
    )


def _rests_on_denials(rule: Rule) -> bool:
    """Such a rule matches each denial against the document that was removed."""
    return isinstance(rule, RemovalRule) and rule.evidence == "denied"
