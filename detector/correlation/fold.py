"""The fold: steps the state of each rule through a timeline, one whole second at a time."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from typing import Any

from msgspec import Struct

from detector.access.losses import AccessLoss
from detector.cloudtrail.event import Event
from detector.cloudtrail.subjects import SubjectKey
from detector.correlation.evidence import Evidence, Sign
from detector.correlation.incident import Incident
from detector.correlation.shapes.losses import LossTracker
from detector.correlation.shapes.quota import QuotaTracker
from detector.correlation.shapes.removal import RemovalTracker
from detector.correlation.shapes.repeat import RepeatTracker
from detector.correlation.shapes.replace import ReplaceTracker
from detector.correlation.shapes.tracker import ByRole, MatchedEntry, Tracker
from detector.rules.entry import Entry, EventRole, RuleMatch
from detector.rules.schema import (
    BaseRule,
    ItemRule,
    QuotaRule,
    RemovalRule,
    RepeatRule,
    ReplaceRule,
    Rule,
    consults_ledger,
    matches_any,
)
from detector.util.durations import MINUTE

Rules = Mapping[str, Rule]
AnyTracker = ReplaceTracker | RemovalTracker | QuotaTracker | RepeatTracker

_TRACKERS: dict[type[Rule], type[AnyTracker]] = {
    ReplaceRule: ReplaceTracker,
    RemovalRule: RemovalTracker,
    QuotaRule: QuotaTracker,
    RepeatRule: RepeatTracker,
}
# These change nothing in a tracker that has seen nothing yet, and they are the commonest roles.
_IGNORED_WHEN_BLANK = frozenset({EventRole.CREATE, EventRole.UNTIL, EventRole.DENIAL})
_ORDER = {role: float(rank) for rank, role in enumerate(EventRole)}
# A subject that is deleted and created in one second is there afterwards, to take the puts.
_ORDER_IF_RECREATED = _ORDER | {EventRole.DESTROY: _ORDER[EventRole.CREATE] - 0.5}
_ONE_CHANGE = 2 * MINUTE


class State(Struct, omit_defaults=True):
    """All that the fold carries from one second to the next, for one timeline."""

    trackers: dict[str, AnyTracker] = {}
    settled_before: int = 0
    """Incidents that ended before this are final, and may have been left out."""
    covered: dict[str, int] = {}
    """By item, the newest loss that a firm sign put in an incident. No weak sign of it counts."""
    meant: dict[str, int] = {}
    """By item, the newest loss that was resolved by hand. No sign of a loss up to then counts."""
    refused_at: int = 0
    """When a grant aimed at this subject was last refused."""
    deletion: Event | None = None
    """The last deletion of the subject, which may have a successor."""
    last_used_at: int | None = None

    def tracked(self, rules: Rules) -> Iterator[tuple[Rule, Tracker[Any]]]:
        for rule_id, tracker in self.trackers.items():
            rule = rules.get(rule_id)
            if rule is not None and isinstance(tracker, _TRACKERS[type(rule)]):
                yield rule, tracker

    def open_incidents(self, rules: Rules) -> Iterator[tuple[Rule, LossTracker[Any], Incident]]:
        """Those that are about losses."""
        for rule_id, tracker in self.trackers.items():
            if isinstance(tracker, LossTracker) and tracker.incident:
                rule = rules.get(rule_id)
                if rule is not None and isinstance(tracker, _TRACKERS[type(rule)]):
                    yield rule, tracker, tracker.incident

    def elapse(self, rules: Rules, time: int) -> None:
        """Ends the incidents about losses whose time has run out."""
        for rule, tracker, _ in list(self.open_incidents(rules)):
            tracker.elapse(rule, time)


def by_second(entries: Iterable[Entry]) -> Iterator[tuple[int, list[Entry]]]:
    """Groups entries that are already sorted by time."""
    for time, group in groupby(entries, key=lambda entry: entry.event.time):
        yield time, list(group)


def step(
    state: State,
    rules: Rules,
    time: int,
    entries: list[Entry],
    evidence: Evidence | None = None,
    *,
    may_open: bool = True,
) -> None:
    """Folds all the entries of one second, which may come in any order.

    Without `may_open`, they count as an excluded caller's do: for what the subject holds.
    """
    _remember(state, entries)
    changes = _matched_by_rule(rules, entries, evidence, may_open=may_open)
    _step_trackers(state, rules, time, changes, before_denials=True)
    if evidence:
        _apply_evidence(state, rules, time, evidence)
    if denials := [entry for entry in entries if entry.denial]:
        listening = (r.id for r, t in state.tracked(rules) if time <= t.denials_matter_until(r))
        for rule_id in {*changes, *listening}:
            match = RuleMatch(rule_id, EventRole.DENIAL)
            changes.setdefault(rule_id, []).extend(MatchedEntry(e, match, False) for e in denials)
    _step_trackers(state, rules, time, changes, before_denials=False)


def rules_that_could_open(rules: Rules, timeline: list[Entry]) -> Rules:
    """The rules whose own matches may open an incident on this whole timeline."""
    matched: defaultdict[str, ByRole] = defaultdict(lambda: defaultdict(list))
    for entry in timeline:
        for match in entry.matches:
            matched[match.rule][match.role].append((entry.event.time, match.item))
    found: Iterable[Any] = filter(None, map(rules.get, matched))
    return {
        rule.id: rule
        for rule in found
        if _TRACKERS[type(rule)].could_open(rule, matched[rule.id], timeline)
    }


def end_of_removal_windows(rules: Rules, timeline: list[Entry]) -> int:
    """The last time at which a denial can change the state of a timeline with no incident."""
    ends = [0]
    for entry in timeline:
        for match in entry.matches:
            if match.role is EventRole.REMOVE and isinstance(
                rule := rules.get(match.rule), ItemRule
            ):
                tracker: Any = _TRACKERS[type(rule)]()
                ends.append(entry.event.time + tracker.window(rule))
    return max(ends)


def rules_covering(rules: Rules, key: SubjectKey) -> Rules:
    """The rules that do not exclude this account or subject."""
    return {rule.id: rule for rule in rules.values() if not rule.exclude.cover(key)}


def is_weak(rule: BaseRule) -> bool:
    """Whether the rule's signs only raise a doubt, and so give way to any other."""
    return isinstance(rule, RemovalRule) and rule.evidence == "suspected"


