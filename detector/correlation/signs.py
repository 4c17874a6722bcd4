"""Finds the signs that a loss was not meant, other than denials.

Each sign rests only on events up to its own time, so a saved fold stays right until an event
arrives that is older than it.
"""

from collections.abc import Iterator

from detector.access.grants import BOOKKEEPING, GrantKind, Slot, policy_subject
from detector.access.ledger import FOREVER, AttemptedCall, Ledger, LedgerRow
from detector.access.links import (
    got_through,
    is_vetoed,
    linked_refusals,
    may_have_linked_refusal,
    was_failing_before,
)
from detector.access.losses import SNAPSHOT_ACTION, AccessLoss, change_times, losses_at
from detector.access.remaining import is_attached_again, next_relevant_change, remaining
from detector.access.successors import fate_of, lasting_deletion, likely_successors
from detector.cloudtrail.event import Event
from detector.cloudtrail.subjects import SubjectKey, subject_key
from detector.correlation.evidence import Sign
from detector.correlation.fold import Rules, is_weak
from detector.correlation.timed_signs import TimedSigns
from detector.rules.schema import LossRule, RemovalRule, ReplaceRule, consults_ledger


class SignFinder:
    """The signs on one subject."""

    def __init__(
        self, ledger: Ledger, key: SubjectKey, rules: Rules, every_rule: Rules, since: int = 0
    ) -> None:
        """`rules` are those in force on the subject. The others still lend their exclusions.

        A loss from before `since` has no signs.
        """
        self.ledger, self.key, self.since = ledger, key, since
        self.rules = [rule for rule in rules.values() if consults_ledger(rule)]
        self._replacing = [rule for rule in self.rules if isinstance(rule, ReplaceRule)]
        removing = (rule for rule in self.rules if isinstance(rule, RemovalRule))
        self._timed = [rule for rule in removing if rule.evidence != "denied"]
        self._every_replacing = [e for e in every_rule.values() if isinstance(e, ReplaceRule)]
        windows = [*(e.linked_within for e in self._replacing), *(e.within for e in self._timed)]
        self._near = max(windows, default=0)
        self._shortest_wait = min((rule.wait for rule in self._timed), default=0)
        self.successor_within = max((rule.successor_within for rule in self.rules), default=0)
        self._timers = TimedSigns(ledger, key, self.losses_at)
        self._losses: dict[int, list[AccessLoss]] = {}
        self._succeeded: dict[tuple[int, str | None], bool] = {}
        self._back: dict[tuple[int, Slot], tuple[int, bool]] = {}

    def losses_at(self, time: int) -> list[AccessLoss]:
        if time not in self._losses:
            self._losses[time] = (
                losses_at(self.ledger, self.key, time) if time >= self.since else []
            )
        return self._losses[time]

    def may_have_successor(self, deletion: Event) -> bool:
        if (identity := (deletion.time, deletion.caller)) not in self._succeeded:
            end = deletion.time + self.successor_within
            found = likely_successors(self.ledger, self.key, deletion, end)
            self._succeeded[identity] = bool(found)
        return self._succeeded[identity]

    def after(self, checkpoint: int, refused_at: int) -> Iterator[tuple[int, Sign]]:
        """The signs that may fall due after `checkpoint`, with their times.

        `refused_at` is when a grant aimed at the subject was last refused.
        """
        start = checkpoint - 2 * self._near - max((rule.wait for rule in self._timed), default=0)
        for loss in filter(_is_judged, self._suspects(max(start, 0), refused_at)):
            found = list(self._refusals(loss))
            if loss.via is None:
                found += (each for rule in self._timed for each in self._timers.due(rule, loss))
            yield from ((time, sign) for time, sign in found if time > checkpoint)

    def later_refusals(self, rule: LossRule, loss: AccessLoss, after: int) -> list[AttemptedCall]:
        """The retries of a change whose loss is in an open incident."""
        within = rule.successor_within
        return linked_refusals(self.ledger, self.key, loss, after + 1, FOREVER, within)

    def confirmed(self, sign: Sign, time: int) -> Sign | None:
        """The sign with what is left of its loss, or None if it does not hold when it falls due."""
        rule = next(each for each in self.rules if each.id == sign.rule)
        left = self.remaining(sign.loss, time, rule)
        holds = (
            left.takes_access
            and not self._is_excluded(rule, left)
            and self._is_shown(rule, sign, left, time)
            and not self.belongs_to_policy(left, time, ever=is_weak(rule))
            and (sign.is_open or not self._has_been_back(sign.loss, time, rule))
        )
        return sign._replace(loss=left) if holds else None

    def remaining(self, loss: AccessLoss, time: int, rule: LossRule) -> AccessLoss:
        return remaining(self.ledger, self.key, loss, time, rule.successor_within)

    def _suspects(self, start: int, refused_at: int) -> Iterator[AccessLoss]:
        """The losses with anything odd near them. Most have nothing, and are never measured."""
        for time, rows in self.ledger.changes(self.key, start, FOREVER):
            takers = [row for row in rows if self._may_take_away(row)]
            if takers and not self._is_teardown(time, rows) and any(map(self._is_suspect, takers)):
                yield from (loss for loss in self.losses_at(time) if loss.via is None)
        # A change to a policy is judged on the policy, but for a refusal aimed at this holder.
        if refused_at >= start:
            for time in change_times(self.ledger, self.key, start, refused_at + self._near):
                for loss in self.losses_at(time):
                    is_direct = loss.kind is not GrantKind.MEMBERSHIP
                    if is_direct and (loss.via or "").startswith("policy/"):
                        yield loss

    def _may_take_away(self, row: LedgerRow) -> bool:
        grant = row.grant
        if not grant.puts or grant.kind is GrantKind.BOUNDARY:
            return grant.kind is not GrantKind.VERSION
        if grant.kind in BOOKKEEPING:
            return False
        old = self.ledger.slots(self.key, row.event.time - 1).get(grant.slot)
        return old is not None and old.grant != grant

    def _is_teardown(self, time: int, rows: list[LedgerRow]) -> bool:
        """Whether the holder is gone for good before a sign of this second can fall due."""
        ledger, key = self.ledger, self.key
        gone = lasting_deletion(ledger, key, time, time + self._shortest_wait)
        if gone is None or self.may_have_successor(gone):
            return False
        return gone.time == time or not any(
            may_have_linked_refusal(ledger, key, caller, time - self._near, gone.time)
            for caller in {row.event.caller for row in rows}
        )

    def _is_suspect(self, row: LedgerRow) -> bool:
        start, end = row.time - self._near, row.time + self._near
        return (
            row.event.action == SNAPSHOT_ACTION
            or any(self.ledger.refusals(self.key.account, row.event.caller, start, end))
            or self._timers.may_follow(row, self._near)
        )

    def _refusals(self, loss: AccessLoss) -> Iterator[tuple[int, Sign]]:
        ledger, key = self.ledger, self.key
        if key.subject.startswith(("policy/", "group/")) and self._replacing:
            loss = self.remaining(loss, loss.time, self._replacing[0])  # With its holders.
        for rule in (e for e in self._replacing if e.judges(loss.kind) or e.judges("narrowed")):
            start, end = loss.time - rule.linked_within, loss.time + rule.linked_within
            for call in linked_refusals(ledger, key, loss, start, end, rule.successor_within):
                if loss.via and call.attempt.target != key.subject:
                    continue
                if call.event.time < loss.time and got_through(
                    ledger, key.account, call, loss.time
                ):
                    continue
                if not was_failing_before(ledger, key, loss, call, rule.linked_within):
                    yield max(loss.time, call.event.time), Sign(rule.id, loss, call)

    def _is_shown(self, rule: LossRule, sign: Sign, left: AccessLoss, time: int) -> bool:
        """Whether the rule judges this kind of loss, and the sign's own test is met."""
        if sign.refusal:
            is_own = sign.is_open or rule.judges("narrowed" if left.narrowed else left.kind)
            return is_own and not is_vetoed(self.ledger, self.key, left, sign.refusal)
        if isinstance(rule, RemovalRule) and not sign.denial:
            return rule.judges(left.kind) and self._timers.holds(rule, sign.loss, left, time)
        return rule.judges(left.kind)

    def _is_excluded(self, rule: LossRule, loss: AccessLoss) -> bool:
        rules: list[LossRule] = [rule]
        if rule.inherit_exclusions:
            # A role that is deleted loses every kind of policy.
            kinds = [GrantKind.INLINE, GrantKind.ATTACHMENT] if loss.with_holder else [loss.kind]
            rules += [e for e in self._every_replacing if any(kind in e.grants for kind in kinds)]
        return any(each.exclude.cover(self.key, loss.event.caller) for each in rules)

    def _has_been_back(self, loss: AccessLoss, time: int, rule: LossRule) -> bool:
        """Whether it came back in between. What is gone now is then a later loss."""
        ledger, key, within = self.ledger, self.key, rule.successor_within
        checked, was_back = self._back.get((loss.time, loss.slot), (loss.time, False))
        while (
            not was_back and (at := next_relevant_change(ledger, key, loss, checked, within)) < time
        ):
            exists = fate_of(ledger, key, loss.time, at, within).heir is not None
            checked, was_back = at, exists and not self.remaining(loss, at, rule).takes_access
        self._back[loss.time, loss.slot] = checked, was_back
        return was_back

    def belongs_to_policy(self, loss: AccessLoss, time: int, *, ever: bool) -> bool:
        """Whether the loss is one of a managed policy that was refused under its own name.

        That is one incident on the policy, until it is attached again.
        """
        if loss.kind is not GrantKind.ATTACHMENT or loss.event.caller is None:
            return False
        key = SubjectKey.of(self.key.account, policy_subject(loss.name))
        rule = next((each for each in self._every_replacing if "policy" in each.grants), None)
        if rule is None or rule.exclude.cover(key, loss.event.caller):
            return False
        rows = self.ledger.rows(key, loss.time, min(time, loss.time + rule.within))
        deletion = next((row.event for row in rows if row.is_deletion), None)
        if deletion is None or deletion.caller is None:
            return False
        end = min(time, deletion.time + rule.within)
        tried = self.ledger.attempts(key.account, deletion.caller, deletion.time, end, "")
        if not any(subject_key(each.attempt.holder or "") == key.subject for each in tried):
            return False
        former = self.ledger.holders(key, loss.time - rule.within, deletion.time)
        names = [row.subject for row in former]
        return ever or not is_attached_again(self.ledger, key, deletion.time, names, time)


def _is_judged(loss: AccessLoss) -> bool:
    """A Deny that is added is containment, and a deleted policy is judged by its holders."""
    if loss.kind is GrantKind.POLICY and not loss.narrowed:
        return False
    return loss.takes_access and not (loss.added and loss.kind is not GrantKind.BOUNDARY)
