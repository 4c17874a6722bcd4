"""Reads the ledger for the fold, which does no reading of its own.

The witness walks a timeline's seconds together with those in which only the ledger has news, such
as a refusal on another subject or a timer running out, and hands the fold the evidence of each.
"""

import heapq
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from msgspec.structs import replace

from detector.access.attempt_log import AttemptedCall
from detector.access.denials import DeniedCall
from detector.access.grants import BOOKKEEPING, GrantKind
from detector.access.holder import Holder
from detector.access.holdings import link_of
from detector.access.ledger import FOREVER, LedgerRow
from detector.access.links import gives_none_back, unaimed_counterparts
from detector.access.losses import AccessLoss, change_times, rows_at
from detector.access.remaining import is_back, next_relevant_change
from detector.access.successors import Fate, fate_of, is_rollback, likely_successors
from detector.cloudtrail.event import Event
from detector.cloudtrail.subjects import SubjectKey, resource_name, subject_key
from detector.correlation.denial_case import DenialCase
from detector.correlation.episode import Episode
from detector.correlation.evidence import Blame, Denials, Evidence, Finding, Granted
from detector.correlation.finder import Finder
from detector.correlation.fold import Rules, State, step
from detector.correlation.incident import Impact, Incident, call_key
from detector.correlation.mending import Mends
from detector.correlation.signs import sign_of
from detector.correlation.subject import Subject
from detector.rules.entry import Entry, denials_among
from detector.rules.schema import LedgerRule
from detector.util.durations import DAY

Second = tuple[int, list[Entry]]
# Denials are counted for this many holders of a lost policy. It may have thousands.
_MOST_HOLDERS_COUNTED = 200


@dataclass(slots=True)
class _News:
    """The entries, findings, refusals and denials of one second."""

    entries: list[Entry] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    refusals: dict[str, AttemptedCall] = field(default_factory=dict)
    denials: dict[str, DeniedCall] = field(default_factory=dict)
    """The denials of other subjects, such as a group's members."""

    def __len__(self) -> int:
        return len(self.entries) + len(self.findings) + len(self.refusals) + len(self.denials)


