"""How fast each store takes real entries as they come, and how much room they need."""

import time
from contextlib import ExitStack

import orjson

from benchmarks.dataset import Dataset
from tests.support.servers import serving_postgres
from tests.support.store import driven, timeline_entries

SHARE_OF_EVENTS = 0.1
ENTRIES_A_COMMIT = (5, 200)
SIZE = {
    "SQLite": "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size",
    "PostgreSQL": "SELECT pg_database_size(current_database())",
}


def benchmark(options, folder):
    dataset = Dataset(options.corpus, int(options.events * SHARE_OF_EVENTS))
    records = [orjson.loads(each) for records in dataset.files() for each in records]
    entries = sorted(timeline_entries(records), key=lambda each: each[1].event.time)
    print(f"\none writer, the {len(entries):,} entries of {dataset.size:,} events in time order")
    with ExitStack() as stack:
        postgres = stack.enter_context(serving_postgres())
        for size in ENTRIES_A_COMMIT:
            urls = (f"sqlite:///{folder}/{size}.db", postgres.new_database())
            for name, url in zip(SIZE, urls, strict=True):
                costs = _measure(stack.enter_context(driven(url)), SIZE[name], entries, size)
                print(f"  {name:10} {size:3} a commit  {costs}", flush=True)


def _measure(store, size_query, entries, size):
    empty, began, cpu = scalar(store, size_query), time.monotonic(), time.process_time()
    for start in range(0, len(entries), size):
        store.append(entries[start : start + size])
    rate = len(entries) / (time.monotonic() - began)
    cost = (time.process_time() - cpu) / len(entries)
    room = (scalar(store, size_query) - empty) / len(entries)
    return f"{rate:6,.0f} entries/s  {cost * 1e6:5,.0f} µs of our CPU and {room:5,.0f} bytes each"


def scalar(store, query):
    with store.store.transaction(writes=False) as connection:
        return connection.exec_driver_sql(query).scalar_one()
