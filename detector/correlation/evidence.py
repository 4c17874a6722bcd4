"""What the ledger shows of one timeline in one second, as plain values for the fold."""

from dataclasses import dataclass, field
from typing import NamedTuple

from detector.access.ledger import AttemptedCall
from detector.access.losses import AccessLoss
from detector.cloudtrail.event import Event
from detector.correlation.incident import Impact


class Sign(NamedTuple):
    """Evidence that a loss was not meant."""

    rule: str
    loss: AccessLoss
    refusal: AttemptedCall | None = None
    denial: Event | None = None
    earlier: Impact | None = None
    """The denials since the loss, if no incident has counted them yet."""
    is_open: bool = False
    """Its loss is in an open incident, so no window applies."""


class Granted(NamedTuple):
    """A grant that was given, and may be a refused change going through."""

    event: Event
    name: str
    may_replace: bool
    """The holder did not have it, and it is not known to give nothing back."""


@dataclass(slots=True)
class Evidence:
    signs: list[Sign] = field(default_factory=list)
    losses: dict[str, AccessLoss] = field(default_factory=dict)
    """By item, what is gone of the removals that a refusal in this second may count against."""
    vetoes: set[tuple[str, str]] = field(default_factory=set)
    """The event id and item of each refusal that was no replacement for that item."""
    regained: dict[str, Event] = field(default_factory=dict)
    """By item, the event that gave its access back."""
    granted: list[Granted] = field(default_factory=list)
    torn_down_by: Event | None = None
    is_rollback: bool = False
    """The subject is deleted, but only as a successor that its creator takes back."""
