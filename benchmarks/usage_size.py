"""The bytes that a call takes in each store, indexes and free space included."""

import itertools
import random
from functools import partial

import orjson
import psycopg

from benchmarks.dataset import Dataset
from benchmarks.measure import held_to
from benchmarks.sizing import SIZE, scalar
from detector.incidents.retention import sweep_usage
from detector.store.usage import load_calls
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
CALL_DAYS_OF_ONE_KIND = 24_000
COMMITS_BETWEEN_VACUUMS = 5
"""Autovacuum starts when a fifth of the rows have changed."""
_FIRST_DAY, _A_DAY, _AN_HOUR = START // DAY, DAY // MINUTE, HOUR // MINUTE


def benchmark(options, folder):
    dataset = Dataset(options.corpus, max(int(options.events * SHARE_OF_EVENTS), FEWEST_EVENTS))
    _, real = read([orjson.loads(text) for records in dataset.files() for text in records])
    calls = [(key, use) for key, own in real.items() for use, _ in own]
    mix = (_every_minute, _hourly, _at_random)
    print(f"\nthe store's growth for each of {len(calls):,} calls, written daily for {DAYS} days")
    with serving_postgres() as postgres:
        urls = (f"sqlite:///{folder}/mix.db", postgres.new_database())
        for name, url in zip(SIZE, urls, strict=True):
            whole, own, in_row = _grow(name, url, calls, mix, DAYS, 1)
            verdict = held_to(MOST_BYTES, whole, f"bytes a call on {name}")
            parts = f"{own:.0f} of them its name and minutes; {in_row:.1f} calls a row"
            print(f"  {name:10} {whole:4.0f} bytes, {parts}  {verdict}", flush=True)
    print("the name and minutes alone, by kind of call")
    for number, (title, kinds, days) in enumerate(
        (
            ("every minute", [_every_minute], DAYS),
            ("hourly", [_hourly], DAYS),
            ("hourly, one run in ten a minute late", [partial(_hourly, late=0.1)], DAYS),
            ("at random", [_at_random], DAYS),
            (f"the mix after {HISTORY_DAYS} days", mix, HISTORY_DAYS),
            ("at worst: a coin's toss each minute", [_by_coin], DAYS),
            (f"the same after {HISTORY_DAYS} days", [_by_coin], HISTORY_DAYS),
        )
    ):
        some = calls[: CALL_DAYS_OF_ONE_KIND // days]
        _, own, _ = _grow("SQLite", f"sqlite:///{folder}/{number}.db", some, kinds, days, days)
        print(f"  {title:37} {own:5,.0f} bytes", flush=True)


def _grow(name, url, calls, kinds, days, days_a_step):
    """Gives each call one of the kinds in turn.

    Returns the store's growth for each call, the bytes of its own values, and the calls in a row.
    """
    chance = random.Random(1)
    schedules = [kind(chance) for kind, _ in zip(itertools.cycle(kinds), calls)]
    with driven(url) as driver:
        empty = scalar(driver, SIZE[name])
        for start in range(_FIRST_DAY, _FIRST_DAY + days, days_a_step):
            usage, clock = Usage(), (start + days_a_step) * DAY
            for (key, use), next_day in zip(calls, schedules, strict=True):
                drawn = ((day, next_day()) for day in range(start, start + days_a_step))
                if minutes := {day: bits for day, bits in drawn if bits}:
                    usage[key].outcomes(use).succeeded.merge(minutes)
            driver.clock = start * DAY - START
            for part in usage.in_parts(len(calls) // COMMITS_BETWEEN_VACUUMS):
                driver.append([], usage=part)
                _vacuum(name, url)
            more = True
            while more:
                with driver.store.transaction() as connection:
                    more = sweep_usage(connection, clock, HISTORY_DAYS * DAY)
                _vacuum(name, url)
        whole = scalar(driver, SIZE[name]) - empty
        own = scalar(driver, "SELECT sum(length(calls) + length(minutes)) FROM usage")
        stored = sum(len(driver.store.query(load_calls, key, None)) for key in dict(calls))
        return whole / stored, own / stored, stored / driver.rows("usage")


def _vacuum(name, url):
    """Days pass too fast here for autovacuum. This too only marks space for reuse."""
    if name == "PostgreSQL":
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute("VACUUM usage, usage_coverage, subjects")


# Each of these returns a function that draws the next day's minutes of one call, as bits.


def _every_minute(_chance):
    return lambda: (1 << _A_DAY) - 1


def _hourly(chance, late=0.0):
    starts = range(chance.randrange(_AN_HOUR - 1), _A_DAY, _AN_HOUR)
    return lambda: sum(1 << start + (chance.random() < late) for start in starts)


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
