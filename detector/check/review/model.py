"""The grants that a plan, a manifest or a template changes, in terms that all of them share."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from detector.access.grants import GrantChange, GrantKind, policy_subject
from detector.cloudtrail.subjects import PRINCIPAL_KINDS, SubjectKey, subject_key, subject_name

PRINCIPAL_TYPES = ("role", "user", "group")
_WORDS = {
    GrantKind.INLINE: "the inline policy {name} of {holder}",
    GrantKind.ATTACHMENT: "the attachment of {name} to {holder}",
    GrantKind.MEMBERSHIP: "the membership of {holder} in group {name}",
    GrantKind.BOUNDARY: "the permissions boundary of {holder}",
    GrantKind.FUNCTION_PERMISSION: "the permission {name} of {holder}",
}
_NAMED = (GrantKind.INLINE, GrantKind.MEMBERSHIP, GrantKind.FUNCTION_PERMISSION)


class Place(NamedTuple):
    """One slot of one holder, in the form that compares."""

    holder: SubjectKey
    kind: GrantKind
    name: str = ""


class PlannedGrant(NamedTuple):
    """A grant as a change declares it, or as the ledger has it."""

    account: str | None
    """An id; or where that is unknown, a label that tells one provider from another."""
    subject: str
    kind: GrantKind
    name: str = ""
    document: str | None = None
    region: str | None = None
    """Tells apart resources of one name, such as a queue in each of two regions. None is any."""

    @property
    def holder(self) -> SubjectKey:
        return SubjectKey.of(self.account, self.subject, self.region)

    @property
    def place(self) -> Place:
        # A policy that is yet to be made has no ARN, so policies compare by name.
        if self.kind is GrantKind.ATTACHMENT:
            return Place(self.holder, self.kind, subject_key(policy_subject(self.name)))
        return Place(self.holder, self.kind, self.name.lower() if self.kind in _NAMED else "")

    @property
    def change(self) -> GrantChange:
        return GrantChange(self.kind, True, self.name, self.document)

    @property
    def link(self) -> SubjectKey | None:
        """The policy or group whose access it passes on."""
        link = self.change.link
        return SubjectKey.of(self.account, link) if link else None

    def __str__(self) -> str:
        words = _WORDS.get(self.kind, "the policy of {holder}")
        return words.format(name=subject_name(self.name), holder=self.subject)


Grants = dict[Place, PlannedGrant]


class Action(Enum):
    KEEP = auto()
    CREATE = auto()
    UPDATE = auto()
    DELETE = auto()
    REPLACE = auto()
    CREATE_BEFORE_DESTROY = auto()


class Exclusive(NamedTuple):
    """A list that a resource owns whole: it removes every grant of this kind that it omits."""

    kind: GrantKind
    subject: SubjectKey
    """The holder; or the policy or group, if the list is of its holders."""
    keeps: frozenset[Place]
    is_certain: bool = True
    """Whether what the list omits surely goes."""


class Dependents(NamedTuple):
    """What in a change has to do with a role that it deletes, perhaps to create it again."""

    stale: Sequence[str] = ()
    """The addresses that go on naming the old role."""
    functions: Sequence[str] = ()
    """The addresses of the functions that run as it, and have environment variables."""
    clusters: Sequence[str] = ()
    """The clusters in which the change manages its access entry."""


@dataclass(slots=True, kw_only=True)
class PlannedResource:
    """What one resource does to grants. A role, user, group or policy has an EXISTENCE grant."""

    address: str
    action: Action
    type: str = ""
    file: str = ""
    line: int | None = None
    before: Grants = field(default_factory=dict)
    after: Grants = field(default_factory=dict)
    observed: Grants = field(default_factory=dict)
    """What it found in place, without managing it. With a SNAPSHOT, that is all a holder has."""
    drifted: set[Place] = field(default_factory=set)
    """What someone else has added to its lists since it was last applied."""
    exclusive: list[Exclusive] = field(default_factory=list)
    sensitive: set[str] = field(default_factory=set)
    """The documents that must not be quoted."""
    unplaced: str | None = None
    """`role`, `user` or `group`, if it grants something to one whose name is not known."""
    dependents: Dependents = field(default_factory=Dependents)

    @property
    def puts(self) -> Grants:
        """The grants that applying it writes."""
        if self.action in (Action.KEEP, Action.UPDATE):
            return {
                place: grant
                for place, grant in self.after.items()
                if self.before.get(place) != grant
            }
        return self.after

    @property
    def removals(self) -> Grants:
        """The grants that applying it removes, though it may put them back."""
        if self.action in (Action.KEEP, Action.UPDATE):
            return {place: grant for place, grant in self.before.items() if place not in self.after}
        return self.before


class Held(NamedTuple):
    """What the ledger knows of one holder."""

    account: str | None
    grants: list[PlannedGrant]
    holders: list[str]
    """For a policy or a group, who has it."""
    is_complete: bool
    named_by: tuple[str, ...] = ()
    """For a role, the holders whose policies or access entries name it."""


Lookup = Callable[[str | None, str, str | None], Held | None]
"""Asks the ledger about a holder, by its account, subject and region."""


def by_place(*grants: PlannedGrant) -> Grants:
    return {grant.place: grant for grant in grants}


def in_region(grants: Grants, region: str | None) -> Grants:
    return by_place(*(grant._replace(region=region) for grant in grants.values()))


def links_of(grants: Iterable[PlannedGrant]) -> Iterator[SubjectKey]:
    return filter(None, (grant.link for grant in grants))


def principal_in(
    grants: Grants, kinds: str | tuple[str, ...] = PRINCIPAL_KINDS
) -> PlannedGrant | None:
    """The role, user or group whose existence is among the grants."""
    made = (grant for grant in grants.values() if grant.kind is GrantKind.EXISTENCE)
    return next((grant for grant in made if grant.subject.startswith(kinds)), None)


def unknown_document(address: str) -> str:
    """Stands for a document that is not known yet. It is no policy, so it evaluates as unknown."""
    return f"unknown in {address}"


def stand_in(address: str) -> str:
    """Stands for a name or an ARN that the resource at this address gets when it is applied."""
    return "${?" + address.replace("/", "_").replace(":", "_") + "}"


def unknown_grant(holder: SubjectKey, address: str) -> PlannedGrant:
    """Stands for whatever the resource may give the holder."""
    document = unknown_document(address)
    return PlannedGrant(holder.account, holder.subject, GrantKind.INLINE, address, document)


def account_id(account: str | None) -> str | None:
    return account if account and account.isdigit() else None
