"""What reading yields besides calls, and the running totals."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from detector.events.call import Call


class Kind(NamedTuple):
    """The fields that say whether a record is worth parsing in full."""

    event_source: str
    event_name: str
    error_code: str | None
    read_only: bool | None


Wants = Callable[[Kind], bool]


@dataclass(frozen=True, slots=True)
class Rejection:
    """Input that could not be read."""

    place: str
    reason: str
    """One of a few fixed words, fit for a metric label."""
    detail: str
    excerpt: bytes = b""
    """The start of the input, with credentials scrubbed."""


@dataclass(frozen=True, slots=True)
class Caution:
    """Input that was read, but in a way that the user should know about."""

    place: str
    detail: str


@dataclass(frozen=True, slots=True)
class Notice:
    """Word that a trail file has arrived in S3."""

    bucket: str
    key: str


@dataclass(frozen=True, slots=True)
class Heartbeat:
    """The scheduled event by which an account shows that its forwarder is alive."""

    account: str
    region: str
    time: int


Outcome = Call | Rejection | Caution | Notice | Heartbeat


@dataclass(slots=True)
class Tally:
    """Totals over every record, wanted or not."""

    read: int = 0
    rejected: int = 0
    skipped: int = 0
    future: int = 0
    """Read, but dated so far ahead that they were set aside."""
    without_request: int = 0
    """Read from an export that has no request parameters."""
    oldest: int | None = None
    newest: int | None = None
    accounts: set[str] = field(default_factory=set)
    regions: set[str] = field(default_factory=set)
    kinds: set[Kind] = field(default_factory=set)
