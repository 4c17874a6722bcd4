"""The sign of the shape `replace`: the write that should have made up for a loss was refused.

For example, `DeleteRolePolicy app` succeeds, and `PutRolePolicy app` fails as malformed.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from detector.access.attempt_log import AttemptedCall
from detector.access.grants import GrantKind, action_for
from detector.access.ledger import LedgerRow
from detector.access.links import (
    is_counterpart,
    is_same_slot,
    is_vetoed,
    linked_at,
    linked_refusals,
    was_failing_before,
)
from detector.access.losses import SNAPSHOT_ACTION, AccessLoss
from detector.access.remaining import is_back, remaining
from detector.access.successors import fate_of
from detector.cloudtrail.subjects import PRINCIPAL_KINDS
from detector.correlation.evidence import Finding
from detector.correlation.signs import Sign
from detector.rules.schema import NARROWED, ReplaceRule


class Refused(Sign[ReplaceRule]):
    @classmethod
    def reach(cls, rule: ReplaceRule) -> int:
        return max(rule.within, rule.same_caller_within, rule.linked_within, rule.successor_within)

    def may_follow(self, row: LedgerRow, gone_at: int) -> bool:
        rule, kind = self.rule, row.grant.kind
        is_gone = max(gone_at, self.subject.refused_at) <= row.time
        if is_gone or not (kind is GrantKind.EXISTENCE or self._may_judge(kind)):
            return False
        start, end = row.time - rule.linked_within, min(row.time + rule.linked_within, gone_at)
        refused = self.ledger.refused_grants(self.key.account, row.event.caller, start, end)
        return self.subject.refused_at >= start or any(refused)

    def judges(self, loss: AccessLoss) -> bool:
        is_no_removal = loss.event.action == SNAPSHOT_ACTION or loss.kind is GrantKind.NAMED_BY
        if is_no_removal or loss.new_denies or not self._may_judge(loss.kind):
            return False
        if loss.via:  # The holder lost it through its policy, and was then refused a grant.
            is_attached = loss.via.startswith("policy/") and loss.kind is not GrantKind.MEMBERSHIP
            return is_attached and loss.takes_access and not loss.added
        return not loss.added or super().judges(loss)

    def due(self, loss: AccessLoss) -> Iterator[Finding]:
        if self.holder.is_a("policy", "group") and not loss.carried_from:
            loss = remaining(self.holder, loss, loss.time)  # With its holders.
        direct = {call.event.id: call for call in self._counterparts(loss)}
        # Only its own counterpart can show that a loss of no known access was a mistake.
        is_plain = loss.takes_access and not (loss.deletes_policy or loss.carried_from)
        linked = {call.event.id: call for call in self._linked(loss)} if is_plain else {}
        for call in (linked | direct).values():
            time = linked_at(self.holder, loss, call)
            if self.subject.ignores(self.rule, loss, call):
                continue
            if not self.ledger.got_through(self.key.account, call, time):
                is_direct = call.event.id in direct
                blamed = self._on_new_holder(loss, call) if is_direct else loss
                yield Finding(self.rule.id, blamed, time, refusal=call, is_direct=is_direct)

    def holds(self, finding: Finding, left: AccessLoss) -> bool:
        assert finding.refusal is not None
        if not self.rule.judges(NARROWED if left.narrowed else left.kind):
            return False
        is_gone = self._is_removed(finding) if finding.is_direct else left.takes_access
        return is_gone and not is_vetoed(self.holder, left, finding.refusal)

    def _may_judge(self, kind: GrantKind) -> bool:
        return self.rule.judges(kind) or self.rule.judges(NARROWED)

    def _counterparts(self, loss: AccessLoss) -> Iterator[AttemptedCall]:
        """The refusals of the removed kind of grant on this holder, in the rule's windows."""
        removal, rule = loss.counts_from, self.rule
        end = removal.time + max(rule.within, rule.same_caller_within)
        for call in self.ledger.aimed_at(self.key, removal.time, end):
            age, is_own = call.event.time - removal.time, call.event.caller == removal.caller
            is_soon = is_own and age <= rule.same_caller_within and not call.attempt.is_drill
            is_named = age <= rule.within and is_same_slot(self.holder, loss, call)
            if (is_soon or is_named) and is_counterpart(self.holder, loss, call):
                yield call

    def _linked(self, loss: AccessLoss) -> Iterator[AttemptedCall]:
        """The remover's other refusals, before the loss or after, that were to replace it."""
        start, end = loss.time - self.rule.linked_within, loss.time + self.rule.linked_within
        for call in linked_refusals(self.holder, loss, start, end):
            is_retry = is_counterpart(self.holder, loss, call) and call.event.time >= loss.time
            if is_retry and is_same_slot(self.holder, loss, call):
                continue  # `within` alone decides that one.
            is_aimed = not loss.via or call.holder_key(self.key.account) == self.key
            if is_aimed and not was_failing_before(self.holder, loss, call, start - 1):
                yield call

    def _on_new_holder(self, loss: AccessLoss, call: AttemptedCall) -> AccessLoss:
        """The loss, as that of a holder that was torn down and is there again for the refusal."""
        time, latest = call.event.time, self.holder.existence(call.event.time)
        if latest is None or latest.time < loss.time or latest.event.id == loss.event.id:
            return loss
        # A resource's creation is not in the ledger, but a put that finds none is no refusal.
        is_put = call.event.action == action_for(self.key.subject, loss.kind, puts=True)
        is_shown = (
            is_put and time > latest.time and not self.key.subject.startswith(PRINCIPAL_KINDS)
        )
        is_there = latest.is_creation or is_shown
        is_new = is_there and fate_of(self.holder, loss.time, time).is_torn_down
        return replace(loss, there_from=latest.time + 1) if is_new else loss

    def _is_removed(self, finding: Finding) -> bool:
        """Whether the grant is still gone from a holder that is still there."""
        loss, time = finding.loss, finding.time
        if is_back(self.holder, loss, time):
            return False
        if loss.deletes_policy:
            return True
        heir = fate_of(self.holder, loss.followed_from, time).heir
        latest = heir and heir.existence(time)
        since = max(loss.counts_from.time, loss.there_from)
        return heir is not None and not (latest and latest.is_deletion and latest.time >= since)
