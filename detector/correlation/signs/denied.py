"""The sign `denied`: a workload is denied what it has lost.

A loss whose document was never seen counts too, as does one of any age, if the call worked until
then.
"""

from detector.access.denials import DeniedCall
from detector.access.losses import AccessLoss
from detector.access.missed import is_allowed, is_lost
from detector.access.remaining import remaining
from detector.correlation.signs import Sign
from detector.rules.schema import RemovalRule


class Denied(Sign[RemovalRule]):
    def is_in_reach(self, denied: DeniedCall, loss: AccessLoss, age: int) -> bool:
        return age <= self.rule.within or self.subject.case_of(denied).worked_before(loss)

    def counts(self, denied: DeniedCall, loss: AccessLoss, age: int) -> bool:
        if denied.denial.by_person:
            return False
        left = remaining(self.holder, loss, denied.event.time)
        has_worked = self.subject.case_of(denied).worked_before
        if not (is_lost(left, denied.denial) or (left.unknown and has_worked(loss))):
            return False
        if is_allowed(self.ledger, denied, denied.event.time):
            return False
        # A stray denial before the loss makes none usual, if the call has worked since.
        is_usual = self.subject.is_usual(denied, loss, if_allowed=not left.unknown)
        return not is_usual or has_worked(loss)
