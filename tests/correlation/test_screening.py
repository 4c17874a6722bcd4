"""A timeline that `scan` does not fold, or folds with fewer rules, has no incident to miss."""

import random

from detector.correlation.fold import State, by_second
from detector.correlation.screening import rules_to_fold
from detector.correlation.signs import SignFinder
from detector.correlation.verdict import conclude
from detector.correlation.witness import fold
from detector.util.durations import DAY
from tests.correlation.folding import RULES, call_of, timelines_of
from tests.incidents.test_pure_function import lifetimes, story, story_across_subjects
from tests.support.records import START


def folded(timelines, key, timeline, rules, now):
    state, finder = State(), SignFinder(timelines, key, rules, RULES)
    list(fold(state, rules, finder, -1, list(by_second(timeline))))
    return conclude(state, rules, timelines, key, now).incidents


def test_the_rules_that_are_left_out_would_have_found_nothing():
    left_out = found = 0
    for seed in range(300):
        chance = random.Random(seed)
        tell = (story, story_across_subjects, lifetimes)[seed % 3]
        records, end = tell(chance, chance.choice([4, 8, 16]))
        timelines, now = timelines_of(map(call_of, records)), START + end + DAY
        for key, timeline in timelines:
            if any(entry.matches or entry.grants for entry in timeline):
                chosen = rules_to_fold(timelines, key, timeline, RULES)
                expected = folded(timelines, key, timeline, RULES, now)
                assert folded(timelines, key, timeline, chosen, now) == expected, (seed, key)
                left_out, found = left_out + (not chosen), found + len(expected)
    assert left_out > 100
    assert found > 100
