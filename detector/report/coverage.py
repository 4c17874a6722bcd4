"""What an input covered, and which rules it could not serve: an empty result must not mislead."""

import re
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Any

from detector.cloudtrail.services import IAM_REGIONS
from detector.decoding.outcomes import ReadStats
from detector.report.usage_note import accounts_by_category
from detector.rules.entry import EventRole
from detector.rules.needs import needs_no_loss, needs_of, rests_on_denials, rests_on_usage
from detector.rules.routes import routes_of
from detector.rules.schema import QuotaRule, RepeatRule, ReplaceRule, Rule, consults_ledger
from detector.rules.selection import Clause
from detector.usage.coverage import CATEGORIES, Coverage
from detector.util.durations import format_time
from detector.util.grouping import grouped
from detector.util.text import listed, printable

_OPENING_ROLES = (EventRole.REMOVE, EventRole.APPLY, EventRole.REFUSED, EventRole.MATCH)
_LISTED = 8
_NO_EVENTS = re.compile(r"the input has no (.+) events( \(.+\))?")


def describe_coverage(
    stats: ReadStats, rules: Iterable[Rule], unserved: Mapping[str, str], usage: Coverage | None
) -> dict[str, Any]:
    """The coverage as JSON.

    `unserved` has the reasons that the events themselves do not show. `usage` is None if it is off.
    """
    return {
        "accounts": sorted(stats.accounts),
        "regions": sorted(stats.regions),
        "from": None if stats.oldest is None else format_time(stats.oldest),
        "to": None if stats.newest is None else format_time(stats.newest),
        "outside_period": stats.outside,
        "future": stats.future,
        "usage": None if usage is None else usage.as_json(),
        "unserved_rules": [
            {"rule": rule.id, "reason": reason}
            for rule in rules
            if (
                reason := unserved.get(rule.id)
                or _obstacle(rule, stats)
                or _lack_of_usage(rule, stats, usage)
            )
        ],
    }


def coverage_lines(stats: ReadStats, coverage: dict[str, Any]) -> Iterator[str]:
    """The coverage as lines for a terminal."""
    asides = {
        "rejected": stats.rejected,
        "skipped as no API call": stats.skipped,
        "outside the period asked for": stats.outside,
        "dated in the future and set aside": stats.future,
    }
    counts = [f"{count:,} {words}" for words, count in asides.items() if count]
    yield "; ".join([f"Read {stats.read:,} event{'' if stats.read == 1 else 's'}", *counts]) + "."
    if coverage["from"] is None:
        yield "No rule could be checked."
        return
    yield f"Period:   {coverage['from']} to {coverage['to']}"
    yield f"Accounts: {_listed(coverage['accounts'])}"
    yield f"Regions:  {_listed(coverage['regions'])}"
    if (accounts := coverage["usage"]) is not None:
        counts_seen = {key: sum(bool(account[key]) for account in accounts) for key in CATEGORIES}
        yield f"Usage:    {accounts_by_category(counts_seen)}"
    by_reason = _by_reason(coverage["unserved_rules"])
    if by_reason:
        yield "This input cannot serve every rule:"
    for reason, rule_ids in by_reason.items():
        yield printable(f"  {reason[0].upper()}{reason[1:]}: {rule_ids}")


def _by_reason(unserved: list[dict[str, str]]) -> dict[str, str]:
    """The rules under each reason. All that lack a service's events are under one."""
    by_reason = grouped((entry["reason"], entry["rule"]) for entry in unserved)
    lacking = [found for reason in by_reason if (found := _NO_EVENTS.fullmatch(reason))]
    folded = {}
    if lacking:
        services = {name for found in lacking for name in re.split(", | or ", found[1])}
        names = listed(sorted(services, key=str.lower), _LISTED * 2, "or")
        aside = max(found[2] or "" for found in lacking)
        rule_ids = sorted(rule for found in lacking for rule in by_reason.pop(found[0]))
        folded[f"the input has no {names} events{aside}"] = listed(rule_ids, 3)
    return folded | {reason: ", ".join(rule_ids) for reason, rule_ids in by_reason.items()}


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _LISTED:,} more" if len(names) > _LISTED else ""
    return printable(", ".join(names[:_LISTED]) + more) or "not stated in the input"


def _obstacle(rule: Rule, stats: ReadStats) -> str | None:
    """Why the rule could find nothing here, or nothing in a part of the input."""
    counted = stats.read - stats.future
    if not counted:
        return "the input has no events"
    needs = needs_of(rule, _OPENING_ROLES)
    services = sorted({_service_name(need.service or need.source.rstrip("*")) for need in needs})
    fits = (fnmatchcase(seen.lower(), need.source) for need in needs for seen in stats.sources)
    if not (needs_no_loss(rule) or any(fits)):
        reason = f"the input has no {listed(services, len(services), 'or')} events"
        if "IAM" in services and stats.regions and stats.regions.isdisjoint(IAM_REGIONS.values()):
            reason += " (IAM's are recorded in us-east-1 only)"
        return reason
    clauses = [route.clause for route in routes_of(rule) if route.role in _OPENING_ROLES]
    of_failures = isinstance(rule, ReplaceRule) or all(need.failed for need in needs)
    gaps = (
        (
            "error codes",
            stats.without_result,
            of_failures or rests_on_denials(rule) or rests_on_usage(rule),
        ),
        ("resource names", stats.without_target, rule.subject not in ("subject", "caller")),
        (
            "policy documents or other parameters",
            stats.without_request,
            _needs_request(rule, clauses),
        ),
    )
    for what, lacking, matters in gaps:
        if lacking and matters:
            some = "1 exported event has" if lacking == 1 else f"{lacking:,} exported events have"
            return f"{'the export has' if lacking >= counted else some} no {what}"
    return None


def _lack_of_usage(rule: Rule, stats: ReadStats, usage: Coverage | None) -> str | None:
    """Why the rule cannot know that a read used to work. Most denied calls are reads."""
    if not rests_on_usage(rule):
        return None
    if usage is None:
        return "the config says `usage: false`"
    if not any("read" in account.seen for account in usage.values()):
        return "the input has no successful reads"
    if lacking := sorted(stats.accounts - usage.accounts_with("read")):
        return f"the input has no successful reads of {listed(lacking, joiner='or')}"
    return None


def _service_name(prefix: str) -> str:
    """Capitals for an acronym such as KMS, and any other prefix as it is."""
    return prefix.upper() if len(prefix) <= 3 else prefix


def _needs_request(rule: Rule, clauses: list[Clause]) -> bool:
    if isinstance(rule, QuotaRule) or rests_on_denials(rule):
        return True
    if consults_ledger(rule):
        return not rule.remove  # An export names what such a rule's calls remove.
    if isinstance(rule, RepeatRule) and "document" in rule.per:
        return True
    return all(
        any(
            condition.field == "document" or condition.field.startswith("requestParameters.")
            for condition in clause.conditions
        )
        for clause in clauses
    )
