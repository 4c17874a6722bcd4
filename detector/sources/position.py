"""What a source tells the store of its progress."""

from dataclasses import dataclass

LEASE_SECONDS = 15
"""A replica that has not renewed its leases for this long is taken for dead."""


@dataclass(frozen=True, slots=True)
class Position:
    shard: str
    """A shard or partition; for a queue or a file, any fixed name."""
    cursor: str | None = None
    """Where to resume. None keeps the stored one, and one of digits alone never goes back."""
    caught_up_at: float | None = None
    """All that had arrived by this moment has been read. This moves the watermark."""
    behind: bool = False
    """More is waiting, and may hold the repair: pages wait for it, up to a limit."""
    lag: float = 0
    finished: bool = False
    """The shard is closed and has been read to its end."""
    trail_files: bool = False
    """The source brings trail files, which CloudTrail writes minutes after the event."""
