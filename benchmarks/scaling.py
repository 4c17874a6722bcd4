"""What one more event costs the store when it holds ten times as much."""

import statistics
import time
from contextlib import ExitStack

from tests.support.records import delete, denied, loss, put, refused
from tests.support.store import driven

SMALL, LARGE = 2_000, 20_000
BATCH, BATCHES = 50, 40


def _events(size):
    held = [denied(at, by=f"role-{at % 100}") for at in range(size * 10)]
    return held, lambda n: denied(size * 10 + n, by=f"role-{n % 100}")


def _subjects(size):
    held = [put(0, role=f"role-{n}") for n in range(size)]
    return held, lambda n: put(9, role=f"role-{n * 7919 % size}")


def _open_incidents(size):
    held = [each for n in range(size) for each in loss(role=f"role-{n}")]
    return held, lambda n: refused(9, role=f"role-{n * 7919 % size}")


def _retries(size):
    held = [delete(0), *(refused(at) for at in range(size))]
    return held, lambda n: refused(size + n)


SHAPES = {
    "events": _events,
    "subjects": _subjects,
    "open incidents": _open_incidents,
    "retries on one timeline": _retries,
}


def benchmark(options, folder):
    print("\ncost of one more event on SQLite, at one and at ten times the")
    for name, shape in SHAPES.items():
        with ExitStack() as stack:
            sides = []
            for size in (SMALL, LARGE):
                store = stack.enter_context(driven(f"sqlite:///{folder}/{name}-{size}.db"))
                held, one_more = shape(size)
                for start in range(0, len(held), 2000):
                    store.file(held[start : start + 2000])
                sides.append((store, one_more))
            compare_costs(name, sides)


def compare_costs(name, sides, batches=BATCHES):
    """Prints what an event costs in each of two stores. A side is a store, and its nth event."""
    interleaved = [[_cost(*side, turn * BATCH) for side in sides] for turn in range(batches)]
    small, large = (statistics.median(costs) for costs in zip(*interleaved, strict=True))
    costs = f"{small * 1e6:5.0f} µs  {large * 1e6:5.0f} µs  {large / small:.2f} times"
    print(f"  {name:24} {costs}", flush=True)


def _cost(store, one_more, start):
    """The CPU-seconds an event of one batch."""
    batch = [one_more(start + n) for n in range(BATCH)]
    began = time.process_time()
    store.file(batch)
    return (time.process_time() - began) / BATCH
