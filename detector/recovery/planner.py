"""Decides which calls of a plan are made, and in which order, so that no moment is unsafe.

`restore` gives it the state that AWS reports, and the printed commands the ledger's. Each call
goes through the same stages: is it still wanted (`wanted.py`), is there room (`room.py`), and does
the whole state that it would leave pass the test (`safety.py`). One that fails the test takes
along the Denies and boundaries that went with it, and these go first.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from detector.access.grants import GrantKind
from detector.cloudtrail.subjects import PRINCIPAL_KINDS, short_name, subject_key
from detector.policy.permissions import Permissions
from detector.policy.statements import statements_of
from detector.recovery.baseline import Baseline
from detector.recovery.calls import effect_of, grant_call, made_in
from detector.recovery.documents import denies_of, lacks_what_went
from detector.recovery.plan import RestoreCall, RestorePlan
from detector.recovery.room import AttachmentQuotas, NoRoomError, removals_for
from detector.recovery.safety import Gain, excess, given_by, names_of, risks_of
from detector.recovery.state import (
    POLICIES,
    Grant,
    Grants,
    State,
    documents_given,
    statements_given,
)
from detector.recovery.wanted import NEWER, Skip, as_wanted
from detector.util.text import listed

SCAFFOLD = Grant(GrantKind.INLINE, "detector-restore-guard")
"""Holds the Denies of policies that each need the other's, until all of them are back."""
_OWN_POLICIES = (GrantKind.INLINE, GrantKind.ATTACHMENT)
_COVERED = Skip("Its other policies now give all that this one gave.", is_unrestored=False)
_HOLDERS_COVERED = Skip("Its holders have its access again.", is_unrestored=False)
_NEWER_BUT_LESS = Skip(f"{NEWER.reason} It does not give all that the old one did.")


class Decision(NamedTuple):
    """A call, with what it would give and risk, or why it is skipped."""

    call: RestoreCall
    state: State
    """The state in which the call is made."""
    gives: Sequence[str] = ()
    risks: Sequence[str] = ()
    skip: Skip | None = None
    excess: Sequence[str] = ()
    """The actions by which it failed the test."""


Objection = Callable[[Decision], str | None]
"""Says why a person, or the medium, does not want a call that is safe."""


