"""What the service pays for each story of heavy load, at one size and at ten times that."""

import os
import sqlite3
import statistics
import time
from contextlib import closing
from pathlib import Path

from benchmarks.measure import Cost, peak_megabytes, ratio
from tests.support import load
from tests.support.records import lines, seconds_until_now, shifted
from tests.support.service import Endpoint, PagerDuty, Service

SIZES = {
    load.throttled_apply: 120,
    load.refused_rollout: 100,
    load.denials_on_many_objects: 1200,
    load.busy_ci_role: 100,
}
# Every timer of a story has run out by then.
AGE = 1200
_PENDING = """SELECT 1 FROM stale
    UNION ALL SELECT 1 FROM timelines WHERE opens_at < CAST(strftime('%s') AS INTEGER)
    UNION ALL SELECT 1 FROM incidents WHERE review_at IS NOT NULL"""


def benchmark(options, folder):
    print("\nCPU time and peak memory of `run` under load, at one and at ten times the size")
    for story, size in SIZES.items():
        rounds = [
            [_cost(story(n), folder / f"{story.__name__}-{n}-{turn}") for n in (size, 10 * size)]
            for turn in range(options.rounds or 1)
        ]
        small, large = ([cost.cpu_seconds for cost in side] for side in zip(*rounds, strict=True))
        peak = max(cost.peak_megabytes for costs in rounds for cost in costs)
        seconds = "  ".join(f"{statistics.median(side):6.2f} s" for side in (small, large))
        name = story.__name__.replace("_", " ")
        print(
            f"  {name:24} {size:5,}  {seconds}  {ratio(large, small)}  {peak:4.0f} MB", flush=True
        )


def _cost(story, folder):
    """The CPU time from the first measured record to the last fold, and the process's peak."""
    pagerduty, by = PagerDuty(Endpoint()), seconds_until_now() - AGE
    running = Service(folder, receivers=[pagerduty.config])
    try:
        running.start()
        _read(running, shifted(story.before, by))
        _settle(running)
        began = _cpu_seconds(running.process.pid)
        for records in story.commits:
            _read(running, shifted(records, by))
        _settle(running)
        pid = running.process.pid
        cost = Cost(_cpu_seconds(pid) - began, peak_megabytes(pid))
        [(still_open,)] = _select(running, "SELECT count(*) FROM incidents WHERE ended_at IS NULL")
        assert still_open == story.incidents, still_open
        if story.incidents:
            running.until(lambda: pagerduty.firing)
        return cost
    finally:
        running.kill()
        pagerduty.endpoint.close()


def _read(running, records):
    """Waits by looking at the store, since a scrape would be counted as the service's work."""
    newest = "SELECT max(stored_at) FROM entries"
    before = _select(running, newest)
    with running.trail.open("a") as trail:
        trail.write(lines(records))
    running.until(lambda: _select(running, newest) != before, timeout=600)


def _settle(running):
    """Waits until nothing is left to fold, and the process is idle."""

    def is_idle():
        before = _cpu_seconds(running.process.pid)
        time.sleep(0.5)
        is_quiet = _cpu_seconds(running.process.pid) - before < 0.03
        return is_quiet and not _select(running, _PENDING)

    running.until(is_idle, timeout=600)


def _select(running, query):
    with closing(sqlite3.connect(running.folder / "detector.db")) as store:
        return store.execute(query).fetchall()


def _cpu_seconds(pid):
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")
