"""One denial, with what usage and the ledger say of it: did the call work, and what changed?"""

from functools import cached_property

from detector.access.changes import change_call
from detector.access.denials import DeniedCall
from detector.access.grants import GRANTING_CALLS, GrantKind
from detector.access.holder import Holder
from detector.access.losses import AccessLoss, losses_at
from detector.access.missed import is_allowed, is_lost, may_explain
from detector.access.remaining import remaining
from detector.access.suspects import CallChanges, Suspect, best_first
from detector.cloudtrail.event import Event
from detector.correlation.incident import MissedCall
from detector.usage.calls import REMEMBERED_FOR, coverage_key, coverage_use
from detector.usage.history import CallHistory
from detector.usage.minutes import start_of_minute
from detector.util.durations import DAY, HOUR, MINUTE

BEFORE_LAST_SUCCESS = 10 * MINUTE
"""A call can go on working for this long after the change that stops it."""
BEFORE_NEW_DENIAL = HOUR
_SETTLES_WITHIN = 2 * MINUTE
_PERSISTENT_DENIALS, _PERSISTENT_FOR = 3, MINUTE


class DenialCase:
    """Each answer is worked out when a sign first asks for it."""

    def __init__(self, holder: Holder, denied: DeniedCall, replaced: Event | None = None) -> None:
        """`replaced` is the holder's deletion, if it is the holder's successor that was denied."""
        self._holder, self._ledger, self._replaced = holder, holder.ledger, replaced
        self.denied, self.time = denied, denied.event.time
        self._changes = CallChanges(holder.ledger, denied)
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
        if self._replaced and self._replaced.time >= self.changes_from:
            key = self._holder.key
            rows = self._ledger.rows(key, self._replaced.time, self._replaced.time)
            old = next((row.subject for row in rows), key.subject)  # As it is spelled.
            what = f"replaced {old} with {self.denied.subject}"
            found.append(Suspect(event=self._replaced, subject=old, account=key.account, what=what))
        return best_first(found)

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
        changed_at = self.suspects[0].event.time if self.suspects else self.last_success
        return changed_at is not None and not history.is_usual(changed_at, time)

    def worked_before(self, loss: AccessLoss) -> bool:
        """Whether the call worked until the loss, and its denial is news."""
        return self.last_success is not None and loss.time >= self.changes_from and self.is_news

    @cached_property
    def is_unexplained(self) -> bool:
        """Whether the denial is news, and no rule about losses has it in hand."""
        # A role of the resource's own account is judged on its own timeline.
        is_judged_elsewhere = ":iam::" in (principal := self.denied.use.principal or "") and (
            ":role/" in principal or ":user/" in principal
        )
        if is_judged_elsewhere or (self._replaced and self.has_worked_itself) or not self.is_news:
            return False
        if any(map(self._would_take_back, self.suspects)):
            return False
        return not (any(map(self._shows_loss, self.suspects)) or self._is_refused_repair())

    @cached_property
    def first_minute(self) -> int:
        """The minute of the first denial since the call last worked, or since its suspect."""
        start = self.changes_from if self.last_success is None else self.last_success + MINUTE
        return self.history.denied.first(start, self.time) or start_of_minute(self.time)

    def is_persistent(self) -> bool:
        """Whether the call has been denied three times over a minute, with no success between."""
        minutes = self.history.denied.between(self.first_minute, self.time)
        count = sum(1 for _ in zip(range(_PERSISTENT_DENIALS), minutes, strict=False))
        if count != _PERSISTENT_DENIALS - 1:
            return count == _PERSISTENT_DENIALS
        times = [denied.event.time for denied in self.denials_since()] + [self.time]
        return len(times) >= _PERSISTENT_DENIALS and times[-1] - times[0] >= _PERSISTENT_FOR

    def successes_still_arrive(self) -> bool:
        """Whether other calls of this kind have been seen to succeed since the denials began."""
        key, use = coverage_key(self.denied.key.account), coverage_use(self.denied.denial.category)
        seen = self._ledger.call_history(key, use, self.first_minute, self.time).succeeded
        return seen.first(self.first_minute, self.time) is not None

    def denials_since(self) -> list[DeniedCall]:
        """The call's earlier denials since it last worked, as far as a day back."""
        start, use = max(self.first_minute, self.time - DAY), self.denied.use
        found = self._ledger.denials(self.denied.key, start, self.time - 1)
        return [
            other
            for other in found
            if other.use.action == use.action and use.is_same_call(other.use)
        ]

    def missed_call(self, first_at: int) -> MissedCall:
        return MissedCall(self.denied, first_at, self.last_success)

    def _would_take_back(self, suspect: Suspect) -> bool:
        """Whether the call is a refused replacement: `RemovePermission`, then `AddPermission`."""
        event, call = self.denied.event, change_call(self.denied.event.action)
        is_inverse = call is not None and call.gives and call.undoes == suspect.event.action
        return is_inverse and event.caller == suspect.event.caller

    def _is_starting(self) -> bool:
        """Whether the caller or resource is so new that IAM may not have caught up with it."""
        rows = (
            self._holder._replace(key=side.key).existence(self.time) for side in self._changes.sides
        )
        return any(
            row and row.is_creation and self.time - row.time < _SETTLES_WITHIN for row in rows
        )

    def _shows_loss(self, suspect: Suspect) -> bool:
        """Whether the ledger shows the suspect as a loss, which the sign `denied` then judges."""
        side = next((side for side in self._changes.sides if side.key == suspect.holder), None)
        if side is None or is_allowed(self._ledger, side.denied, self.time):
            return False
        denial = side.denied.denial
        holder = self._holder._replace(key=side.key)
        for loss in losses_at(self._ledger, side.key, suspect.event.time):
            # A group follows the denials of its members for only a day.
            is_followed = not (loss.via and loss.kind is GrantKind.MEMBERSHIP) or (
                self.first_minute - loss.time < DAY
            )
            if loss.slot == suspect.slot and is_followed and may_explain(loss, denial):
                left = remaining(holder, loss, self.time)
                return left.unknown or is_lost(left, denial)
        return False

    def _is_refused_repair(self) -> bool:
        """Whether the call would have made up for a removal, and so is part of that incident."""
        event, account = self.denied.event, self.denied.key.account
        if event.action not in GRANTING_CALLS:
            return False
        refused = self._ledger.refused_grants(account, event.caller, self.time, self.time)
        call = next((one for one in refused if event.id.endswith(one.event.id)), None)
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
