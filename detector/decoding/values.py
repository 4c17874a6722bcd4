"""Parses one JSON value into something that is safe to store and to encode again."""

import re
from typing import Any

import orjson

from detector.decoding.limits import MAX_CONTAINERS, MAX_NESTING, MAX_VALUE_BYTES, MIB
from detector.decoding.outcomes import Reason, UnreadableError

# The first group is what stays: an escaped backslash, or a whole surrogate pair.
_BAD_ESCAPE = re.compile(
    r"(\\\\|\\ud[89ab][\da-f]{2}\\ud[c-f][\da-f]{2})|\\u(?:d[89a-f][\da-f]{2}|0000)", re.IGNORECASE
)
_BACKSLASH = ord("\\")


def parse_json(data: bytes) -> Any:
    """The parsed value. Bad UTF-8, lone surrogates and NULs all read as U+FFFD."""
    containers = check_size(data)
    try:
        has_nul = _BACKSLASH in data and b"\\u0000" in data  # One byte is far quicker to find.
        value = orjson.loads(_mended(data) if has_nul else data)
    except orjson.JSONDecodeError:
        try:
            value = orjson.loads(_mended(data))
        except orjson.JSONDecodeError as error:
            if "depth" in error.msg or "recursion" in error.msg:
                raise too_deep() from None
            raise UnreadableError(Reason.MALFORMED, f"not valid JSON: {error.msg}") from None
    if containers > MAX_NESTING and _nests_too_deep(value):
        raise too_deep()
    return value


def parse_if_json(value: Any) -> Any:
    """The object that an export holds as a string. Any other value is returned as it is."""
    if isinstance(value, str) and value.startswith(("{", "[")):
        try:
            return parse_json(value.encode())
        except UnreadableError:
            pass
    return value


def check_size(data: bytes) -> int:
    """Returns the most objects and lists that `data` can hold."""
    if len(data) > MAX_VALUE_BYTES:
        raise too_large()
    containers = len(data) - len(data.replace(b"{", b"").replace(b"[", b""))  # Beats `count`.
    if containers > MAX_CONTAINERS:
        raise UnreadableError(Reason.TOO_LARGE, f"has over {MAX_CONTAINERS:,} objects and lists")
    return containers


def too_large() -> UnreadableError:
    return UnreadableError(Reason.TOO_LARGE, f"is larger than {MAX_VALUE_BYTES // MIB} MiB")


def too_deep() -> UnreadableError:
    return UnreadableError(Reason.TOO_DEEP, f"is nested more than {MAX_NESTING} levels deep")


def _mended(data: bytes) -> str:
    return _BAD_ESCAPE.sub(lambda match: match[1] or "\ufffd", data.decode(errors="replace"))


def _nests_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_NESTING):
        level = [
            child
            for parent in level
            if isinstance(parent, dict | list)
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, dict | list)
        ]
    return bool(level)
