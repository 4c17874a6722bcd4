"""An entry on a timeline: one event, with the role that it plays in each rule."""

from enum import StrEnum
from functools import lru_cache
from typing import Any, NamedTuple

from msgspec import Struct

from detector.cloudtrail.event import Event
from detector.cloudtrail.subjects import is_global, subject_key


class EventRole(StrEnum):
    """What an event means to a rule. Entries of one second are folded in this order."""

    SNAPSHOT = "look"
    REMOVE = "remove"
    CREATE = "create"
    REFUSED = "refused"
    MATCH = "match"
    APPLY = "apply"
    REVISE = "revise"
    UNTIL = "until"
    DENIAL = "denial"
    DESTROY = "destroy"
    RESOLVE = "resolve"


class RuleMatch(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    rule: str
    role: EventRole
    item: str | None = None
    """The policy concerned; in a `repeat` rule, what tells this run from the others."""
    held: tuple[str, ...] = ()
    """For an IAM snapshot, the items that were found; for a resolve, those shown as missing."""
    document: str | None = None
    """For a rule that says where a call carries its document."""
    fields: dict[str, Any] | None = None
    """The fields of the record that the rule's `restore` names."""


class Denial(Struct, frozen=True, array_like=True, gc=False):
    action: str
    blames_guardrail: bool


class ManualResolve(Struct, frozen=True, array_like=True, gc=False):
    """A resolve by hand. It ends only the incident that the person was looking at."""

    last_seen_at: int
    reason: str


class Entry(Struct, frozen=True, array_like=True, omit_defaults=True):
    """Stored by position, so a new field goes last."""

    subject: str
    event: Event
    matches: tuple[RuleMatch, ...] = ()
    denial: Denial | None = None
    """Set if the subject itself was denied. That concerns every rule, so it needs no match."""
    resolve: ManualResolve | None = None
    documents: dict[str, str] | None = None
    """For an IAM snapshot: the document of each inline policy found."""


class TimelineKey(NamedTuple):
    account: str | None
    subject: str
    region: str | None = None

    @staticmethod
    @lru_cache(maxsize=4096)
    def of(account: str | None, subject: str, region: str | None = None) -> "TimelineKey":
        return TimelineKey(account, subject_key(subject), None if is_global(subject) else region)

    def __str__(self) -> str:
        return f"{self.account or ''} {self.subject}" + (f" {self.region}" if self.region else "")


TimelineEntry = tuple[TimelineKey, Entry]
