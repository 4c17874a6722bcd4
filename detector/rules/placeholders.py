"""The `{placeholders}` in a rule's `restore`."""

import re
from collections.abc import Mapping
from typing import Any

IP_PERMISSIONS = "ip_permissions"
NAMED = (
    "name",
    "item",
    "document",
    "account",
    "region",
    "partition",
    "policy_arn",
    "policy_path",
    "previous",
    "version",
    "path",
    "tags",
    IP_PERMISSIONS,
)
_RECORD_PATHS = ("requestParameters.", "responseElements.")
_PLACEHOLDER = re.compile(r"\{([\w.]+)(\??)\}")


class MissingValueError(Exception):
    """The events do not give the value of the placeholder that is its argument."""


def placeholders_in(template: object) -> set[str]:
    return {name for name, _ in _PLACEHOLDER.findall(str(template))}


def record_paths_in(template: object) -> list[str]:
    return sorted(placeholders_in(template) - set(NAMED))


def check_placeholders(template: object) -> None:
    for name in record_paths_in(template):
        if not name.startswith(_RECORD_PATHS):
            known = ", ".join(f"{{{named}}}" for named in NAMED)
            raise ValueError(f"Expected {known} or {{requestParameters.PATH}}, got {{{name}}}")


def fill(template: Any, values: Mapping[str, Any]) -> Any:
    """The template with its values. A key whose whole value is an absent `{name?}` is left out."""
    if isinstance(template, dict):
        filled = {key: fill(part, values) for key, part in template.items()}
        return {key: part for key, part in filled.items() if part is not None}
    if isinstance(template, list):
        return [fill(part, values) for part in template]
    if not isinstance(template, str):
        return template

    def value_of(placeholder: re.Match[str]) -> Any:
        if values.get(placeholder[1]) is None and not placeholder[2]:
            raise MissingValueError(placeholder[1])
        return values.get(placeholder[1])

    if whole := _PLACEHOLDER.fullmatch(template):
        return value_of(whole)  # It keeps its type: a list stays a list.
    return _PLACEHOLDER.sub(lambda found: str(value_of(found) or ""), template)