def _remember(state: State, entries: list[Entry]) -> None:
    for entry in sorted(entries, key=lambda each: each.event.id):
        if entry.attempt and entry.attempt.target:
            state.refused_at = entry.event.time
        if entry.deletes_subject:
            state.deletion = entry.event
        if resolve := entry.resolve:
            for item in (name.lower() for match in entry.matches for name in match.held):
                state.meant[item] = resolve.lost_at.get(item, resolve.last_seen_at)
        state.last_used_at = entry.last_used_at or state.last_used_at


def _matched_by_rule(
    rules: Rules, entries: list[Entry], evidence: Evidence | None, *, may_open: bool
) -> dict[str, list[MatchedEntry]]:
    by_rule: dict[str, list[MatchedEntry]] = {}
    for entry in entries:
        for match in entry.matches:
            if rule := rules.get(match.rule):
                callers = rule.exclude.callers
                excluded = not may_open or (
                    bool(callers) and matches_any(entry.event.caller, callers)
                )
                matched = MatchedEntry(
                    entry, match, excluded, evidence if consults_ledger(rule) else None
                )
                by_rule.setdefault(rule.id, []).append(matched)
    return by_rule


def _step_trackers(
    state: State,
    rules: Rules,
    time: int,
    by_rule: dict[str, list[MatchedEntry]],
    *,
    before_denials: bool,
) -> None:
    """The ledger's evidence goes between the two halves, so that it meets every rule's changes."""
    for rule_id, matched in by_rule.items():
        created = any(each.match.role is EventRole.CREATE for each in matched)
        order = _ORDER_IF_RECREATED if created else _ORDER
        half = [
            e for e in matched if (order[e.match.role] < order[EventRole.DENIAL]) == before_denials
        ]
        rule = rules[rule_id]
        is_blank = not isinstance(state.trackers.get(rule_id), _TRACKERS[type(rule)])
        if not half or (is_blank and all(e.match.role in _IGNORED_WHEN_BLANK for e in half)):
            continue
        tracker = _tracker(state, rule, time)
        for each in sorted(half, key=lambda each: (order[each.match.role], each.entry.event.id)):
            tracker.step(rule, each)


def _tracker(state: State, rule: Rule, time: int) -> Any:
    """The rule's tracker, brought up to `time`."""
    if not isinstance(state.trackers.get(rule.id), _TRACKERS[type(rule)]):
        state.trackers[rule.id] = _TRACKERS[type(rule)]()
    tracker: Tracker[Any] = state.trackers[rule.id]
    tracker.elapse(rule, time)
    return tracker


def _apply_evidence(state: State, rules: Rules, time: int, evidence: Evidence) -> None:
    for rule, tracker, _ in list(state.open_incidents(rules)):
        if consults_ledger(rule):
            for name, event in evidence.regained.items():
                tracker.regained(name, event)
            for grant in evidence.granted:
                tracker.granted(grant)
            if evidence.torn_down_by and tracker.incident:
                tracker.close("deleted", "deleted", evidence.torn_down_by)
    for sign in evidence.signs:
        _apply_sign(state, rules, time, sign)
    for rule, _, incident in state.open_incidents(rules):
        if not (is_weak(rule) or incident.is_harmless) and consults_ledger(rule):
            state.covered |= {item: each.removal.time for item, each in incident.losses.items()}


def _apply_sign(state: State, rules: Rules, time: int, sign: Sign) -> None:
    """One problem is one incident: the sign goes to an open one about the same loss or change."""
    rule, loss = rules[sign.rule], sign.loss
    item = loss.name.lower()
    if loss.time <= state.meant.get(item, -1):
        return
    firm = [
        (other, tracker, incident)
        for other, tracker, incident in state.open_incidents(rules)
        if not (is_weak(other) or incident.is_harmless)
        and (consults_ledger(other) or incident.failures)
    ]
    owner = next((each for each in firm if each[2].lacks(item)), None)
    if is_weak(rule):
        if owner or loss.time <= state.covered.get(item, -1):
            return
    elif owner is None and not (sign.refusal and sign.is_open):
        owner = next(
            (each for each in firm if consults_ledger(each[0]) and _is_same_change(each[2], loss)),
            None,
        )
    if owner is None and sign.refusal and sign.is_open:
        return  # Its incident has ended in this second.
    if owner and not consults_ledger(owner[0]):
        return  # It is judged to its end without the ledger.
    tracker: Any = owner[1] if owner else _tracker(state, rule, time)
    tracker.signed(sign, time)
    tracker.incident.never_quiet |= isinstance(rule, RemovalRule) and rule.quiet is None


def _is_same_change(incident: Incident, loss: AccessLoss) -> bool:
    return any(
        each.removal.caller == loss.event.caller
        and abs(each.removal.time - loss.time) <= _ONE_CHANGE
        for each in incident.losses.values()
    )
