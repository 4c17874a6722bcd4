"""What can be said of a policy document without judging it: identity, size, what it allows."""

import hashlib
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any

import orjson


def parse_document(text: str) -> Any:
    """The document as JSON, or None if it is not JSON."""
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        return None


@lru_cache(maxsize=256)
def document_digest(text: str) -> str:
    """A hash that is equal for documents that are equal as parsed JSON."""
    try:
        canonical = orjson.dumps(orjson.loads(text), option=orjson.OPT_SORT_KEYS)
    except (orjson.JSONDecodeError, orjson.JSONEncodeError):
        canonical = text.encode()
    return hashlib.blake2b(canonical, digest_size=8).hexdigest()


@lru_cache(maxsize=256)
def document_size(text: str) -> int:
    """Characters as IAM counts them against a quota: all but whitespace.

    An estimate: AWS does not say whether it treats spaces inside strings differently.
    """
    return len(text) - sum(map(text.count, " \t\r\n"))


@lru_cache(maxsize=1024)
def allows(text: str, action: str) -> bool:
    """Whether the document allows `action` on any resource, under any condition."""
    document = parse_document(text)
    statements = as_list(document.get("Statement")) if isinstance(document, dict) else []
    covering = [each for each in statements if isinstance(each, dict) and _covers(each, action)]
    allowed = any(statement.get("Effect") == "Allow" for statement in covering)
    return allowed and not any(map(_denies_everywhere, covering))


def as_list(value: Any) -> list[Any]:
    """The value as a list. The policy grammar lets a list of one be a bare item."""
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def _covers(statement: dict[str, Any], action: str) -> bool:
    if "NotAction" in statement:
        return not _matches(statement["NotAction"], action)
    return _matches(statement.get("Action"), action)


def _matches(patterns: Any, action: str) -> bool:
    return any(
        isinstance(pattern, str) and fnmatchcase(action.lower(), pattern.lower())
        for pattern in as_list(patterns)
    )


def _denies_everywhere(statement: dict[str, Any]) -> bool:
    return (
        statement.get("Effect") == "Deny"
        and not statement.get("Condition")
        and "*" in as_list(statement.get("Resource"))
    )
