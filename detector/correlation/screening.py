"""Picks the rules worth folding on a whole timeline, as it is now.

Nearly every timeline is of something that was set up, used and torn down as meant, and is not
folded at all. Each test here may keep a rule in vain, but never drops one that has an incident.
"""

from detector.access.ledger import FOREVER
from detector.correlation.finder import Finder
from detector.correlation.fold import Rules, rules_covering, trackers_that_could_open
from detector.correlation.subject import Subject
from detector.rules.entry import Entry, denials_among
from detector.rules.schema import consults_ledger


def rules_to_fold(subject: Subject, timeline: list[Entry], rules: Rules) -> Rules:
    """The rules that may have an incident, in the order of `rules`."""
    key = subject.key
    chosen = rules_covering(trackers_that_could_open(rules, timeline), key)
    if any(subject.ledger.changes(key, 0, FOREVER)) or any(entry.denial for entry in timeline):
        covering = rules_covering(rules, key).values()
        consulting = {rule.id: rule for rule in covering if consults_ledger(rule)}
        # They share out the findings among themselves, so it is all of them or none.
        if _may_have_sign(Finder(subject, consulting.values()), timeline):
            chosen = {**chosen, **consulting}
    return {name: rule for name, rule in rules.items() if name in chosen} if chosen else chosen


def _may_have_sign(finder: Finder, timeline: list[Entry]) -> bool:
    refused = (entry.event.time for entry in timeline if entry.is_aimed_refusal)
    finder.subject.refused_at = max(refused, default=-FOREVER)
    return (
        _has_relatives(finder, timeline)
        or (
            bool(denials := denials_among(finder.subject.key, timeline))
            and finder.may_count(denials)
        )
        or any(finder.due_after(-1))
    )


def _has_relatives(finder: Finder, timeline: list[Entry]) -> bool:
    """Whether the denials of other subjects count: a group's members, or a role's successor."""
    if not finder.holder.is_a("role"):
        return finder.holder.is_a("group")
    return any(finder.successors(entry.event) for entry in timeline if entry.deletes_subject)
