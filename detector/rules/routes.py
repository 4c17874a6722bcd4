"""Compiles a rule into routes: which calls play which role, on which subject and item."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from detector.cloudtrail.call import Call, document_text
from detector.cloudtrail.ingress import permissions_by_port
from detector.cloudtrail.subjects import resource_name, subject_name
from detector.policy.documents import document_digest
from detector.rules.entry import EventRole, RuleMatch
from detector.rules.fields import getter, text_getter
from detector.rules.placeholders import record_paths_in
from detector.rules.schema import (
    Extract,
    ItemRule,
    PerField,
    RepeatRule,
    ReplaceRule,
    Rule,
    Value,
    consults_ledger,
)
from detector.rules.selection import Clause, Condition, compile_selection
from detector.util.nested import value_at

_From = TypeVar("_From")
_To = TypeVar("_To")
_EACH_PORT = "ports"
_RESOURCE_FIELDS = ("target", "subject", "request", "response", "resources")
_SUCCEEDED = Condition("failed", "", (False,), lambda call: not call.failed)
_FAILED = Condition("failed", "", (True,), lambda call: call.failed)
_TARGET_MISSING = Clause((Condition("target_missing", "", (True,), lambda c: c.target_missing),))


MatchOf = Callable[[Call, str], tuple[RuleMatch, ...]]
"""Takes a call and its subject, and gives a match for each item that the call concerns."""
TextOf = Callable[[Call], str | None]


class SubjectField(NamedTuple):
    """How a rule finds its subject. Rules that name the same field have equal ones."""

    read: TextOf
    is_regional: bool


@dataclass(frozen=True, slots=True)
class Route:
    """Calls that match `clause` play `role` in `rule`."""

    rule: Rule
    role: EventRole
    clause: Clause
    subject: SubjectField
    match_for: Callable[[Call], RuleMatch | MatchOf]
    """Gives the match that all calls of a sample's signature have, or else how to find theirs."""


def routes_of(rule: Rule) -> Iterator[Route]:
    """Raises ValueError, naming the key, for a mistake in a selection or a field name."""
    # A caller or an address is the same in every region. Only what a call acts on is not.
    fields = [rule.subject] if isinstance(rule.subject, str) else [e.field for e in rule.subject]
    is_regional = any(field.startswith(_RESOURCE_FIELDS) for field in fields)
    subject = SubjectField(_compiled("subject", _subject_getter, rule), is_regional)

    def routes(
        key: str, role: EventRole, *also: Condition, unless: tuple[Clause, ...] = ()
    ) -> Iterator[Route]:
        for clause in _compiled(key, compile_selection, getattr(rule, key)):
            whole = Clause((*clause.conditions, *also), (*clause.exclusions, *unless))
            yield Route(rule, role, whole, subject, _match_maker(rule, role))

    ignored = ignored_by(rule)
    if consults_ledger(rule):
        return  # The ledger supplies all of its evidence.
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
        yield from routes("apply", EventRole.REFUSED, _FAILED, unless=(_TARGET_MISSING, *ignored))


def ignored_by(rule: Rule) -> tuple[Clause, ...]:
    """The failures that do not count for the rule."""
    return _compiled("ignore", compile_selection, getattr(rule, "ignore", []))


def _subject_getter(rule: Rule) -> TextOf:
    name_of = _text_getter(rule.subject)
    if rule.subject_type is None:
        return name_of
    # A target comes with a type, which the rule's own replaces.
    bare = resource_name if rule.subject in ("target", "subject") else str
    return lambda call: (name := name_of(call)) and f"{rule.subject_type}/{bare(name)}"


def _match_maker(rule: Rule, role: EventRole) -> Callable[[Call], RuleMatch | MatchOf]:
    if role in (EventRole.CREATE, EventRole.DESTROY):
        return lambda _: RuleMatch(rule.id, role)
    if isinstance(rule, ItemRule):
        match_of = _item_match(rule, role)
        return lambda _: match_of
    parts = [_compiled("per", _run_key_part, per) for per in rule.per]

    def match_for(sample: Call) -> RuleMatch | MatchOf:
        readers = [reader_for(sample) for reader_for in parts]

        def match_of(call: Call, _: str) -> tuple[RuleMatch]:
            key = " ".join([(read and read(call)) or "-" for read in readers])
            return (RuleMatch(rule.id, role, key),)

        return match_of if any(readers) else match_of(sample, "")[0]

    return match_for


def _item_match(rule: ItemRule, role: EventRole) -> MatchOf:
    named = None if rule.item == _EACH_PORT else rule.item
    item_of = None if named is None else _compiled("item", _text_getter, named)
    paths = record_paths_in(rule.restore)
    documents_of = _compiled("document", getter, rule.document) if rule.document else None

    def match_of(call: Call, subject: str) -> tuple[RuleMatch]:
        if item_of:
            item = item_of(call)
        else:
            item = subject.partition("/")[2] if rule.subject_type else subject_name(subject)
        if not (paths or documents_of):
            return (RuleMatch(rule.id, role, item),)
        found = documents_of(call) if documents_of else []
        text = document_text(found[0] if len(found) == 1 else found) if found else None
        fields = {
            path: v for path in paths if (v := value_at(call.record, *path.split("."))) is not None
        }
        return (RuleMatch(rule.id, role, item, (), text, fields or None),)

    def match_of_each_port(call: Call, subject: str) -> tuple[RuleMatch, ...]:
        [match] = match_of(call, subject)
        return tuple(
            replace(match, item=port, parts=parts)
            for port, parts in permissions_by_port(call).items()
        )

    return match_of_each_port if rule.item == _EACH_PORT else match_of


def _run_key_part(per: str | PerField) -> Callable[[Call], TextOf | None]:
    """Gives the reader of a `per` field for a sample's signature, or None if it cannot count."""
    if isinstance(per, str):
        read = _comparable_getter(per)
        return lambda _: read
    value_of, clauses = _comparable_getter(per.field), compile_selection(per.when)

    def read_if_selected(call: Call) -> str | None:
        return value_of(call) if any(clause.matches(call) for clause in clauses) else None

    return lambda sample: read_if_selected if any(c.narrow(sample) for c in clauses) else None


def _comparable_getter(field: str) -> TextOf:
    value_of = _text_getter(field)

    def comparable(call: Call) -> str | None:
        text = value_of(call)
        if text and (field == "document" or text.lstrip().startswith("{")):
            return document_digest(text)
        return text.lower() if text and field == "policy" else text

    return comparable


def _text_getter(field: Value) -> TextOf:
    if isinstance(field, list):
        extractors = list(map(_extractor, field))
        return lambda call: next(filter(None, (extract(call) for extract in extractors)), None)
    return text_getter(field)


def _extractor(extract: Extract) -> TextOf:
    text_of = _text_getter(extract.field)
    try:
        pattern = re.compile(extract.pattern)
    except re.error as error:
        raise ValueError(f"pattern: Expected a regular expression; {error}") from None
    if not pattern.groups:
        raise ValueError("pattern: Expected a group, in parentheses, around the value")
    return lambda call: found[1] if (found := pattern.search(text_of(call) or "")) else None


def _compiled(key: str, build: Callable[[_From], _To], source: _From) -> _To:
    try:
        return build(source)
    except ValueError as error:
        raise ValueError(f"{key}: {error}") from None
