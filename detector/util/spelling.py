"""Says what was expected where a file has a wrong key or choice; msgspec names only the mistake."""

from collections.abc import Iterable
from difflib import get_close_matches
from functools import cache
from typing import Any

from msgspec import inspect

_type_info = cache(inspect.type_info)


def check_spelling(value: object, into: Any) -> None:
    """Raises ValueError for an unknown key or choice. Other mistakes are left to the conversion."""
    _check(value, _type_info(into), "")


def _check(value: Any, expected: inspect.Type, key: str) -> None:
    match expected:
        case inspect.Metadata():
            _check(value, expected.type, key)
        case inspect.UnionType() if value is not None:
            for member in _candidates(value, expected, key):
                _check(value, member, key)
        case inspect.LiteralType():
            _check_choice(value, expected.values, key)
        case inspect.ListType() if isinstance(value, list):
            for index, item in enumerate(value):
                _check(item, expected.item_type, f"{key}[{index}]")
        case inspect.StructType() if isinstance(value, dict):
            _check_keys(value, expected, key)


def _candidates(value: Any, union: inspect.UnionType, key: str) -> Iterable[inspect.Type]:
    """Where a key such as `type` chooses among the members, only the chosen one."""
    structs = (member for member in union.types if isinstance(member, inspect.StructType))
    tagged = {struct.tag: struct for struct in structs}
    tag_field = next((member.tag_field for member in tagged.values()), None)
    if isinstance(value, list):
        return [member for member in union.types if isinstance(member, inspect.ListType)]
    match union.types:
        case (inspect.BoolType(), inspect.LiteralType(values=words)):
            return (
                [] if isinstance(value, bool) else [inspect.LiteralType(("true", "false", *words))]
            )
    if tag_field is None or not isinstance(value, dict):
        return union.types
    _check_choice(value.get(tag_field), tagged, f"{key}.{tag_field}".lstrip("."))
    return [tagged[value[tag_field]]]


def _check_keys(value: dict[str, Any], struct: inspect.StructType, key: str) -> None:
    fields = {field.encode_name: field.type for field in struct.fields}
    for name, item in value.items():
        place = f"{key}.{name}".lstrip(".")
        if name in fields:
            _check(item, fields[name], place)
        elif name != struct.tag_field:
            raise ValueError(f"{place}: Unknown key. {_expected(name, fields)}")


def _check_choice(value: object, choices: Iterable[object], key: str) -> None:
    if value not in list(choices):
        got = "Missing" if value is None else f"Unknown value `{value}`"
        raise ValueError(f"{key}: {got}. {_expected(str(value), choices)}")


def _expected(given: str, choices: Iterable[object]) -> str:
    names = sorted(map(str, choices))
    near = get_close_matches(given.lower(), names, 1, cutoff=0.75)
    return f"Expected one of {', '.join(names)}" + (f"; did you mean `{near[0]}`?" if near else "")
