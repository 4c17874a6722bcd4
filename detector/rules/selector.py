"""Decides which calls the rules care about, and on which timelines they belong."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from operator import attrgetter
from typing import Any, TypeVar

from detector.cloudtrail.call import Call
from detector.cloudtrail.event import Event
from detector.cloudtrail.signature import CallSignature
from detector.cloudtrail.subjects import subject_name, subject_of_arn
from detector.policy.documents import document_digest
from detector.rules.entry import Denial, Entry, EventRole, RuleMatch, TimelineEntry, TimelineKey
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
    """Calls that match `clause` play `role` in `rule`."""

    rule: Rule
    role: EventRole
    clause: Clause
    subject_of: Callable[[Call], str | None]
    item_of: Callable[[Call, str], str | None] | None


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
        matches: dict[str, list[RuleMatch]] = {}
        for route, rest in self._candidates(call.signature):
            if (rest is None or rest.matches(call)) and (subject := route.subject_of(call)):
                item = route.item_of and route.item_of(call, subject)
                match, found = (
                    RuleMatch(route.rule.id, route.role, item),
                    matches.setdefault(subject, []),
                )
                if match not in found:
                    found.append(match)
        entries = []
        if matches:
            event = call.to_event()
            for subject, found in matches.items():
                entry = Entry(subject, event, tuple(found))
                entries.append((TimelineKey.of(call.account, subject), entry))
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


def routes_of(rule: Rule) -> Iterator[Route]:
    """Raises ValueError, naming the key, for a mistake in a selection or a field name."""
    subject_of = _compiled("subject", _text_getter, rule.subject)
    item_of = _item_getter(rule)

    def routes(
        key: str, role: EventRole, *also: Condition, unless: tuple[Clause, ...] = ()
    ) -> Iterator[Route]:
        for clause in _compiled(key, compile_selection, getattr(rule, key)):
            whole = Clause((*clause.conditions, *also), (*clause.exclusions, *unless))
            about_item = role not in (EventRole.CREATE, EventRole.DESTROY)
            yield Route(rule, role, whole, subject_of, item_of if about_item else None)

    yield from routes("create", EventRole.CREATE, _SUCCEEDED)
    yield from routes("destroy", EventRole.DESTROY, _SUCCEEDED)
    if isinstance(rule, RepeatRule):
        yield from routes("match", EventRole.MATCH)
        yield from routes("until", EventRole.UNTIL, _SUCCEEDED)
        return
    yield from routes("remove", EventRole.REMOVE, _SUCCEEDED)
    yield from routes("apply", EventRole.APPLY, _SUCCEEDED)
    yield from routes("revise", EventRole.REVISE, _SUCCEEDED)
    if isinstance(rule, ReplaceRule):
        ignored = _compiled("ignore", compile_selection, rule.ignore)
        yield from routes("apply", EventRole.REFUSED, _FAILED, unless=(_TARGET_MISSING, *ignored))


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
