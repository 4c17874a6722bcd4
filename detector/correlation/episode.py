"""The life of an incident about lost access: how it opens, merges and ends.

The ledger finds losses, and signs say which of them were not meant. This module only decides what
each second's evidence does to the incidents of one subject. It reads nothing itself.

    none --a finding, or a denial that is blamed with no loss--> OPEN
    OPEN --a finding of the same loss, or of the same change--> OPEN      it joins
    OPEN --such a finding, by a graver rule--> OPEN                       under that rule
    OPEN --a retry is refused, or the subject is denied--> OPEN           it is counted
    OPEN --the access is back, by any route--> restored
    OPEN --every denied call works again, and nothing was refused--> restored
    OPEN --every refused change has gone through--> restored
    OPEN --the holder is deleted, and has no successor--> deleted
    OPEN --the holder is deleted, while its own grant is refused--> deleted
    OPEN --the rule's `quiet` passes, and nothing was refused--> quiet
    OPEN --a person resolves it--> manual, and no later finding of those losses counts

One problem is one incident. An incident of a weak sign, of a loss that took no known access, or
of a loan, is *doubtful*: it gives up each loss of which a firm sign is found.

An incident can end with a grant still gone, as when a rename goes through at last. That grant is
*carried over*: it counts as removed again at that moment, so a new refusal opens a new incident.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from detector.access.attempt_log import AttemptedCall
from detector.access.denials import DeniedCall
from detector.access.grants import action_for
from detector.access.ledger import FOREVER
from detector.access.links import names_the_loss
from detector.access.losses import SNAPSHOT_ACTION, AccessLoss
from detector.access.missed import EarlierDenials
from detector.access.names import are_similar
from detector.access.suspects import Suspect, best_first
from detector.cloudtrail.event import Event
from detector.cloudtrail.subjects import short_name, subject_key
from detector.correlation.evidence import Blame, Evidence, Finding, Granted
from detector.correlation.incident import (
    MOST_CALLS,
    Incident,
    Loss,
    MissedCall,
    Resolution,
    call_key,
)
from detector.correlation.mending import SUCCESS
from detector.correlation.rule_state import RuleState, is_retrying
from detector.correlation.signs import sign_of
from detector.policy.documents import document_digest, same_document
from detector.policy.permissions import Permissions, lacking
from detector.rules.entry import Entry
from detector.rules.schema import LedgerRule, RemovalRule, Rule, consults_ledger, is_as_severe
from detector.usage.calls import REMEMBERED_FOR
from detector.util.durations import DAY, MINUTE

_ONE_CHANGE = 2 * MINUTE
# Long enough to know a refusal again when it is linked to a second loss.
_COUNTED_FOR = 5 * MINUTE
_HARMLESS_FOR = DAY
_LOSSES_MATTER_FOR = REMEMBERED_FOR + DAY


class Failure(Struct, frozen=True, omit_defaults=True):
    """A caller's newest refused grant under one name, which has not gone through since."""

    action: str
    caller: str | None
    time: int
    holder: str | None = None
    name: str | None = None
    document_digest: str | None = None

    @property
    def creates_role(self) -> bool:
        return self.action == "iam:CreateRole"


