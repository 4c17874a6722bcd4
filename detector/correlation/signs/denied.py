"""The sign `denied`: a workload is denied what it has lost."""

from detector.access.denials import DeniedCall
from detector.access.ledger import LedgerRow
from detector.access.losses import AccessLoss
from detector.access.missed import is_allowed, is_lost
from detector.access.remaining import remaining
from detector.correlation.signs import Sign
from detector.rules.schema import RemovalRule


class Denied(Sign[RemovalRule]):
    @classmethod
    def reach(cls, rule: RemovalRule) -> int:
        return 0

    @classmethod
    def denial_reach(cls, rule: RemovalRule) -> int:
        return rule.within

    def may_follow(self, row: LedgerRow, gone_at: int) -> bool:
        return False

    def counts(self, denied: DeniedCall, loss: AccessLoss, age: int) -> bool:
        if denied.denial.by_person or age > self.rule.within:
            return False
        left = remaining(self.holder, loss, denied.event.time)
        return (
            is_lost(left, denied.denial)
            and not is_allowed(self.ledger, denied)
            and not self.subject.is_usual(denied, loss, if_allowed=not left.unknown)
        )
