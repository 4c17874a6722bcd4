"""The sign `denied`: a workload is denied what it has lost."""

from detector.access.denials import DeniedCall
from detector.access.losses import AccessLoss
from detector.access.missed import is_allowed, is_lost
from detector.access.remaining import remaining
from detector.correlation.signs import Sign
from detector.rules.schema import RemovalRule


class Denied(Sign[RemovalRule]):
    def counts(self, denied: DeniedCall, loss: AccessLoss, age: int) -> bool:
        if denied.denial.by_person:
            return False
        left = remaining(self.holder, loss, denied.event.time)
        return (
            is_lost(left, denied.denial)
            and not is_allowed(self.ledger, denied)
            and not self.subject.is_usual(denied, loss, if_allowed=not left.unknown)
        )