class Episode(RuleState[LedgerRule], kw_only=True):
    """One rule's open incident on the subject, if it has one, and those that have ended."""

    incident: Incident | None = None
    failures: list[Failure] = []
    counted: dict[str, int] = {}
    """The times of the refusals that were counted lately, by event id."""
    earlier_denials: dict[str, dict[str, EarlierDenials]] = {}
    """By item and subject, the denials of the day before the loss. They outlive their entries."""

    def ongoing(self) -> list[Incident]:
        return [self.incident] if self.incident else []

    def denials_matter_until(self, rule: LedgerRule) -> int:
        return FOREVER if self.incident else 0

    def elapse(self, rule: LedgerRule, time: int) -> None:
        if (incident := self.incident) is None:
            return
        limit = rule.quiet if isinstance(rule, RemovalRule) and not incident.never_quiet else None
        quiet = limit or (_HARMLESS_FOR if incident.is_doubtful else None)
        if quiet and incident.last_seen_at + quiet <= time:
            self.end(incident, "quiet", incident.last_seen_at + quiet)

    def end(self, incident: Incident, resolution: Resolution, time: int) -> None:
        super().end(incident, resolution, time)
        if incident is self.incident:
            self.clear()

    def clear(self) -> None:
        self.incident, self.failures, self.counted, self.earlier_denials = None, [], {}, {}

    def lacks(self, name: str) -> bool:
        return self.incident is not None and self.incident.lacks(name)

    def open_losses(self) -> list[AccessLoss]:
        losses = self.incident.losses.values() if self.incident else ()
        return [loss.access for loss in losses if loss.access and not loss.back]

    def is_refused_on(self, subject: str, loss: AccessLoss) -> bool:
        """Whether the call that would undo the removal is itself failing on this subject."""
        undoing = None if loss.narrowed else action_for(subject, loss.kind, puts=True)
        return any(fail.holder == subject and fail.action == undoing for fail in self.failures)

    def add(self, finding: Finding, evidence: Evidence) -> Incident:
        """Counts the finding into the open incident, opening one if need be."""
        access, time = finding.loss, finding.time
        incident = self.incident = self.incident or Incident(
            subject=access.holder,
            started_at=FOREVER,
            last_seen_at=0,
            latest=access.event,
            visible_from=time,
            is_excused=_is_containment(finding.suspects),
        )
        if finding.refusal or finding.suspects:
            incident.is_excused &= _is_containment(finding.suspects)
        if not (finding.is_timed or finding.waits):
            incident.visible_from = 0
        _add_calls(incident, finding.calls, finding.suspects)
        if incident.lacks(access.name):
            _add_further_loss(incident, access, is_named=finding.is_direct and not access.was_lent)
        else:
            self._add_loss(incident, access, evidence)
        if finding.refusal:
            self.count(finding.refusal, time, evidence.size_in_place)
        elif not incident.failures:
            incident.latest, incident.latest_item = access.event, access.name
        seen_at = access.time if finding.is_timed else time
        incident.last_seen_at = max(incident.last_seen_at, seen_at)
        return incident

    def blame(self, blame: Blame) -> None:
        """Counts a denied call into the open incident, opening one if need be."""
        denied = blame.call.latest
        is_excused = denied.denial.by_person or _is_containment(blame.suspects) or blame.was_lent
        incident = self.incident = self.incident or Incident(
            subject=denied.subject,
            started_at=blame.call.first_at,
            last_seen_at=denied.event.time,
            latest=denied.event,
            visible_from=denied.event.time,
            is_excused=is_excused,
        )
        incident.is_excused &= is_excused
        incident.started_at = min(incident.started_at, blame.call.first_at)
        if blame.suspects and blame.suspects[0].proven:
            incident.visible_from = 0
        known = incident.calls.get(call_key(denied))
        _add_calls(incident, [blame.call], blame.suspects)
        if incident.suspects and not incident.losses:
            incident.latest = incident.suspects[0].event
        for event in () if known and known.is_denied else blame.earlier:
            incident.impact.add(denied.denial.action)
            incident.note("denied", event, denied.denial.action)

    def count(self, refusal: AttemptedCall, time: int, size_in_place: int) -> None:
        (event, attempt), incident = refusal, self.incident
        if incident is None or event.id in self.counted:
            return
        seen_at, event = incident.last_seen_at, replace(event, document=refusal.document)
        incident.record(event, attempt.name)
        incident.last_seen_at = max(seen_at, time)
        incident.never_quiet, incident.size_in_place = True, size_in_place
        recent = {key: at for key, at in self.counted.items() if at > time - _COUNTED_FOR}
        self.counted = recent | {event.id: time}
        holder, name = attempt.holder and subject_key(attempt.holder), _lower(attempt.name)
        digest = event.document and document_digest(event.document)
        others = [old for old in self.failures if (old.name, old.caller) != (name, event.caller)]
        self.failures = [*others, Failure(event.action, event.caller, time, holder, name, digest)]

    def is_retry(self, refusal: AttemptedCall) -> bool:
        """Whether a later refusal is still about the change that failed."""
        event, attempt = refusal
        holder, name = attempt.holder and subject_key(attempt.holder), _lower(attempt.name)
        for failure in self.failures:
            is_own = failure.caller == event.caller
            is_same = (failure.action, failure.name) == (event.action, name) and (is_own or name)
            if failure.holder == holder and (is_same or (failure.creates_role and is_own)):
                return True
        return bool(self.failures) and any(
            subject_key(loss.holder) == holder
            and (names_the_loss(name, loss) or (attempt.kind is loss.kind and not loss.slot[1]))
            for loss in self.open_losses()
        )

    def regain(self, item: str, grant: Granted) -> bool:
        """Marks the item as back. Returns whether that was the last of the lost access."""
        incident, event = self.incident, grant.event
        if incident is None or not incident.lacks(item):
            return False
        loss, is_snapshot = incident.losses[item], event.action == SNAPSHOT_ACTION
        loss.back = True
        # A snapshot finds many grants at once, and does not say which one made up for this.
        if is_snapshot:
            incident.note("seen", event, loss.name if grant.name.lower() in ("", item) else None)
        else:
            incident.note("put", event, grant.named)
        if any(incident.is_harmless or not other.is_harmless for other in self.open_losses()):
            return False
        # An IAM snapshot does not say who put the grant, but only a person would put the old one.
        by_hand = (
            same_document(loss.document, grant.document)
            if is_snapshot
            else event.caller not in (None, *(failure.caller for failure in self.failures))
        )
        incident.may_relapse = bool(self.failures) and by_hand and is_retrying(incident, event)
        return True

    def let_through(self, rule: LedgerRule, grant: Granted) -> bool:
        """Forgets the failures that the grant makes good. Returns whether it was the last."""
        before = self.failures
        self.failures = [failure for failure in before if not self._is_made(rule, failure, grant)]
        # A role that could not be created at first is there, if it has just been given a grant.
        is_done = self.failures != before and all(other.creates_role for other in self.failures)
        # A deleted policy is back only when its holders have it.
        return is_done and not any(
            loss.deletes_policy and loss.holders for loss in self.open_losses()
        )

    def give_up(self, item: str) -> None:
        """Hands a loss over to another incident. With none left, this one never was."""
        if (incident := self.incident) and incident.lacks(item):
            del incident.losses[item]
            incident.events = [noted for noted in incident.events if _lower(noted.item) != item]
            if not incident.missing:
                self.clear()

    def _add_loss(self, incident: Incident, access: AccessLoss, evidence: Evidence) -> None:
        item, removal = access.name.lower(), access.counts_from
        denials = evidence.denials.get((access.name, removal.time))
        if removal.time < incident.started_at:
            incident.started_at = removal.time
            incident.impact = denials.since.copy() if denials else incident.impact
        for key, call in incident.calls.items():
            if denials and call.is_denied and denials.first_at.get(key, FOREVER) < call.first_at:
                incident.calls[key] = replace(call, first_at=denials.first_at[key])
        self.earlier_denials = self.earlier_denials | {item: denials.before if denials else {}}
        as_of = access.as_of if access.document else None
        loss = Loss(access.name, access.event, access.document, as_of, access=access)
        incident.losses[item] = loss
        incident.note("removed", removal, access.name, carried_over=bool(access.carried_from))

    def _is_made(self, rule: LedgerRule, failure: Failure, grant: Granted) -> bool:
        """Whether the grant is the refused one, or its correction, going through."""
        event, is_own = grant.event, failure.caller == grant.event.caller
        if failure.name is None:
            return is_own and failure.action == event.action
        assert self.incident is not None
        name = short_name(failure.name)
        is_namesake = name == short_name(grant.name).lower()
        is_new_name = is_own and grant.is_new and grant.name.lower() not in self.incident.losses
        if not (is_namesake or is_new_name):
            return False
        is_lost_name = name in map(short_name, self.incident.losses)
        if is_namesake:
            # Under a lost name, someone else's put is a repair, and the change still fails.
            return not failure.creates_role and (is_own or not is_lost_name)
        # The same document under yet another name, in a later run, corrects a mistyped name.
        one_run = getattr(rule, "same_caller_within", MINUTE)
        is_corrected = (
            grant.document is not None
            and not is_lost_name
            and event.time - failure.time > one_run
            and failure.document_digest == document_digest(grant.document)
        )
        return is_corrected or (grant.may_replace and are_similar(failure.name, grant.name))


