"""Reading parsed JSON or YAML whose shape is not to be trusted."""

from typing import Any


def value_at(value: Any, *keys: str) -> Any:
    """The value under these keys, one inside the other, or None."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def text_at(value: Any, *keys: str) -> str:
    """The string under these keys, or an empty one if there is anything else."""
    found = value_at(value, *keys)
    return found if isinstance(found, str) else ""
