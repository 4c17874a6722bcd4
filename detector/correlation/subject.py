"""The subject of a timeline, with the answers about its losses that several signs need."""

from collections.abc import Callable, Iterable

from detector.access.attempt_log import AttemptedCall
from detector.access.denials import DeniedCall
from detector.access.grants import GrantKind, Slot
from detector.access.holder import Holder
from detector.access.holdings import holdings_at
from detector.access.ledger import FOREVER, Ledger
from detector.access.losses import SNAPSHOT_ACTION, AccessLoss, possible_losses_at
from detector.access.missed import EarlierDenials, denials_before, had_access, last_denied_at
from detector.access.remaining import is_attached_again, next_relevant_change, remaining
from detector.access.successors import fate_of
from detector.cloudtrail.event import Event
from detector.cloudtrail.subjects import SubjectKey
from detector.correlation.denial_case import DenialCase
from detector.policy.permissions import lacking
from detector.rules.schema import LossRule, ReplaceRule, Rule
from detector.util.durations import MINUTE

_SUCCESSOR_WITHIN = 2 * MINUTE


class Subject:
    """The subject in hand, for one fold. Each answer is worked out once."""

    def __init__(
        self, ledger: Ledger, key: SubjectKey, every_rule: Iterable[Rule], since: int = 0
    ) -> None:
        """`every_rule` has even the rules that exclude the subject. Losses count from `since`."""
        self.ledger, self.key, self.since = ledger, key, since
        self.refused_at = -FOREVER
        """When a write aimed at the subject was last refused."""
        self.earlier_denials: dict[tuple[str, int, str], EarlierDenials] = {}
        """By the denied subject and a loss's time and name, its denials in the day before."""
        self.deletion: Event | None = None
        """The subject's last deletion so far, which may have a successor."""
        self._every_rule = every_rule
        self._cases: dict[object, DenialCase] = {}
        self._losses: dict[int, list[AccessLoss]] = {}
        self._back: dict[tuple[int, int, Slot], tuple[int, bool]] = {}

    def holder(self, rule: LossRule) -> Holder:
        return Holder(self.ledger, self.key, rule.successor_within)

    def case_of(self, denied: DeniedCall) -> DenialCase:
        """The case of a denial. One call's denials of one second share it."""
        identity = denied.key, denied.event.time, denied.denial
        if identity not in self._cases:
            is_successor = denied.key != self.key and self.key.subject.startswith("role/")
            holder = Holder(self.ledger, self.key, _SUCCESSOR_WITHIN)
            case = DenialCase(holder, denied, self.deletion if is_successor else None)
            self._cases = {identity: case}  # Denials come in time order, and in floods.
        return self._cases[identity]

    def losses_at(self, time: int) -> list[AccessLoss]:
        if time not in self._losses:
            is_judged = time >= self.since
            self._losses[time] = (
                possible_losses_at(self.ledger, self.key, time) if is_judged else []
            )
        return self._losses[time]

    def was_standing(self, loss: AccessLoss, after: int) -> bool:
        """Whether the lost access had been held for over `after` seconds."""
        then = loss.time - after - 1
        holdings = holdings_at(self.ledger, self.key, then)
        had = holdings.permissions(admitting=loss.admitting)
        if loss.slot in holdings.grants or lacking(had, loss.statements) != loss.statements:
            return True
        # An IAM snapshot shows a grant that is older than the snapshot.
        rows = self.ledger.rows(self.key, then + 1, loss.time - 1)
        return (loss.slot, SNAPSHOT_ACTION) in ((row.grant.slot, row.event.action) for row in rows)

    def denials_before(self, key: SubjectKey, loss: AccessLoss) -> EarlierDenials:
        if (identity := (key.subject, loss.time, loss.name)) not in self.earlier_denials:
            self.earlier_denials[identity] = denials_before(self.ledger, key, loss)
        return self.earlier_denials[identity]

    def is_usual(self, denied: DeniedCall, loss: AccessLoss, *, if_allowed: bool) -> bool:
        """Whether the caller was getting this denial before the loss.

        With `if_allowed`, only if it had the access then. Otherwise it was given the access since.
        """
        time = last_denied_at(self.denials_before(denied.key, loss), denied.denial)
        return time is not None and (not if_allowed or had_access(self.ledger, denied, loss, time))

    def has_been_back(self, rule: LossRule, loss: AccessLoss, time: int) -> bool:
        """Whether the loss was mended before `time`. What is gone by then is a later loss."""
        holder, since = self.holder(rule), loss.followed_from
        identity = loss.time, since, loss.slot
        checked, was_back = self._back.get(identity, (loss.counts_from.time, False))
        while not was_back and (checked_next := next_relevant_change(holder, loss, checked)) < time:
            checked = checked_next
            if loss.is_harmless:
                was_back = loss.slot in holder.slots(checked)
            elif loss.deletes_policy or fate_of(holder, since, checked).heir:
                left = remaining(holder, loss, checked)
                was_back = not left.takes_access if loss.takes_access else left.is_harmless
        self._back[identity] = checked, was_back
        return was_back

    def excludes(self, rule: LossRule, loss: AccessLoss, call: AttemptedCall | None) -> bool:
        """Whether the subject, the remover or the refused caller is left alone."""
        callers = loss.event.caller, call.event.caller if call else None
        return self._is_left_alone(
            rule,
            loss,
            lambda other: any(other.exclude.cover(self.key, caller) for caller in callers),
        )

    def ignores(self, rule: LossRule, loss: AccessLoss, call: AttemptedCall) -> bool:
        ignoring = call.attempt.ignored_by
        return bool(ignoring) and self._is_left_alone(rule, loss, lambda by: by.id in ignoring)

    def belongs_to_policy(self, loss: AccessLoss, time: int, *, ever: bool) -> bool:
        """Whether the lost attachment is of a policy that was deleted and refused its recreation.

        That is one incident on the policy: with `ever` for good, else until it is attached again.
        """
        if loss.kind is not GrantKind.ATTACHMENT or loss.event.caller is None or not loss.link:
            return False
        key = SubjectKey.of(self.key.account, loss.link)
        rules, caller = self._replacing(GrantKind.POLICY), loss.event.caller
        if not (
            rule := next((found for found in rules if not found.exclude.cover(key, caller)), None)
        ):
            return False
        policy = Holder(self.ledger, key, rule.successor_within)
        rows = policy.rows(loss.time, min(time, loss.time + rule.within))
        if (deletion := next((row.event for row in rows if row.is_deletion), None)) is None:
            return False
        tried = self.ledger.aimed_at(key, deletion.time, min(time, deletion.time + rule.within))
        if not any(call.creates and rule.id not in call.attempt.ignored_by for call in tried):
            return False
        if ever or not policy.holdings(time).grants:  # Its holders may be thousands.
            return True
        former = [row.subject for row in policy.holders(loss.time - rule.within, deletion.time)]
        return not is_attached_again(policy, deletion.time, former, time)

    def _is_left_alone(
        self, rule: LossRule, loss: AccessLoss, leaves: Callable[[LossRule], bool]
    ) -> bool:
        """Whether the rule `leaves` the loss, or inherits that from every rule for its kind."""
        # A role that is deleted loses every kind of policy.
        kinds = [GrantKind.INLINE, GrantKind.ATTACHMENT] if loss.with_holder else [loss.kind]
        lenders = filter(None, map(self._replacing, kinds)) if rule.inherit_exclusions else ()
        return leaves(rule) or any(all(map(leaves, rules)) for rules in lenders)

    def _replacing(self, kind: GrantKind) -> list[ReplaceRule]:
        return [r for r in self._every_rule if isinstance(r, ReplaceRule) and r.judges(kind)]
