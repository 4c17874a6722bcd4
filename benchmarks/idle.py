"""A `run` with nothing to read, on PostgreSQL: what it costs, and how soon it pages once woken."""

import random
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from types import SimpleNamespace

import psycopg

from benchmarks.measure import cpu_so_far, paged_at
from tests.support.aws import Queue, Stream, serving_kinesis
from tests.support.kafka import Topic
from tests.support.records import lines, loss, seconds_until_now
from tests.support.servers import serving_moto, serving_postgres
from tests.support.service import Endpoint, PagerDuty, Service

SETTLE_SECONDS = 12
IDLE_SECONDS = 30
PAGES = 30


def benchmark(options, folder):
    print(f"\nan idle run on PostgreSQL for {IDLE_SECONDS} s; then {PAGES} pages, one at a time")
    with ExitStack() as stack:
        transports = {
            "SQS": Queue(stack.enter_context(serving_moto()), visibility=30),
            "Kafka": stack.enter_context(closing(Topic(4))),
            "Kinesis": Stream(stack.enter_context(serving_kinesis(folder)), shards=1),
            "a file": stack.enter_context(_file()),
        }
        # They mostly wait, so they run side by side, each with a server whose log is its own.
        servers = [stack.enter_context(serving_postgres()) for _ in transports]
        folders = [folder / name for name in transports]
        pool = stack.enter_context(ThreadPoolExecutor(len(transports)))
        results = pool.map(_measure, transports.values(), servers, folders)
        for name, result in zip(transports, results, strict=True):
            print(f"  {name:8} {result}", flush=True)


def _measure(transport, postgres, folder):
    store = postgres.new_database()
    with psycopg.connect(store, autocommit=True) as connection:
        connection.execute(f"ALTER DATABASE {store.rpartition('/')[2]} SET log_statement = 'all'")
    with closing(Endpoint()) as endpoint:
        # With the product's defaults, and not the tests' shorter times.
        source = {
            k: v for k, v in transport.source.items() if k not in ("session_timeout", "delay")
        }
        config = {"sources": [source], "store": store, "receivers": [PagerDuty(endpoint).config]}
        service = Service(folder, transport.env, **config).start()
        try:
            service.until(lambda: service.metric("detector_source_up"))
            time.sleep(SETTLE_SECONDS)
            cpu, statements = cpu_so_far(service.process.pid), _statements(postgres)
            time.sleep(IDLE_SECONDS)
            share = (cpu_so_far(service.process.pid) - cpu) / IDLE_SECONDS
            rate = (_statements(postgres) - statements) / IDLE_SECONDS
            delays = [_time_a_page(transport, endpoint, f"timed-{n:03}") for n in range(PAGES)]
        finally:
            service.kill()
    return (
        f"{share:5.2%} of a core  {rate:3.1f} statements/s  "
        f"record to page: median {statistics.median(delays):.2f} s, longest {max(delays):.2f} s"
    )


def _time_a_page(transport, endpoint, name):
    time.sleep(random.uniform(0.2, 1.2))  # So that it meets every phase of the polls.
    transport.send(loss(seconds_until_now(), role=name, by=name))
    sent_at = time.time()
    return paged_at(endpoint, name) - sent_at


def _statements(postgres):
    """As the server has logged them, BEGIN and COMMIT too."""
    log = postgres.log.read_text()
    return log.count("LOG:  statement:") + log.count("LOG:  execute ")


@contextmanager
def _file():
    with tempfile.NamedTemporaryFile("a", buffering=1, suffix=".jsonl") as file:
        source = {"type": "file", "path": file.name}
        yield SimpleNamespace(source=source, env={}, send=lambda each: file.write(lines(each)))
