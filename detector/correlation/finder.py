"""Puts each loss and denial of a subject to the signs, and confirms what they find."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, cast

from msgspec.structs import replace

from detector.access.call_changes import CallChanges
from detector.access.denials import Denial, DeniedCall
from detector.access.grants import BOOKKEEPING, GrantKind, Slot
from detector.access.holder import Holder
from detector.access.holdings import link_of, policy_document
from detector.access.ledger import FOREVER, LedgerRow
from detector.access.links import is_same_slot
from detector.access.losses import AccessLoss, change_times, only_adds
from detector.access.missed import may_explain
from detector.access.remaining import remaining, was_lent
from detector.access.successors import lasting_deletion, tried_successors
from detector.cloudtrail.event import Event
from detector.correlation.denial_case import BEFORE_NEW_DENIAL
from detector.correlation.evidence import Finding
from detector.correlation.signs import Sign, sign_of
from detector.correlation.subject import Subject
from detector.policy.documents import document_size
from detector.rules.loading import builtin_rules
from detector.rules.schema import LedgerRule, Rule, consults_ledger
from detector.usage.calls import REMEMBERED_FOR
from detector.util.durations import HOUR, any_between

# A role with grants that come and go all day has any number of losses that fit a denial.
_MOST_BLAMED = 10


def denial_reach(rules: Iterable[Rule]) -> int:
    """The longest time from a loss to a denial that is a sign of it, under these rules."""
    reaches = (sign_of(rule).denial_reach(rule) for rule in rules if consults_ledger(rule))
    return max(reaches, default=0)


class Finder:
    """The signs of the rules in force on one subject. A user's rule comes before a built-in."""

    def __init__(self, subject: Subject, rules: Iterable[Rule]) -> None:
        self.subject, self._ledger, self._key = subject, subject.ledger, subject.key
        builtin = builtin_rules()
        self.rules = sorted(filter(consults_ledger, rules), key=lambda rule: rule.id in builtin)
        within = max((rule.successor_within for rule in self.rules), default=0)
        self.holder = Holder(subject.ledger, subject.key, within)
        self._recent_losses: list[AccessLoss] = []
        self._scanned_to: int | None = None
        self._fitting: dict[Denial, tuple[int, list[AccessLoss]]] = {}
        self._lent: dict[tuple[int, Slot], bool] = {}
        self._since_success: dict[int, list[int]] = {}
        self._successors: dict[Event, list[Holder]] = {}

    @cached_property
    def signs(self) -> dict[str, Sign[Any]]:
        return {rule.id: sign_of(rule)(self.subject, rule) for rule in self.rules}

    @cached_property
    def reach(self) -> int:
        return max((sign_of(rule).reach(rule) for rule in self.rules), default=0)

    @cached_property
    def denial_reach(self) -> int:
        return denial_reach(self.rules)

    def due_after(self, checkpoint: int) -> Iterator[Finding]:
        """The findings that may fall due after `checkpoint`, other than those of denials."""
        start = max(checkpoint - self.reach, 0)
        for time, rows in self._ledger.changes(self._key, start, FOREVER):
            if signs := self._signs_that_may_follow(time, rows):
                for loss in self.subject.losses_at(time):
                    found = () if loss.via else self.due(loss, signs)
                    yield from (finding for finding in found if finding.time > checkpoint)
        # A change to a policy is judged on the policy, unless this holder is refused a grant.
        if (refused_at := self.subject.refused_at) >= start - self.reach:
            for time in change_times(self._ledger, self._key, start, refused_at + self.reach):
                for loss in self.subject.losses_at(time):
                    found = self.due(loss, self.signs.values()) if loss.via else ()
                    yield from (finding for finding in found if finding.time > checkpoint)

    def due(self, loss: AccessLoss, signs: Iterable[Sign[Any]]) -> Iterator[Finding]:
        """The loss's findings. Of the rules with one sign, only the first sets a timer."""
        timed = set()
        for sign in signs:
            for finding in sign.due(loss) if type(sign) not in timed and sign.judges(loss) else ():
                is_in_reach = finding.time <= loss.counts_from.time + sign.reach(sign.rule)
                assert is_in_reach, f"{type(sign).__name__} must give a longer `reach`"
                if not self.subject.excludes(sign.rule, finding.loss, finding.refusal):
                    if finding.is_timed and sign.rule.judges(loss.kind):
                        timed.add(type(sign))
                    yield finding

    def on_denial(self, denied: DeniedCall, open_losses: Iterable[AccessLoss]) -> Iterator[Finding]:
        """The findings that a denial gives. Denials must come in time order."""
        event, denial = denied.event, denied.denial
        if not self.denial_reach or (denial.blames_guardrail and not denial.blames_boundary):
            return
        ongoing = {
            (lost.time, lost.slot): lost for lost in open_losses if may_explain(lost, denial)
        }
        fitting = (*self._older(denied), *self._recent(denial, event.time))
        recent = {(lost.time, lost.slot): lost for lost in fitting}
        for identity, loss in sorted((recent | ongoing).items()):
            is_open = identity in ongoing
            age = 0 if is_open else event.time - loss.time
            for sign in self.signs.values():
                counts = sign.is_in_reach(denied, loss, age) and sign.counts(denied, loss, age)
                if counts and not self.subject.excludes(sign.rule, loss, None):
                    yield Finding(sign.rule.id, loss, event.time, denial=event, is_open=is_open)

    def confirmed(self, findings: Iterable[Finding]) -> Iterator[Finding]:
        """The findings that hold, with what is left of their losses. One event gives each once."""
        seen = set()
        for finding in findings:
            sign, loss, time = self.signs[finding.rule], finding.loss, finding.time
            cause = finding.refusal.event if finding.refusal else finding.denial
            identity = type(sign), loss.time, loss.carried_from, loss.slot, cause and cause.id
            if identity in seen:
                continue
            left = remaining(sign.holder, loss, time)
            if sign.holds(finding, left) and (finding.is_open or self._is_new(sign, finding, left)):
                seen.add(identity)
                found = finding._replace(loss=self._if_lent(finding, left))
                yield found._replace(calls=sign.missed(found)) if found.is_timed else found

    def blaming(self, denied: DeniedCall) -> LedgerRule | None:
        """The first rule for which a denial that no loss explains is an incident."""
        case = self.subject.case_of(denied)
        for sign in self.signs.values():
            if sign.blames(case):
                changer = case.suspects[0].event.caller if case.suspects else None
                if not sign.rule.exclude.has_caller(changer):
                    return cast("LedgerRule", sign.rule)
        return None

    def may_count(self, denials: list[DeniedCall]) -> bool:
        """Whether any of the subject's denials, in time order, may be a sign. Far cheaper."""
        times = [denied.event.time for denied in denials]
        losses = self.loss_times(times[0] - self.denial_reach, times[-1]) if self.rules else ()
        if any(any_between(times, time, time + self.denial_reach) for time in losses):
            return True
        start, end = times[0] - REMEMBERED_FOR, times[-1]
        for denied in {denied.use: denied for denied in denials if self.rules}.values():
            history = self._ledger.call_history(self._key, denied.use, start, end)
            changes = CallChanges(self._ledger, denied)
            if history.succeeded.first(start, end) is not None or changes.may_have_suspect(
                times[0] - BEFORE_NEW_DENIAL, end
            ):
                return True
        return False

    def loss_times(self, start: int, end: int) -> list[int]:
        """The seconds in the period that may have a loss which a denial can be blamed on."""
        ledger, key = self._ledger, self._key
        changes = change_times(ledger, key, max(start, 0), end)
        return [time for time, rows in changes.items() if not only_adds(ledger, key, time, rows)]

    def successors(self, deletion: Event) -> list[Holder]:
        if deletion not in self._successors:
            self._successors[deletion] = tried_successors(self.holder, deletion, FOREVER)
        return self._successors[deletion]

    def size_in_place(self, time: int) -> int:
        """The characters of the subject's known inline policies, which share one quota."""
        grants = (row.grant for row in self.holder.slots(time).values())
        inline = (grant.document for grant in grants if grant.kind is GrantKind.INLINE)
        return sum(map(document_size, filter(None, inline)))

    def _if_lent(self, finding: Finding, left: AccessLoss) -> AccessLoss:
        """The loss, marked if it was a loan. A refusal under the removed name makes it none."""
        if finding.is_open:
            return left
        is_named = (
            finding.is_direct
            and finding.refusal
            and is_same_slot(self.holder, left, finding.refusal)
        )
        if (identity := (left.time, left.slot)) not in self._lent:
            self._lent[identity] = was_lent(self.holder, finding.loss)
        return replace(left, was_lent=self._lent[identity] and not is_named)

    def _older(self, denied: DeniedCall) -> list[AccessLoss]:
        """The losses beyond the reach of a denial that have come since its call last worked."""
        start = self.subject.case_of(denied).changes_from
        end = denied.event.time - self.denial_reach
        if start >= end or denied.key != self._key:
            return []
        if start not in self._since_success:
            self._since_success[start] = self.loss_times(start, FOREVER)[:_MOST_BLAMED]
        seconds = (time for time in self._since_success[start] if time < end)
        losses = (loss for time in seconds for loss in self._own_losses(time))
        return [loss for loss in losses if may_explain(loss, denied.denial)]

    def _own_losses(self, time: int) -> list[AccessLoss]:
        """The losses of a second, less a member's through a group, which the group judges."""
        losses = self.subject.losses_at(time)
        return [loss for loss in losses if not (loss.via and loss.kind is GrantKind.MEMBERSHIP)]

    def _is_new(self, sign: Sign[Any], finding: Finding, left: AccessLoss) -> bool:
        """Whether the loss is this subject's own, and has lasted without a break."""
        return not (
            self.subject.belongs_to_policy(left, finding.time, ever=sign.is_weak)
            or self.subject.has_been_back(sign.rule, finding.loss, finding.time)
        )

    def _signs_that_may_follow(self, time: int, rows: list[LedgerRow]) -> list[Sign[Any]]:
        """The signs with anything odd near this second. With none, no loss is measured."""
        if not (takers := [row for row in rows if self._may_take_away(row)]):
            return []
        gone = lasting_deletion(self.holder, time, time + self.reach)
        gone_at = gone.time if gone and not self.successors(gone) else FOREVER
        if self.holder.is_a("policy"):  # Its deletion is no teardown of those who hold it.
            gone_at = FOREVER
        signs = self.signs.values()
        # Rules with one sign go together, since the first of them takes the others' timers.
        kept = {type(sign) for sign in signs for row in takers if sign.may_follow(row, gone_at)}
        return [sign for sign in signs if type(sign) in kept]

    def _may_take_away(self, row: LedgerRow) -> bool:
        grant = row.grant
        if not grant.puts or grant.kind is GrantKind.BOUNDARY:
            return grant.kind not in (GrantKind.VERSION, GrantKind.CHANGE)
        if grant.kind in BOOKKEEPING:  # A role that is created again is a new principal.
            return row.is_creation and self.holder.existence(row.time - 1) is not None
        old = self.holder.slots(row.time - 1).get(grant.slot)
        return old.grant != grant if old else self._may_add_deny(row)

    def _may_add_deny(self, row: LedgerRow) -> bool:
        """Whether a new grant has a Deny, on a holder that is old enough to be in use."""
        created = self.holder.existence(row.time)
        if created and created.time > row.time - HOUR:
            return False
        link = link_of(self._key, row.grant)
        document = policy_document(self._ledger, link, row.time) if link else row.grant.document
        return "Deny" in (document or "")

    def _recent(self, denial: Denial, time: int) -> list[AccessLoss]:
        """The newest losses within reach that may explain the denial."""
        oldest = time - self.denial_reach
        start = oldest if self._scanned_to is None else max(oldest, self._scanned_to + 1)
        for second in self.loss_times(start, time) if start <= time else ():
            self._recent_losses += self._own_losses(second)
        self._scanned_to = time
        checked, fitting = self._fitting.get(denial, (0, []))
        fitting += [loss for loss in self._recent_losses[checked:] if may_explain(loss, denial)]
        self._fitting[denial] = len(self._recent_losses), fitting
        return [loss for loss in fitting[-_MOST_BLAMED:] if loss.time >= oldest]
