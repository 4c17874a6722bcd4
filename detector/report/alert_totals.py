"""What the store adds up of an alert, which may have too many incidents to read."""

from typing import NamedTuple

from detector.correlation.incident import Resolution


class Ending(NamedTuple):
    """The incidents that one caller or person ended in one way."""

    resolution: Resolution
    by: str | None
    incidents: int
    last_at: int


class AlertTotals(NamedTuple):
    """An alert's counts. A relapse counts once, with the denials of every time."""

    total: int
    open: int
    denied: int
    subjects_denied: int
    accounts: int
    """The accounts of the open incidents, or once all have ended, of all. So with `causes`."""
    causes: int
    actions: list[str]
    """The actions that were denied."""
    endings: list[Ending]
    """The ways in which its incidents ended, the commonest first."""
