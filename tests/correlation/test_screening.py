"""A timeline that `scan` does not fold, or folds with fewer rules, has no incident to miss."""

import random

import pytest

from detector.correlation.fold import State, by_second
from detector.correlation.screening import rules_to_fold
from detector.correlation.subject import Subject
from detector.correlation.verdict import conclude
from detector.correlation.witness import Witness
from detector.util.durations import DAY
from tests.correlation.folding import RULES, call_of, timelines_of
from tests.incidents.test_pure_function import lifetimes, story, story_across_subjects
from tests.support.records import START


def folded(timelines, key, timeline, rules, now):
    state, subject = State(), Subject(timelines, key, RULES.values())
    Witness(state, rules, subject, -1, list(by_second(timeline))).finish()
    return conclude(state, rules, subject, now).incidents


@pytest.mark.slow
def test_the_rules_that_are_left_out_would_have_found_nothing():
    left_out = found = 0
    for seed in range(300):
        chance = random.Random(seed)
        tell = (story, story_across_subjects, lifetimes)[seed % 3]
        records, end = tell(chance, chance.choice([4, 8, 16]))
        timelines, now = timelines_of(map(call_of, records)), START + end + DAY
        for key, timeline in timelines:
            if any(entry.matches or entry.grants for entry in timeline):
                chosen = rules_to_fold(Subject(timelines, key, RULES.values()), timeline, RULES)
                expected = folded(timelines, key, timeline, RULES, now)
                assert folded(timelines, key, timeline, chosen, now) == expected, (seed, key)
                left_out, found = left_out + (not chosen), found + len(expected)
    assert left_out > 100
    assert found > 100
