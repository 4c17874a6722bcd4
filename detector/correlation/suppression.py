"""Which incident hides which, so that one problem on a subject is one incident.

A rule with `yields_to: auto` reports a symptom. Its incident is suppressed if its newest event
falls within another incident that says more, and what an incident says follows from what it rests
on. In order:

1. A loss, with a firm sign. Lost access explains every refusal and rewrite around it.
2. A run of refused calls. Where two rules count one action, that which needs fewer calls says it.
3. A run of calls that succeed. Two owners that overwrite each other are two runs, and one problem.
4. A removal, by a rule that is itself `auto`. A weak sign of the same loss says as much.
"""

from bisect import bisect_right
from collections.abc import Iterator

from detector.access.ledger import FOREVER
from detector.correlation.fold import Rules
from detector.correlation.incident import Incident
from detector.correlation.signs import sign_of
from detector.rules.loading import builtin_rules
from detector.rules.schema import RepeatRule, Rule, YieldTo, consults_ledger, is_as_severe


def unsuppressed(incidents: list[Incident], rules: Rules) -> Iterator[Incident]:
    """The incidents of one subject that no other of them hides."""
    spans = [
        _Spans([incident for incident in incidents if incident.rule == rule_id])
        for rule_id in {incident.rule for incident in incidents}
    ]
    for incident in incidents:
        others = (other for span in spans for other in span.covering(incident.last_seen_at))
        if not any(suppresses(other, incident, rules) for other in others):
            yield incident


def suppresses(other: Incident, incident: Incident, rules: Rules) -> bool:
    """Whether `other` hides `incident`, if they are on one subject at one time."""
    rule, other_rule = rules.get(incident.rule), rules.get(other.rule)
    # Most receivers do not hear of a drill, so it speaks for nothing real.
    if not (rule and other_rule) or (other.is_drill and not incident.is_caused_by_drill):
        return False
    if _is_about_the_same(incident, other, rules):
        return True
    if rule.yields_to == "auto":
        return _says_more(other, incident, rules)
    if other.rule == incident.rule and _age(other) >= _age(incident):
        return False
    named = (YieldTo(rule=to) if isinstance(to, str) else to for to in rule.yields_to)
    is_same_item = incident.losses.keys() <= other.losses.keys()
    return any(to.rule == other.rule and (is_same_item or not to.same_item) for to in named)


def _is_about_the_same(incident: Incident, other: Incident, rules: Rules) -> bool:
    """Whether an incident about calls only repeats a firmer one about those calls or that change.

    A firm sign is firmer than a weak one, and a loss that the ledger shows than a suspect.
    """
    own, theirs = rules[incident.rule], rules[other.rule]
    if not (incident.calls and consults_ledger(own) and consults_ledger(theirs)):
        return False
    has_same_cause = any(cause in other.causes for cause in incident.causes[:1])
    if sign_of(theirs).is_weak:
        return False
    if sign_of(own).is_weak:
        return has_same_cause or not incident.calls.keys().isdisjoint(other.calls)
    is_as_grave = is_as_severe(theirs, own) and not other.is_doubtful
    return has_same_cause and is_as_grave and bool(other.losses) and not incident.losses


def _says_more(other: Incident, incident: Incident, rules: Rules) -> bool:
    rule, other_rule = rules[incident.rule], rules[other.rule]
    if other_rule.yields_to != "auto":
        if consults_ledger(other_rule) and sign_of(other_rule).is_weak:
            return bool(incident.losses) and incident.losses.keys() <= other.losses.keys()
        is_grave = consults_ledger(other_rule) or is_as_severe(other_rule, rule)
        # A grant that flaps is rewritten before, between and after its losses.
        is_loop = not (incident.losses or incident.failures or other.covers(incident.started_at))
        return (
            bool(other.losses or other.calls)
            and is_grave
            and not is_loop
            and not suppresses(incident, other, rules)
        )
    theirs, own = _rank(other, other_rule), _rank(incident, rule)
    if other.failures and incident.failures:
        is_same_call = other.latest.action == incident.latest.action
        return is_same_call and other.rule != incident.rule and theirs < own
    return theirs < own


def _rank(incident: Incident, rule: Rule) -> tuple[int, int, tuple[int, str], bool, str]:
    kind = (2 if incident.failures else 3, rule.count) if isinstance(rule, RepeatRule) else (4, 0)
    return *kind, _age(incident), rule.id in builtin_rules(), rule.id


def _age(incident: Incident) -> tuple[int, str]:
    return incident.started_at, incident.key


class _Spans:
    """The incidents of one rule, searchable by time: a flapping subject can have thousands."""

    def __init__(self, incidents: list[Incident]) -> None:
        self._incidents = sorted(incidents, key=_age)
        self._reach: list[int] = []
        reach = 0
        for incident in self._incidents:
            reach = max(reach, FOREVER if incident.resolved_at is None else incident.resolved_at)
            self._reach.append(reach)

    def covering(self, time: int) -> list[Incident]:
        first = bisect_right(self._reach, time - 1)
        last = bisect_right(self._incidents, time, key=lambda incident: incident.started_at)
        return [incident for incident in self._incidents[first:last] if incident.covers(time)]
