"""The fold: steps the state of each rule through a timeline, one whole second at a time.

A rule with `grants` is an episode, which the ledger's evidence moves. Any other is a tracker, which
the calls that the rule selects move.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from typing import Any

from msgspec import Struct, field

from detector.cloudtrail.event import Event
from detector.cloudtrail.subjects import SubjectKey
from detector.correlation.episode import Episodes
from detector.correlation.evidence import Evidence
from detector.correlation.rule_state import RuleState
from detector.correlation.shapes.quota import QuotaTracker
from detector.correlation.shapes.removal import RemovalTracker
from detector.correlation.shapes.repeat import RepeatTracker
from detector.correlation.shapes.replace import ReplaceTracker
from detector.correlation.shapes.tracker import ByRole, MatchedEntry, Tracker
from detector.rules.entry import Entry, EventRole, RuleMatch
from detector.rules.schema import (
    ItemRule,
    QuotaRule,
    RemovalRule,
    RepeatRule,
    ReplaceRule,
    Rule,
    consults_ledger,
)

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


class State(Struct, omit_defaults=True):
    """The state that the fold carries from one second to the next, for one timeline."""

    trackers: dict[str, AnyTracker] = {}
    episodes: Episodes = field(default_factory=Episodes)
    settled_before: int = 0
    """Incidents that ended before this are final, and may have been left out."""
    refused_at: int = 0
    """When a write aimed at this subject was last refused."""
    deletion: Event | None = None
    """The last deletion of the subject, which may have a successor."""
    last_used_at: int | None = None

    def of_rules(self, rules: Rules) -> Iterator[tuple[Rule, RuleState[Any]]]:
        """The episode or tracker of each rule that has one, and is still of that kind."""
        yield from self.tracked(rules)
        for rule_id, episode in self.episodes.by_rule.items():
            if (rule := rules.get(rule_id)) and consults_ledger(rule):
                yield rule, episode

    def tracked(self, rules: Rules) -> Iterator[tuple[Rule, Tracker[Any]]]:
        for rule_id, tracker in self.trackers.items():
            rule = rules.get(rule_id)
            if rule and isinstance(tracker, _TRACKERS[type(rule)]) and not consults_ledger(rule):
                yield rule, tracker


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
    entries = sorted(entries, key=lambda entry: entry.event.id)
    for entry in entries:
        if entry.is_aimed_refusal:
            state.refused_at = time
        if entry.deletes_subject:
            state.deletion = entry.event
        state.last_used_at = entry.last_used_at or state.last_used_at
    _step_trackers(state, rules, time, entries, may_open=may_open)
    if evidence:
        state.episodes.step(rules, entries, evidence, _refused_items(state, rules), time)


def trackers_that_could_open(rules: Rules, timeline: list[Entry]) -> Rules:
    """The rules without `grants` whose matches may open an incident on this whole timeline."""
    matched: defaultdict[str, ByRole] = defaultdict(lambda: defaultdict(list))
    for entry in timeline:
        for match in entry.matches:
            matched[match.rule][match.role].append((entry.event.time, match.item))
    found: Iterable[Any] = filter(None, map(rules.get, matched))
    return {
        rule.id: rule
        for rule in found
        if not consults_ledger(rule)
        and _TRACKERS[type(rule)].could_open(rule, matched[rule.id], timeline)
    }


def end_of_removal_windows(rules: Rules, timeline: list[Entry]) -> int:
    """The last time at which a denial can change a tracker of a timeline with no incident."""
    ends = [0]
    for entry in timeline:
        for match in entry.matches:
            rule = rules.get(match.rule)
            if match.role is EventRole.REMOVE and isinstance(rule, ItemRule):
                tracker: Any = _TRACKERS[type(rule)]()
                ends.append(entry.event.time + tracker.window(rule))
    return max(ends)


def rules_covering(rules: Rules, key: SubjectKey) -> Rules:
    """The rules that do not exclude this account or subject."""
    return {rule.id: rule for rule in rules.values() if not rule.exclude.cover(key)}


def _refused_items(state: State, rules: Rules) -> set[str]:
    """The items that a `replace` tracker has in an open incident."""
    trackers = (tracker for rule, tracker in state.tracked(rules) if isinstance(rule, ReplaceRule))
    incidents = (incident for tracker in trackers for incident in tracker.ongoing())
    return {name.lower() for incident in incidents for name in incident.missing}


def _step_trackers(
    state: State, rules: Rules, time: int, entries: list[Entry], *, may_open: bool
) -> None:
    by_rule: defaultdict[str, list[MatchedEntry]] = defaultdict(list)
    for entry in entries:
        for match in entry.matches:
            if (rule := rules.get(match.rule)) and not consults_ledger(rule):
                is_excluded = rule.exclude.has_caller(entry.event.caller)
                by_rule[rule.id].append(MatchedEntry(entry, match, is_excluded or not may_open))
    if denials := [entry for entry in entries if entry.denial]:
        listening = (r.id for r, t in state.tracked(rules) if time <= t.denials_matter_until(r))
        for rule_id in {*by_rule, *listening}:
            match = RuleMatch(rule_id, EventRole.DENIAL)
            by_rule[rule_id] += (MatchedEntry(entry, match, False) for entry in denials)
    for rule_id, matched in by_rule.items():
        rule, roles = rules[rule_id], {item.match.role for item in matched}
        if not isinstance(state.trackers.get(rule_id), _TRACKERS[type(rule)]):
            if roles <= _IGNORED_WHEN_BLANK:
                continue
            state.trackers[rule_id] = _TRACKERS[type(rule)]()
        tracker: Tracker[Any] = state.trackers[rule_id]
        tracker.elapse(rule, time)
        order = _ORDER_IF_RECREATED if EventRole.CREATE in roles else _ORDER
        for item in sorted(matched, key=lambda item: order[item.match.role]):
            tracker.step(rule, item)
