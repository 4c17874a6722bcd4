"""The weak sign `in_use`: a change takes what a workload uses, and nothing has been denied yet.

Many denials never reach a trail, and a nightly job is denied only at night. So this warns when a
call in use has lost what it needs, or when a policy still names a role that has been recreated.
"""

from collections.abc import Iterator
from itertools import islice

from msgspec.structs import replace

from detector.access.denials import DeniedCall
from detector.access.grants import GrantKind
from detector.access.holder import Holder
from detector.access.last_accessed import allows_service
from detector.access.ledger import LedgerRow
from detector.access.losses import AccessLoss
from detector.access.missed import is_allowed, is_lost
from detector.access.successors import fate_of
from detector.cloudtrail.event import Event
from detector.cloudtrail.subjects import SubjectKey, subject_of_arn
from detector.correlation.evidence import Finding
from detector.correlation.incident import MOST_CALLS, MissedCall
from detector.correlation.signs import Sign
from detector.rules.schema import RemovalRule
from detector.usage.calls import IN_USE_WITHIN, Use, resource_holder
from detector.usage.history import CallHistory
from detector.usage.minutes import start_of_minute
from detector.util.durations import DAY, HOUR, MINUTE

_MOST_HOLDERS, _MOST_NEW_ROLES = 200, 20
# These admit no one unless they say so, whatever the caller's own policies allow.
_MUST_ADMIT = (GrantKind.TRUST, GrantKind.KEY_POLICY, GrantKind.PROVIDER)


class InUse(Sign[RemovalRule]):
    is_weak = True

    @classmethod
    def reach(cls, rule: RemovalRule) -> int:
        return rule.wait

    def may_follow(self, row: LedgerRow, gone_at: int) -> bool:
        if row.is_creation or (self.holder.is_a("policy", "group") and row.time < gone_at):
            return True
        calls = self.ledger.usage(self.key, None, row.time - IN_USE_WITHIN, row.time)
        together = CallHistory()  # If all the calls together are not in use, none is.
        for outcomes in calls.values():
            together.succeeded.merge(outcomes.succeeded)
        return together.is_in_use(row.time) or any(use.is_whole_service for use in calls)

    def judges(self, loss: AccessLoss) -> bool:
        return loss.takes_access and not (loss.via or loss.deletes_policy)

    def due(self, loss: AccessLoss) -> Iterator[Finding]:
        time = loss.time + self.rule.wait
        fate = fate_of(self.holder, loss.time, time)
        if not (fate.is_torn_down and fate.deletion):
            yield Finding(self.rule.id, loss, time)
        elif self.holder.is_a("role"):
            created = self.holder.existence(fate.deletion.time - 1)
            if not (created and created.time > fate.deletion.time - DAY):
                yield Finding(self.rule.id, replace(loss, there_from=fate.deletion.time + 1), time)

    def holds(self, finding: Finding, left: AccessLoss) -> bool:
        if left.kind is GrantKind.NAMED_BY:
            return left.takes_access
        return super().holds(finding, left) and bool(self.missed(finding._replace(loss=left)))

    def missed(self, finding: Finding) -> tuple[MissedCall, ...]:
        loss, holders = finding.loss, finding.loss.holders[:_MOST_HOLDERS]
        users = [self.holder.other(name) for name in holders] or [self.holder]
        found = (call for user in users for call in self._missed_by(user, loss, finding.time))
        return () if loss.kind is GrantKind.NAMED_BY else tuple(islice(found, MOST_CALLS))

    def _missed_by(self, user: Holder, loss: AccessLoss, time: int) -> Iterator[MissedCall]:
        """The user's calls in use that need the loss, and have not been made since."""
        heir = self.holder.other(loss.holder) if user == self.holder else user
        after = start_of_minute(loss.time) + MINUTE
        calls = self.ledger.usage(user.key, None, loss.time - IN_USE_WITHIN, time)
        for use in sorted(calls, key=repr):
            history = CallHistory(calls[use].succeeded, calls[use].denied)
            last = history.succeeded.last(loss.time - IN_USE_WITHIN, loss.time)
            if last is None or use.by_person or (use.principal is not None) != loss.admitting:
                continue
            if not (use.is_whole_service or history.is_in_use(loss.time)):
                continue
            call = DeniedCall.like(heir.key, use, Event(f"in-use:{time}", time, use.action))
            if self._needs(call, loss) and not any(
                self._was_made(maker, use, after, time) for maker in self._makers(heir, loss, time)
            ):
                yield MissedCall(call, time, last, is_denied=False)

    def _needs(self, call: DeniedCall, loss: AccessLoss) -> bool:
        time, denial = call.event.time, call.denial
        holder = self.holder._replace(key=call.key)
        holdings, latest = holder.holdings(time), holder.existence(time)
        is_deleted = latest is not None and latest.is_deletion and latest.time >= loss.time
        if is_deleted or (loss.kind is GrantKind.PROVIDER and not loss.narrowed):
            return True
        if call.use.is_whole_service:
            has = holdings.permissions().statements
            is_known = not any(grant.is_opaque for grant in holdings.grants.values())
            is_gone = not allows_service(has, denial.action)
            return is_known and is_gone and allows_service(loss.statements, denial.action)
        is_denied = holdings.decide(denial.request, admitting=loss.admitting).outcome == "denied"
        if loss.unknown or loss.added:
            is_gone = is_denied and (loss.unknown or is_lost(loss, denial))
        else:
            is_gone = is_lost(loss, denial) and (
                is_denied or not is_allowed(self.ledger, call, time)
            )
        return is_gone and not self._is_allowed_by_other_side(call, loss)

    def _is_allowed_by_other_side(self, call: DeniedCall, loss: AccessLoss) -> bool:
        """Whether the resource's policy makes up for the caller's, or the other way round."""
        key, denial = call.key, call.denial
        if loss.added or loss.kind is GrantKind.BOUNDARY:
            return False
        if not denial.principal:
            other = resource_holder(denial.action, denial.resource, key.account)
            principal = f"arn:aws:iam::{key.account}:{key.subject}"
        else:
            caller = None if loss.kind in _MUST_ADMIT else subject_of_arn(denial.principal)
            other, principal = SubjectKey.of(key.account, caller) if caller else None, None
        if other is None or other.account != key.account:
            return False
        flipped = call._replace(key=other, denial=replace(denial, principal=principal))
        return is_allowed(self.ledger, flipped, call.event.time)

    def _makers(self, heir: Holder, loss: AccessLoss, time: int) -> Iterator[Holder]:
        """The roles that may make the calls now: the heir, and any that its deleter just made."""
        yield heir
        if loss.there_from:
            caller, start = loss.event.caller, loss.time - HOUR
            created = self.ledger.created_roles(self.key.account, caller, start, time)
            yield from map(self.holder.other, islice(created, _MOST_NEW_ROLES))

    def _was_made(self, maker: Holder, use: Use, after: int, time: int) -> bool:
        """Whether the call has worked since the loss, or was denied, which other signs judge."""
        start = after if maker.key == self.key else after - HOUR
        history = self.ledger.call_history(maker.key, use, start, time)
        is_new_role = maker.existence(start - 1) is None and maker.existence(time) is not None
        since = start if is_new_role else after
        return any(each.first(since, time) for each in (history.succeeded, history.denied))
