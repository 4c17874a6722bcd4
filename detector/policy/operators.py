"""IAM's condition operators and policy variables, in logic with three values: None is unknown."""

import ipaddress
import operator
import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from itertools import pairwise

from detector.policy.patterns import VARIABLE, any_pattern, matches
from detector.policy.statements import ConditionTest

Context = Mapping[str, Sequence[str]]
"""Values by key, in lower case. A key with no values is absent; one not listed is unknown."""

_OPERATOR = re.compile(
    r"(?:(ForAllValues|ForAnyValue):)?"
    r"((?:String|Numeric|Date|Bool|Binary|Arn|IpAddress|NotIpAddress|Null)\w*?)(IfExists)?"
)
_LAST_CHARACTER = "\U0010ffff"
ORDERINGS = {
    "Equals": operator.eq,
    "LessThan": operator.lt,
    "LessThanEquals": operator.le,
    "GreaterThan": operator.gt,
    "GreaterThanEquals": operator.ge,
}


def all_of(results: Iterable[bool | None]) -> bool | None:
    found = set(results)
    return False if False in found else None if None in found else True


def any_of(results: Iterable[bool | None]) -> bool | None:
    return negate(all_of(map(negate, results)))


def negate(result: bool | None) -> bool | None:
    return None if result is None else not result


def holds(test: ConditionTest, context: Context) -> bool | None:
    """Whether a request with this context passes the test."""
    parts, given = _OPERATOR.fullmatch(test.operator), context.get(test.key)
    if parts is None or given is None:
        return None
    quantifier, name, if_exists = parts.groups()
    if name == "Null":
        return str(not given).lower() in map(str.lower, test.values)
    is_negated = "Not" in name
    if not given:
        return bool(if_exists) or (quantifier == "ForAllValues" if quantifier else is_negated)
    if quantifier and list(given) == [""]:  # AWS reads it as an empty set.
        return quantifier == "ForAllValues"

    base = name.replace("Not", "")
    found = [any_of(_compare(base, wanted, v, context) for wanted in test.values) for v in given]
    results = list(map(negate, found)) if is_negated else found
    if quantifier:
        return all_of(results) if quantifier == "ForAllValues" else any_of(results)
    # AWS does not define a plain operator on several values, so they must agree.
    return results[0] if len(set(results)) == 1 else None


def is_like(pattern: str, text: str, context: Context, *, wild: bool = True) -> bool | None:
    """Whether the text matches, with the pattern's variables filled from `context`."""
    filled, is_known = _filled(pattern, context, wild=wild)
    if filled is None or not matches(filled, _hide_wildcards(text)):
        return False
    return is_known or None


class Grouper:
    """Groups the texts that `is_like` gives the same answers for, with each of some patterns."""

    def __init__(self, patterns: Iterable[str], context: Context) -> None:
        filled = {_filled(pattern, context, wild=True)[0] for pattern in patterns}
        starts = {pattern: re.split(r"[*?]", pattern)[0] for pattern in filled if pattern}
        # In sorted order, the texts with a given start lie between two borders.
        self._borders = {start + end for start in starts.values() for end in ("", _LAST_CHARACTER)}
        self._beyond_start = [
            (start, glob) for glob, start in starts.items() if glob != f"{start}*"
        ]

    def groups(self, texts: list[str]) -> list[list[int]]:
        """The texts' positions, in groups. A pattern like `start*` costs nothing for each text."""
        if "*" in (joined := "".join(texts)) or "?" in joined:
            texts = list(map(_hide_wildcards, texts))
        order = sorted(range(len(texts)), key=texts.__getitem__)
        cuts = {bisect_left(order, border, key=texts.__getitem__) for border in self._borders}
        groups = [order[first:end] for first, end in pairwise(sorted({0, *cuts, len(order)}))]
        for start, pattern in self._beyond_start:
            fullmatch = any_pattern((pattern,)).fullmatch
            for group in [group for group in groups if group and texts[group[0]].startswith(start)]:
                if hits := {at for at in group if fullmatch(texts[at])}:
                    groups.append(list(hits))
                    group[:] = [at for at in group if at not in hits]
        return list(filter(None, groups))


def _filled(pattern: str, context: Context, *, wild: bool) -> tuple[str | None, bool]:
    """The pattern with values for its variables, and whether all of them are known.

    An unknown variable becomes `*`. One with no value gives None, which matches nothing.
    """
    literal: Callable[[str], str] = (lambda part: part) if wild else _hide_wildcards
    pieces = VARIABLE.split(pattern)
    filled, is_known = literal(pieces[0]), True
    for key, default, following in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
        values = [key] if key in ("*", "?", "$") else context.get(key.strip().lower())
        if values is None or len(values) > 1:
            filled, is_known = f"{filled}*", False
        elif values or default is not None:
            filled += _hide_wildcards(values[0] if values else default)
        else:
            return None, True
        filled += literal(following)
    return filled, is_known


def _hide_wildcards(text: str) -> str:
    """Swaps `*` and `?` for private-use characters, which no policy can hold."""
    return text.replace("*", "\ue000").replace("?", "\ue001")


def _compare(name: str, wanted: str, value: str, context: Context) -> bool | None:
    match name:
        case "StringEquals" | "StringLike" | "BinaryEquals":
            return is_like(wanted, value, context, wild=name == "StringLike")
        case "StringEqualsIgnoreCase" | "Bool":
            lowered = {key: list(map(str.lower, values)) for key, values in context.items()}
            return is_like(wanted.lower(), value.lower(), lowered, wild=False)
        case "ArnEquals" | "ArnLike":
            return _is_like_arn(wanted, value, context)
    try:
        if name == "IpAddress":
            inner, outer = (ipaddress.ip_network(text, strict=False) for text in (value, wanted))
            return inner[0] in outer and inner[-1] in outer
        if name.startswith("Numeric"):
            return bool(ORDERINGS[name.removeprefix("Numeric")](Decimal(value), Decimal(wanted)))
        if name.startswith("Date"):
            return bool(ORDERINGS[name.removeprefix("Date")](_seconds(value), _seconds(wanted)))
    except (ValueError, ArithmeticError, KeyError):
        pass
    return None


def _is_like_arn(pattern: str, arn: str, context: Context) -> bool | None:
    """Whether the ARN matches, part by part, so that a wildcard does not cross a colon."""
    filled, is_known = _filled(pattern, context, wild=True)
    arn = _hide_wildcards(arn)
    if filled is None or not matches(filled, arn):
        return False
    mine, theirs = filled.split(":", 5), arn.split(":", 5)
    if not is_known or len(mine) != len(theirs):
        return pattern == "*" or None
    return all(map(matches, mine, theirs))


def _seconds(text: str) -> float:
    """Seconds since 1970. Four digits may be a year or seconds, so they raise ValueError."""
    if re.fullmatch(r"(?!\d{4}$)\d+(\.\d+)?", text):
        return float(text)
    time = datetime.fromisoformat(f"{text}-01" if re.fullmatch(r"\d{4}-\d\d", text) else text)
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp()
