"""Turns a request's values as CloudTrail writes them into what the API takes."""

from typing import Any

_RENAMED = {"groups": "userIdGroupPairs"}  # In EC2's IpPermissions.


def as_api_value(value: Any, *, capitalise: bool) -> Any:
    """CloudTrail starts keys in lower case, and wraps EC2's lists as `{"items": [...]}`."""
    if isinstance(value, list):
        return [as_api_value(each, capitalise=capitalise) for each in value]
    if not isinstance(value, dict):
        return value
    if value.keys() == {"items"}:
        return as_api_value(value["items"], capitalise=capitalise)
    named: dict[str, Any] = {
        str(_RENAMED.get(key, key)): each for key, each in value.items() if each != {}
    }
    return {
        key[:1].upper() + key[1:] if capitalise else key: as_api_value(each, capitalise=capitalise)
        for key, each in named.items()
    }
