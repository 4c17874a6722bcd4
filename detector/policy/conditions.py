"""The Condition element: an operator, then a key, then values."""

import ipaddress
import re
from collections.abc import Iterator
from typing import Any

from detector.policy.actions import nearest
from detector.policy.finding import Cause, Diagnosis, Level, quoted
from detector.policy.operators import ORDERINGS
from detector.policy.syntax import child, items
from detector.policy.types import PolicyType

_MATCHES = ("Equals", "NotEquals", "Like", "NotLike")
_BASES = (
    *(f"{family}{test}" for family in ("Numeric", "Date") for test in (*ORDERINGS, "NotEquals")),
    *(f"{family}{test}" for family in ("String", "Arn") for test in _MATCHES),
    *("StringEqualsIgnoreCase", "StringNotEqualsIgnoreCase", "IpAddress", "NotIpAddress"),
    *("Bool", "BinaryEquals", "BinaryNotEquals", "Null"),
)
_OPERATORS = {
    f"{prefix}{base}{suffix}": base
    for prefix in ("", "ForAllValues:", "ForAnyValue:")
    for base in _BASES
    for suffix in (("",) if base == "Null" else ("", "IfExists"))
}
_SHAPE = 'Write it as {"StringEquals": {"aws:SourceAccount": "111122223333"}}.'


def check_condition(path: str, condition: Any, kind: PolicyType) -> Iterator[Diagnosis]:
    if not isinstance(condition, dict):
        detail = f"Condition is {quoted(condition)}, and must be an object."
        yield Diagnosis(Cause.SYNTAX, detail, _SHAPE, path)
        return
    for operator, tests in condition.items():
        where = child(path, operator)
        if operator not in _OPERATORS:
            close = nearest(operator, _OPERATORS)
            detail = f"{quoted(operator)} is not a condition operator."
            fault = Diagnosis(Cause.SYNTAX, detail, f"Use {close}." if close else _SHAPE, where)
            yield fault.in_doubt("AWS may take it, as it has no keys.") if tests == {} else fault
        elif not isinstance(tests, dict):
            detail = f"{operator} holds {quoted(tests)}, and must map keys to values."
            yield Diagnosis(Cause.SYNTAX, detail, _SHAPE, where)
        else:
            for key, values in tests.items():
                yield from _check_test(child(where, key), _OPERATORS[operator], key, values, kind)


def _check_test(
    path: str, base: str, key: str, values: Any, kind: PolicyType
) -> Iterator[Diagnosis]:
    if ":" not in key:
        detail = f"The condition key {quoted(key)} has no prefix."
        level: Level = "error" if kind is PolicyType.IDENTITY else "warning"
        yield Diagnosis(Cause.SYNTAX, detail, "Write it like aws:SourceArn.", path, level=level)
    elif scheme := re.match(r"https?://", key):
        detail = f"The condition key {quoted(key)} has a second colon, in {scheme[0]}."
        fix = f"Drop {scheme[0]} from the issuer: the key is like ISSUER_HOST/PATH:sub."
        yield Diagnosis(Cause.SYNTAX, detail, fix, path)
    for place, value in items(path, values):
        if not isinstance(value, str | int | float):
            detail = f"A condition value is {quoted(value)}."
            yield Diagnosis(Cause.SYNTAX, detail, "Use a string, or a flat list of them.", place)
        elif "${" not in str(value) and (wanted := _unmet_form(base, str(value))):
            detail = f"{base} compares {wanted}, but the value is {quoted(value)}."
            fix = "Mend the value, or use another operator."
            yield Diagnosis(Cause.SYNTAX, detail, fix, place, level="warning")


def _unmet_form(base: str, value: str) -> str | None:
    if base in ("Bool", "Null"):
        return None if value.lower() in ("true", "false") else "true or false"
    if base.startswith("Numeric"):
        return None if re.fullmatch(r"[+-]?\d+(\.\d+)?", value) else "numbers"
    if base.startswith("Date"):
        is_date = re.fullmatch(r"\d+(\.\d+)?|\d{4}-\d\d(-\d\d(T[\d:.]+(Z|[+-][\d:]+)?)?)?", value)
        return None if is_date else "ISO 8601 dates or epoch seconds"
    if base.endswith("IpAddress"):
        try:
            ipaddress.ip_network(value, strict=False)
        except ValueError:
            return "IP addresses or CIDR ranges"
    return None
