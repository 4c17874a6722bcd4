"""The fold: entries in event time, a whole second at a step, to the state of each rule."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from typing import Any

from msgspec import Struct

from detector.correlation.quota import Quota
from detector.correlation.removal import Regretted
from detector.correlation.repeat import Repeat
from detector.correlation.replace import Replace
from detector.correlation.tracker import Move, Tracker
from detector.rules.entry import Entry, Mark, Part
from detector.rules.schema import QuotaRule, RemovalRule, RepeatRule, ReplaceRule, Rule, matches_any

Rules = Mapping[str, Rule]
AnyTracker = Replace | Regretted | Quota | Repeat

_TRACKERS: dict[type[Rule], type[AnyTracker]] = {
    ReplaceRule: Replace,
    RemovalRule: Regretted,
    QuotaRule: Quota,
    RepeatRule: Repeat,
}
# These change nothing in a tracker that has seen nothing yet, and they are the commonest parts.
_NO_NEWS_AT_FIRST = frozenset({Part.CREATE, Part.UNTIL, Part.DENIAL})
_ORDER = {part: float(rank) for rank, part in enumerate(Part)}
# A subject that is deleted and created in one second is there afterwards, to take the puts.
_ORDER_IF_RECREATED = _ORDER | {Part.DESTROY: _ORDER[Part.CREATE] - 0.5}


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
    for rule_id, moves in _moves_by_rule(state, rules, entries).items():
        rule = rules[rule_id]
        if not isinstance(state.trackers.get(rule_id), _TRACKERS[type(rule)]):
            if all(move.mark.part in _NO_NEWS_AT_FIRST for move in moves):
                continue
            state.trackers[rule_id] = _TRACKERS[type(rule)]()
        tracker: Tracker[Any] = state.trackers[rule_id]
        tracker.elapse(rule, time)
        for move in _in_order(moves):
            tracker.step(rule, move)


def rules_that_could_open(rules: Rules, timeline: list[Entry]) -> Rules:
    """For a timeline that will get no more entries, the other rules need not be folded."""
    parts: dict[str, list[Part]] = {}
    for entry in timeline:
        for mark in entry.marks:
            parts.setdefault(mark.rule, []).append(mark.part)
    marked: list[Any] = [rules[rule_id] for rule_id in parts if rule_id in rules]
    return {
        rule.id: rule
        for rule in marked
        if _TRACKERS[type(rule)].could_open(rule, parts[rule.id], timeline)
    }


def rules_covering(rules: Rules, account: str | None, subject: str) -> Rules:
    return {
        rule.id: rule
        for rule in rules.values()
        if not (rule.exclude.accounts and matches_any(account, rule.exclude.accounts))
        and not (rule.exclude.subjects and matches_any(subject, rule.exclude.subjects))
    }


def _moves_by_rule(state: State, rules: Rules, entries: list[Entry]) -> dict[str, list[Move]]:
    moves: dict[str, list[Move]] = {}
    for entry in entries:
        for mark in entry.marks:
            if rule := rules.get(mark.rule):
                callers = rule.exclude.callers
                excluded = bool(callers) and matches_any(entry.event.caller, callers)
                moves.setdefault(rule.id, []).append(Move(entry, mark, excluded))
    if denials := [entry for entry in entries if entry.denial]:
        time = denials[0].event.time
        listening = (
            rule.id
            for rule, tracker in state.tracked(rules)
            if time <= tracker.denials_matter_until(rule)
        )
        for rule_id in {*moves, *listening}:
            mark = Mark(rule_id, Part.DENIAL)
            moves.setdefault(rule_id, []).extend(Move(entry, mark, False) for entry in denials)
    return moves


def _in_order(moves: list[Move]) -> list[Move]:
    if len(moves) == 1:
        return moves
    created = any(move.mark.part is Part.CREATE for move in moves)
    order = _ORDER_IF_RECREATED if created else _ORDER
    return sorted(moves, key=lambda move: (order[move.mark.part], move.event.id))
