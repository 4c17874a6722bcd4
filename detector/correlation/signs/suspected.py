"""The weak sign `suspected`: something suggests that a loss was not meant, and nothing shows it.

- The run that removed a standing grant was also refused something else.
- A person is denied what was lost.
- A document that was never seen is removed, and a new denial follows.
- A call that was never seen to work is denied, just after a change that touches it.
"""

from collections.abc import Iterator

from detector.access.attempt_log import AttemptedCall
from detector.access.denials import DeniedCall
from detector.access.ledger import LedgerRow
from detector.access.links import RETRIED_WITHIN, refusals_around
from detector.access.losses import AccessLoss
from detector.access.missed import is_allowed, is_lost
from detector.access.remaining import remaining
from detector.cloudtrail.event import Event
from detector.cloudtrail.tools import TOOLS
from detector.correlation.denial_case import DenialCase
from detector.correlation.evidence import Finding
from detector.correlation.signs import Sign
from detector.rules.schema import RemovalRule


class Suspected(Sign[RemovalRule]):
    is_weak = True

    @classmethod
    def reach(cls, rule: RemovalRule) -> int:
        return max(rule.wait, rule.within + RETRIED_WITHIN)

    @classmethod
    def denial_reach(cls, rule: RemovalRule) -> int:
        return max(rule.person_within, rule.unknown_within)

    def may_follow(self, row: LedgerRow, gone_at: int) -> bool:
        refusals = self._refusals(row.event, row.time + self.rule.within)
        return row.time + self.rule.wait < gone_at and any(refusals)

    def due(self, loss: AccessLoss) -> Iterator[Finding]:
        tool = TOOLS.get(loss.event.tool or "")
        # A controller always has something failing.
        if loss.seen and loss.event.caller and not (loss.with_holder or (tool and tool.reconciles)):
            # A refusal late in the window needs until the second time to be seen to last.
            for delay in {self.rule.wait, self.reach(self.rule)}:
                yield Finding(self.rule.id, loss, loss.time + delay)

    def counts(self, denied: DeniedCall, loss: AccessLoss, age: int) -> bool:
        left, denial = remaining(self.holder, loss, denied.event.time), denied.denial
        if lost := is_lost(left, denial):
            is_due = denial.by_person and age <= self.rule.person_within
        else:
            is_due = left.unknown and age <= self.rule.unknown_within
        return (
            is_due
            and not is_allowed(self.ledger, denied, denied.event.time)
            and not self.subject.is_usual(denied, loss, if_allowed=lost and not left.unknown)
        )

    def blames(self, case: DenialCase) -> bool:
        return case.last_success is None and case.is_unexplained

    def holds(self, finding: Finding, left: AccessLoss) -> bool:
        if finding.denial:  # It shows that the grant was in use, however new.
            return left.takes_access and self.rule.judges(left.kind)
        return self._has_run_failed(finding.loss, finding.time) and super().holds(finding, left)

    def _has_run_failed(self, loss: AccessLoss, time: int) -> bool:
        return any(
            call.event.is_of_run(loss.event)
            and not self.subject.ignores(self.rule, loss, call)
            and not self.ledger.got_through(self.key.account, call, time)
            for call in self._refusals(loss.event, time - RETRIED_WITHIN)
        )

    def _refusals(self, removal: Event, until: int) -> Iterator[AttemptedCall]:
        """The remover's refusals around the removal, up to `until`."""
        start, end = removal.time - self.rule.within, min(removal.time + self.rule.within, until)
        return refusals_around(self.ledger, self.key.account, removal, start, end)
