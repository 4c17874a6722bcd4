"""The values that a rule can name: derived fields, and dotted paths into the raw record."""

from collections.abc import Callable
from difflib import get_close_matches
from functools import cache
from operator import attrgetter
from typing import Any

from detector.cloudtrail.call import Call
from detector.cloudtrail.subjects import identifier_in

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
TRUE_OR_FALSE_FIELDS = frozenset({"denied", "failed", "management", "throttled", "write"})
# These follow from a call's signature, so a condition on them is decided once for all such records.
SIGNATURE_FIELDS = frozenset(
    {"action", "denied", "error_code", "failed", "service", "throttled", "write"}
    | {"errorCode", "eventName", "eventSource", "readOnly"}
)
# CloudTrail adds fields now and then; a leading dot reaches one that is not listed here.
_RECORD_FIELDS = (
    "addendum",
    "additionalEventData",
    "apiVersion",
    "awsRegion",
    "edgeDeviceDetails",
    "errorCode",
    "errorMessage",
    "eventCategory",
    "eventContext",
    "eventID",
    "eventName",
    "eventSource",
    "eventTime",
    "eventType",
    "eventVersion",
    "managementEvent",
    "readOnly",
    "recipientAccountId",
    "requestID",
    "requestParameters",
    "resources",
    "responseElements",
    "serviceEventDetails",
    "sessionCredentialFromConsole",
    "sharedEventID",
    "sourceIPAddress",
    "tlsDetails",
    "userAgent",
    "userIdentity",
    "vpcEndpointAccountId",
    "vpcEndpointId",
)

Getter = Callable[[Call], list[Any]]


def getter(name: str) -> Getter:
    """Reads a field's values: none if it is absent, several if its path crosses a list."""
    if name in ("target", "subject"):
        return lambda call: _spellings(call, getattr(call, name))
    if name in DERIVED_FIELDS:
        derived = attrgetter(name)
        return lambda call: [] if (value := derived(call)) is None else [value]
    path = name.removeprefix(".").split(".")
    if path[0] not in _RECORD_FIELDS and not name.startswith("."):
        _refuse_unknown(path[0], name)
    return lambda call: _walk(call.record, path)


@cache
def text_getter(name: str) -> Callable[[Call], str | None]:
    """Reads a field as text, with commas between several values."""
    if name in DERIVED_FIELDS and name not in TRUE_OR_FALSE_FIELDS:
        return attrgetter(name)
    get = getter(name)

    def text_of(call: Call) -> str | None:
        found = get(call)
        return (str(found[0]) if len(found) == 1 else ",".join(map(str, found))) or None

    return text_of


def _spellings(call: Call, subject: str | None) -> list[Any]:
    """`topic/alerts`, and the topic's ARN too: rules of release 0.2 know only the second."""
    as_requested = call.service not in ("iam", "kms", "s3") and identifier_in(call.parameters)
    return list(filter(None, {subject, as_requested}))


def _refuse_unknown(first: str, name: str) -> None:
    """Raises ValueError for an unknown field, which would leave the rule silent for ever."""
    known = {field.lower(): field for field in (*DERIVED_FIELDS, *_RECORD_FIELDS)}
    if near := get_close_matches(first.lower(), known, 1, cutoff=0.85):
        raise ValueError(f"Expected a known field, got `{name}`; did you mean `{known[near[0]]}`?")
    raise ValueError(
        f"Expected a path such as requestParameters.roleName, or one of "
        f"{', '.join(DERIVED_FIELDS)}; got `{name}`. For a new top-level field, write `.{name}`"
    )


def _walk(value: Any, path: list[str]) -> list[Any]:
    depth = 0
    for key in path:
        if type(value) is not dict:
            return []
        value, depth = value.get(key), depth + 1
        if type(value) is list:
            return [found for item in value for found in _walk(item, path[depth:])]
    return [] if value is None else [value]
