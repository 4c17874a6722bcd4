"""One denial, with what usage and the ledger say of it: did the call work, and what changed?"""

from collections.abc import Iterator
from functools import cached_property
from itertools import islice

from detector.access.call_changes import CallChanges
from detector.access.changes import change_call
from detector.access.denials import DeniedCall, principal_key
from detector.access.grants import CREATING, GRANTING_CALLS, GrantKind
from detector.access.holder import Holder
from detector.access.losses import AccessLoss, losses_at
from detector.access.missed import is_allowed, is_lost, may_explain
from detector.access.remaining import remaining, was_lent
from detector.access.sides import Side
from detector.access.suspects import Suspect, best_first
from detector.cloudtrail.event import Event
from detector.cloudtrail.subjects import SubjectKey
from detector.correlation.incident import MissedCall
from detector.usage.calls import IN_USE_WITHIN, REMEMBERED_FOR, coverage_key, coverage_use
from detector.usage.history import CallHistory
from detector.usage.minutes import start_of_minute
from detector.util.durations import DAY, HOUR, MINUTE

BEFORE_LAST_SUCCESS = 10 * MINUTE
"""A call can go on working for this long after the change that stops it."""
BEFORE_NEW_DENIAL = HOUR
_SETTLES_WITHIN = 2 * MINUTE
_KMS_ANSWERS_WITHIN = 2
_PERSISTENT_DENIALS, _PERSISTENT_FOR = 3, MINUTE


