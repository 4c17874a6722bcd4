"""Reads the ledger for the fold, which does no reading of its own.

It walks a timeline's seconds together with those in which only the ledger has news, such as a
refusal on another subject or a timer running out, and hands the fold the evidence of each.
"""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sized

from detector.access.attempts import Attempt
from detector.access.denials import DeniedCall
from detector.access.grants import BOOKKEEPING, GrantKind
from detector.access.holdings import link_of
from detector.access.ledger import FOREVER, AttemptedCall, LedgerRow
from detector.access.links import gives_none_back, is_vetoed
from detector.access.losses import AccessLoss, change_times
from detector.access.remaining import next_relevant_change
from detector.access.successors import Fate, fate_of, is_rollback, likely_successors
from detector.cloudtrail.event import Event
from detector.cloudtrail.subjects import SubjectKey, subject_key
from detector.correlation.evidence import Evidence, Granted, Sign
from detector.correlation.fold import Rules, State, is_weak, step
from detector.correlation.incident import Impact, Incident
from detector.correlation.missed import MissedAccess
from detector.correlation.shapes.losses import LossTracker
from detector.correlation.signs import SignFinder
from detector.rules.entry import Entry, EventRole
from detector.rules.schema import LossRule, consults_ledger

Second = tuple[int, list[Entry]]
# Denials are counted for this many holders of a lost policy. It may have thousands.
_MOST_HOLDERS_COUNTED = 200


def fold(
    state: State,
    rules: Rules,
    finder: SignFinder,
    checkpoint: int,
    seconds: list[Second],
    until: int = FOREVER,
) -> Iterator[tuple[int, int]]:
    """Steps `state` from `checkpoint` to `until`.

    Before each step it yields the time and the number of events, so the caller can save the state.
    It does not while a teardown is in doubt, as an incident may yet end at an earlier time.
    """
    witness = _Witness(state, rules, finder, checkpoint, seconds)
    while (time := witness.next_time()) <= until and time < FOREVER:
        if time > witness.teardown_due:
            yield time, witness.size_at(time)
        state.elapse(rules, time)
        step(state, rules, time, *witness.take(time), may_open=time >= finder.since)
        witness.follow_open_losses(time)


