"""What is read of packed minutes without unpacking them is what unpacking would give."""

import random

from detector.store.packed_minutes import PackedCalls, pack
from detector.usage.calls import Outcomes, Use
from detector.usage.minutes import Minutes
from detector.util.durations import DAY, MINUTE

FIRST, FOREVER = 20_000, 2**40


def drawn(chance):
    """Some days are empty and many alike, with gaps and runs on both sides of the longest."""
    minutes = (0, 1, 251, 252, 253, 254, 504, 700, 1439)
    kinds = [sum(1 << m for m in chance.sample(minutes, size)) for size in (0, 1, 1, 3)]
    kinds.append(((1 << chance.choice((59, 60, 61, 121, 1440))) - 1) & ~kinds[1])
    days = range(FIRST + chance.randrange(3), FIRST + chance.randrange(12))
    return Minutes((day, bits) for day in days if (bits := chance.choice(kinds)))


def test_spans_and_unions_agree_with_the_minutes():
    chance = random.Random(1)
    for _ in range(400):
        calls = {Use(name): Outcomes(drawn(chance), drawn(chance)) for name in "ab"}
        packed = PackedCalls({use: pack(outcomes) for use, outcomes in calls.items()})
        day = FIRST + chance.randrange(-2, 13)
        since = day * DAY + chance.choice((0, 1, 253, 700, 1439)) * MINUTE + chance.choice((0, 59))
        days, whole = range(day, day + chance.randrange(1, 8)), Outcomes()
        for use, outcomes in calls.items():
            both = outcomes.succeeded, outcomes.denied
            ends = [(one.first(since, FOREVER), one.last(since, FOREVER)) for one in both]
            assert packed.spans(use, since) == [span if span[0] else None for span in ends]
            assert packed[use] == outcomes
            whole.merge(outcomes)

        expected = Minutes((day, bits) for day, bits in whole.denied.items() if day in days)
        exact, by_day = (packed.union(calls, days, by_day=by).denied for by in (False, True))
        assert exact == expected
        assert (by_day.keys(), by_day.last(0, FOREVER)) == (exact.keys(), exact.last(0, FOREVER))
