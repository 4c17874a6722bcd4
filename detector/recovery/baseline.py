"""What the holders concerned had just before a loss: the most that a way back may give them."""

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


class Known(Struct, frozen=True, omit_defaults=True):
    """What the ledger knows of one holder just before the loss."""

    grants: tuple[Grant, ...] = ()
    added: tuple[Grant, ...] = ()
    """The grants that came later, without their documents."""
    is_complete: bool = False
    """The holder had nothing else. For a policy or a group, it had no other holders either."""
    succeeds: str | None = None
    """The deleted role whose place this one takes. A role that is created again names itself."""


class Baseline(Struct, frozen=True):
    """The grants just before a loss. Those never seen are filled in from a later state."""

    holders: dict[str, Known]

    def permissions(self, subject: str, now: State) -> Permissions:
        """What the holder could do. A successor could do what its predecessor could."""
        known = self.holders.get(subject_key(subject), Known())
        if known.succeeds and self.why_no_successor(subject, now):
            return Permissions()
        return permissions_of(lambda each: self._grants(each, now), known.succeeds or subject)

    def knows_all_of(self, subject: str) -> bool:
        return self.holders.get(subject_key(subject), Known()).is_complete

    def admitted(self, subject: str, now: State) -> Permissions:
        return admitted_by(self._grants(subject, now), now.account)

    def why_no_successor(self, subject: str, now: State) -> str | None:
        """Why a role that stands in for a deleted one does not count as that role, if so."""
        predecessor = self.holders.get(subject_key(subject), Known()).succeeds
        if predecessor is None:
            return None
        old, new = by_slot(self.holders[predecessor].grants), now.grants(subject)
        boundary = old.get(BOUNDARY)
        if TRUST not in old and predecessor != subject_key(subject):
            return "may not be the deleted role's successor, whose trust policy was never seen"
        if TRUST in old and gains(now.admitted(subject), [admitted_by(old, now.account)]):
            return "trusts someone that the deleted role did not"
        if boundary and boundary.link != new.get(BOUNDARY, Grant(None)).link:
            return f"lacks the deleted role's boundary, {subject_name(boundary.name)}"
        return None

    def differences(self, subject: str, now: State) -> list[Grant]:
        """The holder's grants that have come, gone or changed since."""
        had, has = self._grants(subject, now), now.grants(subject)
        return [
            grant
            for slot, grant in {**had, **has}.items()
            if grant.kind is not GrantKind.VERSION and not _is_same(had.get(slot), has.get(slot))
        ]

    def _grants(self, subject: str, now: State) -> Grants:
        known = self.holders.get(subject_key(subject), Known())
        added = by_slot(known.added)
        unseen = {
            slot: grant
            for slot, grant in now.grants(subject).items()
            if not (known.is_complete or slot in added or self._has_no_other_holders(grant))
        }
        return unseen | by_slot(known.grants)

    def _has_no_other_holders(self, grant: Grant) -> bool:
        """Whether the ledger would have seen this attachment or membership, had it been there."""
        return grant.slot != BOUNDARY and self.holders.get(grant.link or "", Known()).is_complete


def _is_same(one: Grant | None, other: Grant | None) -> bool:
    if one is None or other is None:
        return False
    return one.link == other.link and is_equivalent(one.document or other.document, other.document)