class _Witness:
    def __init__(
        self, state: State, rules: Rules, finder: SignFinder, checkpoint: int, seconds: list[Second]
    ) -> None:
        self._state, self._rules, self._finder = state, rules, finder
        self._ledger, self._key = finder.ledger, finder.key
        self._missed = MissedAccess(finder)
        self._entries = dict(seconds)
        self._times = list(self._entries)
        self._signs: defaultdict[int, list[Sign]] = defaultdict(list)
        self._denials: defaultdict[int, dict[str, DeniedCall]] = defaultdict(dict)
        self._checks: dict[tuple[str, int], int] = {}
        """When to look again at each open loss, by its item and time."""
        self._retries: dict[tuple[str, int], dict[int, list[AttemptedCall]]] = {}
        self._relatives: set[SubjectKey] = set()
        self.teardown_due = -FOREVER
        """When a deleted holder can no longer get a successor."""
        if not finder.rules:
            return
        aimed = (t for t, entries in seconds for e in entries if e.attempt and e.attempt.target)
        self._schedule(finder.after(checkpoint, max(aimed, default=state.refused_at or -FOREVER)))
        self._follow_relatives(checkpoint)
        self.follow_open_losses(checkpoint)

    def next_time(self) -> int:
        return self._times[0] if self._times else FOREVER

    def size_at(self, time: int) -> int:
        sources: Iterable[Mapping[int, Sized]] = (
            self._entries,
            self._signs,
            self._denials,
            *self._retries.values(),
        )
        return sum(len(each.get(time, ())) for each in sources)

    def take(self, time: int) -> tuple[list[Entry], Evidence | None]:
        """The entries and the evidence of the next second."""
        while self.next_time() == time:
            heapq.heappop(self._times)
        entries = self._entries.pop(time, [])
        if not self._finder.rules:
            return entries, None
        evidence = Evidence()
        self._check_open_losses(time, evidence)
        if failed := [entry for entry in entries if entry.event.error_code]:
            self._weigh_refusals(time, entries, failed, evidence)
        relatives = [e for _, e in sorted(self._denials.pop(time, {}).items()) if self._concerns(e)]
        own = [DeniedCall(self._key, e.subject, e.event, e.denial) for e in entries if e.denial]
        signs = sorted(self._signs.pop(time, []), key=_likeliest_first)
        open_losses = []
        for rule, _, loss in self._open_losses():
            open_losses.append(loss)
            retries = self._retries.get((loss.name.lower(), loss.time), {}).get(time, ())
            signs += (Sign(rule.id, loss, call, is_open=True) for call in retries)
        for denied in sorted([*own, *relatives], key=lambda each: each.event.id):
            signs += self._missed.signs(denied, open_losses)
        confirmed = filter(None, (self._finder.confirmed(sign, time) for sign in signs))
        evidence.signs = [self._with_impact(sign, time) for sign in confirmed]
        evidence.is_rollback = any(self._is_rollback(entry) for entry in entries)
        return entries + [Entry(e.subject, e.event, denial=e.denial) for e in relatives], evidence

    def follow_open_losses(self, time: int) -> None:
        """Schedules all that can end an open incident, or count in it."""
        open_losses = {(each[2].name.lower(), each[2].time): each for each in self._open_losses()}
        self._checks = {key: at for key, at in self._checks.items() if key in open_losses}
        self._retries = {key: each for key, each in self._retries.items() if key in open_losses}
        for identity, (rule, incident, loss) in open_losses.items():
            if self._checks.get(identity, time) <= time:
                at = next_relevant_change(
                    self._ledger, self._key, loss, time, rule.successor_within
                )
                self._checks[identity] = at
                heapq.heappush(self._times, at)
            if incident.failures and identity not in self._retries:
                retries = self._retries[identity] = defaultdict(list)
                for call in self._finder.later_refusals(rule, loss, time):
                    retries[call.event.time].append(call)
                    heapq.heappush(self._times, call.event.time)
            if not is_weak(rule):
                holders = _counted_holders(loss)
                self._follow_denials(
                    (SubjectKey.of(self._key.account, e, self._key.region) for e in holders), time
                )

    def _open_losses(self) -> Iterator[tuple[LossRule, Incident, AccessLoss]]:
        for rule, _, incident in self._state.open_incidents(self._rules):
            if consults_ledger(rule):
                losses = (each.access for each in incident.losses.values() if not each.back)
                yield from (
                    (rule, incident, each) for each in losses if each and not each.is_harmless
                )

    def _schedule(self, signs: Iterable[tuple[int, Sign]]) -> None:
        for time, sign in signs:
            self._signs[time].append(sign)
            heapq.heappush(self._times, time)

    def _follow_relatives(self, checkpoint: int) -> None:
        """A group's members, and a role's successor, are denied what it has lost."""
        key, start = self._key, max(checkpoint - self._missed.window, 0)
        if key.subject.startswith("group/"):
            if times := change_times(self._ledger, key, start, FOREVER):
                members = self._ledger.holders(key, start, max(times) + self._missed.window)
                self._follow_denials(
                    (SubjectKey.of(key.account, e.subject) for e in members), checkpoint
                )
            return
        own = (e.event for each in self._entries.values() for e in each if e.deletes_subject)
        for deletion in filter(None, [self._state.deletion, *own]):
            if deletion.time >= start:
                self._follow_denials(self._successors(deletion), checkpoint)

    def _follow_denials(self, keys: Iterable[SubjectKey], after: int) -> None:
        for key in set(keys) - self._relatives - {self._key}:
            self._relatives.add(key)
            for denied in self._ledger.denials(key, after + 1, FOREVER):
                self._denials[denied.event.time][denied.event.id] = denied
                heapq.heappush(self._times, denied.event.time)

    def _concerns(self, denied: DeniedCall) -> bool:
        """Whether another subject's denial counts here."""
        time, subject = denied.event.time, denied.key.subject
        for rule, _, loss in self._open_losses():
            if not is_weak(rule) and subject in map(subject_key, _counted_holders(loss)):
                return True
        start = max(time - self._missed.window, 0)
        if self._key.subject.startswith("group/"):
            links = (
                link_of(denied.key, row.grant)
                for row in self._ledger.slots(denied.key, time).values()
            )
            return self._key in links and bool(change_times(self._ledger, self._key, start, time))
        deletion = self._state.deletion
        if deletion is None or deletion.time < start:
            return False
        return denied.key in self._successors(deletion, time)

    def _successors(self, deletion: Event, until: int = FOREVER) -> list[SubjectKey]:
        end = min(until, deletion.time + self._finder.successor_within)
        return likely_successors(self._ledger, self._key, deletion, end)

    def _check_open_losses(self, time: int, evidence: Evidence) -> None:
        for rule, _, loss in self._open_losses():
            if self._checks.get((loss.name.lower(), loss.time)) != time:
                continue
            fate = fate_of(self._ledger, self._key, loss.time, time, rule.successor_within)
            if loss.kind is GrantKind.POLICY and not loss.narrowed:
                fate = Fate(self._key)
            if fate.is_torn_down and fate.deletion:
                waits = rule.successor_within if self._key.subject.startswith("role/") else 0
                self.teardown_due = max(self.teardown_due, fate.deletion.time + waits)
                if time >= fate.deletion.time + waits:
                    evidence.torn_down_by = fate.deletion
                continue
            left = self._finder.remaining(loss, time, rule)
            rows = change_times(self._ledger, fate.heir or self._key, time, time).get(time, [])
            if left.is_harmless or (left.narrowed and not loss.narrowed):
                evidence.regained[loss.name.lower()] = self._giver(loss, rows, time)
            else:
                evidence.granted += self._granted(left, rows, time)

    def _giver(self, loss: AccessLoss, rows: list[LedgerRow], time: int) -> Event:
        """The event that brought the access back, which may be on a holder of this subject."""
        for name in loss.holders if not rows else ():
            if rows := change_times(
                self._ledger, SubjectKey.of(self._key.account, name), time, time
            ).get(time, []):
                break
        return rows[-1].event if rows else Event(f"regained:{time}", time, "detector:Regained")

    def _granted(self, loss: AccessLoss, rows: list[LedgerRow], time: int) -> Iterator[Granted]:
        for row in rows:
            if row.grant.puts and row.grant.kind not in (*BOOKKEEPING, GrantKind.BOUNDARY):
                holder = SubjectKey.of(self._key.account, row.subject, self._key.region)
                is_new = row.grant.slot not in self._ledger.slots(holder, time - 1)
                may_replace = is_new and not gives_none_back(self._ledger, self._key, loss, row)
                yield Granted(row.event, row.grant.name, may_replace)

    def _weigh_refusals(
        self, time: int, entries: list[Entry], failed: list[Entry], evidence: Evidence
    ) -> None:
        """For each refusal that a rule counts by itself: what is gone, and what vetoes it."""
        for rule in self._finder.rules:
            refused = [e for e in failed if _role_in(e, rule, EventRole.REFUSED)]
            for loss in self._removals(rule, time, entries) if refused else ():
                item = loss.name.lower()
                evidence.losses[item] = left = self._finder.remaining(loss, time, rule)
                is_owned = self._finder.belongs_to_policy(loss, time, ever=False) or any(
                    r is not rule and not is_weak(r) and e.name == loss.name
                    for r, _, e in self._open_losses()
                )
                for entry in refused:
                    call = AttemptedCall(entry.event, entry.attempt or Attempt())
                    if is_owned or (
                        entry.attempt and is_vetoed(self._ledger, self._key, left, call)
                    ):
                        evidence.vetoes.add((entry.event.id, item))

    def _removals(self, rule: LossRule, time: int, entries: list[Entry]) -> Iterator[AccessLoss]:
        """The losses of the removals that the rule has in mind, and no incident of it has."""
        tracker = self._state.trackers.get(rule.id)
        removed = {name: time for e in entries for name in _role_in(e, rule, EventRole.REMOVE)}
        if isinstance(tracker, LossTracker):
            earlier = {
                item.name.lower(): each.call.time
                for item, each in tracker.removals()
                if not tracker.is_missing(item.name)
            }
            removed = earlier | removed
        for item, at in removed.items():
            yield from (
                e
                for e in self._finder.losses_at(at)
                if e.name.lower() == item and rule.judges(e.kind)
            )

    def _is_rollback(self, entry: Entry) -> bool:
        if not entry.deletes_subject:
            return False
        return any(
            is_rollback(self._ledger, self._key, entry.event, rule.successor_within)
            and fate_of(
                self._ledger, self._key, loss.time, entry.event.time - 1, rule.successor_within
            ).deletion
            for rule, _, loss in self._open_losses()
        )

    def _with_impact(self, sign: Sign, time: int) -> Sign:
        """Adds the denials since the loss, unless an incident has them already."""
        loss = sign.loss
        incidents = (
            each
            for rule, each, _ in self._open_losses()
            if is_weak(rule) == is_weak(self._rules[sign.rule])
        )
        # The fold drops these signs, and reading for each denial all before it would be quadratic.
        item, state = loss.name.lower(), self._state
        covered = state.covered.get(item, -1) if is_weak(self._rules[sign.rule]) else -1
        is_dropped = loss.time <= max(covered, state.meant.get(item, -1))
        if is_dropped or any(each.lacks(loss.name) for each in incidents):
            return sign
        impact = Impact()
        for name in _counted_holders(loss):
            key = SubjectKey.of(self._key.account, name, self._key.region)
            for each in self._ledger.denials(key, loss.time, time - 1):
                if (each.denial.principal is not None) == loss.admitting:
                    impact.add(each.denial.action)
        return sign._replace(earlier=impact)


def _counted_holders(loss: AccessLoss) -> tuple[str, ...]:
    return loss.holders[:_MOST_HOLDERS_COUNTED] or (loss.holder,)


def _role_in(entry: Entry, rule: LossRule, role: EventRole) -> list[str]:
    """The items for which the entry plays this role in the rule."""
    return [(e.item or "").lower() for e in entry.matches if e.rule == rule.id and e.role is role]


def _likeliest_first(sign: Sign) -> tuple[bool, bool, int, str, str, str]:
    """The first sign of a second chooses the rule: a refusal of the lost kind of grant, if any."""
    loss, refusal = sign.loss, sign.refusal
    is_other_kind = refusal is None or refusal.attempt.kind is not loss.kind
    return (
        is_other_kind,
        loss.with_holder,
        loss.time,
        loss.name,
        refusal.event.id if refusal else "",
        sign.rule,
    )
