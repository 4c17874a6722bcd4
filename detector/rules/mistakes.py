"""Says what was expected where a rule has a wrong key or choice; msgspec names only the mistake."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any

from msgspec import inspect

from detector.rules.schema import Rule

_RULE = inspect.type_info(Rule)
assert isinstance(_RULE, inspect.UnionType)
_SHAPES = {each.tag: each for each in _RULE.types if isinstance(each, inspect.StructType)}


def check_names(source: object) -> None:
    """Raises ValueError, naming the key. Mistakes of other kinds are left to the conversion."""
    if not isinstance(source, dict):
        raise ValueError("Expected one rule: a map with the keys id, severity, title and shape")
    shape = source.get("shape")
    _check_choice(shape, _SHAPES, "shape")
    _check({key: value for key, value in source.items() if key != "shape"}, _SHAPES[shape], "")


def _check(value: Any, expected: inspect.Type, key: str) -> None:
    match expected:
        case inspect.Metadata():
            _check(value, expected.type, key)
        case inspect.UnionType() if value is not None:
            for member in expected.types:
                _check(value, member, key)
        case inspect.LiteralType():
            _check_choice(value, expected.values, key)
        case inspect.ListType() if isinstance(value, list):
            for index, item in enumerate(value):
                _check(item, expected.item_type, f"{key}[{index}]")
        case inspect.StructType() if isinstance(value, dict):
            fields = {field.name: field.type for field in expected.fields}
            for name, item in value.items():
                place = f"{key}.{name}".lstrip(".")
                if name not in fields:
                    raise ValueError(f"{place}: Unknown key. {_expected(name, fields)}")
                _check(item, fields[name], place)


def _check_choice(value: object, choices: Iterable[object], key: str) -> None:
    if value not in list(choices):
        got = "Missing" if value is None else f"Unknown value `{value}`"
        raise ValueError(f"{key}: {got}. {_expected(str(value), choices)}")


def _expected(given: str, choices: Iterable[object]) -> str:
    names = sorted(map(str, choices))
    near = get_close_matches(given.lower(), names, 1, cutoff=0.75)
    return f"Expected one of {', '.join(names)}" + (f"; did you mean `{near[0]}`?" if near else "")
