"""The values that a rule can name: derived fields, and dotted paths into the raw record."""

from collections.abc import Callable
from difflib import get_close_matches
from operator import attrgetter
from typing import Any

from detector.events.call import Call

DERIVED_FIELDS = (
    "account",
    "action",
    "caller",
    "denied",
    "document",
    "error_code",
    "error_message",
    "failed",
    "management",
    "policy",
    "principal",
    "region",
    "service",
    "session",
    "subject",
    "target",
    "throttled",
    "tool",
    "write",
)
# These follow from a record's Kind, so a condition on them is decided once for all such records.
KIND_FIELDS = frozenset(
    {"action", "denied", "error_code", "failed", "service", "write"}
    | {"errorCode", "eventName", "eventSource", "readOnly"}
)

Getter = Callable[[Call], list[Any]]


def getter(name: str) -> Getter:
    """Reads a field's values: none if it is absent, several if its path crosses a list."""
    if name in DERIVED_FIELDS:
        derived = attrgetter(name)
        return lambda call: [] if (value := derived(call)) is None else [value]
    path = name.split(".")
    # CloudTrail's own top-level names are camel case, so this can only be a slip.
    if path[0].islower() and (near := get_close_matches(path[0], DERIVED_FIELDS, 1, cutoff=0.8)):
        raise ValueError(f"Expected a known field, got `{name}`; did you mean `{near[0]}`?")
    return lambda call: _walk(call.record, path)


def _walk(record: dict[str, Any], path: list[str]) -> list[Any]:
    values: list[Any] = [record]
    for key in path:
        found = [value.get(key) for value in values if isinstance(value, dict)]
        values = [each for value in found for each in (value if type(value) is list else [value])]
    return [value for value in values if value is not None]
