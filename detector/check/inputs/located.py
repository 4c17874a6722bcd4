"""Reads manifests and templates, in YAML or JSON, into values that remember their lines."""

from typing import Any, NamedTuple

import yaml

from detector.check.inputs.report import UnreadableError
from detector.policy.documents import as_list
from detector.policy.syntax import MAX_DEPTH, child
from detector.util.yamlfile import nests_deeper_than, paste_hint

# Aliases may repeat what a file holds, but only so much.
_MOST_GROWTH = 20
_ALWAYS_ALLOWED = 1 << 20


class Position(NamedTuple):
    line: int
    is_literal: bool = False
    """Whether the lines of the text follow this one, one for one, as in a `|` block."""


class Mapping(dict[str, Any]):
    """A dict that knows the line of each member."""

    def __init__(self, placed_like: object = None) -> None:
        self.positions: dict[str, Position] = getattr(placed_like, "positions", {})


class Sequence(list[Any]):
    """A list that knows the line of each item."""

    def __init__(self) -> None:
        self.positions: dict[int, Position] = {}


def _position(node: yaml.Node, key: yaml.Node | None = None) -> Position:
    is_literal = getattr(node, "style", None) == "|"
    return Position((node if is_literal else key or node).start_mark.line + 1, is_literal)


class _Loader(getattr(yaml, "CBaseLoader", yaml.BaseLoader)):  # type: ignore[misc]
    """Reads every scalar as text, and CloudFormation's `!Sub x` as `{"Fn::Sub": x}`."""

    def construct_scalar(self, node: yaml.ScalarNode) -> str | None:
        return None if not node.style and node.value in ("", "~", "null") else str(node.value)

    def construct_sequence(self, node: yaml.SequenceNode, deep: bool = False) -> Sequence:
        sequence = Sequence()
        sequence += super().construct_sequence(node, deep)
        sequence.positions = dict(enumerate(map(_position, node.value)))
        return sequence

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Mapping:
        own = {str(key): value for key, value in super().construct_mapping(node, deep).items()}
        mapping = Mapping()
        for merged in [*reversed(as_list(own.pop("<<", None))), own]:
            mapping.update(merged if isinstance(merged, dict) else {})
        mapping.positions = {key.value: _position(value, key) for key, value in node.value}
        return mapping

    def construct_function(self, name: str, node: yaml.Node) -> dict[str, Any]:
        argument = getattr(self, f"construct_{node.id}")(node)  # type: ignore[attr-defined]
        return {name if name == "Ref" else f"Fn::{name}": argument}


_Loader.add_multi_constructor("!", _Loader.construct_function)


def read_documents(text: str) -> list[Any]:
    try:
        if nests_deeper_than(MAX_DEPTH, text):
            raise UnreadableError(f"nested deeper than the limit of {MAX_DEPTH} levels")
        documents = list(yaml.load_all(text, _Loader))
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        language = "JSON" if text.lstrip().startswith(("{", "//")) else "YAML"
        problem = f"{line}not valid {language}: {error.problem}{paste_hint(text)}"
        raise UnreadableError(problem) from None
    except yaml.YAMLError:
        raise UnreadableError("not valid YAML: it holds control characters") from None
    if _expanded_size(documents, {}) > _ALWAYS_ALLOWED + _MOST_GROWTH * len(text):
        raise UnreadableError(f"its aliases make it over {_MOST_GROWTH} times as large")
    return documents


def _expanded_size(value: Any, sizes: dict[int, int]) -> int:
    if not isinstance(value, dict | list):
        return 1 + len(value or "")
    if id(value) not in sizes:
        parts = [*value, *value.values()] if isinstance(value, dict) else value
        sizes[id(value)] = 1 + sum(_expanded_size(part, sizes) for part in parts)
    return sizes[id(value)]


def position_of(value: Any, path: str) -> Position | None:
    """Where the element at `path` stands, or else the nearest that encloses it."""
    found = None
    while path and isinstance(value, dict | list):
        key = _first_key(value, path)
        if key is None:
            break
        found = getattr(value, "positions", {}).get(key, found)
        value, path = value[key], path.removeprefix(child("", key)).removeprefix(".")
    return found


def _first_key(value: dict[str, Any] | list[Any], path: str) -> Any:
    if isinstance(value, list):
        index = path[1:].partition("]")[0]
        return int(index) if index.isdecimal() and int(index) < len(value) else None
    # A key may have dots of its own.
    ends = [index for index, char in enumerate(f"{path}.") if char in ".["]
    return next((path[:end] for end in reversed(ends) if path[:end] in value), None)
