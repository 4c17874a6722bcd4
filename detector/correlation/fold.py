"""The fold: steps the state of each rule through a timeline, one whole second at a time."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from typing import Any

from msgspec import Struct

from detector.correlation.shapes.quota import QuotaTracker
from detector.correlation.shapes.removal import RemovalTracker
from detector.correlation.shapes.repeat import RepeatTracker
from detector.correlation.shapes.replace import ReplaceTracker
from detector.correlation.shapes.tracker import MatchedEntry, Tracker
from detector.rules.entry import Entry, EventRole, RuleMatch, TimelineKey
from detector.rules.schema import QuotaRule, RemovalRule, RepeatRule, ReplaceRule, Rule, matches_any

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
    """All that the fold carries from one second to the next, for one timeline."""

    trackers: dict[str, AnyTracker] = {}
    settled_before: int = 0
    """Incidents that ended before this are final, and may have been left out."""

    def tracked(self, rules: Rules) -> Iterator[tuple[Rule, Tracker[Any]]]:
        for rule_id, tracker in self.trackers.items():
            rule = rules.get(rule_id)
            if rule is not None and isinstance(tracker, _TRACKERS[type(rule)]):
                yield rule, tracker


def by_second(entries: Iterable[Entry]) -> Iterator[tuple[int, list[Entry]]]:
    """Groups entries that are already sorted by time."""
    for time, group in groupby(entries, key=lambda entry: entry.event.time):
        yield time, list(group)


def step(state: State, rules: Rules, time: int, entries: list[Entry]) -> None:
    """Folds all the entries of one second, which may come in any order."""
    for rule_id, matched_entries in _matched_by_rule(state, rules, entries).items():
        rule = rules[rule_id]
        if not isinstance(state.trackers.get(rule_id), _TRACKERS[type(rule)]):
            if all(matched.match.role in _IGNORED_WHEN_BLANK for matched in matched_entries):
                continue
            state.trackers[rule_id] = _TRACKERS[type(rule)]()
        tracker: Tracker[Any] = state.trackers[rule_id]
        tracker.elapse(rule, time)
        for matched in _in_order(matched_entries):
            tracker.step(rule, matched)


def rules_that_could_open(rules: Rules, timeline: list[Entry]) -> Rules:
    """The rules worth folding on a timeline that will get no more entries."""
    roles: dict[str, list[EventRole]] = {}
    for entry in timeline:
        for match in entry.matches:
            roles.setdefault(match.rule, []).append(match.role)
    matched_rules: list[Any] = [rules[rule_id] for rule_id in roles if rule_id in rules]
    return {
        rule.id: rule
        for rule in matched_rules
        if _TRACKERS[type(rule)].could_open(rule, roles[rule.id], timeline)
    }


def rules_covering(rules: Rules, key: TimelineKey) -> Rules:
    """The rules that do not exclude this account or subject."""
    return {
        rule.id: rule
        for rule in rules.values()
        if not (rule.exclude.accounts and matches_any(key.account, rule.exclude.accounts))
        and not (rule.exclude.subjects and matches_any(key.subject, rule.exclude.subjects))
    }


def _matched_by_rule(
    state: State, rules: Rules, entries: list[Entry]
) -> dict[str, list[MatchedEntry]]:
    matched_entries: dict[str, list[MatchedEntry]] = {}
    for entry in entries:
        for match in entry.matches:
            if rule := rules.get(match.rule):
                callers = rule.exclude.callers
                excluded = bool(callers) and matches_any(entry.event.caller, callers)
                matched_entries.setdefault(rule.id, []).append(MatchedEntry(entry, match, excluded))
    if denials := [entry for entry in entries if entry.denial]:
        time = denials[0].event.time
        listening = (
            rule.id
            for rule, tracker in state.tracked(rules)
            if time <= tracker.denials_matter_until(rule)
        )
        for rule_id in {*matched_entries, *listening}:
            match = RuleMatch(rule_id, EventRole.DENIAL)
            matched_entries.setdefault(rule_id, []).extend(
                MatchedEntry(entry, match, False) for entry in denials
            )
    return matched_entries


def _in_order(matched_entries: list[MatchedEntry]) -> list[MatchedEntry]:
    if len(matched_entries) == 1:
        return matched_entries
    created = any(matched.match.role is EventRole.CREATE for matched in matched_entries)
    order = _ORDER_IF_RECREATED if created else _ORDER
    return sorted(
        matched_entries, key=lambda matched: (order[matched.match.role], matched.event.id)
    )
