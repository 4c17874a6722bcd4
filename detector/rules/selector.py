"""Decides which calls the rules care about, and on which timelines they belong."""

from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from detector.access.attempts import Attempt, attempt_of, may_be_attempt
from detector.access.changes import ChangeCall, change_call, changes_by
from detector.access.denials import denied_calls
from detector.access.grants import CALLS_BY_ACTION, GrantCall, GrantChange, grant_changes
from detector.access.named import notes_on_roles
from detector.cloudtrail.call import Call, CallSignature
from detector.cloudtrail.services import GLOBAL_SERVICES
from detector.cloudtrail.subjects import SubjectKey
from detector.rules.entry import Entry, EventRole, RuleMatch, TimelineEntry
from detector.rules.routes import MatchOf, Route, SubjectField, ignored_by, routes_of
from detector.rules.schema import Rule, consults_ledger
from detector.rules.selection import Clause


class _Matcher:
    """Finds the matches of calls of one signature, in the rules that name one subject."""

    def __init__(self) -> None:
        self._settled: tuple[RuleMatch, ...] = ()
        self._open: list[tuple[list[Clause], RuleMatch | MatchOf]] = []

    def add(self, alternatives: list[Clause], match: RuleMatch | MatchOf) -> None:
        """One role in one rule. `alternatives` are what is left to test, of which one must hold."""
        if Clause(()) not in alternatives:
            self._open.append((alternatives, match))
        elif isinstance(match, RuleMatch):
            self._settled += (match,)
        else:
            self._open.append(([], match))

    def matches(self, call: Call, subject: str) -> tuple[RuleMatch, ...]:
        found = self._settled
        for alternatives, match in self._open:
            if not alternatives or any(clause.matches(call) for clause in alternatives):
                found += (match,) if isinstance(match, RuleMatch) else match(call, subject)
        return found


class _Plan(NamedTuple):
    """All that a call's signature settles."""

    matchers: dict[SubjectField, _Matcher]
    grant_calls: list[GrantCall]
    change_call: ChangeCall | None
    may_be_attempt: bool
    ignoring: list[tuple[str, Clause]]
    """The `ignore` selections of rules with `grants` that may match, with the rules' ids."""
    is_denial: bool
    is_global: bool

    @property
    def has_entries(self) -> bool:
        """Whether the call can have any, other than as a denial."""
        return bool(self.matchers or self.grant_calls or self.change_call) or self.may_be_attempt


class Selector:
    """Turns calls into entries. Routes are narrowed once per signature, so rules are cheap."""

    def __init__(self, rules: Iterable[Rule]) -> None:
        self._by_action: dict[str | None, list[Route]] = {}
        self._ignoring: list[tuple[str, Clause]] = []
        for rule in rules:
            for route in routes_of(rule):
                for action in route.clause.actions() or [None]:
                    self._by_action.setdefault(action, []).append(route)
            if consults_ledger(rule):
                rule_id = rule.id.partition("@")[0]
                self._ignoring += [(rule_id, clause) for clause in ignored_by(rule)]
        self._plans = lru_cache(maxsize=16384)(self._plan)

    def wants(self, signature: CallSignature) -> bool:
        plan = self._plans(signature)
        return plan.has_entries or plan.is_denial

    def select(self, call: Call) -> list[TimelineEntry]:
        """The call's entries: for the rules that it matches, and for the ledger."""
        plan = self._plans(call.signature)
        entries = _entries(call, plan) if plan.has_entries else []
        if plan.is_denial:
            for key, subject, event, denial in denied_calls(call):
                entries.append((key, Entry(subject, event, (), denial)))
        return entries

    def _plan(self, fields: tuple[Any, ...]) -> _Plan:
        sample = sample_of(CallSignature(*fields))
        routes = (*self._by_action.get(sample.action.lower(), ()), *self._by_action.get(None, ()))
        alike: defaultdict[tuple[str, EventRole], list[tuple[Route, Clause]]] = defaultdict(list)
        for route in routes:
            if rest := route.clause.narrow(sample):
                alike[route.rule.id, route.role].append((route, rest))
        matchers: defaultdict[SubjectField, _Matcher] = defaultdict(_Matcher)
        for narrowed in alike.values():
            route, rests = narrowed[0][0], [rest for _, rest in narrowed]
            matchers[route.subject].add(rests, route.match_for(sample))
        return _Plan(
            matchers,
            grant_calls=[] if sample.failed else CALLS_BY_ACTION.get(sample.action, []),
            change_call=None if sample.failed else change_call(sample.action),
            may_be_attempt=may_be_attempt(sample),
            ignoring=[pair for pair in self._ignoring if sample.failed and pair[1].narrow(sample)],
            is_denial=sample.denied,
            is_global=sample.service in GLOBAL_SERVICES,
        )


def sample_of(signature: CallSignature) -> Call:
    """A call that has nothing but this signature."""
    fields = ("eventSource", "eventName", "errorCode", "readOnly")
    return Call(dict(zip(fields, signature, strict=True)), "", 0, None)


class _Part(Struct, gc=False):
    """A call's entry on one timeline, while it is being gathered."""

    subject: str
    matches: tuple[RuleMatch, ...] = ()
    grants: tuple[GrantChange, ...] = ()
    attempt: Attempt | None = None


def _entries(call: Call, plan: _Plan) -> list[TimelineEntry]:
    parts: dict[SubjectKey, _Part] = {}
    region = None if plan.is_global else call.region

    def part_on(subject: str, region: str | None) -> _Part:
        key = SubjectKey.of(call.account, subject, region)
        return parts.get(key) or parts.setdefault(key, _Part(subject))

    def add_rows(key: SubjectKey, *grants: GrantChange) -> None:
        parts.setdefault(key, _Part(key.subject)).grants += grants

    for (subject_of, is_regional), matcher in plan.matchers.items():
        if (subject := subject_of(call)) and (matches := matcher.matches(call, subject)):
            part_on(subject, region if is_regional else None).matches += matches
    if plan.grant_calls and (changed := grant_changes(call, plan.grant_calls)):
        part_on(changed[0], region).grants = changed[1]
        holder = SubjectKey.of(call.account, changed[0], region)
        for grant in changed[1]:
            for role, note in notes_on_roles(holder, grant):
                add_rows(role, note)
    for key, rows in changes_by(call, plan.change_call) if plan.change_call else ():
        add_rows(key, *rows)
    if plan.may_be_attempt and (attempt := attempt_of(call)):
        if ignoring := {rule_id for rule_id, clause in plan.ignoring if clause.matches(call)}:
            attempt = replace(attempt, ignored_by=tuple(sorted(ignoring)))
        part_on(attempt.holder or call.subject, region).attempt = attempt
    if not parts:
        return []
    event = call.to_event()
    return [
        (key, Entry(part.subject, event, part.matches, grants=part.grants, attempt=part.attempt))
        for key, part in parts.items()
    ]
