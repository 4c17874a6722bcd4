"""A policy document as statements that can be evaluated and compared."""

import re
from functools import lru_cache
from typing import Any

from msgspec import Struct

from detector.policy.documents import as_list, parse_document
from detector.policy.patterns import Patterns

_PRINCIPAL = re.compile(
    r"arn:[^:]*:(?:iam|sts)::(\d+):(?:(root)|(user|role)/(?:.*/)?([^/]+)|assumed-role/([^/]+)/.*)"
)
_ACTION_IN_TEXT = re.compile(r"""["']([a-z0-9-]+:[A-Z*][\w*]*)["']""")


class ConditionTest(Struct, frozen=True, array_like=True, order=True):
    operator: str
    key: str
    values: tuple[str, ...]


class Statement(Struct, frozen=True, omit_defaults=True, cache_hash=True):
    allows: bool = True
    actions: Patterns = Patterns()
    resources: Patterns = Patterns()
    principals: Patterns = Patterns()
    conditions: tuple[ConditionTest, ...] = ()


@lru_cache(maxsize=4096)
def statements_of(document: str) -> tuple[Statement, ...] | None:
    """The statements of an accepted document, or None if it cannot be read as a policy."""
    parsed = parse_document(document)
    if not isinstance(parsed, dict):
        return None
    members = as_list(parsed.get("Statement"))
    return tuple(map(_statement, members)) if all(isinstance(e, dict) for e in members) else None


@lru_cache(maxsize=256)
def intended_statements(document: str) -> tuple[Statement, ...] | None:
    """What a refused document was meant to say. A part that is malformed matches anything."""
    parsed = _lowered(parse_document(document))
    members = [_lowered(each) for each in as_list(parsed.get("statement"))]
    if not members:
        actions = tuple(_ACTION_IN_TEXT.findall(document))
        return (Statement(actions=Patterns(actions)),) if actions else None
    return tuple(
        Statement(
            allows=str(each.get("effect")).lower() != "deny",
            actions=_well_formed(_strings(each.get("action")), r"[\w-]+:[\w*?]+"),
            resources=_well_formed(_strings(each.get("resource")), r"arn:aws[\w-]*(:[^:]*){3}:.+"),
            principals=_well_formed(_principals(each.get("principal")), r"\d{12}/.+|\S+\.\S+"),
        )
        for each in members
    )


def principal_pattern(principal: str) -> str:
    """A principal as `ACCOUNT/role/NAME`, or `ACCOUNT/*` for a whole account."""
    if re.fullmatch(r"\d{12}", principal):
        return f"{principal}/*"
    if not (match := _PRINCIPAL.fullmatch(principal)):
        return principal
    account, root, kind, name, assumed = match.groups()
    return f"{account}/*" if root else f"{account}/{kind or 'role'}/{name or assumed}"


def _statement(members: dict[str, Any]) -> Statement:
    def patterns(name: str, read: Any) -> Patterns:
        if f"Not{name}" in members:
            return Patterns(read(members[f"Not{name}"]), negated=True)
        return Patterns(read(members[name])) if name in members else Patterns()

    condition = members.get("Condition")
    tests = (
        ConditionTest(operator, key.lower(), _strings(values))
        for operator, by_key in (condition.items() if isinstance(condition, dict) else ())
        for key, values in (by_key.items() if isinstance(by_key, dict) else ())
    )
    return Statement(
        members.get("Effect") != "Deny",
        patterns("Action", _strings),
        patterns("Resource", _strings),
        patterns("Principal", _principals),
        tuple(sorted(tests)),
    )


def _strings(value: Any) -> tuple[str, ...]:
    texts = (str(each).lower() if isinstance(each, bool) else str(each) for each in as_list(value))
    return tuple(sorted(set(texts)))


def _principals(value: Any) -> tuple[str, ...]:
    named = value.values() if isinstance(value, dict) else [value]
    return tuple(sorted({principal_pattern(name) for each in named for name in _strings(each)}))


def _lowered(value: Any) -> dict[str, Any]:
    """The members by name, without case or a plural `s`."""
    members = value.items() if isinstance(value, dict) else ()
    return {key.lower().removesuffix("s"): each for key, each in members}


def _well_formed(values: tuple[str, ...], form: str) -> Patterns:
    is_sound = values and all(re.fullmatch(form, value) for value in values)
    return Patterns(values) if is_sound else Patterns()
