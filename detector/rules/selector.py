"""Decides which calls the rules care about, and on which timelines they belong."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

from msgspec import Struct

from detector.access.attempts import Attempt, attempt_of, may_be_attempt
from detector.access.denials import denied_calls
from detector.access.grants import CALLS_BY_ACTION, GrantChange, grant_changes
from detector.cloudtrail.call import Call, CallSignature
from detector.cloudtrail.services import GLOBAL_SERVICES
from detector.cloudtrail.subjects import SubjectKey
from detector.rules.entry import Entry, RuleMatch, TimelineEntry
from detector.rules.routes import Route, routes_of
from detector.rules.schema import Rule
from detector.rules.selection import Clause


class _Plan(NamedTuple):
    """All that a call's signature settles."""

    routes: list[tuple[Route, Clause | None]]
    """Each route that can apply, with what is left to test, if anything."""
    changes_grants: bool
    may_be_attempt: bool
    is_denial: bool
    is_global: bool


class _Part(Struct, gc=False):
    """A call's entry on one timeline, while it is being gathered."""

    subject: str
    matches: tuple[RuleMatch, ...] = ()
    grants: tuple[GrantChange, ...] = ()
    attempt: Attempt | None = None


class Selector:
    """Turns calls into entries. Routes are narrowed once per signature, so rules are cheap."""

    def __init__(self, rules: Iterable[Rule]) -> None:
        self._by_action: dict[str | None, list[Route]] = {}
        for route in (route for rule in rules for route in routes_of(rule)):
            for action in route.clause.actions() or [None]:
                self._by_action.setdefault(action, []).append(route)
        self._plans = lru_cache(maxsize=16384)(self._plan)

    def wants(self, signature: CallSignature) -> bool:
        plan = self._plans(signature)
        return bool(plan.routes) or plan.changes_grants or plan.may_be_attempt or plan.is_denial

    def select(self, call: Call) -> list[TimelineEntry]:
        """The call's entries: for the rules that it matches, and for the ledger."""
        plan = self._plans(call.signature)
        entries = []
        if (plan.routes or plan.changes_grants or plan.may_be_attempt) and (
            parts := _parts(call, plan)
        ):
            event = call.to_event()
            entries = [
                (key, Entry(e.subject, event, e.matches, grants=e.grants, attempt=e.attempt))
                for key, e in parts.items()
            ]
        for key, subject, event, denial in denied_calls(call) if plan.is_denial else ():
            entries.append((key, Entry(subject, event, denial=denial)))
        return entries

    def _plan(self, fields: tuple[Any, ...]) -> _Plan:
        sample = sample_of(CallSignature(*fields))
        routes = (*self._by_action.get(sample.action.lower(), ()), *self._by_action.get(None, ()))
        narrowed = [(route, rest) for route in routes if (rest := route.clause.narrow(sample))]
        return _Plan(
            [(route, None if rest == Clause(()) else rest) for route, rest in narrowed],
            changes_grants=sample.action in CALLS_BY_ACTION and not sample.failed,
            may_be_attempt=may_be_attempt(sample),
            is_denial=sample.denied,
            is_global=sample.service in GLOBAL_SERVICES,
        )


def sample_of(signature: CallSignature) -> Call:
    """A call that has nothing but this signature."""
    fields = ("eventSource", "eventName", "errorCode", "readOnly")
    return Call(dict(zip(fields, signature, strict=True)), "", 0, None)


def _parts(call: Call, plan: _Plan) -> dict[SubjectKey, _Part]:
    parts: dict[SubjectKey, _Part] = {}
    region = None if plan.is_global else call.region

    def part_on(subject: str, region: str | None) -> _Part:
        key = SubjectKey.of(call.account, subject, region)
        return parts.get(key) or parts.setdefault(key, _Part(subject))

    for route, rest in plan.routes:
        if (rest is None or rest.matches(call)) and (subject := route.subject_of(call)):
            part = part_on(subject, region if route.is_regional else None)
            if (match := route.match_of(call, subject)) not in part.matches:
                part.matches += (match,)
    if plan.changes_grants and (changed := grant_changes(call)):
        part_on(changed[0], region).grants = changed[1]
    if plan.may_be_attempt and (attempt := attempt_of(call)):
        part_on(attempt.holder or call.subject, region).attempt = attempt
    return parts
