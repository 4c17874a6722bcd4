"""What the holders concerned had just before a loss: the most that a way back may give them."""

import re

from msgspec import Struct

from detector.access.grants import GrantKind
from detector.access.holdings import BOUNDARY
from detector.cloudtrail.subjects import subject_key, subject_name
from detector.policy.gains import gains
from detector.policy.permissions import Permissions
from detector.recovery.documents import is_equivalent
from detector.recovery.state import (
    TRUST,
    Grant,
    Grants,
    State,
    admitted_by,
    by_slot,
    permissions_of,
)

# IAM shows a deleted role or user that a policy named by its id, which admits nobody.
_DELETED_PRINCIPAL = re.compile(r"A(?:ROA|IDA)[A-Z0-9]+")


class Known(Struct, frozen=True, omit_defaults=True):
    """What the ledger knows of one holder just before the loss."""

    grants: tuple[Grant, ...] = ()
    added: tuple[Grant, ...] = ()
    """The grants that came later, without their documents."""
    is_complete: bool = False
    """The holder had nothing else. For a policy or a group, it had no other holders either."""
    succeeds: str | None = None
    """The deleted role whose place this one takes. A role that is created again names itself."""
    trust_left: str | None = None
    """The trust policy that the run itself gave the role, with the loss or after it."""


class Baseline(Struct, frozen=True):
    """The grants just before a loss. Those never seen are filled in from a later state."""

    holders: dict[str, Known]

    def permissions(self, subject: str, now: State) -> Permissions:
        """What the holder could do. A role that is no longer the same could do nothing."""
        return Permissions() if self.why_another_role(subject, now) else self._had(subject, now)

    def admitted(self, subject: str, now: State) -> Permissions:
        return admitted_by(self._grants(subject, now), now.account)

    def knows_all_of(self, subject: str) -> bool:
        return self._known(subject).is_complete

    def why_another_role(self, subject: str, now: State) -> str | None:
        """A sentence on why the role does not count as the one that had the access, or None.

        Whoever may assume a role gets what it gets. So one that trusts someone new is another role,
        whether it was edited, or deleted and created again with or without events.
        """
        known, grants = self._known(subject), now.grants(subject)
        if known.succeeds:
            old = by_slot(self.holders[known.succeeds].grants)
            if TRUST not in old and known.succeeds != subject_key(subject):
                return (
                    f"The new {subject} may not be the deleted role's successor, whose trust "
                    "policy was never seen."
                )
            return why_no_successor(subject, old, now)
        trusts = [grant.document for grant in known.grants if grant.kind is GrantKind.TRUST]
        if any(trusts) and _trusts_others(grants, [*trusts, known.trust_left], now.account):
            return f"{subject} now trusts someone that it did not before the loss."
        return None

    def trusts_newcomer(self, subject: str, now: State) -> bool:
        """Whether the role is known to trust someone new, even if the run itself made it so."""
        old = by_slot(self._known(subject).grants).get(TRUST, Grant(None)).document
        return bool(old) and _trusts_others(now.grants(subject), [old], now.account)

    def has_gained(self, subject: str, now: State) -> bool:
        """Whether the holder can do something that it could not before the loss."""
        return bool(gains(now.permissions(subject), [self._had(subject, now)]))

    def differences(self, subject: str, now: State) -> list[Grant]:
        """The holder's grants that have come, gone or changed since."""
        had, has = self._grants(subject, now), now.grants(subject)
        return [
            grant
            for slot, grant in {**had, **has}.items()
            if grant.kind is not GrantKind.VERSION and not _is_same(had.get(slot), has.get(slot))
        ]

    def _known(self, subject: str) -> Known:
        return self.holders.get(subject_key(subject), Known())

    def _had(self, subject: str, now: State) -> Permissions:
        """What the holder could do, or for a successor, what its predecessor could."""
        holder = self._known(subject).succeeds or subject
        return permissions_of(lambda linked: self._grants(linked, now), holder)

    def _grants(self, subject: str, now: State) -> Grants:
        known = self._known(subject)
        added = by_slot(known.added)
        unseen = {
            slot: grant
            for slot, grant in now.grants(subject).items()
            if not (known.is_complete or slot in added or self._has_no_other_holders(grant))
        }
        return unseen | by_slot(known.grants)

    def _has_no_other_holders(self, grant: Grant) -> bool:
        """Whether the ledger would have seen this attachment or membership, had it been there."""
        return grant.slot != BOUNDARY and self.knows_all_of(grant.link or "")


def why_no_successor(role: str, old: Grants, now: State) -> str | None:
    """A sentence on why a role does not count as a deleted one with the `old` grants, or None."""
    new, boundary = now.grants(role), old.get(BOUNDARY)
    if TRUST in old and _trusts_others(new, [old[TRUST].document], now.account):
        return f"The new {role} trusts someone that the deleted role did not."
    if boundary and boundary.link != new.get(BOUNDARY, Grant(None)).link:
        return f"The new {role} lacks the deleted role's boundary, {subject_name(boundary.name)}."
    return None


def _trusts_others(role: Grants, documents: list[str | None], account: str | None) -> bool:
    """Whether the role admits anyone whom none of these trust policies does."""
    earlier = [admitted_by({TRUST: Grant(*TRUST, text)}, account) for text in documents if text]
    return any(
        request.principals.negated
        or not all(map(_DELETED_PRINCIPAL.fullmatch, request.principals.values))
        for request in gains(admitted_by(role, account), earlier)
    )


def _is_same(old: Grant | None, new: Grant | None) -> bool:
    if old is None or new is None:
        return False
    return old.link == new.link and is_equivalent(old.document or new.document, new.document)
