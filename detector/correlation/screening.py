"""Picks the rules worth folding on a whole timeline, as it is now.

Nearly every timeline is of something that was set up, used and torn down as meant, and is not
folded at all. Each test here may keep a rule in vain, but never drops one that has an incident.
"""

from detector.access.ledger import FOREVER, Ledger
from detector.cloudtrail.subjects import SubjectKey
from detector.correlation.fold import Rules, rules_covering, rules_that_could_open
from detector.correlation.missed import MissedAccess
from detector.correlation.signs import SignFinder
from detector.rules.entry import Entry
from detector.rules.schema import consults_ledger
from detector.util.durations import any_between


def rules_to_fold(ledger: Ledger, key: SubjectKey, timeline: list[Entry], rules: Rules) -> Rules:
    """In the order of `rules`."""
    chosen = rules_covering(rules_that_could_open(rules, timeline), key)
    if any(ledger.changes(key, 0, FOREVER)):
        consulting = rules_covering({e.id: e for e in rules.values() if consults_ledger(e)}, key)
        # They share out the signs among themselves, so it is all of them or none.
        if chosen.keys() & consulting.keys() or _may_have_sign(
            SignFinder(ledger, key, consulting, rules), timeline
        ):
            chosen = {**chosen, **consulting}
    return {each: rule for each, rule in rules.items() if each in chosen} if chosen else chosen


def _may_have_sign(finder: SignFinder, timeline: list[Entry]) -> bool:
    refused = [e.event.time for e in timeline if e.attempt and e.attempt.target]
    return (
        _has_relatives(finder, timeline)
        or _is_denied_after_a_loss(finder, timeline)
        or any(finder.after(-1, max(refused, default=-FOREVER)))
    )


def _has_relatives(finder: SignFinder, timeline: list[Entry]) -> bool:
    """Whether the denials of other subjects count: a group's members, or a role's successor."""
    if not finder.key.subject.startswith("role/"):
        return finder.key.subject.startswith("group/")
    return any(finder.may_have_successor(e.event) for e in timeline if e.deletes_subject)


def _is_denied_after_a_loss(finder: SignFinder, timeline: list[Entry]) -> bool:
    if not (denied := [entry.event.time for entry in timeline if entry.denial]):
        return False
    missed = MissedAccess(finder)
    losses = missed.loss_times(denied[0] - missed.window, denied[-1])
    return any(any_between(denied, time, time + missed.window) for time in losses)
