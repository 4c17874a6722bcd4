"""A timeline that `scan` does not fold, or folds with fewer rules, has no incident to miss."""

import random

from detector.correlation.fold import State, by_second
from detector.correlation.screening import rules_to_fold
from detector.correlation.signs import SignFinder
from detector.correlation.verdict import conclude
from detector.correlation.witness import fold
from detector.util.durations import DAY
from tests.correlation.folding import RULES, call_of, timelines_of
from tests.incidents.test_pure_function import story, story_across_subjects
from tests.support import iam
from tests.support.records import START, policy


def lifetimes(chance, length):
    """Holders that are set up and torn down, with now and then something odd in between."""
    records, at = [], 0
    while len(records) < length:
        holder = chance.choice(["role/api", "role/api", "role/api-v2", "user/ops", "group/readers"])
        odd = [
            lambda at, holder: iam.denied(at, "s3:GetObject", holder),
            lambda at, holder: iam.denied(at, "s3:GetObject", "user/ops"),
            lambda at, holder: iam.put(at, "app-2", holder=holder, error=iam.LIMIT),
            lambda at, holder: iam.put(at, document=policy("sqs:*"), holder=holder),
            lambda at, holder: iam.create_policy(at, "api", error=iam.LIMIT),
            lambda at, holder: iam.create_policy(at),
            lambda at, holder: iam.new_version(at, policy("sqs:*")),
            lambda at, holder: iam.delete_policy(at),
            lambda at, holder: iam.unrelated_failure(at),
            lambda at, holder: iam.join(at),
            lambda at, holder: iam.bound(at),
        ]
        for usual in (iam.create, iam.put, iam.attach, iam.detach, iam.delete, iam.destroy):
            for call in (usual, chance.choice(odd)):
                if chance.random() < (0.85 if call is usual else 0.25):
                    at += chance.choice([0, 0, 1, 1, 1, 30, 119, 120, 121, 300, 301, DAY])
                    records.append(call(at, holder=holder) | {"eventID": str(len(records))})
    return records, at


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