class Episodes(Struct, omit_defaults=True):
    """The episodes of one subject, and what later findings must know of earlier incidents."""

    by_rule: dict[str, Episode] = {}
    covered: dict[str, int] = {}
    """By item, the newest loss that a firm sign put in an incident. No weak sign of it counts."""
    meant: dict[str, int] = {}
    """By item, the newest loss that was resolved by hand. No sign of a loss up to then counts."""
    carried: dict[str, AccessLoss] = {}
    """By item, the grants that were still gone when their incident ended."""

    def open(self, rules: Mapping[str, Rule]) -> Iterator[tuple[LedgerRule, Episode, Incident]]:
        for rule_id, episode in sorted(self.by_rule.items()):
            if episode.incident and (rule := rules.get(rule_id)) and consults_ledger(rule):
                yield rule, episode, episode.incident

    def step(
        self,
        rules: Mapping[str, Rule],
        entries: list[Entry],
        evidence: Evidence,
        tracked: Collection[str],
        time: int,
    ) -> None:
        """Applies one second. `tracked` are the items in incidents of rules without `grants`."""
        for rule, episode, _ in list(self.open(rules)):
            for refusal in filter(episode.is_retry, evidence.refusals):
                is_excluded = rule.exclude.has_caller(refusal.event.caller)
                if not (is_excluded or rule.id in refusal.attempt.ignored_by):
                    episode.count(refusal, time, evidence.size_in_place)
            self._end_if_mended(rule, episode, evidence)
        for finding in evidence.findings:
            if finding.is_direct or finding.loss.name.lower() not in tracked:
                self._add(rules, finding, evidence)
        for blame in evidence.blames:
            self._blame(rules, blame)
        for rule, episode, incident in list(self.open(rules)):
            for item in tracked if not incident.failures else ():
                episode.give_up(item)
            if not _is_doubtful(rule, incident):
                self.covered |= {item: loss.removal.time for item, loss in incident.losses.items()}
            for denied in evidence.denied:
                _count_denial(incident, denied)
        for entry in entries:
            self._resolve_by_hand(entry)

    def home_of(self, rules: Mapping[str, Rule], finding: Finding) -> str | None:
        """The id of the rule whose incident the finding joins or opens. None if it is dropped."""
        rule, loss, item = rules[finding.rule], finding.loss, finding.loss.name.lower()
        assert consults_ledger(rule)
        carried = None if loss.carried_from or not finding.refusal else self.carried.get(item)
        if loss.time <= max(self.meant.get(item, -1), carried.time if carried else -1):
            return None
        firm, twin, is_weak = {}, None, sign_of(rule).is_weak
        for other, _, incident in self.open(rules):
            if not _is_doubtful(other, incident):
                firm[other.id] = incident
            elif is_weak and not sign_of(other).is_weak:
                # A loan or a harmless loss has its warning, and one rollback is one warning.
                if incident.lacks(item) or (loss.was_lent and _is_same_change(incident, loss)):
                    return None
            elif incident.lacks(item) and (is_weak or other.evidence == rule.evidence):
                twin = other.id  # Two doubts share an incident, as do a rule and a copy of it.
        owner = next((owner for owner, incident in firm.items() if incident.lacks(item)), None)
        if is_weak:
            return None if owner or loss.time <= self.covered.get(item, -1) else twin or rule.id
        if owner is None and not loss.is_harmless:
            owner = next((other for other in firm if _is_same_change(firm[other], loss)), None)
        return owner or twin or rule.id

    def has_call(self, rules: Mapping[str, Rule], denied: DeniedCall, *, firmly: bool) -> bool:
        """Whether an open incident is about the call already.

        A warning that excuses one denial, such as a person's, does not speak for another kind.
        """
        return any(
            (call := incident.calls.get(call_key(denied)))
            and call.is_denied
            and not (firmly and sign_of(rule).is_weak)
            and not (incident.is_excused and _reason(call.latest) != _reason(denied))
            for rule, _, incident in self.open(rules)
        )

    def forget_before(self, time: int) -> None:
        oldest = time - _LOSSES_MATTER_FOR
        self.covered = {item: at for item, at in self.covered.items() if at > oldest}
        self.meant = {item: at for item, at in self.meant.items() if at > oldest}
        self.carried = {
            item: loss for item, loss in self.carried.items() if loss.counts_from.time > oldest
        }

    def _add(self, rules: Mapping[str, Rule], finding: Finding, evidence: Evidence) -> None:
        if (home := self.home_of(rules, finding)) is None:
            return
        rule, owner, item = rules[finding.rule], rules[home], finding.loss.name.lower()
        assert consults_ledger(rule)
        assert consults_ledger(owner)
        episode = self.by_rule.setdefault(home, Episode())
        is_judged = owner.evidence == rule.evidence and episode.lacks(item)
        if not (is_judged or is_as_severe(owner, rule)):
            episode = self._hand_over(episode, rule.id, item)
        incident = episode.add(finding, evidence)
        incident.never_quiet |= isinstance(rule, RemovalRule) and rule.quiet is None
        if not sign_of(rule).is_weak and (finding.loss.was_lent or not finding.loss.is_harmless):
            for other_rule, other, doubted in list(self.open(rules)):
                if other is not episode and _is_doubtful(other_rule, doubted):
                    other.give_up(item)

    def _blame(self, rules: Mapping[str, Rule], blame: Blame) -> None:
        """Counts the denial, which takes over from a warning that its suspect may stop a call."""
        self.by_rule.setdefault(blame.rule, Episode()).blame(blame)
        suspected = [suspect.event for suspect in blame.suspects]
        for rule, episode, incident in list(self.open(rules)):
            is_forecast = incident.calls and not any(c.is_denied for c in incident.calls.values())
            if sign_of(rule).is_weak and is_forecast and blame.call.last_succeeded_at:
                for item, loss in list(incident.losses.items()):
                    if loss.removal in suspected:
                        episode.give_up(item)

    def _hand_over(self, episode: Episode, rule_id: str, item: str) -> Episode:
        """Moves an open incident to another rule, or only the item if that rule has one open."""
        heir = self.by_rule.setdefault(rule_id, Episode())
        if heir.incident:
            episode.give_up(item)
        else:
            heir = self.by_rule[rule_id] = replace(episode, ended=heir.ended)
            episode.clear()
        return heir

    def _end_if_mended(self, rule: LedgerRule, episode: Episode, evidence: Evidence) -> None:
        for item, grant in evidence.regained.items():
            if episode.regain(item, grant):
                return self._close(episode, "restored", grant.event)
        for grant in dict.fromkeys(evidence.granted):  # Each open loss lists the same grants.
            if episode.let_through(rule, grant):
                return self._close(episode, "restored", grant.event, grant.named)
        if (mend := evidence.mended.get(rule.id)) and (incident := episode.incident):
            self._carry_over(episode, replace(mend.event, time=mend.time))
            incident.is_presumed_mended = mend.is_presumed
            incident.note_end(
                "succeeded" if mend.event.action == SUCCESS else "put", mend.event, None
            )
            return episode.end(incident, "restored", mend.time)
        deletion = evidence.torn_down_by.get(rule.id)
        return self._close(episode, "deleted", deletion) if deletion else None

    def _close(self, episode: Episode, how: Resolution, by: Event, item: str | None = None) -> None:
        incident = episode.incident
        assert incident is not None
        if incident.failures:
            self._carry_over(episode, by)
        incident.note_end("deleted" if how == "deleted" else "put", by, item)
        episode.end(incident, how, max(by.time, incident.last_seen_at))

    def _carry_over(self, episode: Episode, end: Event) -> None:
        for loss in episode.open_losses():
            self.carried[loss.name.lower()] = replace(loss, carried_from=end)

    def _resolve_by_hand(self, entry: Entry) -> None:
        for match in entry.matches if entry.resolve else ():
            assert entry.resolve is not None
            for item in map(str.lower, match.held):
                self.meant[item] = entry.resolve.lost_at.get(item, entry.resolve.last_seen_at)
            episode = self.by_rule.get(match.rule)
            if episode and (incident := episode.resolve_by_hand(entry, match)):
                self.meant |= dict.fromkeys(incident.calls, entry.event.time)


