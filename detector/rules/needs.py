"""Which calls a rule needs from a source.

The EventBridge pattern, `--lookup`, `doctor` and the coverage report all start from here. A need
may be wider than its rule and is never narrower: a condition that it cannot express is left out.
"""

import re
from collections.abc import Collection, Container
from typing import NamedTuple

from detector.access.grants import GRANT_CALLS
from detector.cloudtrail.error_codes import DENIAL_CODES, normalise_error_code
from detector.cloudtrail.services import ACTION_PREFIXES, VERSIONED_SERVICES, action_of
from detector.policy.catalogue import actions_of
from detector.rules.entry import EventRole
from detector.rules.routes import routes_of
from detector.rules.schema import RemovalRule, ReplaceRule, Rule, consults_ledger
from detector.rules.selection import Clause, Condition

_CODE_FIELDS = ("error_code", "errorCode")


class Text(NamedTuple):
    """The strings that begin with `start`, or if `whole`, that one string."""

    start: str = ""
    whole: bool = False
    cased: bool = True

    def covers(self, other: "Text") -> bool:
        if not self.start:
            return True
        mine, theirs = self.start, other.start
        if not self.cased:
            mine, theirs = mine.lower(), theirs.lower()
        elif not other.cased:
            return False
        return other.whole and mine == theirs if self.whole else theirs.startswith(mine)

    def cut(self, length: int) -> "Text":
        if len(self.start) <= length:
            return self
        return Text(self.start[:length], cased=self.cased) if length else ANY

    def as_filter(self) -> object:
        text = self.start if self.cased else {"equals-ignore-case": self.start}
        return text if self.whole else {"prefix": text}


ANY = Text()


class Need(NamedTuple):
    """One kind of record that a rule needs."""

    source: Text = ANY
    name: Text = ANY
    code: Text = ANY
    failed: bool = False
    write: bool = False
    by_principal: bool = False
    versioned: bool = False
    """An API version may follow the name."""

    @property
    def service(self) -> str | None:
        """IAM's prefix for the source, if that is one service."""
        return action_of(self.source.start, "")[:-1] if "." in self.source.start else None

    def covers(self, other: "Need") -> bool:
        return (
            self.name.covers(other.name)
            and self.source.covers(other.source)
            and self.code.covers(other.code)
            and self.failed <= other.failed
            and self.write <= other.write
            and self.by_principal <= other.by_principal
        )

    def and_also(self, other: "Need") -> "Need":
        """The need for records that meet both: of each field, the narrower value."""

        def narrower(mine: Text, theirs: Text) -> Text:
            return theirs if mine.covers(theirs) else mine

        return Need(
            narrower(self.source, other.source),
            narrower(self.name, other.name),
            narrower(self.code, other.code),
            self.failed or other.failed,
            self.write or other.write,
            self.by_principal or other.by_principal,
            self.versioned or other.versioned,
        )


def needs_of(rule: Rule, roles: Container[EventRole] = frozenset(EventRole)) -> set[Need]:
    """The kinds of record that can play one of `roles` in the rule."""
    clauses = (route.clause for route in routes_of(rule) if route.role in roles)
    needs = {need for clause in clauses for need in _needs_of_clause(clause)}
    # Denials are the impact of these shapes, or their evidence.
    if isinstance(rule, ReplaceRule | RemovalRule) and EventRole.DENIAL in roles:
        needs |= {need._replace(by_principal=True) for need in _denials()}
    if consults_ledger(rule):
        needs |= ledger_needs([] if rule.grants == "all" else rule.grants)
    return needs


def ledger_needs(kinds: Collection[str] = ()) -> set[Need]:
    """The calls that change these kinds of grant; by default, all that feed the ledger."""
    rows = (e for e in GRANT_CALLS if not kinds or e.kind in kinds or "narrowed" in kinds)
    return {need for row in rows for need in _actions(row.action)}


def rests_on_denials(rule: Rule) -> bool:
    return isinstance(rule, RemovalRule) and rule.evidence == "denied"


def _needs_of_clause(clause: Clause) -> set[Need]:
    needs = {Need()}
    for condition in clause.conditions:
        options = {need for value in condition.values for need in _needs_of(condition, value)}
        needs = {need.and_also(option) for need in needs for option in options}
    return needs


def _needs_of(condition: Condition, value: object) -> list[Need]:
    glob = str(value).lower() if isinstance(value, bool) else str(value)
    if condition.operator == "exists":
        return [Need(failed=value is True and condition.field in _CODE_FIELDS)]
    if condition.field in _CODE_FIELDS:
        glob = normalise_error_code(glob)
    if condition.operator not in ("", "startswith"):
        glob = "*"
    elif condition.operator == "startswith":
        glob += "*"
    return _needs_of_glob(condition.field, glob) if value is not None else [Need()]


def _needs_of_glob(field: str, glob: str) -> list[Need]:
    match field, glob.lower():
        case "action", _:
            return _actions(glob)
        case "service", _:
            return _actions(f"{glob}:*")
        case "eventSource", source:
            return [Need(source=_literal_start(source, cased=True))]
        case "eventName", _:
            return [Need(name=_literal_start(glob, cased=False))]
        case "error_code" | "errorCode", _:
            return _failures(_literal_start(glob, cased=False))
        case "denied", "true":
            return _denials()
        case "failed" | "throttled", "true":
            return [Need(failed=True)]
        case ("write", "true") | ("readOnly", "false"):
            return [Need(write=True)]
    return [Need()]


def _actions(glob: str) -> list[Need]:
    service_glob, _, name_glob = glob.partition(":")
    service = _literal_start(service_glob.lower(), cased=True)
    name = _literal_start(name_glob, cased=False)
    if (
        name.whole
        and service.whole
        and (spelled := actions_of(service.start).get(name_glob.lower()))
    ):
        # Rules ignore case and EventBridge does not, unless asked at 23 characters a name.
        name = Text(spelled, whole=True, cased=spelled == name_glob)
    versioned = any(service.covers(Text(each, whole=True)) for each in VERSIONED_SERVICES)
    sources = [Text(f"{service.start}.") if service.whole else service] + [
        Text(f"{endpoint}.")
        for endpoint, prefix in ACTION_PREFIXES.items()
        if service.covers(Text(prefix, whole=True))
    ]
    return [Need(source, name, versioned=versioned and name.whole) for source in sources]


def _denials() -> list[Need]:
    return [need for code in DENIAL_CODES for need in _failures(Text(code))]


def _failures(code: Text) -> list[Need]:
    """As a prefix, the code also matches with `Exception` after it."""
    starts = (code.start, f"Client.{code.start}") if code.start else ()
    needs = [Need(code=Text(start, cased=code.cased), failed=True) for start in starts]
    return needs or [Need(failed=True)]


def _literal_start(glob: str, *, cased: bool) -> Text:
    start = re.split(r"[*?\\]", glob, maxsplit=1)[0]
    return Text(start, start == glob, cased) if start else ANY