class Planner:
    """Plans the calls in one account. Tell it of each call that is made."""

    def __init__(self, state: State, quotas: AttachmentQuotas, objection: Objection) -> None:
        self.start = self.now = state
        self._quotas, self._objection = quotas, objection
        self._filled: set[object] = set()

    def learn(self, holders: Mapping[str, Grants | None]) -> None:
        """Adds holders that have just been read."""
        self.start, self.now = (state.with_holders(holders) for state in (self.start, self.now))

    def made(self, call: RestoreCall) -> None:
        self.now = made_in(self.now, [call])
        self._filled.add(call.place)

    def has_made(self, call: RestoreCall) -> bool:
        """Whether a call for the same item was made, as a guard is before its own turn."""
        return call.place in self._filled

    def decide(self, call: RestoreCall, plan: RestorePlan) -> list[Decision]:
        """The calls to make, in order and only while each succeeds; or one that is skipped."""
        wanted = as_wanted(call, self.now)
        if isinstance(wanted, Skip):
            short = wanted is NEWER and self._is_short(call) and not self._is_needless(call, plan)
            return [Decision(call, self.now, skip=_NEWER_BUT_LESS if short else wanted)]
        if self._is_needless(wanted, plan):
            return [Decision(call, self.now, skip=_HOLDERS_COVERED if call.creates else _COVERED)]
        try:
            calls = self._with_scaffold(self._with_guards(wanted, plan), plan)
        except NoRoomError as error:
            return [self._judged(wanted, plan, self.now)._replace(skip=Skip(str(error)))]
        if found := self.excess_on_the_way(calls, plan):
            skip = self._why_unsafe(found, call, plan.baseline_of(call))
            actions = names_of([gain.request for gain in found])
            return [self._judged(wanted, plan, self.now)._replace(skip=skip, excess=actions)]
        decisions = [
            self._judged(step, plan, made_in(self.now, calls[:n])) for n, step in enumerate(calls)
        ]
        own = next(decision for decision in decisions if decision.call is wanted)
        if reason := self._objection(own):
            return [own._replace(skip=Skip(reason))]
        if needed := next(filter(self._objection, decisions), None):
            what = "the removal of " * needed.call.removes + short_name(needed.call.item)
            return [own._replace(skip=Skip(f"It needs {what}, which is left out."))]
        return decisions

    def _why_unsafe(self, found: list[Gain], call: RestoreCall, baseline: Baseline) -> Skip:
        holders = list(dict.fromkeys(gain.holder for gain in found))
        if why := baseline.why_another_role(holders[0], self.now):
            return Skip(f"{why} Mend that first, or grant it by hand.")
        lifts_boundary = call.removes and call.kind is GrantKind.BOUNDARY
        doubt = " It may have had another boundary before the trail began." * (
            lifts_boundary and not baseline.knows_all_of(call.subject)
        )
        return Skip(f"It could give {listed(holders)} more than just before the loss.{doubt}")

    def _judged(self, call: RestoreCall, plan: RestorePlan, state: State) -> Decision:
        effect = effect_of(call, state)
        risks = risks_of(call, effect, self.start, state, plan.baseline_of(call))
        return Decision(call, state, names_of(given_by(effect, self.start, state)), risks)

    def _is_short(self, call: RestoreCall) -> bool:
        """Whether what is newer in the item's place is known to give less than was lost."""
        if call.kind is GrantKind.BOUNDARY:
            return bool(given_by(effect_of(call, self.now), self.now, self.now))
        return not self._is_covered(call, self.now) and bool(statements_of(call.document or ""))

    def _is_needless(self, call: RestoreCall, plan: RestorePlan) -> bool:
        """Whether other policies have taken over. Those that this run puts back do not count."""
        if call.creates:
            users = [other for other in plan.calls if other.grant.link == subject_key(call.subject)]
            return bool(users) and all(self._is_covered(user, self.start) for user in users)
        return call.kind in _OWN_POLICIES and self._is_covered(call, self.start)

    def _is_covered(self, call: RestoreCall, state: State) -> bool:
        """Whether the holder allows, and denies, all that went with the lost document."""
        lost = statements_of(call.document or "")
        if not lost or call.lifts_deny:
            return False
        if call.kind in _OWN_POLICIES:
            has = Permissions(state.permissions(call.subject).statements)
        else:
            grant = state.grants(call.subject).get(call.slot)
            has = Permissions(statements_given(state.grants, grant) if grant else ())
        has_denies = all(statement.allows or statement in has.statements for statement in lost)
        added = (left for left in statements_of(call.left or "") or () if left not in lost)
        if any(not statement.allows and statement in has.statements for statement in added):
            return False  # The edit's own Deny is still in force.
        return has_denies and not lacks_what_went(call.document, call.left, has)

    def _with_guards(self, call: RestoreCall, plan: RestorePlan) -> list[RestoreCall]:
        """The call, after those of the plan's other calls without which it would fail the test."""
        guards: list[list[RestoreCall]] = []

        def calls_with(chosen: list[list[RestoreCall]]) -> list[RestoreCall]:
            return self._with_room([*(step for guard in chosen for step in guard), call])

        found = set(self._excess(calls_with(guards), plan))
        unused = list(self._possible_guards(call, plan)) if found else []
        while found:
            for guard in unused:
                left = set(self._excess(calls_with([guard, *guards]), plan))
                if found - left:
                    break
            else:  # No guard takes any of the excess away.
                return calls_with(guards)
            unused.remove(guard)
            guards, found = [guard, *guards], left
        for guard in list(guards):
            rest = [other for other in guards if other is not guard]
            if not self._excess(calls_with(rest), plan):
                guards = rest
        return calls_with(guards)

    def _possible_guards(self, call: RestoreCall, plan: RestorePlan) -> Iterator[list[RestoreCall]]:
        """The other calls that bring a Deny or boundary, each after those that create its link."""
        others = [other for other in plan.calls_and_guards if other.place != call.place]
        for guard in others:
            is_gone = (link := guard.grant.link) and self.now.lacks(link)
            needed = [other for other in others if other.subject.lower() == link] if is_gone else []
            calls, state = [], self.now
            for step in (*needed, guard):
                if not isinstance(wanted := as_wanted(step, state), Skip):
                    calls.append(wanted)
                    state = made_in(state, [wanted])
            is_wanted = calls and calls[-1].place == guard.place
            if is_wanted and any(map(state.is_limit, effect_of(calls[-1], state).puts)):
                yield calls

    def _with_room(self, calls: list[RestoreCall]) -> list[RestoreCall]:
        found: list[RestoreCall] = []
        for call in calls:
            found += [*removals_for(call, made_in(self.now, found), self._quotas), call]
        return found

    def _with_scaffold(self, calls: list[RestoreCall], plan: RestorePlan) -> list[RestoreCall]:
        """The calls, between a put and a removal of `SCAFFOLD` if no order of them is safe.

        Say `a` allows S3 and denies a call of SQS, and `b` the reverse: neither may come first.
        """
        after, last = made_in(self.now, calls), calls[-1]
        # If the end fails the test too, no scaffold helps, and `decide` refuses the calls.
        on_the_way = self.excess_on_the_way(calls[:-1], plan)
        for holder in dict.fromkeys(gain.holder for gain in on_the_way):
            denies = denies_of(sorted(_documents(after, holder) - _documents(self.now, holder)))
            if denies and holder.startswith(PRINCIPAL_KINDS):
                note = "Put their Denies in one policy, as each policy needs another's first."
                grant = Grant(SCAFFOLD.kind, SCAFFOLD.name, denies)
                calls = [grant_call(last, holder, grant, note, puts=True), *calls]
        after = made_in(self.now, calls)
        for holder in after.holders_of(*(call.subject for call in calls)):
            if scaffold := after.grants(holder).get(SCAFFOLD.slot):
                note = f"Remove {SCAFFOLD.name}, whose Denies are back in their own policies."
                removal = grant_call(last, holder, scaffold, note, puts=False)
                if not excess(after, without := made_in(after, [removal]), [holder], []):
                    calls, after = [*calls, removal], without
        return calls

    def _excess(self, calls: list[RestoreCall], plan: RestorePlan) -> list[Gain]:
        subjects = [effect_of(step, self.now).subject for step in calls]
        before = {call.baseline: plan.baseline_of(call) for call in calls}
        return excess(self.now, made_in(self.now, calls), subjects, list(before.values()))

    def excess_on_the_way(self, calls: list[RestoreCall], plan: RestorePlan) -> list[Gain]:
        """The excess after each of the calls in turn, since the next one may fail."""
        return [gain for n in range(len(calls), 0, -1) for gain in self._excess(calls[:n], plan)]


def _documents(state: State, holder: str) -> set[str]:
    grants = state.of_kind(holder, *POLICIES)
    return {text for grant in grants for _, text in documents_given(state.grants, grant) if text}
