"""A holder of grants, bound to the ledger that answers for it."""

from collections.abc import Iterator
from typing import NamedTuple

from detector.access.grants import Slot
from detector.access.holdings import Holdings, holdings_at
from detector.access.ledger import EXISTENCE, Ledger, LedgerRow
from detector.cloudtrail.subjects import SubjectKey


class Holder(NamedTuple):
    """A role, user, group, policy or resource, such as `role/api` in one account."""

    ledger: Ledger
    key: SubjectKey
    successor_within: int = 0
    """How soon after a role's deletion a similar one must be created to be its successor."""

    def is_a(self, *types: str) -> bool:
        return self.key.subject.partition("/")[0] in types

    def other(self, subject: str) -> "Holder":
        """Another holder in the same account and region."""
        key = SubjectKey.of(self.key.account, subject, self.key.region)
        return Holder(self.ledger, key, self.successor_within)

    def slots(self, time: int) -> dict[Slot, LedgerRow]:
        return self.ledger.slots(self.key, time)

    def existence(self, time: int) -> LedgerRow | None:
        """The holder's last creation or deletion by `time`, if one was seen."""
        return self.slots(time).get(EXISTENCE)

    def holdings(self, time: int) -> Holdings:
        return holdings_at(self.ledger, self.key, time)

    def rows(self, start: int, end: int) -> Iterator[LedgerRow]:
        return self.ledger.rows(self.key, start, end)

    def holders(self, start: int, end: int) -> list[LedgerRow]:
        """The attachments of a policy, or the memberships of a group, in the period."""
        return self.ledger.holders(self.key, start, end)
