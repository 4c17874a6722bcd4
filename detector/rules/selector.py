"""Decides which calls the rules care about, and on which timelines they belong."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from detector.access.attempts import attempt_of, may_be_attempt
from detector.access.denials import denied_calls
from detector.access.grants import CALLS_BY_ACTION, grant_changes
from detector.cloudtrail.call import Call, CallSignature
from detector.cloudtrail.services import GLOBAL_SERVICES
from detector.cloudtrail.subjects import SubjectKey
from detector.rules.entry import Entry, TimelineEntry
from detector.rules.routes import Route, routes_of
from detector.rules.schema import Rule
from detector.rules.selection import Clause

_Parts = dict[SubjectKey, dict[str, Any]]
"""The fields of a call's entry on each timeline."""


class Selector:
    """Turns calls into entries. Routes are narrowed once per signature, so rules are cheap."""

    def __init__(self, rules: Iterable[Rule]) -> None:
        self._by_action: dict[str | None, list[Route]] = {}
        for route in (route for rule in rules for route in routes_of(rule)):
            for action in route.clause.actions() or [None]:
                self._by_action.setdefault(action, []).append(route)
        self._candidates = lru_cache(maxsize=16384)(self._narrow)
        self.wants = lru_cache(maxsize=16384)(self._wants)

    def select(self, call: Call) -> list[TimelineEntry]:
        """The call's entries: for the rules that it matches, and for the ledger."""
        parts = self._rule_matches(call)
        if call.failed or call.action in CALLS_BY_ACTION:
            _add_for_ledger(call, parts)
        event = call.to_event() if parts else None
        entries = [(key, Entry(event=event, **fields)) for key, fields in parts.items() if event]
        if call.denied:
            entries += [
                (e.key, Entry(e.subject, e.event, denial=e.denial)) for e in denied_calls(call)
            ]
        return entries

    def _rule_matches(self, call: Call) -> _Parts:
        parts: _Parts = {}
        for route, rest in self._candidates(call.signature):
            if (rest is None or rest.matches(call)) and (subject := route.subject_of(call)):
                fields = _part(parts, call, subject, route.is_regional)
                match, found = route.match_of(call, subject), fields.get("matches", ())
                if match not in found:
                    fields["matches"] = (*found, match)
        return parts

    def _wants(self, signature: CallSignature) -> bool:
        sample = sample_of(signature)
        for_ledger = sample.denied or sample.action in CALLS_BY_ACTION or may_be_attempt(sample)
        return for_ledger or bool(self._candidates(signature))

    def _narrow(self, fields: tuple[Any, ...]) -> list[tuple[Route, Clause | None]]:
        """Each route that can apply, with what is left to test, if anything."""
        sample = sample_of(CallSignature(*fields))
        routes = (*self._by_action.get(sample.action.lower(), ()), *self._by_action.get(None, ()))
        narrowed = [(route, rest) for route in routes if (rest := route.clause.narrow(sample))]
        return [(route, None if rest == Clause(()) else rest) for route, rest in narrowed]


def sample_of(signature: CallSignature) -> Call:
    """A call that has nothing but this signature."""
    fields = ("eventSource", "eventName", "errorCode", "readOnly")
    return Call(dict(zip(fields, signature, strict=True)), "", 0, None)


def _add_for_ledger(call: Call, parts: _Parts) -> None:
    if changed := grant_changes(call):
        _part(parts, call, changed[0])["grants"] = changed[1]
    if attempt := attempt_of(call):
        _part(parts, call, attempt.holder or call.subject)["attempt"] = attempt


def _part(parts: _Parts, call: Call, subject: str, is_regional: bool = True) -> dict[str, Any]:
    region = call.region if is_regional and call.service not in GLOBAL_SERVICES else None
    return parts.setdefault(SubjectKey.of(call.account, subject, region), {"subject": subject})
