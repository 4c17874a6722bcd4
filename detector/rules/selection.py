"""Selections in Sigma's spelling, compiled to predicates on a call."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import translate
from typing import Any

from detector.cloudtrail.call import Call
from detector.cloudtrail.error_codes import normalise_error_code
from detector.policy.documents import as_list
from detector.rules.fields import SIGNATURE_FIELDS, TRUE_OR_FALSE_FIELDS, getter
from detector.rules.schema import Selection

_AFFIXES = {"": "{}", "contains": "*{}*", "startswith": "{}*", "endswith": "*{}"}
_OPERATORS = ("contains", "startswith", "endswith", "re", "exists")
_MODIFIERS = (*_OPERATORS, "all", "cased")
_ESCAPES = {r"\*": "[*]", r"\?": "[?]", "\\\\": "\\", "[": "[[]"}
_ESCAPE = re.compile("|".join(map(re.escape, _ESCAPES)))


@dataclass(frozen=True, slots=True)
class Condition:
    field: str
    operator: str
    values: tuple[Any, ...]
    holds: Callable[[Call], bool]


@dataclass(frozen=True, slots=True)
class Clause:
    """Conditions that must all hold, and exclusions of which none may."""

    conditions: tuple[Condition, ...]
    exclusions: tuple["Clause", ...] = ()

    def matches(self, call: Call) -> bool:
        for condition in self.conditions:
            if not condition.holds(call):
                return False
        for exclusion in self.exclusions:  # noqa: SIM110  # A generator costs more than the test.
            if exclusion.matches(call):
                return False
        return True

    def actions(self) -> set[str] | None:
        """In lower case, the only actions that can match, if they are listed without wildcards."""
        for condition in self.conditions:
            if condition.field == "action" and not condition.operator:
                names = {_as_text(value).lower() for value in condition.values}
                if not any(char in name for name in names for char in "*?\\"):
                    return names
        return None

    def narrow(self, sample: Call) -> "Clause | None":
        """What is left to test on calls of the sample's signature, or None if none can match."""
        if not all(
            condition.holds(sample)
            for condition in self.conditions
            if condition.field in SIGNATURE_FIELDS
        ):
            return None
        exclusions = tuple(filter(None, (clause.narrow(sample) for clause in self.exclusions)))
        if Clause(()) in exclusions:
            return None
        rest = tuple(
            condition for condition in self.conditions if condition.field not in SIGNATURE_FIELDS
        )
        return Clause(rest, exclusions)


def compile_selection(selection: Selection) -> tuple[Clause, ...]:
    """The alternatives of a selection. Raises ValueError, naming the key, for a mistake."""
    items = as_list(selection)
    actions = [item for item in items if not isinstance(item, dict)]
    mappings = [item for item in items if isinstance(item, dict)]
    return tuple(map(_clause, [{"action": actions}, *mappings] if actions else mappings))


def _clause(mapping: dict[str, Any]) -> Clause:
    if not mapping:
        raise ValueError("Expected at least one condition")
    conditions: list[Condition] = []
    exclusions: tuple[Clause, ...] = ()
    for key, value in mapping.items():
        try:
            if key == "not":
                exclusions = compile_selection(value)
            else:
                conditions.append(_condition(key, value))
        except ValueError as error:
            raise ValueError(f"{key}: {error}") from None
        except re.error as error:
            raise ValueError(f"{key}: Expected a regular expression; {error}") from None
    return Clause(tuple(conditions), exclusions)


def _condition(key: str, value: Any) -> Condition:
    field, *modifiers = key.split("|")
    operators = [modifier for modifier in modifiers if modifier in _OPERATORS]
    if len(operators) > 1 or not set(modifiers) <= set(_MODIFIERS):
        raise ValueError(f"Expected one of {', '.join(_OPERATORS)}, then perhaps all or cased")
    operator = operators[0] if operators else ""
    get = getter(field)
    if operator == "exists":
        if not isinstance(value, bool):
            raise ValueError("Expected true or false")
        return Condition(field, operator, (value,), lambda call: bool(get(call)) == value)

    values = tuple(value if isinstance(value, list) else [value])
    if not values or any(isinstance(option, dict | list) for option in values):
        raise ValueError("Expected a value or a list of values; write nested fields with dots")
    tests = [_test(field, operator, option, cased="cased" in modifiers) for option in values]
    needs_all = "all" in modifiers

    def passes(found: list[str]) -> bool:
        return (all if needs_all else any)(test(found) for test in tests)

    if_absent = passes([])
    if_boolean = {truth: passes([_as_text(truth)]) for truth in (True, False)}

    def holds(call: Call) -> bool:
        if not (found := get(call)):
            return if_absent
        if len(found) == 1 and type(found[0]) is bool:
            return if_boolean[found[0]]
        return passes(list(map(_as_text, found)))

    return Condition(field, operator, values, holds)


def _test(field: str, operator: str, value: Any, *, cased: bool) -> Callable[[list[str]], bool]:
    if value is None:
        return lambda found: not found
    text = _as_text(value)
    if field in TRUE_OR_FALSE_FIELDS and text.lower() not in ("true", "false"):
        raise ValueError(f"Expected true or false, got `{text}`")
    if operator == "re":
        match = re.compile(text).search
    else:
        if field == "error_code":
            text = normalise_error_code(text)
        if field == "action" and not operator and not re.fullmatch(r"\*|[^:\s]+:[^:\s]+", text):
            raise ValueError(f"Expected an action such as iam:PutRolePolicy, got `{text}`")
        glob = _AFFIXES[operator].format(_ESCAPE.sub(lambda found: _ESCAPES[found[0]], text))
        match = re.compile(translate(glob), 0 if cased else re.IGNORECASE).match
    return lambda found: any(map(match, found))


def _as_text(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
