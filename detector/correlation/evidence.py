"""The ledger's evidence on one timeline in one second, as plain values for the fold."""

from dataclasses import dataclass, field
from typing import NamedTuple

from detector.access.attempt_log import AttemptedCall
from detector.access.denials import DeniedCall
from detector.access.losses import AccessLoss
from detector.access.missed import EarlierDenials
from detector.access.suspects import Mend, Suspect
from detector.cloudtrail.event import Event
from detector.correlation.incident import Impact, MissedCall


class Finding(NamedTuple):
    """A sign that was found of a loss."""

    rule: str
    loss: AccessLoss
    time: int
    """When the finding falls due."""
    refusal: AttemptedCall | None = None
    denial: Event | None = None
    is_direct: bool = False
    """The refusal is of the removed kind of grant, on the holder that lost it."""
    is_open: bool = False
    """The loss is in an open incident, so no window applies."""
    calls: tuple[MissedCall, ...] = ()
    suspects: tuple[Suspect, ...] = ()
    waits: bool = False
    """A late success could still take the finding back, so it waits for every source."""

    @property
    def is_timed(self) -> bool:
        return self.refusal is None and self.denial is None


class Blame(NamedTuple):
    """A denial that is an incident by itself, with no loss in the ledger."""

    rule: str
    call: MissedCall
    suspects: list[Suspect]
    earlier: list[Event]
    """The call's denials before this one, since it last worked."""
    was_lent: bool
    """The suspects only took back what was first given in the hour before."""


class Denials(NamedTuple):
    """The denials around a loss that is about to join an incident."""

    since: Impact
    before: dict[str, EarlierDenials]
    """By the denied subject."""
    first_at: dict[str, int]
    """By `call_key`, when each call was first denied since the loss."""


class Granted(NamedTuple):
    """A grant that was given, and may be a refused change going through."""

    event: Event
    name: str
    document: str | None
    is_new: bool
    """The holder did not have a grant of that name."""
    may_replace: bool
    """The grant is new, and not known to give back none of the loss."""
    named: str | None = None
    """What its call names: the grant, or for one that has no name, its holder."""


@dataclass(slots=True)
class Evidence:
    findings: list[Finding] = field(default_factory=list)
    denied: list[DeniedCall] = field(default_factory=list)
    """The second's denials: the subject's own, and those of others that count here."""
    blames: list[Blame] = field(default_factory=list)
    mended: dict[str, Mend] = field(default_factory=dict)
    """By rule, the success or change after which all the calls of its incident work again."""
    denials: dict[tuple[str, int], Denials] = field(default_factory=dict)
    """By the name and time of each loss that is new to its incident."""
    refusals: list[AttemptedCall] = field(default_factory=list)
    """Refusals that may be retries of a change whose loss is in an open incident."""
    size_in_place: int = 0
    regained: dict[str, Granted] = field(default_factory=dict)
    """By item, the grant that gave its access back."""
    granted: list[Granted] = field(default_factory=list)
    torn_down_by: dict[str, Event] = field(default_factory=dict)
    """By rule, the deletion of the holder that ends its incident."""
