"""Reads the YAML that users write, config and rules, into typed objects."""

import re
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import msgspec
import yaml

from detector.util.durations import Duration, Seconds, parse_duration
from detector.util.errors import UserError
from detector.util.spelling import check_spelling
from detector.util.textfile import read_text

MAX_MEBIBYTES = 1
MAX_VALUES = 100_000
MAX_DEPTH = 64


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        # YAML keeps the last of two equal keys, which would drop half a config in silence.
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    problem = f"the key `{key.value}` appears twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        mapping = super().construct_mapping(node, deep)
        return {str(key): value for key, value in mapping.items()}


def _integer(loader: _Loader, node: yaml.ScalarNode) -> int | str:
    # An account id is text. YAML would read one that starts with a zero as octal.
    if re.fullmatch(r"\d{12}|0\d+", node.value):
        return str(node.value)
    return int(loader.construct_yaml_int(node))


_Loader.add_constructor("tag:yaml.org,2002:int", _integer)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def read_yaml(path: Path) -> Any:
    data = read_text(path, MAX_MEBIBYTES)
    try:
        if nests_deeper_than(MAX_DEPTH, data):
            raise ValueError(f"nested deeper than the limit of {MAX_DEPTH} levels")
        value = yaml.load(data, _Loader)
        _refuse_alias_bomb(value)
    except yaml.MarkedYAMLError as error:
        # The library's own message quotes the line, and that may hold a secret.
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UserError(f"{path}{line}: {error.problem}{paste_hint(data)}") from None
    except yaml.YAMLError:
        raise UserError(f"{path}: not text: it holds control characters") from None
    except ValueError as error:
        raise UserError(f"{path}: {error}") from None
    return value


def convert(value: object, into: Any, origin: object) -> Any:
    """Builds `into` from plain values; a mistake names `origin`, the key and what was expected."""
    try:
        check_spelling(value, into)
        return msgspec.convert(value, into, dec_hook=_decode, strict=False)
    except (ValueError, msgspec.ValidationError) as error:
        problem, _, key = str(error).partition(" - at `$")
        place = f"{origin}: {key.strip('.`')}" if key else origin
        raise UserError(f"{place}: {problem}") from None


def nests_deeper_than(limit: int, source: str) -> bool:
    """Whether the YAML nests too deep for the C loader, which would crash the process."""
    depth = 0
    for event in yaml.parse(source, _Loader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > limit:
            return True
    return False


def paste_hint(data: str) -> str:
    """What pasting leaves in a file, which YAML complains of in other words."""
    hints = (
        (r"(?m)^ *\t", "indent with spaces, not tabs"),
        (r"\xa0", "the file holds non-breaking spaces; replace them with plain ones"),
        (r"(?m)^```", "remove the Markdown fences"),
    )
    return next((f" ({hint})" for pattern, hint in hints if re.search(pattern, data)), "")


def _decode(kind: type, value: object) -> object:
    if kind in (Duration, Seconds):
        return kind(parse_duration(value))
    raise NotImplementedError


def _refuse_alias_bomb(value: object) -> None:
    pending = [value]
    for _ in range(MAX_VALUES):
        if not pending:
            return
        item = pending.pop()
        if isinstance(item, dict | list):
            pending.extend(item.values() if isinstance(item, dict) else item)
    raise ValueError(f"holds more than the limit of {MAX_VALUES:,} values")
