"""The few fields of a record that decide whether any rule can want it."""

from typing import NamedTuple


class CallSignature(NamedTuple):
    """The fields that say whether a record is worth parsing in full."""

    event_source: str
    event_name: str
    error_code: str | None
    read_only: bool | None
