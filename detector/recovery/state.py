"""The grants of some holders at one moment, whether the ledger or AWS tells of them."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from msgspec import Struct

from detector.access.grants import ADMITTING, GrantChange, GrantKind, slot_of
from detector.access.holdings import BOUNDARY, with_delegation
from detector.cloudtrail.subjects import subject_key
from detector.policy.permissions import Permissions, Statements
from detector.policy.statements import ConditionTest, Statement, statements_of

Slot = tuple[GrantKind | None, str]
TRUST = (GrantKind.TRUST, "")
DEFAULT_VERSION = (GrantKind.POLICY, "")
POLICIES = (GrantKind.INLINE, GrantKind.ATTACHMENT, GrantKind.MEMBERSHIP)
"""The kinds of grant that say what a role, user or group may do."""
SHARED = ("policy/", "group/")
"""The types of subject through which others have access."""
_UNSEEN = "detector:unseen"


class Grant(Struct, frozen=True, omit_defaults=True):
    """What fills one slot. Its kind is None if the ledger does not follow it."""

    kind: GrantKind | None
    name: str = ""
    document: str | None = None

    @property
    def slot(self) -> Slot:
        return slot_of(self.kind, self.name) if self.kind else (None, self.name.lower())

    @property
    def link(self) -> str | None:
        """The policy or group whose access this grant passes on."""
        link = self.kind and self.name and GrantChange(self.kind, True, self.name).link
        return subject_key(link) if link else None


Grants = Mapping[Slot, Grant]
GrantsOf = Callable[[str], Grants]


class Effect(Struct, frozen=True):
    """What one call does to its subject."""

    subject: str
    puts: tuple[Grant, ...] = ()
    removes: tuple[Slot, ...] = ()


@dataclass(frozen=True, slots=True)
class State:
    account: str | None
    holders: Mapping[str, Grants | None]
    """Each holder's grants by its subject key, or None if it is known not to exist."""

    def grants(self, subject: str) -> Grants:
        return self.holders.get(subject_key(subject)) or {}

    def of_kind(self, subject: str, *kinds: GrantKind | None) -> list[Grant]:
        return [grant for grant in self.grants(subject).values() if grant.kind in kinds]

    def lacks(self, subject: str) -> bool:
        """Whether the holder is known not to exist."""
        return self.holders.get(subject_key(subject), {}) is None

    def with_holders(self, holders: Mapping[str, Grants | None]) -> "State":
        return replace(self, holders={**self.holders, **holders})

    def after(self, effect: Effect) -> "State":
        held = self.grants(effect.subject).values()
        kept = (grant for grant in held if grant.slot not in effect.removes)
        grants = {grant.slot: grant for grant in (*kept, *effect.puts)}
        return self.with_holders({subject_key(effect.subject): grants})

    def holders_of(self, *subjects: str) -> list[str]:
        """The subjects, then all who have access through them, as a group's members do."""
        found = list(map(subject_key, subjects))
        for shared in found:
            if shared.startswith(SHARED):
                found += self.linked_to(shared)
        return list(dict.fromkeys(found))

    def linked_to(self, shared: str) -> list[str]:
        """A group's members, or those who have a policy attached or as their boundary."""
        return [
            holder
            for holder, grants in self.holders.items()
            if any(grant.link == shared for grant in (grants or {}).values())
        ]

    def linked_from(self, subjects: Iterable[str]) -> list[str]:
        """The subjects, then the groups and policies through which they have access."""
        found = list(map(subject_key, subjects))
        for holder in found:
            found += filter(None, (grant.link for grant in self.grants(holder).values()))
        return list(dict.fromkeys(found))

    def permissions(self, subject: str) -> Permissions:
        return permissions_of(self.grants, subject)

    def is_limit(self, grant: Grant) -> bool:
        """Whether the grant is a boundary, or a policy or group with a Deny."""
        statements = statements_given(self.grants, grant) if grant.kind not in ADMITTING else ()
        return grant.slot == BOUNDARY or not all(statement.allows for statement in statements)

    def admitted(self, subject: str) -> Permissions:
        return admitted_by(self.grants(subject), self.account)


def by_slot(grants: Iterable[Grant | GrantChange]) -> dict[Slot, Grant]:
    """The grants that bear on access, with a policy's versions. Tags and the like are left out."""
    ignored = (GrantKind.EXISTENCE, GrantKind.SNAPSHOT, GrantKind.TAG, GrantKind.ENTRY_RESET)
    kept = (Grant(row.kind, row.name, row.document) for row in grants if row.kind not in ignored)
    # Once its last statement is removed, a queue has no policy.
    return {grant.slot: grant for grant in kept if statements_of(grant.document or "") != ()}


def permissions_of(grants_of: GrantsOf, subject: str) -> Permissions:
    """What a role, user or group may do."""
    grants = grants_of(subject)
    policies = (grant for grant in grants.values() if grant.kind in POLICIES)
    boundary = grants.get(BOUNDARY)
    return Permissions(
        tuple(s for grant in policies for s in statements_given(grants_of, grant)),
        statements_given(grants_of, boundary) if boundary else None,
    )


def admitted_by(grants: Grants, account: str | None) -> Permissions:
    """Whom a role or a resource admits."""
    policies = (grant for grant in grants.values() if grant.kind in ADMITTING)
    statements = (s for grant in policies for s in _statements(grant.document, grant.name))
    return Permissions(tuple(part for s in statements for part in with_delegation(s, account)))


def statements_given(grants_of: GrantsOf, grant: Grant) -> Statements:
    """The statements that come with a grant: its own, or those of the policy or group it links."""
    documents = documents_given(grants_of, grant)
    return tuple(statement for name, text in documents for statement in _statements(text, name))


def documents_given(grants_of: GrantsOf, grant: Grant) -> Iterator[tuple[str, str | None]]:
    """The documents that come with a grant, each after a name that tells unseen ones apart."""
    if grant.link is None:
        yield grant.name.lower(), grant.document
    elif grant.kind is GrantKind.MEMBERSHIP:
        for held in grants_of(grant.link).values():
            for name, text in documents_given(grants_of, held):
                yield f"{grant.link} {name}", text
    else:
        default = (policy := grants_of(grant.link)).get(DEFAULT_VERSION, Grant(None))
        yield f"{grant.link} {default.name}", default.document or version_in(policy, default.name)


def version_in(policy: Grants, name: str | None) -> str | None:
    """The document of a managed policy's version, if that is known."""
    return policy.get((GrantKind.VERSION, (name or "").lower()), Grant(None)).document


def is_unseen(statement: Statement) -> bool:
    """Whether the statement stands for a document that was never seen."""
    return any(test.key == _UNSEEN for test in statement.conditions)


def _statements(document: str | None, name: str) -> Statements:
    """A document's statements. An unseen one may allow anything that only its like covers."""
    if (known := statements_of(document or "")) is not None:
        return known
    return (Statement(conditions=(ConditionTest("Bool", _UNSEEN, (document or name,)),)),)