class DenialCase:
    """A denial and the questions that signs ask of it. Each is answered when first asked."""

    def __init__(self, holder: Holder, denied: DeniedCall, replaced: Event | None = None) -> None:
        """`replaced` is the holder's deletion, if it is the holder's successor that was denied."""
        self._holder, self._ledger, self._replaced = holder, holder.ledger, replaced
        self.denied, self.time = denied, denied.event.time
        start = self.time - REMEMBERED_FOR - DAY
        self.history = self._ledger.call_history(denied.key, denied.use, start, self.time)
        self.has_worked_itself = self.history.last_success(self.time) is not None
        if replaced:  # A successor inherits the calls of the role that it stands for.
            inherited = self._ledger.call_history(holder.key, denied.use, start, self.time)
            own, self.history = self.history, CallHistory()
            self.history.merge(own)
            self.history.merge(inherited)
        self.last_success = self.history.last_success(self.time)

    @property
    def changes_from(self) -> int:
        """The time from which a change can be a suspect."""
        if self.last_success is None:
            return self.time - BEFORE_NEW_DENIAL
        return self.last_success - BEFORE_LAST_SUCCESS

    @cached_property
    def suspects(self) -> list[Suspect]:
        found = self._changes.suspects(self.changes_from, self.time)
        return best_first([*found, *self._suspects_of_predecessor()])

    @property
    def is_proven(self) -> bool:
        return bool(self.suspects) and self.suspects[0].proven

    @cached_property
    def is_news(self) -> bool:
        """Whether the denial is neither a usual one, nor that of something just created."""
        history, time = self.history, self.time
        is_counted = history.denied.first(time, time) is not None  # Not with `usage: false`.
        if not is_counted or self._is_starting():
            return False
        if self.last_success == start_of_minute(time) and not self.is_proven:
            return False  # It works as well as it fails.
        # A try at a mend is a suspect too, and must not make the outage before it look usual.
        if self.suspects:
            usual = (history.is_usual(suspect.event.time, time) for suspect in self.suspects)
            return not all(usual) or self._continues_outage()
        return self.last_success is not None and not history.is_usual(self.last_success, time)

    def worked_before(self, loss: AccessLoss) -> bool:
        """Whether the call worked until the loss, and its denial is news."""
        return self.last_success is not None and loss.time >= self.changes_from and self.is_news

    @cached_property
    def is_unexplained(self) -> bool:
        """Whether the denial is news, and no other timeline or rule has it in hand."""
        if (self._replaced and self.has_worked_itself) or not self.is_news:
            return False
        return not (
            self._is_judged_on_caller()
            or any(map(self._would_take_back, self.suspects))
            or any(map(self._shows_loss, self.suspects))
            or self._is_refused_repair()
            or self._is_just_mended()
        )

    def was_lent(self) -> bool:
        """Whether the suspects only took back what was first given in the hour before."""
        return bool(self.suspects) and all(
            any(was_lent(self._holder._replace(key=side.key), loss) for side, loss in losses)
            for losses in map(self._losses_by, self.suspects)
        )

    @cached_property
    def first_minute(self) -> int:
        """The minute of the first denial since the call last worked, or since its suspect."""
        start = self.changes_from if self.last_success is None else self.last_success + MINUTE
        return self.history.denied.first(start, self.time) or start_of_minute(self.time)

    def is_persistent(self) -> bool:
        """Whether the call has been denied three times over a minute, with no success between."""
        minutes = self.history.denied.between(self.first_minute, self.time)
        count = len(list(islice(minutes, _PERSISTENT_DENIALS)))
        if count != 2:  # One minute is too few, and three are enough. Two need a closer look.
            return count > 2
        times = [denied.event.time for denied in self.denials_since()] + [self.time]
        return len(times) >= _PERSISTENT_DENIALS and times[-1] - times[0] >= _PERSISTENT_FOR

    def successes_still_arrive(self) -> bool:
        """Whether other calls of this kind have been seen to succeed since the denials began."""
        return self._has_successes(self.denied.key.account, self.first_minute)

    def follows_kms_denial(self) -> bool:
        """Whether the call failed since KMS refused its caller, which has its own suspect.

        Secrets Manager, for one, then says only "Access to KMS is not allowed".
        """
        denied, start = self.denied, self.time - _KMS_ANSWERS_WITHIN
        if denied.denial.blames or denied.denial.action.startswith("kms:"):
            return False
        near = self._ledger.denials(denied.key, start, self.time)
        of_kms = {other.denial: other for other in near if other.denial.action.startswith("kms:")}
        cases = (DenialCase(self._holder, other, self._replaced) for other in of_kms.values())
        return any(case.suspects and case.last_success and case.is_news for case in cases)

    def denials_since(self) -> list[DeniedCall]:
        """The call's earlier denials since it last worked, as far as a day back."""
        return self._denials(max(self.first_minute, self.time - DAY), self.time - 1)

    def missed_call(self, first_at: int) -> MissedCall:
        return MissedCall(self.denied, first_at, self.last_success)

    @cached_property
    def _changes(self) -> CallChanges:
        return CallChanges(self._ledger, self.denied)

    def _denials(self, start: int, end: int) -> list[DeniedCall]:
        use, found = self.denied.use, self._ledger.denials(self.denied.key, start, end)
        of_action = (other for other in found if other.use.action == use.action)
        return [other for other in of_action if use.is_same_call(other.use)]

    def _continues_outage(self) -> bool:
        """Whether the denials began within a day, as news and with a suspect of their own.

        An SCP stops a call, and its policy is deleted meanwhile. The SCP's denials must not make
        those that go on once it is detached look usual.
        """
        start = self.first_minute
        if self.last_success is None or start < self.time - DAY:
            return False
        first = next(iter(self._denials(start, min(start + MINUTE, self.time) - 1)), None)
        case = first and DenialCase(self._holder, first, self._replaced)
        return bool(case and case.suspects and case.is_news)

    def _suspects_of_predecessor(self) -> Iterator[Suspect]:
        """The deletion of the role that the caller stands for, and the removals that led to it."""
        deletion, key, start = self._replaced, self._holder.key, self.changes_from
        if deletion is None or deletion.time < start:
            return
        if not is_allowed(self._ledger, self.denied, self.time):
            as_predecessor = Side(self._ledger, self.denied._replace(key=key))
            removals = self._changes.suspects_on(as_predecessor, start, deletion.time)
            yield from (suspect for suspect in removals if suspect.event != deletion)
        rows = self._ledger.rows(key, deletion.time, deletion.time)
        old = next((row.subject for row in rows), key.subject)  # As it is spelled.
        what = f"replaced {old} with {self.denied.subject}"
        yield Suspect(event=deletion, subject=old, account=key.account, what=what)

    def _has_successes(self, account: str | None, since: int) -> bool:
        """Whether any call of this kind, such as a read, was seen to succeed in the account."""
        key, use = coverage_key(account), coverage_use(self.denied.denial.category)
        seen = self._ledger.call_history(key, use, since, self.time).succeeded
        return seen.first(since, self.time) is not None

    def _is_judged_on_caller(self) -> bool:
        """Whether this is a resource's view of a denial that its caller's timeline has as well."""
        use, principal = self.denied.use, self.denied.use.principal or ""
        if not principal.isdigit():
            return principal_key(principal) is not None
        # Another account's trail may not be read at all, or may forward only its denials.
        copies = self._ledger.denials(self.denied.key, self.time, self.time)
        is_recorded = any(copy.use == use and principal_key(copy.event.caller) for copy in copies)
        return is_recorded and self._has_successes(principal, self.time - IN_USE_WITHIN)

    def _would_take_back(self, suspect: Suspect) -> bool:
        """Whether the call is a refused replacement: `RemovePermission`, then `AddPermission`."""
        event, call = self.denied.event, change_call(self.denied.event.action)
        is_inverse = call is not None and call.gives and call.undoes == suspect.event.action
        return is_inverse and event.caller == suspect.event.caller

    def _is_starting(self) -> bool:
        """Whether the caller or resource is so new that IAM may not have caught up with it."""
        ledger, start = self._ledger, self.time - _SETTLES_WITHIN + 1
        for key in self._keys_of_sides():
            if any(row.event.action in CREATING for row in ledger.rows(key, start, self.time)):
                return True
            # A bucket is created with no policy, so only usage has that.
            is_bucket = key.subject.startswith("bucket/")
            made = ledger.usage(key, "s3:CreateBucket", start, self.time) if is_bucket else {}
            if any(outcomes.succeeded.first(start, self.time) for outcomes in made.values()):
                return True
        return False

    def _keys_of_sides(self) -> Iterator[SubjectKey]:
        """The holder that was denied, and then the other sides, which take longer to find."""
        yield self.denied.key
        yield from (side.key for side in self._changes.sides[1:])

    def _is_just_mended(self) -> bool:
        """Whether the suspect of the earlier denials was undone so lately that IAM may lag."""
        then = max(self.time - _SETTLES_WITHIN, self.first_minute + MINUTE - 1)
        earlier = self._changes.suspects(self.changes_from, then) if then < self.time else []
        standing = [suspect.event for suspect in self.suspects]
        is_changed_again = any(event.time > then for event in standing)
        return bool(earlier) and earlier[0].event not in standing and not is_changed_again

    def _losses_by(self, suspect: Suspect) -> Iterator[tuple[Side, AccessLoss]]:
        """The loss that the ledger has for the suspect, if any, with the side that had it."""
        for side in (side for side in self._changes.sides if side.key == suspect.holder):
            losses = losses_at(self._ledger, side.key, suspect.event.time)
            yield from ((side, loss) for loss in losses if loss.slot == suspect.slot)

    def _shows_loss(self, suspect: Suspect) -> bool:
        """Whether the ledger shows the suspect as a loss, which the sign `denied` then judges."""
        for side, loss in self._losses_by(suspect):
            # A group follows the denials of its members for only a day.
            is_of_group = loss.via and loss.kind is GrantKind.MEMBERSHIP
            is_followed = side.has_denial and not (
                is_of_group and self.first_minute - loss.time >= DAY
            )
            denial = side.denied.denial
            if is_followed and may_explain(loss, denial) and not side.allows(self.time):
                left = remaining(self._holder._replace(key=side.key), loss, self.time)
                return left.unknown or is_lost(left, denial)
        return False

    def _is_refused_repair(self) -> bool:
        """Whether the call would have made up for a removal, and so is part of that incident."""
        event, account = self.denied.event, self.denied.key.account
        if event.action not in GRANTING_CALLS:
            return False
        refused = self._ledger.refused_grants(account, event.caller, self.time, self.time)
        call = next((tried for tried in refused if event.id.endswith(tried.event.id)), None)
        if call is None:
            return False
        if call.creates or (key := call.holder_key(account)) is None:
            return self._has_caller_removed_any()
        rows = self._ledger.rows(key, (self.last_success or self.time) - DAY, self.time)
        return not all(row.grant.puts for row in rows)

    def _has_caller_removed_any(self) -> bool:
        """Whether the caller has removed a grant since the hour before its first denial."""
        start = self.first_minute - HOUR
        return any(
            outcomes.succeeded.first(start, self.time) is not None
            for use, outcomes in self._ledger.usage(self.denied.key, None, start, self.time).items()
            if not all(row.puts for row in GRANTING_CALLS.get(use.action, ()))
        )
