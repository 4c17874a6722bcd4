"""A policy document as statements that can be evaluated and compared."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from msgspec import Struct

from detector.policy.access_entries import as_policy
from detector.policy.documents import as_list, parse_document
from detector.policy.patterns import Patterns

_PRINCIPAL = re.compile(
    r"arn:[^:]*:(?:iam|sts)::(\d+):"
    r"(?:(root)|(user|role|federated-user)/(?:.*/)?([^/]+)|assumed-role/([^/]+)/.*)"
)
# `${?Label}` is not AWS's: it is how `check` writes a value that is unknown until apply.
_VARIABLE_START = re.compile(r"\$\{(?!\?[^}])")
_ACTION_IN_TEXT = re.compile(r"""["']([a-z0-9-]+:[A-Z*][\w*]*)["']""")
_ANY_ACTION_IN_TEXT = re.compile(r"""NotAction|Action["':\s\[]+\*""")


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
    """The statements of an accepted document, or None if it cannot be read as a policy.

    They are in the language of 2012, so an older document's literal `${` becomes `${$}{`.
    """
    parsed = as_policy(parse_document(document))
    if not isinstance(parsed, dict) or parsed.get("Statement") is None:
        return None
    members = as_list(parsed["Statement"])
    if not all(map(_is_readable, members)):
        return None
    opening = "${" if parsed.get("Version") == "2012-10-17" else "${$}{"
    return tuple(_statement(member, opening) for member in members)


@lru_cache(maxsize=256)
def intended_statements(document: str) -> tuple[Statement, ...] | None:
    """What a refused document was meant to say. A part that is malformed matches anything."""
    parsed = _lowered(parse_document(document))
    members = [_lowered(member) for member in as_list(parsed.get("statement"))]
    if not members:
        if _ANY_ACTION_IN_TEXT.search(document):
            return (Statement(),)
        actions = tuple(_ACTION_IN_TEXT.findall(document))
        return (Statement(actions=Patterns(actions)),) if actions else None
    return tuple(
        Statement(
            allows="deny" not in map(str.lower, _strings(member.get("effect"))),
            actions=_well_formed(_strings(member.get("action")), r"[\w-]+:[\w*?]+"),
            resources=_well_formed(
                _strings(member.get("resource")), r"arn:aws[\w-]*(:[^:]*){3}:.+"
            ),
            principals=_well_formed(_principals(member.get("principal")), r"\d{12}/.+|[^.]+\.\S+"),
        )
        for member in members
    )


def principal_pattern(principal: str) -> str:
    """A principal as `ACCOUNT/role/NAME`, or `ACCOUNT/*` for a whole account."""
    if re.fullmatch(r"\d{12}", principal):
        return f"{principal}/*"
    if not (match := _PRINCIPAL.fullmatch(principal)):
        return principal
    account, root, kind, name, assumed = match.groups()
    return f"{account}/*" if root else f"{account}/{kind or 'role'}/{name or assumed}"


def as_one_principal(pattern: str) -> str:
    """The same principal pattern, but a whole account stands for its root user alone."""
    return re.sub(r"/\*$", "/root", pattern)


def _is_readable(members: Any) -> bool:
    if not isinstance(members, dict) or members.get("Effect") not in ("Allow", "Deny"):
        return False
    condition = members.get("Condition") or {}
    return isinstance(condition, dict) and all(
        isinstance(tests, dict) for tests in condition.values()
    )


def _statement(members: dict[str, Any], opening: str) -> Statement:
    def texts(value: Any) -> tuple[str, ...]:
        return tuple(_VARIABLE_START.sub(opening, text) for text in _strings(value))

    def patterns(name: str, read: Callable[[Any], tuple[str, ...]], default: Any) -> Patterns:
        negated = f"Not{name}" in members
        return Patterns(read(members.get(f"Not{name}" if negated else name, default)), negated)

    principals = patterns("Principal", _principals, "*")
    if principals.negated:
        # Excepting an account does not except its users and roles.
        principals = Patterns(tuple(map(as_one_principal, principals.values)), negated=True)
    tests = (
        ConditionTest(operator, key.lower(), texts(values))
        for operator, by_key in (members.get("Condition") or {}).items()
        for key, values in by_key.items()
    )
    return Statement(
        members["Effect"] == "Allow",
        patterns("Action", _strings, []),
        patterns("Resource", lambda value: tuple(map(_completed, texts(value))), "*"),
        principals,
        tuple(sorted(tests)),
    )


def _completed(resource: str) -> str:
    """The resource with a wildcard for the fields that a short ARN leaves out, as IAM reads it."""
    is_short = resource.startswith("arn:") and resource.count(":") < 5
    return f"{resource}:*" if is_short and not resource.endswith("*") else resource


def _strings(value: Any) -> tuple[str, ...]:
    scalars = (item for item in as_list(value) if isinstance(item, str | int | float))
    return tuple(
        sorted({str(item).lower() if isinstance(item, bool) else str(item) for item in scalars})
    )


def _principals(value: Any) -> tuple[str, ...]:
    named = value.values() if isinstance(value, dict) else [value]
    return tuple(sorted({principal_pattern(name) for names in named for name in _strings(names)}))


def _lowered(value: Any) -> dict[str, Any]:
    """The members by name, without case or a plural `s`."""
    members = value.items() if isinstance(value, dict) else ()
    return {key.lower().removesuffix("s"): member for key, member in members}


def _well_formed(values: tuple[str, ...], form: str) -> Patterns:
    is_sound = values and all(re.fullmatch(form, value) for value in values)
    return Patterns(values) if is_sound else Patterns()
