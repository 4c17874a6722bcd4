"""Decides which calls the rules care about, and on which timelines they are filed."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from operator import attrgetter
from typing import Any, TypeVar

from detector.events.call import Call
from detector.events.documents import document_digest
from detector.events.event import Event
from detector.events.outcomes import Kind
from detector.events.subjects import subject_name, subject_of_arn
from detector.rules.entry import Denial, Entry, Filing, Mark, Part, TimelineKey
from detector.rules.fields import DERIVED_FIELDS, TRUE_OR_FALSE_FIELDS, getter
from detector.rules.schema import ItemRule, PerField, RepeatRule, ReplaceRule, Rule
from detector.rules.selection import Clause, Condition, compile_selection

_From = TypeVar("_From")
_To = TypeVar("_To")

_SUCCEEDED = Condition("failed", "", (False,), lambda call: not call.failed)
_FAILED = Condition("failed", "", (True,), lambda call: call.failed)
_TARGET_MISSING = Clause((Condition("target_missing", "", (True,), lambda c: c.target_missing),))


@dataclass(frozen=True, slots=True)
class Route:
    """Calls that match `clause` play `part` in `rule`."""

    rule: Rule
    part: Part
    clause: Clause
    subject_of: Callable[[Call], str | None]
    item_of: Callable[[Call, str], str | None] | None


class Selector:
    """Works out once for each Kind of call which routes can apply, so more rules cost little."""

    def __init__(self, rules: Iterable[Rule]) -> None:
        self._by_action: dict[str | None, list[Route]] = {}
        for route in (route for rule in rules for route in routes_of(rule)):
            for action in route.clause.actions() or [None]:
                self._by_action.setdefault(action, []).append(route)
        self._candidates = lru_cache(maxsize=16384)(self._narrow)
        self.wants = lru_cache(maxsize=16384)(self._wants)

    def file(self, call: Call) -> list[Filing]:
        marks: dict[str, list[Mark]] = {}
        for route, rest in self._candidates(call.kind):
            if (rest is None or rest.matches(call)) and (subject := route.subject_of(call)):
                item = route.item_of and route.item_of(call, subject)
                mark, found = Mark(route.rule.id, route.part, item), marks.setdefault(subject, [])
                if mark not in found:
                    found.append(mark)
        filings = []
        if marks:
            event = call.to_event()
            for subject, found in marks.items():
                entry = Entry(subject, event, tuple(found))
                filings.append((TimelineKey.of(call.account, subject), entry))
        if call.denied and (filing := _file_denial(call)):
            filings.append(filing)
        return filings

    def _wants(self, kind: Kind) -> bool:
        return bool(self._candidates(kind)) or sample_of(kind).denied

    def _narrow(self, fields: tuple[Any, ...]) -> list[tuple[Route, Clause | None]]:
        """Each route that can apply, with what is left to test, if anything."""
        sample = sample_of(Kind(*fields))
        routes = (*self._by_action.get(sample.action.lower(), ()), *self._by_action.get(None, ()))
        narrowed = [(route, rest) for route in routes if (rest := route.clause.narrow(sample))]
        return [(route, None if rest == Clause(()) else rest) for route, rest in narrowed]


def sample_of(kind: Kind) -> Call:
    """A call that has nothing but its Kind."""
    fields = ("eventSource", "eventName", "errorCode", "readOnly")
    return Call(dict(zip(fields, kind, strict=True)), "", 0, None)


def routes_of(rule: Rule) -> Iterator[Route]:
    """Raises ValueError, naming the key, for a mistake in a selection or a field name."""
    subject_of = _compiled("subject", _text_getter, rule.subject)
    item_of = _item_getter(rule)

    def routes(
        key: str, part: Part, *also: Condition, unless: tuple[Clause, ...] = ()
    ) -> Iterator[Route]:
        for clause in _compiled(key, compile_selection, getattr(rule, key)):
            whole = Clause((*clause.conditions, *also), (*clause.exclusions, *unless))
            about_item = part not in (Part.CREATE, Part.DESTROY)
            yield Route(rule, part, whole, subject_of, item_of if about_item else None)

    yield from routes("create", Part.CREATE, _SUCCEEDED)
    yield from routes("destroy", Part.DESTROY, _SUCCEEDED)
    if isinstance(rule, RepeatRule):
        yield from routes("match", Part.MATCH)
        yield from routes("until", Part.UNTIL, _SUCCEEDED)
        return
    yield from routes("remove", Part.REMOVE, _SUCCEEDED)
    yield from routes("apply", Part.APPLY, _SUCCEEDED)
    yield from routes("revise", Part.REVISE, _SUCCEEDED)
    if isinstance(rule, ReplaceRule):
        ignored = _compiled("ignore", compile_selection, rule.ignore)
        yield from routes("apply", Part.REFUSED, _FAILED, unless=(_TARGET_MISSING, *ignored))


def _file_denial(call: Call) -> Filing | None:
    """Under the role that was denied, in that role's own account."""
    arn = call.caller or ""
    role = subject_of_arn(arn)
    if role is None or not role.startswith("role/"):
        return None
    # Denials come in floods, so little of each is kept. The prefix keeps this entry apart from
    # the call's own when a role is denied a change to itself.
    event = Event(f"denial:{call.id}", call.time, call.action)
    entry = Entry(role, event, denial=Denial(call.denied_action, call.blames_guardrail))
    return TimelineKey.of(arn.split(":")[4], role), entry


def _item_getter(rule: Rule) -> Callable[[Call, str], str | None]:
    if isinstance(rule, ItemRule):
        if rule.item is None:
            return lambda _, subject: subject_name(subject)
        item_of = _compiled("item", _text_getter, rule.item)
        return lambda call, _: item_of(call)
    parts = [_compiled("per", _run_key_part, each) for each in rule.per]
    return lambda call, _: " ".join([part(call) or "-" for part in parts])


def _run_key_part(per: str | PerField) -> Callable[[Call], str | None]:
    if isinstance(per, str):
        value_of = _text_getter(per)
        if per == "document":
            return lambda call: (text := value_of(call)) and document_digest(text)
        if per == "policy":
            return lambda call: (text := value_of(call)) and text.lower()
        return value_of
    part, clauses = _run_key_part(per.field), compile_selection(per.when)
    return lambda call: part(call) if any(each.matches(call) for each in clauses) else None


def _text_getter(field: str) -> Callable[[Call], str | None]:
    if field in DERIVED_FIELDS and field not in TRUE_OR_FALSE_FIELDS:
        return attrgetter(field)
    get = getter(field)
    return lambda call: ",".join(map(str, get(call))) or None


def _compiled(key: str, build: Callable[[_From], _To], source: _From) -> _To:
    try:
        return build(source)
    except ValueError as error:
        raise ValueError(f"{key}: {error}") from None
