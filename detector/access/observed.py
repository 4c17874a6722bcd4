"""What IAM itself says that a holder has, and how that differs from the ledger."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from detector.access.grants import GrantChange, GrantKind, policy_subject, tag_changes
from detector.access.holdings import SNAPSHOT
from detector.access.ledger import EXISTENCE, FOREVER, Ledger, LedgerRow
from detector.cloudtrail.call import document_text
from detector.cloudtrail.subjects import SubjectKey
from detector.policy.documents import as_list, same_document
from detector.util.nested import text_at, value_at

_POLICIES = {GrantKind.INLINE, GrantKind.ATTACHMENT}
_KINDS = {
    "role": {*_POLICIES, GrantKind.BOUNDARY, GrantKind.TRUST, GrantKind.TAG},
    "user": {*_POLICIES, GrantKind.BOUNDARY, GrantKind.MEMBERSHIP, GrantKind.TAG},
    "group": _POLICIES,
}


class Observed(NamedTuple):
    subject: str
    arn: str
    grants: tuple[GrantChange, ...]
    unread: frozenset[GrantKind] = frozenset()
    """The kinds of grant that we were not allowed to read."""
    last_used: Any = None

    def named(self, kind: GrantKind) -> dict[str, str | None]:
        """The documents of one kind of grant, by name."""
        return {each.name: each.document for each in self.grants if each.kind is kind}


def in_authorization_details(details: Any) -> Iterator[Observed]:
    """Reads the answer of GetAccountAuthorizationDetails, or a page of it."""
    for kind in ("Role", "User", "Group"):
        for detail in as_list(value_at(details, f"{kind}DetailList")):
            yield principal_in(kind, detail)
    for policy in as_list(value_at(details, "Policies")):
        yield policy_in(policy)


def principal_in(kind: str, detail: Any) -> Observed:
    def put(kind: GrantKind, name: str = "", document: Any = None) -> GrantChange:
        return GrantChange(kind, True, name, document_text(document))

    def listed(key: str) -> list[Any]:
        return as_list(value_at(detail, key))

    grants = [
        put(GrantKind.INLINE, text_at(each, "PolicyName"), value_at(each, "PolicyDocument"))
        for each in listed(f"{kind}PolicyList")
    ]
    grants += [
        put(GrantKind.ATTACHMENT, text_at(e, "PolicyArn"))
        for e in listed("AttachedManagedPolicies")
    ]
    grants += [put(GrantKind.MEMBERSHIP, str(name)) for name in listed("GroupList")]
    if boundary := text_at(detail, "PermissionsBoundary", "PermissionsBoundaryArn"):
        grants.append(put(GrantKind.BOUNDARY, boundary))
    if trust := value_at(detail, "AssumeRolePolicyDocument"):
        grants.append(put(GrantKind.TRUST, "", trust))
    grants += tag_changes(listed("Tags"), puts=True)
    subject = f"{kind.lower()}/{text_at(detail, f'{kind}Name')}"
    last_used = value_at(detail, "RoleLastUsed", "LastUsedDate")
    return Observed(subject, text_at(detail, "Arn"), tuple(grants), last_used=last_used)


def policy_in(detail: Any) -> Observed:
    grants = []
    for version in as_list(value_at(detail, "PolicyVersionList")):
        text = document_text(value_at(version, "Document"))
        grants.append(GrantChange(GrantKind.VERSION, True, text_at(version, "VersionId"), text))
        if value_at(version, "IsDefaultVersion"):
            grants.append(GrantChange(GrantKind.POLICY, True, "", text))
    return Observed(policy_subject(arn := text_at(detail, "Arn")), arn, tuple(grants))


def differences(
    ledger: Ledger, key: SubjectKey, observed: Observed, since: int
) -> tuple[tuple[GrantChange, ...], tuple[GrantChange, ...]]:
    """The puts and the removals that the ledger lacks. The reading began just after `since`."""
    slots = ledger.slots(key, since)
    # IAM's answer may be from before or after an event that came meanwhile.
    recent = [row.grant for _, rows in ledger.changes(key, since + 1, FOREVER) for row in rows]
    recent += [row.grant for row in ledger.slots(key, FOREVER).values() if row.time > since]
    meanwhile, rewritten = {e.slot for e in recent}, {e.slot for e in recent if e.puts}
    if EXISTENCE in meanwhile:
        return (), ()
    found = {each.slot: each for each in observed.grants}
    puts = [
        e for slot, e in found.items() if slot not in rewritten and not _is_same(slots.get(slot), e)
    ]
    path = observed.arn[observed.arn.find("/") : observed.arn.rfind("/") + 1]
    if EXISTENCE in slots and not slots[EXISTENCE].grant.puts:
        puts.append(GrantChange(GrantKind.EXISTENCE, True, path))
    elif not (observed.unread or SNAPSHOT in slots):
        puts.append(GrantChange(GrantKind.SNAPSHOT, True, path))
    kinds = _KINDS.get(key.subject.partition("/")[0], set()) - observed.unread
    gone = (row.grant for slot, row in slots.items() if slot not in found and slot not in meanwhile)
    return tuple(puts), tuple(GrantChange(e.kind, False, e.name) for e in gone if e.kind in kinds)


def _is_same(row: LedgerRow | None, grant: GrantChange) -> bool:
    if row is None or (grant.link and grant.name.lower() != row.grant.name.lower()):
        return False
    if grant.kind is GrantKind.TAG:
        return row.grant == grant
    return same_document(row.grant.document, grant.document)
