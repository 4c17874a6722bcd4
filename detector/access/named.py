"""Which policies name a role.

AWS saves a role that a policy names as that role's unique id. So a role that is deleted and created
again is a new principal, which a trust policy, resource policy or access entry saved before then no
longer admits. Each such grant leaves a note, by which the role's recreation finds it.
"""

import re
from collections.abc import Iterator

from detector.access.cluster_access import principal_of
from detector.access.grants import ADMITTING, GrantChange, GrantKind, reset_slot
from detector.access.ledger import Ledger, LedgerRow
from detector.cloudtrail.subjects import SubjectKey
from detector.policy.statements import principal_pattern, statements_of

_MOST_NAMED = 50
_ROLE_ID = re.compile(r'"AROA[A-Z0-9]{12,}"')


def notes_on_roles(key: SubjectKey, grant: GrantChange) -> Iterator[tuple[SubjectKey, GrantChange]]:
    """The note for each role that the holder's grant names."""
    for role in roles_named(grant):
        yield _notes_key(role), GrantChange(GrantKind.NAMED_BY, True, str(key), str(key))


def holders_naming(ledger: Ledger, role: SubjectKey, time: int) -> list[SubjectKey]:
    """The holders whose grants have named the role, at any time before this one."""
    notes = {row.grant.name for row in ledger.rows(_notes_key(role), 0, time - 1)}
    return list(map(SubjectKey.parse, sorted(notes)))


def names_old_role(
    ledger: Ledger, holder: SubjectKey, role: SubjectKey, created_at: int, time: int
) -> bool:
    """Whether a grant of the holder names the role, and was last saved before its creation."""
    slots = ledger.slots(holder, time)
    for slot, row in slots.items():
        if naming := _last_naming(ledger, holder, row, role):
            # An access entry is bound to its role when it is created, and no update changes that.
            bound = slots.get(reset) if (reset := reset_slot(slot)) else naming
            if bound is None or bound.time < created_at:
                return True
    return False


def _last_naming(
    ledger: Ledger, holder: SubjectKey, row: LedgerRow | None, role: SubjectKey
) -> LedgerRow | None:
    """The row that names the role: this one, or the one before IAM showed a bare id in its place.

    Once the role is deleted, an IAM snapshot reads its id where the policy had its ARN.
    """
    while row and role not in roles_named(row.grant):
        if row.grant.kind not in ADMITTING or not _ROLE_ID.search(row.grant.document or ""):
            return None
        row = ledger.slots_once(holder, row.time - 1).get(row.grant.slot)
    return row


def _notes_key(role: SubjectKey) -> SubjectKey:
    return role._replace(subject=f"naming/{role.subject}")


def roles_named(grant: GrantChange) -> list[SubjectKey]:
    """The roles that a trust policy, resource policy or access entry admits by name."""
    if grant.kind not in ADMITTING or not grant.puts:
        return []
    allows = (
        statement for statement in statements_of(grant.document or "") or () if statement.allows
    )
    named = [principal for allow in allows for principal in allow.principals.sides()[0]]
    own = principal_pattern(principal_of(grant.name))
    parts = (principal.partition("/") for principal in [own, *named])
    roles = (SubjectKey.of(account, role) for account, _, role in parts if role.startswith("role/"))
    return list(dict.fromkeys(role for role in roles if "*" not in role.subject))[:_MOST_NAMED]
