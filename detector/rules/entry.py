"""An entry on a timeline: one event, with the role that it plays in each rule."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import Any

from msgspec import Struct, msgpack

from detector.access.attempts import Attempt
from detector.access.denials import Denial, DeniedCall
from detector.access.grants import GrantChange, GrantKind
from detector.access.ledger import LedgerRow
from detector.cloudtrail.event import Event
from detector.cloudtrail.ingress import IpPermission
from detector.cloudtrail.subjects import SubjectKey

_DELETION = GrantChange(GrantKind.EXISTENCE, puts=False)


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
    """The items that an IAM snapshot found, or that a resolve was shown as missing."""
    document: str | None = None
    """The call's document, if the rule says where the call carries it."""
    fields: dict[str, Any] | None = None
    """The fields of the record that the rule's `restore` names."""
    parts: list[IpPermission] | None = None
    """A port's rules that went or were asked for. Empty if the event does not give them."""


class ManualResolve(Struct, frozen=True, array_like=True, gc=False):
    """A resolve by hand. It ends only the incident that the person was looking at."""

    last_seen_at: int
    reason: str
    lost_at: dict[str, int] = {}
    """By item, the time of its newest loss that was shown. Earlier releases stored none."""


class Entry(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """Stored by position, so a new field goes last."""

    subject: str
    event: Event
    matches: tuple[RuleMatch, ...] = ()
    denial: Denial | None = None
    """The subject's own denial. That concerns every rule, so it needs no match."""
    resolve: ManualResolve | None = None
    documents: dict[str, str] | None = None
    """The document of each inline policy that an IAM snapshot found."""
    grants: tuple[GrantChange, ...] = ()
    attempt: Attempt | None = None
    last_used_at: int | None = None
    """When the role was last used, as an IAM snapshot found."""

    @property
    def deletes_subject(self) -> bool:
        return _DELETION in self.grants

    @property
    def is_aimed_refusal(self) -> bool:
        return bool(self.attempt and self.attempt.holder and self.event.error_code)

    def ledger_rows(self) -> list[LedgerRow]:
        if not self.grants:
            return []
        subject, event = self.subject, self.event.brief()
        return [LedgerRow(subject, event, grant) for grant in self.grants]


TimelineEntry = tuple[SubjectKey, Entry]
EntriesByTimeline = Mapping[SubjectKey, list[Entry]]

encode_entry = msgpack.Encoder().encode
decode_entry = msgpack.Decoder(Entry).decode


def by_timeline(entries: Iterable[TimelineEntry]) -> dict[SubjectKey, list[Entry]]:
    grouped = defaultdict(list)
    for key, entry in entries:
        grouped[key].append(entry)
    return dict(grouped)


def denials_among(key: SubjectKey, entries: Iterable[Entry]) -> list[DeniedCall]:
    return [
        DeniedCall(key, entry.subject, entry.event, entry.denial)
        for entry in entries
        if entry.denial
    ]


def once_each(entries: Iterable[Entry]) -> list[Entry]:
    """One timeline's entries in time order. Of two copies of an event, the fuller is kept."""
    unique: dict[tuple[int, str], Entry] = {}
    for entry in entries:
        identity = entry.event.time, entry.event.id
        if (copy := unique.setdefault(identity, entry)) is not entry:
            unique[identity] = max(copy, entry, key=_fullness)
    return [unique[identity] for identity in sorted(unique)]


def _fullness(entry: Entry) -> tuple[int, bytes]:
    """The bytes settle a tie, so that the order of arrival does not. The store compares alike."""
    body = encode_entry(entry)
    return len(body), body