def _is_doubtful(rule: LedgerRule, incident: Incident) -> bool:
    return sign_of(rule).is_weak or incident.is_doubtful


def _is_containment(suspects: Sequence[Suspect]) -> bool:
    """Whether the likeliest suspect is containment, such as a Deny of everything."""
    return bool(suspects) and suspects[0].is_containment


def _is_same_change(incident: Incident, loss: AccessLoss) -> bool:
    return any(
        other.removal.caller == loss.event.caller
        and abs(other.removal.time - loss.time) <= _ONE_CHANGE
        for other in incident.losses.values()
    )


def _add_calls(
    incident: Incident, calls: Iterable[MissedCall], suspects: Iterable[Suspect]
) -> None:
    for call in calls:
        known = incident.calls.get(key := call_key(call.latest))
        if not (known and known.is_denied) and (known or len(incident.calls) < MOST_CALLS):
            incident.calls[key] = call
    if suspects:
        incident.suspects = best_first([*incident.suspects, *suspects])


def _add_further_loss(incident: Incident, access: AccessLoss, *, is_named: bool) -> None:
    """Counts another edit of an item that the incident already has, or a refusal under its name."""
    loss = incident.losses[access.name.lower()]
    is_standing = is_named or not (
        access.was_lent or (loss.access and access.time == loss.access.time)
    )
    if loss.access and loss.access.was_lent and is_standing:
        loss.access = replace(loss.access, was_lent=False)
    if loss.access and access.time != loss.access.time:
        known = Permissions(loss.access.statements)
        if more := lacking(known, access.statements):
            loss.access = replace(loss.access, statements=known.statements + more, left=access.left)
            loss.lost_more_at = max(loss.lost_more_at, access.time)
            incident.note("removed", access.event, access.name)


def _count_denial(incident: Incident, denied: DeniedCall) -> None:
    """Counts a denial as impact. One on the subject as a resource needs a lost resource policy."""
    denial, call = denied.denial, incident.calls.get(key := call_key(denied))
    if call and call.is_denied:
        incident.calls[key] = replace(call, latest=denied)
        if not incident.losses:
            incident.last_seen_at = denied.event.time
    losses = [loss.access for loss in incident.losses.values()]
    if call or any(not denial.principal or (loss and loss.admitting) for loss in losses):
        incident.impact.add(denial.action)
        incident.note("denied", denied.event, denial.action)


def _reason(denied: DeniedCall) -> tuple[bool, str, bool]:
    return denied.denial.by_person, denied.denial.blames, denied.denial.is_explicit


def _lower(name: str | None) -> str | None:
    return name and name.lower()
