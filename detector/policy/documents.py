"""A policy document as text: parsing, identity and size."""

import hashlib
import json
from functools import lru_cache
from typing import Any

import orjson

VERSIONS = ("2012-10-17", "2008-10-17")
"""The versions of the policy language, the newest first."""


def parse_document(text: str | bytes) -> Any:
    """The document as JSON, or None if it is not JSON."""
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        return None


def compact(value: Any, *, sort_keys: bool = False) -> str:
    """The value as JSON with no whitespace and no needless escapes."""
    return json.dumps(value, separators=(",", ":"), sort_keys=sort_keys, ensure_ascii=False)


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


def as_list(value: Any) -> list[Any]:
    """The value as a list. The policy grammar lets a list of one be a bare item."""
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def same_document(one: str | None, other: str | None) -> bool:
    if one is None or other is None:
        return one is other
    return document_digest(one) == document_digest(other)
