"""Turns a request's values as CloudTrail writes them into what the API takes."""

from typing import Any

_RENAMED = {"groups": "userIdGroupPairs"}  # In EC2's IpPermissions.


def as_api_value(value: Any, *, capitalise: bool) -> Any:
    """`[{"CidrIp": ...}]` from CloudTrail's `{"items": [{"cidrIp": ...}]}`."""
    if isinstance(value, list):
        return [as_api_value(item, capitalise=capitalise) for item in value]
    if not isinstance(value, dict):
        return value
    if value.keys() == {"items"}:
        return as_api_value(value["items"], capitalise=capitalise)
    named = {_RENAMED.get(key, str(key)): inner for key, inner in value.items() if inner != {}}
    return {
        key[:1].upper() + key[1:] if capitalise else key: as_api_value(inner, capitalise=capitalise)
        for key, inner in named.items()
    }
