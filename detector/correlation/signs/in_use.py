"""The weak sign `in_use`: a change takes what a workload uses, and nothing has been denied yet.

Many denials never reach a trail, and a nightly job is denied only at night. So this warns when a
call in use has lost what it needs, or when a policy still names a role that has been recreated.
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import islice

from msgspec.structs import replace

from detector.access.denials import DeniedCall, principal_key
from detector.access.grants import GrantKind
from detector.access.holder import Holder
from detector.access.holdings import BOUNDARY, IF_OWN_POLICY_ALLOWS, Grant, link_of
from detector.access.last_accessed import allows_service
from detector.access.ledger import LedgerRow
from detector.access.losses import SNAPSHOT_ACTION, AccessLoss
from detector.access.missed import may_apply
from detector.access.sides import Side, sides_of
from detector.access.successors import fate_of
from detector.cloudtrail.event import Event
from detector.cloudtrail.subjects import SubjectKey
from detector.correlation.evidence import Finding
from detector.correlation.incident import MOST_CALLS, MissedCall
from detector.correlation.signs import Sign
from detector.policy.evaluation import Request, applies
from detector.rules.schema import RemovalRule
from detector.usage.calls import IN_USE_WITHIN, Use, resource_holder
from detector.usage.history import CallHistory
from detector.usage.minutes import start_of_minute
from detector.util.durations import DAY, HOUR, MINUTE

_MOST_HOLDERS, _MOST_NEW_ROLES = 200, 20
# These admit no one on the strength of the caller's own policies, unless they name its account.
_MUST_ADMIT = (GrantKind.TRUST, GrantKind.KEY_POLICY, GrantKind.PROVIDER)


class InUse(Sign[RemovalRule]):
    is_weak = True

    @classmethod
    def reach(cls, rule: RemovalRule) -> int:
        return rule.wait

    def may_follow(self, row: LedgerRow, gone_at: int) -> bool:
        if row.is_creation or (self.holder.is_a("policy", "group") and row.time < gone_at):
            return True
        if not (calls := self.ledger.usage(self.key, None, row.time - IN_USE_WITHIN, row.time)):
            return False
        return self._all_calls.is_in_use(row.time) or any(use.is_whole_service for use in calls)

    @cached_property
    def _all_calls(self) -> CallHistory:
        """The holder's successes together. If these are not in use, no single call is."""
        together = CallHistory()
        for outcomes in self.ledger.load_usage(self.key, None).values():
            together.succeeded.merge(outcomes.succeeded)
        return together

    def judges(self, loss: AccessLoss) -> bool:
        return loss.takes_access and not (loss.via or loss.deletes_policy)

    def due(self, loss: AccessLoss) -> Iterator[Finding]:
        time = loss.time + self.rule.wait
        fate = fate_of(self.holder, loss.time, time)
        if loss.kind is GrantKind.PROVIDER and (loss.as_of or 0) > loss.time - DAY:
            return
        if not (fate.is_torn_down and fate.deletion):
            yield Finding(self.rule.id, loss, time)
        elif self.holder.is_a("role", "user"):
            created = self.holder.existence(fate.deletion.time - 1)
            if not (created and created.time > fate.deletion.time - DAY):
                yield Finding(self.rule.id, replace(loss, there_from=fate.deletion.time + 1), time)

    def holds(self, finding: Finding, left: AccessLoss) -> bool:
        if left.kind is GrantKind.NAMED_BY:
            return left.takes_access
        return super().holds(finding, left) and bool(self.missed(finding._replace(loss=left)))

    def missed(self, finding: Finding) -> tuple[MissedCall, ...]:
        loss, time = finding.loss, finding.time
        users = islice(dict.fromkeys(self._users(loss)), _MOST_HOLDERS)
        found = (call for user in users for call in self._missed_by(user, loss, time))
        return () if loss.kind is GrantKind.NAMED_BY else tuple(islice(found, MOST_CALLS))

    def _users(self, loss: AccessLoss) -> Iterator[Holder]:
        """The holders whose calls may need the loss. A group makes none: its members do."""
        if not loss.holders:
            yield self.holder
        for holder in map(self.holder.other, loss.holders[:_MOST_HOLDERS]):
            members = holder.holders(loss.time, loss.time) if holder.is_a("group") else None
            yield from [holder] if members is None else (holder.other(m.subject) for m in members)

    def _missed_by(self, user: Holder, loss: AccessLoss, time: int) -> Iterator[MissedCall]:
        """The user's calls in use that need the loss, and have not been made since."""
        heir = self.holder.other(loss.holder) if user == self.holder else user
        calls = self.ledger.usage(user.key, None, loss.time - IN_USE_WITHIN, time)
        for use in sorted(calls, key=repr):
            history = CallHistory(calls[use].succeeded, calls[use].denied)
            last = history.succeeded.last(loss.time - IN_USE_WITHIN, loss.time)
            # A deleted role can neither call nor be assumed, whichever of its grants were seen.
            is_concerned = loss.there_from or (use.principal is not None) == loss.admitting
            if last is None or use.by_person or not is_concerned:
                continue
            if not (use.is_whole_service or history.is_in_use(loss.time)):
                continue
            caller = principal_key(use.principal)
            if caller and not loss.there_from and self._is_deleted(caller, last, time):
                continue  # A policy that drops a deleted role takes nothing from it.
            call = DeniedCall.like(heir.key, use, Event(f"in-use:{time}", time, use.action))
            if self._needs(call, loss, use.via) and not any(
                self._was_made(maker, use, loss.time, time)
                for maker in self._makers(heir, loss, time)
            ):
                yield MissedCall(call, time, last, is_denied=False)

    def _needs(self, call: DeniedCall, loss: AccessLoss, via: str | None) -> bool:
        """Whether the call relied on the loss, and nothing else is known to let it through."""
        side, time, denial = Side(self.ledger, call), call.event.time, call.denial
        is_deleted = self._is_deleted(call.key, loss.time, time)
        if is_deleted or (loss.kind is GrantKind.PROVIDER and not loss.narrowed):
            return True
        if call.use.is_whole_service:
            holdings = side.holdings(time)
            is_known = not any(grant.is_opaque for grant in holdings.grants.values())
            is_gone = not allows_service(holdings.permissions().statements, denial.action)
            return is_known and is_gone and allows_service(loss.statements, denial.action)
        lost = [s for s in (*loss.statements, *loss.new_denies) if may_apply(s, denial)]
        if not (lost or loss.unknown):
            return False
        if side.has_deny(time):
            return True
        grants = side.grants(time)
        boundary = grants.pop(BOUNDARY, None)
        is_their_boundary = boundary and link_of(side.key, boundary.row.grant) == self.key
        if loss.unknown or loss.added or loss.new_denies or is_their_boundary:
            is_gone = not loss.new_denies and side.denies(time)
        else:  # The call worked, so it meets the conditions under which it was allowed.
            met = [test for statement in lost for test in statement.conditions]
            # A policy that came with the change, and was never seen, may well have taken over.
            given = (grant for grant in grants.values() if grant.row.time >= loss.time - HOUR)
            is_gone = not (side.may_allow(time, met) or any(map(_is_new_and_unseen, given)))
        is_limit = loss.kind is GrantKind.BOUNDARY or is_their_boundary
        if via and not (is_limit or loss.admitting):
            return is_gone and not self._key_may_admit(call)
        return is_gone and (is_limit or not self._is_allowed_by_other_side(side, loss))

    def _is_deleted(self, key: SubjectKey, since: int, time: int) -> bool:
        latest = self.holder._replace(key=key).existence(time)
        return latest is not None and latest.is_deletion and latest.time >= since

    def _key_may_admit(self, call: DeniedCall) -> bool:
        """Whether a key that a service uses for the caller may go on admitting that by itself.

        AWS's own keys do, and their policies are never in the ledger.
        """
        denial, (account, subject, _) = call.denial, call.key
        key = resource_holder(denial.action, denial.resource, account)
        policy = self.holder._replace(key=key).holdings(call.event.time) if key else None
        if not (policy and policy.grants) or any(g.is_opaque for g in policy.grants.values()):
            return True
        unaided, caller = {IF_OWN_POLICY_ALLOWS.key: ["false"]}, f"arn:aws:iam::{account}:{subject}"
        request = Request(denial.action, denial.resource, unaided, caller)
        admitting = policy.permissions(admitting=True).statements
        return any(
            statement.allows and applies(statement, request) is not False for statement in admitting
        )

    def _is_allowed_by_other_side(self, side: Side, loss: AccessLoss) -> bool:
        """Whether the resource's policy makes up for the caller's, or the other way round."""
        key, denial, time = side.key, side.denied.denial, side.denied.event.time
        if loss.kind in _MUST_ADMIT and not side.may_allow(time, [IF_OWN_POLICY_ALLOWS]):
            return False
        event = replace(side.denied.event, caller=f"arn:aws:iam::{key.account}:{key.subject}")
        resources = filter(None, [denial.resource])
        _, *others = sides_of(self.ledger, side.denied._replace(event=event), resources)
        return any(other.key.account == key.account and other.may_allow(time) for other in others)

    def _makers(self, heir: Holder, loss: AccessLoss, time: int) -> Iterator[Holder]:
        """The roles that may make the calls now: the heir, and any that its deleter just made."""
        yield heir
        if loss.there_from:
            caller, start = loss.event.caller, loss.time - HOUR
            created = self.ledger.created_roles(self.key.account, caller, start, time)
            yield from map(self.holder.other, islice(created, _MOST_NEW_ROLES))

    def _was_made(self, maker: Holder, use: Use, loss_at: int, time: int) -> bool:
        """Whether the call has worked since the loss, or was denied, which other signs judge."""
        is_own = maker.key == self.key
        if use.principal and not is_own:  # A service that assumed the old role assumes the new.
            use = use._replace(resource=None)
        after = start_of_minute(loss_at) + MINUTE
        start = after if is_own else after - HOUR
        history = self.ledger.call_history(maker.key, use, min(start, loss_at), time)
        is_new_role = maker.existence(start - 1) is None and maker.existence(time) is not None
        since = start if is_new_role else after
        return bool(history.succeeded.first(since, time) or history.denied.first(loss_at, time))


def _is_new_and_unseen(grant: Grant) -> bool:
    """Whether a recent grant links to a policy that was never seen. A snapshot's may be old."""
    row = grant.row
    return grant.is_opaque and row.grant.link is not None and row.event.action != SNAPSHOT_ACTION
