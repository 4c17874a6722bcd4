from hypothesis import given
from hypothesis import strategies as st

from detector.store.packed_minutes import add_to, pack, unpack
from detector.usage.calls import Outcomes
from detector.usage.minutes import Minutes
from detector.util.durations import DAY, HOUR, MINUTE

EDGES = [0, 59, 60, HOUR - 1, HOUR, 253 * MINUTE, 254 * MINUTE, 506 * MINUTE, DAY - 1]
TIME = st.builds(
    lambda day, second: (20_000 + day) * DAY + second,
    st.integers(0, 5),
    st.sampled_from(EDGES) | st.integers(0, DAY - 1),
)
TIMES = st.lists(TIME, max_size=30)


def minutes_of(times):
    minutes = Minutes()
    for time in times:
        minutes.add(time)
    return minutes


def starts(times):
    return sorted({time - time % MINUTE for time in times})


def listed(minutes):
    return list(minutes.between(0, 2**40))


@given(TIMES, TIMES)
def test_merging_is_a_union_and_without_a_difference(some, others):
    merged = minutes_of(some)
    merged.merge(minutes_of(others))
    assert listed(merged) == starts(some + others)
    assert merged.without(minutes_of(others)) == minutes_of({*starts(some)} - {*starts(others)})


@given(TIMES, TIME, TIME)
def test_a_period_has_each_minute_of_which_it_has_a_second(times, one, other):
    minutes, (start, end) = minutes_of(times), sorted((one, other))
    within = [minute for minute in starts(times) if start < minute + MINUTE and minute <= end]
    assert list(minutes.between(start, end)) == within
    assert minutes.first(start, end) == min(within, default=None)
    assert minutes.last(start, end) == max(within, default=None)
    assert minutes.hours(start, end) == {minute // HOUR for minute in within}


@given(TIMES, st.lists(TIME, min_size=3, max_size=3))
def test_coarsening_keeps_every_minute_then_the_last_of_each_hour_then_of_each_day(times, limits):
    kept_from = sorted(limits, reverse=True)
    expected = set()
    for limit, span in zip(kept_from, (MINUTE, HOUR, DAY), strict=True):
        # A limit counts from the start of its day.
        last = {time // span: time for time in starts(times) if time // DAY >= limit // DAY}
        expected |= set(last.values())
    coarse = minutes_of(times).coarsened(*kept_from)
    assert listed(coarse) == sorted(expected)
    assert coarse.coarsened(*kept_from) == coarse


DAY_BITS = st.sampled_from([1, 1 << 1439, (1 << 1440) - 1]) | st.binary(
    min_size=180, max_size=180
).map(lambda data: int.from_bytes(data) or 1)
MINUTES = TIMES.map(minutes_of) | st.dictionaries(st.integers(0, 5), DAY_BITS).map(Minutes)


@given(MINUTES, MINUTES, MINUTES)
def test_packed_minutes_come_back_and_tell_what_they_gain(succeeded, denied, more):
    packed = pack(Outcomes(succeeded, denied))
    assert unpack(packed) == Outcomes(succeeded, denied)
    assert add_to(packed, Outcomes(succeeded, denied)) is None

    union, gained = add_to(packed, Outcomes(more)) or (packed, {})
    assert gained == more.without(succeeded)
    succeeded.merge(more)
    assert unpack(union) == Outcomes(succeeded, denied)
