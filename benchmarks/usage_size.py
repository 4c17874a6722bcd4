"""The bytes that a call takes in each store, indexes and free space included."""

import itertools
import random
from contextlib import ExitStack

import orjson
import psycopg

from benchmarks.dataset import Dataset
from benchmarks.measure import held_to
from benchmarks.sizing import SIZE, scalar
from detector.incidents.retention import sweep_usage
from detector.usage.calls import Usage
from detector.util.durations import DAY, HOUR, MINUTE
from tests.support.records import START
from tests.support.servers import serving_postgres
from tests.support.store import driven, read

MOST_BYTES = 400
DAYS, HISTORY_DAYS = 35, 400
SHARE_OF_EVENTS = 0.02
FEWEST_EVENTS = 12_000
"""With fewer calls, the figure would be that of a table's first few pages."""
CALLS_OF_ONE_KIND = 1000
COMMITS_BETWEEN_VACUUMS = 5
"""Autovacuum starts when a fifth of the rows have changed."""
_FIRST_DAY, _A_DAY, _AN_HOUR = START // DAY, DAY // MINUTE, HOUR // MINUTE


def benchmark(options, folder):
    dataset = Dataset(options.corpus, max(int(options.events * SHARE_OF_EVENTS), FEWEST_EVENTS))
    _, real = read([orjson.loads(text) for records in dataset.files() for text in records])
    calls = [(key, use) for key, own in real.items() for use, _ in own]
    some, mix = calls[:CALLS_OF_ONE_KIND], (_every_minute, _hourly, _at_random)
    print(f"\nbytes a call in the store, for the real names of {len(calls):,} calls")
    with ExitStack() as stack:
        postgres, numbers = stack.enter_context(serving_postgres()), itertools.count()

        def measure(*story):
            urls = (f"sqlite:///{folder}/{next(numbers)}.db", postgres.new_database())
            return {name: _grow(name, url, *story) for name, url in zip(SIZE, urls, strict=True)}

        for name, size in measure(calls, mix, DAYS, 1).items():
            verdict = held_to(MOST_BYTES, size, f"bytes a call on {name}")
            print(f"  the mix, written daily for {DAYS} days, {name:10} {size:5,.0f}  {verdict}")
        print(f"and for {len(some):,} of them, written at once and swept")
        for title, kinds, days in (
            ("every minute", [_every_minute], DAYS),
            ("hourly", [_hourly], DAYS),
            ("at random", [_at_random], DAYS),
            ("at worst: a coin's toss each minute", [_by_coin], DAYS),
            (f"the mix after {HISTORY_DAYS} days", mix, HISTORY_DAYS),
        ):
            sizes = measure(some, kinds, days, days).items()
            print(f"  {title:36}", *(f"{name} {size:5,.0f} " for name, size in sizes), flush=True)


def _grow(name, url, calls, kinds, days, days_a_step):
    """Gives each call one of the kinds in turn, and returns the store's growth for each call."""
    chance = random.Random(1)
    schedules = [kind(chance) for kind, _ in zip(itertools.cycle(kinds), calls)]
    with driven(url) as driver:
        seen = set()
        empty = scalar(driver, SIZE[name])
        for start in range(_FIRST_DAY, _FIRST_DAY + days, days_a_step):
            usage, clock = Usage(), (start + days_a_step) * DAY
            for (key, use), next_day in zip(calls, schedules, strict=True):
                drawn = ((day, next_day()) for day in range(start, start + days_a_step))
                if minutes := {day: bits for day, bits in drawn if bits}:
                    usage[key].outcomes(use).succeeded.merge(minutes)
                    seen.add((key, use))
            driver.clock = start * DAY - START
            for part in usage.in_parts(len(calls) // COMMITS_BETWEEN_VACUUMS):
                driver.append([], usage=part)
                _vacuum(name, url)
            more = True
            while more:
                with driver.store.transaction() as connection:
                    more = sweep_usage(connection, clock, HISTORY_DAYS * DAY)
                _vacuum(name, url)
        return (scalar(driver, SIZE[name]) - empty) / len(seen)


def _vacuum(name, url):
    """Days pass too fast here for autovacuum. This too only marks space for reuse."""
    if name == "PostgreSQL":
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute("VACUUM usage")


# Each of these returns a function that draws the next day's minutes of one call, as bits.


def _every_minute(_chance):
    return lambda: (1 << _A_DAY) - 1


def _hourly(chance):
    """One run in ten slips into the next minute."""
    starts = range(chance.randrange(_AN_HOUR - 1), _A_DAY, _AN_HOUR)
    return lambda: sum(1 << start + (chance.random() < 0.1) for start in starts)


def _at_random(chance):
    """Each call has its own rate, from once a week to once an hour, evenly on a log scale."""
    mean_gap = _AN_HOUR * (7 * 24) ** chance.random()

    def next_day():
        bits, minute = 0, 0
        while (minute := minute + chance.expovariate(1 / mean_gap)) < _A_DAY:
            bits |= 1 << int(minute)
        return bits

    return next_day


def _by_coin(chance):
    return lambda: chance.getrandbits(_A_DAY)
