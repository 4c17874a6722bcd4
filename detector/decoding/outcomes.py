"""What reading yields besides calls, and the running totals."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from enum import StrEnum

from detector.cloudtrail.call import Call, CallSignature

Wants = Callable[[CallSignature], bool]


class Reason(StrEnum):
    MALFORMED = "malformed"
    """Broken JSON, CSV, gzip, base64 or protobuf."""
    TRUNCATED = "truncated"
    UNRECOGNISED = "unrecognised"
    """Neither CloudTrail nor anything that is known to travel with it."""
    UNSUPPORTED = "unsupported"
    """An archive or file format that has to be converted first."""
    BAD_FIELD = "bad_field"
    ACCOUNT_MISMATCH = "account_mismatch"
    TOO_LARGE = "too_large"
    TOO_DEEP = "too_deep"
    INTERNAL_ERROR = "internal_error"
    """The service failed on it, or the store would not take it."""


REASONS = tuple(reason.value for reason in Reason)


class UnreadableError(Exception):
    """A fault in the input. The reader adds its place, and yields it as a Rejection."""

    def __init__(self, reason: Reason, detail: str, data: bytes = b"") -> None:
        super().__init__(detail)
        self.reason = reason
        self.detail = detail
        self.data = data


@dataclass(frozen=True, slots=True)
class Rejection:
    """Input that could not be read."""

    place: str
    reason: str
    """One of REASONS, fit for a metric label."""
    detail: str
    excerpt: bytes = b""
    """The start of the input, with credentials scrubbed."""


@dataclass(frozen=True, slots=True)
class ReadWarning:
    """Input that was read, but in a way that the user should know about."""

    place: str
    detail: str


@dataclass(frozen=True, slots=True)
class S3Notification:
    """A message saying that a trail file has arrived in S3."""

    bucket: str
    key: str


@dataclass(frozen=True, slots=True)
class Heartbeat:
    """The scheduled event by which an account shows that its forwarder is alive."""

    account: str
    region: str
    time: int


@dataclass(frozen=True, slots=True)
class FutureCall:
    """A wanted call that is set aside for its date. The service keeps it: its clock may be slow."""

    call: Call


Outcome = Call | FutureCall | Rejection | ReadWarning | S3Notification | Heartbeat


@dataclass(slots=True)
class ReadStats:
    """Totals over every record, wanted or not."""

    read: int = 0
    rejected: int = 0
    skipped: int = 0
    future: int = 0
    """Read, but dated so far ahead that they were set aside."""
    without_request: int = 0
    """Read from an export that has no request parameters."""
    without_result: int = 0
    """Read from an export that has no error codes, so that a failure looks like a success."""
    without_target: int = 0
    """Read from an export that does not say what a call acted on."""
    outside: int = 0
    """Left out, and not counted as read, for being outside the period asked for."""
    oldest: int | None = None
    newest: int | None = None
    accounts: set[str] = field(default_factory=set)
    regions: set[str] = field(default_factory=set)
    sources: set[str] = field(default_factory=set)

    def merge(self, other: "ReadStats") -> None:
        for name in (total.name for total in fields(self)):
            ours, theirs = getattr(self, name), getattr(other, name)
            if isinstance(ours, set):
                ours |= theirs
            elif name not in ("oldest", "newest"):
                setattr(self, name, ours + theirs)
        if other.oldest is not None and other.newest is not None:
            self.cover(other.oldest, other.newest)

    def cover(self, oldest: int, newest: int) -> None:
        if self.oldest is None or oldest < self.oldest:
            self.oldest = oldest
        if self.newest is None or newest > self.newest:
            self.newest = newest

    def totals(self) -> dict[str, int]:
        return {"read": self.read, "rejected": self.rejected, "skipped": self.skipped}

    @property
    def recognised(self) -> int:
        return self.read + self.skipped + self.outside
