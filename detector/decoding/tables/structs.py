"""Parses a map as Athena, CloudTrail Lake and Elastic print it: {a=1, b={c=null}, d=[{e=2}]}.

Nothing in that form is quoted, and a value may be a policy with a brace missing. So only what
looks like a key starts a field, and a value keeps every bracket that it opened itself.
"""

import re
from collections.abc import Iterator
from typing import Any

from detector.decoding.values import parse_if_json

_KEY = r"[A-Za-z][\w.:\[\]-]{0,200}+"
_JSON_STRING = r'(?<!\\)"(?:[^"\\]++|\\.)*+"(?=\s*+(?:[:,}\]]|\Z))'
_START = re.compile(rf"\{{(?:{_KEY}=|\}}\Z)")
_SEPARATOR = re.compile(rf"{_JSON_STRING}|(, )(?=\{{?{_KEY}=)")
_OPENING = re.compile(rf"({_KEY})=(\[?)\{{(?={_KEY}=)")
_WORDS = re.compile(r'\[[^\s\[\]{}",]++(?:, [^\s\[\]{}",]++)*+\]')
_LITERALS = {"null": None, "true": True, "false": False}
_DEEPEST = 32
_MOST_FIELDS = 50_000  # More than fit in the 100 KB of a request that CloudTrail keeps.


def parse_nested(cell: Any) -> Any:
    """The object or list that a cell holds as JSON or as a printed map. Otherwise the cell."""
    value = parse_if_json(cell)
    if not isinstance(value, str) or value.count("=") > _MOST_FIELDS:
        return value
    if value.startswith("[") and _START.match(value, 1) and value.endswith("}]"):
        return _fields(f"items={value}").get("items", value)
    if _START.match(value) and value.endswith("}"):
        return _fields(value[1:-1]) or value
    return value


def _fields(text: str) -> dict[str, Any]:
    """The fields of a map, given without its braces. There are none if it nests too deep."""
    root: dict[str, Any] = {}
    stack: list[Any] = [root]
    for piece in _pieces(text):
        if isinstance(stack[-1], list):
            stack[-1].append({})
            stack.append(stack[-1][-1])
        at = int(piece.startswith("{"))
        while opening := _OPENING.match(piece, at):
            inner: dict[str, Any] = {}
            opened = [[inner], inner] if opening[2] else [inner]
            stack[-1][opening[1]] = opened[0]
            stack += opened
            at = opening.end()
            if len(stack) > _DEEPEST:
                return {}
        key, _, value = piece[at:].partition("=")
        closed = min(_closing_brackets(value), len(stack) - 1)
        stack[-1][key] = _scalar(key, value[: len(value) - closed])
        del stack[len(stack) - closed :]
    return root


def _pieces(text: str) -> Iterator[str]:
    start = 0
    for found in _SEPARATOR.finditer(text):
        if found[1]:
            yield text[start : found.start()]
            start = found.end()
    yield text[start:]


def _closing_brackets(value: str) -> int:
    """How many of the brackets at the end of a value belong to what is around it."""
    trailing = len(value) - len(value.rstrip("]}"))
    bare = re.sub(_JSON_STRING, "", value) if trailing else ""
    unopened = sum(map(bare.count, "]}")) - sum(map(bare.count, "[{"))
    return max(min(unopened, trailing), 0)


def _scalar(key: str, text: str) -> Any:
    if _WORDS.fullmatch(text):
        return text[1:-1].split(", ")
    return text if key == "value" else _LITERALS.get(text, text)  # A tag's value is always text.
