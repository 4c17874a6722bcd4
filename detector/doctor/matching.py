"""Whether an EventBridge pattern matches an event.

AWS's TestEventPattern takes one event a call, and there are a hundred to try. This knows the
operators for text, which is all that those events hold.
"""

import re
from typing import Any

from detector.policy.documents import as_list
from detector.rules.pattern import Pattern

_ABSENT = object()


def matches(pattern: Pattern, event: Any) -> bool:
    return all(_field_matches(key, wanted, event) for key, wanted in pattern.items())


def _field_matches(key: str, wanted: Any, event: Any) -> bool:
    if key == "$or":
        return any(matches(branch, event) for branch in wanted)
    value = event
    for step in key.split("."):
        value = value.get(step, _ABSENT) if isinstance(value, dict) else _ABSENT
    if isinstance(wanted, dict):
        return matches(wanted, value)
    return any(_passes(test, value) for test in as_list(wanted))


def _passes(test: Any, value: Any) -> bool:
    match test:
        case {"exists": expected}:
            return (value is not _ABSENT and not isinstance(value, dict)) is expected
        case {"anything-but": refused}:
            return value is not _ABSENT and not any(_passes(t, value) for t in as_list(refused))
        case dict():
            return isinstance(value, str) and any(
                _compares(operator, operand, value)
                for operator, operands in test.items()
                for operand in as_list(operands)
            )
    return type(test) is type(value) and test == value


def _compares(operator: str, operand: Any, text: str) -> bool:
    if isinstance(operand, dict):
        operand, text = operand.get("equals-ignore-case", "").lower(), text.lower()
    match operator:
        case "prefix":
            return text.startswith(operand)
        case "suffix":
            return text.endswith(operand)
        case "equals-ignore-case":
            return text.lower() == str(operand).lower()
        case "wildcard":
            return re.fullmatch(".*".join(map(re.escape, operand.split("*"))), text) is not None
    return False
