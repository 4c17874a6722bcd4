"""Decides which calls the rules care about, and on which timelines they belong."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from detector.cloudtrail.call import Call, CallSignature
from detector.cloudtrail.event import Event
from detector.cloudtrail.subjects import is_global, subject_of_arn
from detector.rules.entry import Denial, Entry, RuleMatch, TimelineEntry, TimelineKey
from detector.rules.routes import Route, routes_of
from detector.rules.schema import Rule
from detector.rules.selection import Clause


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
        matches: dict[tuple[str, bool], list[RuleMatch]] = {}
        for route, rest in self._candidates(call.signature):
            if (rest is None or rest.matches(call)) and (subject := route.subject_of(call)):
                match = route.match_of(call, subject)
                found = matches.setdefault(
                    (subject, route.is_regional and not is_global(subject)), []
                )
                if match not in found:
                    found.append(match)
        entries = []
        if matches:
            event = call.to_event()
            for (subject, is_regional), found in matches.items():
                region = event.service_region if is_regional else None
                key = TimelineKey.of(call.account, subject, region)
                entries.append((key, Entry(subject, event, tuple(found))))
        if call.denied and (denial := _denial_entry(call)):
            entries.append(denial)
        return entries

    def _wants(self, signature: CallSignature) -> bool:
        return bool(self._candidates(signature)) or sample_of(signature).denied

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


def _denial_entry(call: Call) -> TimelineEntry | None:
    """The entry for the role that was denied, in that role's own account."""
    arn = call.caller or ""
    role = subject_of_arn(arn)
    if role is None or not role.startswith("role/"):
        return None
    # Denials come in floods, so little of each is kept. The prefix keeps this entry apart from
    # the call's own when a role is denied a change to itself.
    event = Event(f"denial:{call.id}", call.time, call.action)
    entry = Entry(role, event, denial=Denial(call.denied_action, call.blames_guardrail))
    return TimelineKey.of(arn.split(":")[4], role), entry
