"""A holder's grants as IAM itself lists them, and how they differ from the ledger."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from detector.access.grants import GrantChange, GrantKind, policy_subject, tag_changes
from detector.access.holdings import SNAPSHOT
from detector.access.ledger import EXISTENCE, FOREVER, Ledger, LedgerRow
from detector.cloudtrail.call import document_text
from detector.cloudtrail.subjects import PRINCIPAL_KINDS, SubjectKey
from detector.policy.documents import as_list, same_document
from detector.util.nested import text_at, value_at


class Observed(NamedTuple):
    subject: str
    arn: str
    grants: tuple[GrantChange, ...]
    unread: frozenset[GrantKind] = frozenset()
    """The kinds of grant that the credentials may not read."""
    last_used: Any = None

    def named(self, kind: GrantKind) -> dict[str, str | None]:
        """The documents of one kind of grant, by name."""
        return {grant.name: grant.document for grant in self.grants if grant.kind is kind}


def in_authorization_details(details: Any) -> Iterator[Observed]:
    """Reads the answer of GetAccountAuthorizationDetails, or a page of it."""
    for kind in ("Role", "User", "Group"):
        yield from (principal_in(kind, detail) for detail in _list(details, f"{kind}DetailList"))
    yield from map(policy_in, _list(details, "Policies"))


def principal_in(kind: str, detail: Any) -> Observed:
    """A `Role`, `User` or `Group`, from its entry in the authorization details."""
    grants = [
        _put(GrantKind.INLINE, text_at(policy, "PolicyName"), value_at(policy, "PolicyDocument"))
        for policy in _list(detail, f"{kind}PolicyList")
    ]
    attached, groups = _list(detail, "AttachedManagedPolicies"), _list(detail, "GroupList")
    grants += [_put(GrantKind.ATTACHMENT, text_at(policy, "PolicyArn")) for policy in attached]
    grants += [_put(GrantKind.MEMBERSHIP, str(name)) for name in groups]
    if boundary := text_at(detail, "PermissionsBoundary", "PermissionsBoundaryArn"):
        grants.append(_put(GrantKind.BOUNDARY, boundary))
    if trust := value_at(detail, "AssumeRolePolicyDocument"):
        grants.append(_put(GrantKind.TRUST, "", trust))
    grants += tag_changes(_list(detail, "Tags"), puts=True)
    subject = f"{kind.lower()}/{text_at(detail, f'{kind}Name')}"
    last_used = value_at(detail, "RoleLastUsed", "LastUsedDate")
    return Observed(subject, text_at(detail, "Arn"), tuple(grants), last_used=last_used)


def policy_in(detail: Any) -> Observed:
    grants = []
    for version in _list(detail, "PolicyVersionList"):
        document = value_at(version, "Document")
        grants.append(_put(GrantKind.VERSION, text_at(version, "VersionId"), document))
        if value_at(version, "IsDefaultVersion"):
            grants.append(_put(GrantKind.POLICY, "", document))
    return Observed(policy_subject(arn := text_at(detail, "Arn")), arn, tuple(grants))


def _put(kind: GrantKind, name: str, document: Any = None) -> GrantChange:
    return GrantChange(kind, True, name, document_text(document))


def _list(answer: Any, key: str) -> list[Any]:
    return as_list(value_at(answer, key))


def differences(
    ledger: Ledger, key: SubjectKey, observed: Observed, since: int
) -> tuple[tuple[GrantChange, ...], tuple[GrantChange, ...]]:
    """The puts and the removals that the ledger lacks. The reading began just after `since`."""
    slots = ledger.slots(key, since)
    # IAM's answer may be from before or after an event that came meanwhile.
    recent = [row.grant for row in ledger.rows(key, since + 1, FOREVER)]
    recent += [row.grant for row in ledger.slots(key, FOREVER).values() if row.time > since]
    meanwhile = {grant.slot for grant in recent}
    if EXISTENCE in meanwhile:
        return (), ()
    found = {grant.slot: grant for grant in observed.grants}
    rewritten = {grant.slot for grant in recent if grant.puts}
    puts = [grant for slot, grant in found.items() if slot not in rewritten]
    puts = [grant for grant in puts if not _is_same(slots.get(grant.slot), grant)]
    path = observed.arn[observed.arn.find("/") : observed.arn.rfind("/") + 1]
    if EXISTENCE in slots and not slots[EXISTENCE].grant.puts:
        puts.append(_put(GrantKind.EXISTENCE, path))
    elif not (observed.unread or SNAPSHOT in slots):
        puts.append(_put(GrantKind.SNAPSHOT, path))
    # IAM lists all of a principal's grants, but not every version or tag of a policy.
    listed = slots if key.subject.startswith(PRINCIPAL_KINDS) else {}
    kept = {*found, *meanwhile, EXISTENCE, SNAPSHOT}
    gone = (slots[at].grant for at in listed if at not in kept and at[0] not in observed.unread)
    return tuple(puts), tuple(GrantChange(grant.kind, False, grant.name) for grant in gone)


def _is_same(row: LedgerRow | None, grant: GrantChange) -> bool:
    if row is None or (grant.link and grant.name.lower() != row.grant.name.lower()):
        return False
    if grant.kind is GrantKind.TAG:
        return row.grant == grant
    return same_document(row.grant.document, grant.document)
