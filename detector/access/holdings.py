"""The grants that a holder has at one second, through its attachments and groups too."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, cast

from msgspec.structs import replace

from detector.access.grants import ADMITTING, BOOKKEEPING, GrantChange, GrantKind, Slot, slot_of
from detector.access.ledger import EXISTENCE, Ledger, LedgerRow
from detector.cloudtrail.subjects import SubjectKey, resource_name
from detector.policy.evaluation import Decision, NamedPolicy, Request, evaluate
from detector.policy.permissions import Permissions, Statements
from detector.policy.statements import ConditionTest, Statement, statements_of

BOUNDARY: Slot = (GrantKind.BOUNDARY, "")
SNAPSHOT: Slot = (GrantKind.SNAPSHOT, "")
_DEFAULT_VERSION: Slot = (GrantKind.POLICY, "")
IF_OWN_POLICY_ALLOWS = ConditionTest(operator="Bool", key="detector:delegated", values=("true",))


class Grant(NamedTuple):
    row: LedgerRow
    policies: tuple[NamedPolicy, ...]
    """The grant's policy, or for a membership all of the group's."""
    account: str | None

    @property
    def statements(self) -> Statements:
        found = (s for policy in self.policies for s in statements_of(policy.document or "") or ())
        if self.row.grant.kind in ADMITTING:
            found = (part for whole in found for part in with_delegation(whole, self.account))
        return tuple(found)

    @property
    def is_opaque(self) -> bool:
        return any(statements_of(policy.document or "") is None for policy in self.policies)

    @property
    def document(self) -> str | None:
        return None if self.row.grant.kind is GrantKind.MEMBERSHIP else self.policies[0].document


@dataclass(frozen=True)
class Holdings:
    grants: dict[Slot, Grant]
    is_complete: bool
    """The holder was seen created or in an IAM snapshot, so it has no other grants."""

    def permissions(self, *, admitting: bool = False) -> Permissions:
        """Whom the holder is known to admit, or else what the holder is known to be allowed."""
        return self._admitted if admitting else self._allowed

    def decide(self, request: Request, *, admitting: bool) -> Decision:
        grants = self._of_side(admitting)
        policies = [policy for grant in grants for policy in grant.policies]
        if not (self.is_complete or (admitting and grants)):
            policies.append(NamedPolicy("grants that were never seen", None))
        boundary = None if admitting else self.grants.get(BOUNDARY)
        return evaluate(request, policies, boundary.policies[0] if boundary else None)

    @cached_property
    def _admitted(self) -> Permissions:
        return Permissions(tuple(s for grant in self._of_side(True) for s in grant.statements))

    @cached_property
    def _allowed(self) -> Permissions:
        statements = tuple(s for grant in self._of_side(False) for s in grant.statements)
        boundary = self.grants.get(BOUNDARY)
        return Permissions(
            statements, boundary.statements if boundary and not boundary.is_opaque else None
        )

    def _of_side(self, admitting: bool) -> list[Grant]:
        return [
            grant
            for slot, grant in sorted(self.grants.items())
            if slot != BOUNDARY and (slot[0] in ADMITTING) == admitting
        ]


def holdings_at(ledger: Ledger, key: SubjectKey, time: int) -> Holdings:
    if (known := ledger.remembered.get(key)) is None or known[0] != time:
        known = ledger.remembered[key] = time, _read_holdings(ledger, key, time)
    return cast(Holdings, known[1])


def _read_holdings(ledger: Ledger, key: SubjectKey, time: int) -> Holdings:
    slots = ledger.slots(key, time)
    grants = {
        slot: Grant(row, _policies(ledger, key, row, slots, time), key.account)
        for slot, row in slots.items()
        if slot[0] not in BOOKKEEPING
    }
    was_created = EXISTENCE in slots and slots[EXISTENCE].is_creation
    return Holdings(grants, was_created or SNAPSHOT in slots)


def link_of(key: SubjectKey, grant: GrantChange) -> SubjectKey | None:
    """The policy or group that the grant links its holder to."""
    link = grant.link
    return SubjectKey.of(key.account, link) if link else None


def policy_document(ledger: Ledger, key: SubjectKey, time: int) -> str | None:
    """The default version of a managed policy."""
    return _default_version(ledger.slots(key, time))


def _policies(
    ledger: Ledger, key: SubjectKey, row: LedgerRow, slots: dict[Slot, LedgerRow], time: int
) -> tuple[NamedPolicy, ...]:
    grant = row.grant
    link = link_of(key, grant)
    if link is None:
        document = _default_version(slots) if grant.kind is GrantKind.POLICY else grant.document
        return (NamedPolicy(grant_name(row.subject, grant), document),)
    if grant.kind is not GrantKind.MEMBERSHIP:
        return (NamedPolicy(grant.name, policy_document(ledger, link, time)),)
    group = holdings_at(ledger, link, time)
    policies = [policy for _, held in sorted(group.grants.items()) for policy in held.policies]
    unseen = [] if group.is_complete else [NamedPolicy("other policies", None)]
    return tuple(
        NamedPolicy(f"{policy.name} of group {grant.name}", policy.document)
        for policy in (*policies, *unseen)
    )


def grant_name(subject: str, grant: GrantChange) -> str:
    """The name under which incidents list a grant."""
    match grant.kind:
        case GrantKind.TRUST:
            return "trust policy"
        case GrantKind.BOUNDARY:
            return "permissions boundary"
        case GrantKind.POLICY:
            return resource_name(subject)
    return grant.name or resource_name(subject)


def _default_version(slots: dict[Slot, LedgerRow]) -> str | None:
    if (default := slots.get(_DEFAULT_VERSION)) is None:
        return None
    version = slots.get(slot_of(GrantKind.VERSION, default.grant.name))
    return default.grant.document or (version.grant.document if version else None)


def with_delegation(statement: Statement, account: str | None) -> Iterator[Statement]:
    """The statement, with a condition on the part that names the resource's own account.

    That part admits only principals whose own policies allow the call, so it does not make up
    for a statement that named one of them.
    """
    own, named = f"{account}/*", statement.principals
    if not statement.allows or named.negated or own not in named.values:
        yield statement
        return
    conditions = (*statement.conditions, IF_OWN_POLICY_ALLOWS)
    yield replace(statement, principals=replace(named, values=(own,)), conditions=conditions)
    if others := tuple(principal for principal in named.values if principal != own):
        yield replace(statement, principals=replace(named, values=others))