class Witness:
    """Steps a state from its checkpoint through a timeline's later seconds."""

    def __init__(
        self, state: State, rules: Rules, subject: Subject, checkpoint: int, seconds: list[Second]
    ) -> None:
        self._state, self._rules, self._subject = state, rules, subject
        self._finder = Finder(subject, rules.values())
        self._ledger, self._key, self._holder = subject.ledger, subject.key, self._finder.holder
        self._news = {time: _News(entries) for time, entries in seconds}
        self._times = list(self._news)
        self._last_event_at = self._times[-1] if seconds else checkpoint
        self._checks: dict[tuple[str, str, int], int] = {}
        """When to look again at each open loss, by its rule, name and time."""
        self._mends = Mends(subject.ledger)
        self._followed: set[tuple[object, ...]] = set()
        self._teardown_due = -FOREVER
        self.deferred_to: int | None = None
        """The time of the first timer that `run` has left for a later fold."""
        if not self._finder.rules:
            return
        refused = (time for time, entries in seconds for entry in entries if entry.is_aimed_refusal)
        subject.refused_at = max(refused, default=state.refused_at or -FOREVER)
        self._schedule(self._finder.due_after(checkpoint))
        self._follow_relatives(checkpoint)
        self._follow_episodes(checkpoint)

    def run(self, now: int = FOREVER, until: int = FOREVER) -> Iterator[tuple[int, int]]:
        """Steps the state up to `until`. Timers after both `now` and the last event are deferred.

        Before each step it yields the time and the number of events, so the caller can save the
        state. It does not while a teardown is in doubt, as an incident may yet end earlier.
        """
        while self._times and (time := self._times[0]) <= until:
            if time > max(now, self._last_event_at) and not (self._checks or self._awaiting()):
                self.deferred_to = time
                return
            if time > self._teardown_due:
                yield time, len(self._news[time])
            for rule, episode, _ in list(self._state.episodes.open(self._rules)):
                episode.elapse(rule, time)
            news = self._news.pop(heapq.heappop(self._times))
            evidence = self._weigh(time, news)
            may_open = time >= self._subject.since
            step(self._state, self._rules, time, news.entries, evidence, may_open=may_open)
            self._follow_episodes(time)

    def finish(self, now: int = FOREVER, until: int = FOREVER) -> None:
        for _ in self.run(now, until):
            pass

    def _at(self, time: int, *, is_event: bool = True) -> _News:
        if is_event:
            self._last_event_at = max(self._last_event_at, time)
        if time not in self._news:
            self._news[time] = _News()
            heapq.heappush(self._times, time)
        return self._news[time]

    def _schedule(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            self._at(finding.time, is_event=not finding.is_timed).findings.append(finding)

    def _open_losses(self) -> Iterator[tuple[LedgerRule, Episode, AccessLoss]]:
        for rule, episode, _ in self._state.episodes.open(self._rules):
            yield from ((rule, episode, loss) for loss in episode.open_losses())

    def _follow_episodes(self, time: int) -> None:
        """Schedules all that can end an open incident or count in it, or reopen an ended one."""
        checks = {}
        for rule, episode, loss in self._open_losses():
            holder, identity = self._subject.holder(rule), (rule.id, loss.name, loss.time)
            if (due := self._checks.get(identity, time)) <= time:
                due = next_relevant_change(holder, loss, time)
            if due < FOREVER:
                self._at(due, is_event=False)
            checks[identity] = due
            for name, earlier in episode.earlier_denials.get(loss.name.lower(), {}).items():
                self._subject.earlier_denials[name, loss.time, loss.name] = earlier
            if episode.failures:
                self._follow_retries(holder, episode, loss, time)
            if not sign_of(rule).is_weak and self._is_new("holders", *identity):
                self._follow_denials(_counted_holders(loss), time)
        self._checks = checks
        self._follow_calls(time)
        for loss in self._state.episodes.carried.values():
            is_recent = time <= loss.counts_from.time + self._finder.reach and not (
                loss.narrowed or loss.with_holder
            )
            if is_recent and self._is_new("carried", loss.name, loss.counts_from.time):
                found = self._finder.due(loss, self._finder.signs.values())
                self._schedule(due for due in found if due.refusal and due.time > time)

    def _awaiting(self) -> dict[str, Incident]:
        """By rule, the open incidents that end when their calls work again."""
        found = self._state.episodes.open(self._rules)
        return {
            rule.id: incident
            for rule, _, incident in found
            if incident.calls and not incident.never_quiet
        }

    def _follow_calls(self, time: int) -> None:
        for incident in self._awaiting().values():
            if mend := self._mends.of(incident, time):
                self._at(max(mend.time, time + 1), is_event=False)

    def _check_calls(self, time: int, evidence: Evidence) -> None:
        for rule, incident in self._awaiting().items():
            if (mend := self._mends.of(incident, time)) and mend.time <= time:
                evidence.mended[rule] = mend._replace(time=time)

    def _is_new(self, *followed: object) -> bool:
        is_new = followed not in self._followed
        self._followed.add(followed)
        return is_new

    def _follow_retries(
        self, holder: Holder, episode: Episode, loss: AccessLoss, time: int
    ) -> None:
        calls: list[AttemptedCall] = []
        for name in {subject_key(loss.holder), *(failure.holder for failure in episode.failures)}:
            if name and self._is_new("retries", name):
                calls += self._ledger.aimed_at(holder.other(name).key, time + 1, FOREVER)
            elif not name and self._is_new("unaimed", loss.name, loss.time):
                calls += unaimed_counterparts(holder, loss, loss.time, FOREVER)
        for call in calls:
            if call.event.time > time:
                self._at(call.event.time).refusals[call.event.id] = call

    def _follow_relatives(self, checkpoint: int) -> None:
        """Schedules the denials of a group's members, and of a deleted role's successor."""
        reach = self._finder.denial_reach
        start = max(checkpoint - reach, 0)
        if self._holder.is_a("group"):
            if times := change_times(self._ledger, self._key, start, FOREVER):
                members = self._holder.holders(start, max(times) + reach)
                self._follow_denials((row.subject for row in members), checkpoint)
            return
        entries = (entry for news in self._news.values() for entry in news.entries)
        own = (entry.event for entry in entries if entry.deletes_subject)
        for deletion in [self._state.deletion, *own]:
            if deletion and deletion.time >= start:
                successors = self._finder.successors(deletion)
                self._follow_denials((heir.key.subject for heir in successors), checkpoint)

    def _follow_denials(self, subjects: Iterable[str], after: int) -> None:
        for key in (self._holder.other(subject).key for subject in subjects):
            if key != self._key and self._is_new("denials", key):
                for denied in self._ledger.denials(key, after + 1, FOREVER):
                    self._at(denied.event.time).denials[denied.event.id] = denied

    def _weigh(self, time: int, news: _News) -> Evidence | None:
        """The evidence of a second, or None if no rule consults the ledger."""
        if not self._finder.rules:
            return None
        evidence = Evidence(refusals=[call for _, call in sorted(news.refusals.items())])
        self._check_open_losses(time, evidence)
        self._check_calls(time, evidence)
        relatives = [denied for denied in news.denials.values() if self._concerns(denied)]
        own = denials_among(self._key, news.entries)
        order = list(self._finder.signs)
        findings = sorted(news.findings, key=lambda found: _likeliest_first(found, order))
        open_losses = [loss for *_, loss in self._open_losses() if loss.takes_access]
        evidence.findings = list(self._finder.confirmed(findings))
        evidence.denied = sorted([*own, *relatives], key=lambda denied: denied.event.id)
        self._subject.deletion = self._state.deletion
        for denied in evidence.denied:
            self._weigh_denial(denied, open_losses, evidence)
        for finding in evidence.findings:
            self._read_denials(finding, evidence)
        if evidence.refusals or any(finding.refusal for finding in evidence.findings):
            evidence.size_in_place = self._finder.size_in_place(time)
        return evidence

    def _weigh_denial(
        self, denied: DeniedCall, open_losses: list[AccessLoss], evidence: Evidence
    ) -> None:
        """Adds the losses that the denial is a sign of, or else any blame of its own."""
        episodes, time = self._state.episodes, denied.event.time
        findings = list(self._finder.confirmed(self._finder.on_denial(denied, open_losses)))
        is_known = not evidence.mended and episodes.has_call(
            self._rules, denied, firmly=bool(findings)
        )
        if findings and not is_known:
            case = self._subject.case_of(denied)
            calls, suspects = (case.missed_call(time),), tuple(case.suspects)
            findings = [
                found._replace(calls=calls, suspects=suspects, waits=self._waits(found, case))
                for found in findings
            ]
        evidence.findings += map(self._if_carried, findings)
        is_member = denied.key != self._key and not self._holder.is_a("role")
        if findings or is_known or is_member or time < self._subject.since:
            return
        if any(call_key(blame.call.latest) == call_key(denied) for blame in evidence.blames):
            return
        if rule := self._finder.blaming(denied):
            case = self._subject.case_of(denied)
            # A call that was resolved by hand counts again only once it has worked again.
            if (case.last_success or 0) >= episodes.meant.get(call_key(denied), 0):
                evidence.blames.append(_blame(rule, case))

    def _waits(self, finding: Finding, case: DenialCase) -> bool:
        """Whether the finding rests on the call's having worked, and no suspect is proven."""
        is_weak = self._finder.signs[finding.rule].is_weak
        return finding.loss.unknown and not (is_weak or case.is_proven or case.last_success is None)

    def _if_carried(self, finding: Finding) -> Finding:
        """The finding, counting from the end of any earlier incident of its loss."""
        carried = self._state.episodes.carried.get(finding.loss.name.lower())
        if finding.is_open or carried is None or carried.time != finding.loss.time:
            return finding
        return finding._replace(loss=replace(finding.loss, carried_from=carried.carried_from))

    def _concerns(self, denied: DeniedCall) -> bool:
        """Whether another subject's denial counts here."""
        time, subject = denied.event.time, denied.key.subject
        for rule, _, loss in self._open_losses():
            if not sign_of(rule).is_weak and subject in map(subject_key, _counted_holders(loss)):
                return True
        start = max(time - self._finder.denial_reach, 0)
        if self._holder.is_a("group"):
            rows = self._ledger.slots(denied.key, time).values()
            is_member = self._key in (link_of(denied.key, row.grant) for row in rows)
            return is_member and bool(change_times(self._ledger, self._key, start, time))
        deletion = self._state.deletion
        if deletion is None or deletion.time < start:
            return False
        return denied.key in (heir.key for heir in likely_successors(self._holder, deletion, time))

    def _check_open_losses(self, time: int, evidence: Evidence) -> None:
        for rule, episode, loss in self._open_losses():
            if self._checks.get((rule.id, loss.name, loss.time)) != time:
                continue
            holder = self._subject.holder(rule)
            since = loss.followed_from
            fate = Fate(holder) if loss.deletes_policy else fate_of(holder, since, time)
            rows = rows_at(self._ledger, (fate.heir or holder).key, time)
            if episode.is_refused_on(self._key.subject, loss) and (
                deletion := _deletion_at(holder, loss, time)
            ):
                evidence.torn_down_by[rule.id] = deletion
            elif fate.is_torn_down and fate.deletion:
                due = fate.deletion.time + (rule.successor_within if holder.is_a("role") else 0)
                self._teardown_due = max(self._teardown_due, due)
                if time >= due:
                    evidence.torn_down_by[rule.id] = fate.deletion
            elif is_back(holder, loss, time):
                evidence.regained[loss.name.lower()] = self._giver(holder, loss, rows, time)
            else:
                evidence.granted += [_granted(holder, loss, row) for row in rows if _gives(row)]

    def _giver(self, holder: Holder, loss: AccessLoss, rows: list[LedgerRow], time: int) -> Granted:
        """The grant that brought the access back, which may be on a holder of this subject."""
        if loss.kind is GrantKind.NAMED_BY:
            rows = rows_at(self._ledger, SubjectKey.parse(loss.left or ""), time) or rows
        of_holders = (rows_at(self._ledger, holder.other(name).key, time) for name in loss.holders)
        if rows := rows or next(filter(None, of_holders), []):
            best = max(
                reversed(rows), key=lambda row: (row.grant.puts, row.grant.slot == loss.slot)
            )
            return _granted(holder, loss, best)
        event = Event(f"regained:{time}", time, "detector:Regained")
        return Granted(event, loss.name, None, is_new=False, may_replace=False)

    def _read_denials(self, finding: Finding, evidence: Evidence) -> None:
        """Adds the denials around the finding's loss, unless its incident has them already."""
        loss, episodes = finding.loss, self._state.episodes
        start, home = loss.counts_from.time, episodes.home_of(self._rules, finding)
        is_known = home in episodes.by_rule and episodes.by_rule[home].lacks(loss.name)
        if home is None or is_known or (loss.name, start) in evidence.denials:
            return
        denials = evidence.denials[loss.name, start] = Denials(Impact(), {}, {})
        for key in (self._holder.other(name).key for name in _counted_holders(loss)):
            denials.before[key.subject] = self._subject.denials_before(key, loss)
            for denied in self._ledger.denials(key, start, finding.time - 1):
                if (denied.denial.principal is not None) == loss.admitting:
                    denials.since.add(denied.denial.action)
                    denials.first_at.setdefault(call_key(denied), denied.event.time)


def _blame(rule: LedgerRule, case: DenialCase) -> Blame:
    earlier = [denied.event for denied in case.denials_since()]
    first_at = earlier[0].time if earlier else case.time
    if case.first_minute < case.time - DAY:  # Of older denials, only the minutes are kept.
        first_at = case.first_minute
    return Blame(rule.id, case.missed_call(first_at), case.suspects, earlier, case.was_lent())


def _deletion_at(holder: Holder, loss: AccessLoss, time: int) -> Event | None:
    """The holder's deletion in that second, unless it only rolls back a new successor."""
    deletion = next((row.event for row in holder.rows(time, time) if row.is_deletion), None)
    is_successor = deletion and fate_of(holder, loss.followed_from, time - 1).deletion
    return None if deletion and is_successor and is_rollback(holder, deletion) else deletion


def _gives(row: LedgerRow) -> bool:
    return row.grant.puts and row.grant.kind not in (*BOOKKEEPING, GrantKind.BOUNDARY)


def _granted(holder: Holder, loss: AccessLoss, row: LedgerRow) -> Granted:
    is_new = row.grant.slot not in holder.other(row.subject).slots(row.time - 1)
    may_replace = is_new and not gives_none_back(holder, loss, row)
    has_name = row.grant.name and row.grant.kind not in (*BOOKKEEPING, GrantKind.POLICY)
    named = row.grant.name if has_name else resource_name(row.subject)
    return Granted(row.event, row.grant.name, row.grant.document, is_new, may_replace, named)


def _counted_holders(loss: AccessLoss) -> tuple[str, ...]:
    return loss.holders[:_MOST_HOLDERS_COUNTED] or (loss.holder,)


def _likeliest_first(finding: Finding, rules: list[str]) -> tuple[object, ...]:
    """The sort key that lets a refusal of the lost kind of grant, if any, choose the rule."""
    loss, refusal = finding.loss, finding.refusal
    is_other_kind = refusal is None or refusal.attempt.kind is not loss.kind
    ties = loss.time, loss.name, refusal.event.id if refusal else "", rules.index(finding.rule)
    return not finding.is_direct, is_other_kind, loss.with_holder, *ties
