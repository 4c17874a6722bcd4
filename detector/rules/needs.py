"""Which calls a rule needs from a source.

The EventBridge pattern, `--lookup`, `doctor` and the coverage report all start from here. A need
may be wider than its rule and is never narrower: a condition that it cannot express is left out.
"""

import re
from collections.abc import Collection, Container
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from detector.access.grants import GRANT_CALLS
from detector.cloudtrail.error_codes import DENIAL_CODES, normalise_error_code
from detector.cloudtrail.services import ACTION_PREFIXES, action_of
from detector.policy.catalogue import actions_of
from detector.rules.entry import EventRole
from detector.rules.routes import routes_of
from detector.rules.schema import RemovalRule, ReplaceRule, Rule, consults_ledger
from detector.rules.selection import Clause, Condition


class Need(NamedTuple):
    """One kind of record, such as `Need("ec2.*", "Create*", failed=True)`. Only an end is wild."""

    source: str = "*"
    name: str = "*"
    failed: bool = False
    denied: bool = False
    write: bool = False

    @property
    def service(self) -> str | None:
        """IAM's prefix for the source, if that is one service."""
        return action_of(self.source, "")[:-1] if "." in self.source else None

    def covers(self, other: "Need") -> bool:
        return all(map(_covers, self, other))

    def and_also(self, other: "Need") -> "Need":
        """The need for records that meet both: of each field, the narrower value."""
        pairs = zip(self, other, strict=True)
        return Need._make(theirs if _covers(mine, theirs) else mine for mine, theirs in pairs)


DENIALS = Need(failed=True, denied=True)


def needs_of(rule: Rule, roles: Container[EventRole] = frozenset(EventRole)) -> set[Need]:
    """The kinds of record that can play one of `roles` in the rule."""
    clauses = (route.clause for route in routes_of(rule) if route.role in roles)
    needs = {need for clause in clauses for need in _needs_of_clause(clause)}
    # Denials are the impact of these shapes, or their evidence.
    if isinstance(rule, ReplaceRule | RemovalRule) and EventRole.DENIAL in roles:
        needs.add(DENIALS)
    if consults_ledger(rule):
        needs |= ledger_needs([] if rule.grants == "all" else rule.grants)
    return needs


def ledger_needs(kinds: Collection[str] = ()) -> set[Need]:
    """The calls that change these kinds of grant; by default, all that feed the ledger."""
    rows = (row for row in GRANT_CALLS if not kinds or row.kind in kinds or "narrowed" in kinds)
    return {need for row in rows for need in _actions(row.action)}


def rests_on_denials(rule: Rule) -> bool:
    return isinstance(rule, RemovalRule) and rule.evidence in ("denied", "worked")


def rests_on_usage(rule: Rule) -> bool:
    """Whether the rule must know which calls succeed.

    Successes are no `Need`: they are too many to forward by default or to look up, and the rule
    works with whichever of them arrive.
    """
    return isinstance(rule, RemovalRule) and rule.evidence in ("worked", "in_use")


def needs_no_loss(rule: Rule) -> bool:
    """Whether the rule can fire on the calls of any service, with no change to a grant."""
    return isinstance(rule, RemovalRule) and rule.evidence == "worked"


def _covers(mine: Any, theirs: Any) -> bool:
    return mine <= theirs if isinstance(mine, bool) else fnmatchcase(theirs.lower(), mine.lower())


def _needs_of_clause(clause: Clause) -> set[Need]:
    needs = {Need()}
    for condition in clause.conditions:
        options = {need for value in condition.values for need in _needs_of(condition, value)}
        needs = {need.and_also(option) for need in needs for option in options}
    return needs


def _needs_of(condition: Condition, value: object) -> list[Need]:
    if value is None or (condition.operator == "exists" and not value):
        return [Need()]
    glob = {"": str(value), "startswith": f"{value}*"}.get(condition.operator, "*")
    match condition.field, glob.lower():
        case "action", _:
            return _actions(glob)
        case "service", _:
            return _actions(f"{glob}:*")
        case "eventSource", source:
            return [Need(source=_wild_at_end(source))]
        case "eventName", _:
            return [Need(name=_wild_at_end(glob))]
        case "error_code" | "errorCode", _:
            return [Need(failed=True, denied=normalise_error_code(glob) in DENIAL_CODES)]
        case "failed" | "throttled" | "denied", "true":
            return [Need(failed=True, denied=condition.field == "denied")]
        case ("write", "true") | ("readOnly", "false"):
            return [Need(write=True)]
    return [Need()]


def _actions(glob: str) -> list[Need]:
    service, _, name = glob.partition(":")
    service, name = _wild_at_end(service.lower()), _wild_at_end(name)
    endpoints = [key for key, prefix in ACTION_PREFIXES.items() if fnmatchcase(prefix, service)]
    # Rules ignore case, and LookupEvents does not.
    name = name if "*" in service else actions_of(service).get(name.lower(), name)
    return [Need(_wild_at_end(f"{endpoint}.*"), name) for endpoint in (service, *endpoints)]


def _wild_at_end(glob: str) -> str:
    """`Create*` from `Create?pc`."""
    return re.sub(r"[*?\\[].*", "*", glob) or "*"
