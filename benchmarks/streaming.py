"""`run` from the Kafka mock on SQLite: throughput against a bare consumer, memory, and latency."""

import itertools
import sqlite3
import statistics
import time
import uuid
from collections import Counter
from contextlib import closing
from functools import partial

import confluent_kafka
import orjson

from benchmarks.dataset import Dataset
from benchmarks.measure import compare, contender, finish, peak_megabytes, run
from benchmarks.scanning import check_incidents
from tests.support.kafka import Topic
from tests.support.records import loss, seconds_until_now
from tests.support.servers import eventually
from tests.support.service import Endpoint, PagerDuty, Service

PARTITION_BYTES = 5_000_000  # All that the mock keeps.
EVENTS_PER_PARTITION = 2500
LATENCY_SECONDS = 30
LOSSES_A_SECOND = 10
ROUNDS = 2


def benchmark(options, folder):
    top_rate = _throughput(Dataset(options.corpus, options.events), "", options, folder)
    denials = Dataset(options.corpus, options.events, denial_share=0.2)
    _throughput(denials, ", a fifth of them denials", options, folder)
    _latency(Dataset(options.corpus, 50_000), top_rate / 2, folder)


def _throughput(dataset, remark, options, folder):
    """Returns the service's events a second, by the clock."""
    rates, growth = [], []
    with closing(Topic(dataset.size // EVENTS_PER_PARTITION + 1)) as topic:
        producer = _Producer(topic)
        for records in dataset.files():
            producer.send(records)
        producer.flush()
        assert max(producer.sizes.values()) < PARTITION_BYTES, "try another number of --events"

        def bare():
            command = [*contender("bare_kafka"), topic.address, topic.name, dataset.size]
            cost, output = run([*command, uuid.uuid4()])
            assert int(output) == dataset.size
            return cost

        def detector(usage):
            service = _service(topic, folder, usage=usage).start()
            try:
                started = wait_for(service, 1)
                wait_for(service, dataset.size // 4)
                early = peak_megabytes(service.process.pid)
                wait_for(service, dataset.size)
                wait_for_folds(service)
                if usage:
                    rates.append(dataset.size / (time.time() - started))
                    growth.append((early, peak_megabytes(service.process.pid)))
                check_incidents(service.incidents(), dataset)
            finally:
                service.process.terminate()
            return finish(service.process)

        contenders = {"bare loop": bare, **with_and_without_usage(detector)}
        compare(f"run from Kafka{remark}", dataset.size, contenders, options.rounds or ROUNDS)
    print("  peak memory after a quarter and at the end: {:.0f} and {:.0f} MB".format(*growth[-1]))
    return statistics.median(rates)


def _latency(dataset, rate, folder):
    """Each loss has a caller of its own, so that each is a page of its own."""
    noise = itertools.cycle(
        [each for records in dataset.files() for each in records if b"planted-" not in each]
    )
    with closing(Topic(64)) as topic, closing(Endpoint()) as endpoint:
        pagerduty, producer = PagerDuty(endpoint), _Producer(topic)
        service = _service(topic, folder, receivers=[pagerduty.config]).start()
        try:
            producer.send([next(noise)])
            producer.flush()
            wait_for(service, 1)
            sent_at, sent, began = {}, 0, time.time()
            while (elapsed := time.time() - began) < LATENCY_SECONDS:
                due = int(elapsed * rate) - sent
                producer.send(itertools.islice(noise, due))
                sent += due
                if elapsed * LOSSES_A_SECOND >= len(sent_at):
                    name = f"timed-{len(sent_at):04}"
                    sent_at[name] = time.time()
                    producer.send(map(orjson.dumps, loss(seconds_until_now(), role=name, by=name)))
                time.sleep(0.005)
            producer.flush()
            eventually(lambda: len(pagerduty.firing) == len(sent_at), timeout=300)
        finally:
            service.kill()
    delays = [
        next(each.at for each in endpoint.requests if name.encode() in each.body) - at
        for name, at in sent_at.items()
    ]
    cuts = statistics.quantiles(delays, n=100)
    print(f"\nrecord to PagerDuty request, {len(delays)} pages at {rate:,.0f} events/s")
    print(f"  median {cuts[49]:.2f} s  p99 {cuts[98]:.2f} s", flush=True)


class _Producer:
    def __init__(self, topic):
        self._topic, self._partitions = topic, itertools.cycle(range(topic.partitions))
        options = {"bootstrap.servers": topic.address, "log_level": 0}
        unbounded = {"queue.buffering.max.messages": 0, "queue.buffering.max.kbytes": 2**31 - 1}
        self._producer = confluent_kafka.Producer(options | unbounded)
        self._producer.list_topics(topic.name, 60)
        self.sizes = Counter()

    def send(self, records):
        partition = next(self._partitions)
        for record in records:
            self._producer.produce(self._topic.name, record, partition=partition)
            self.sizes[partition] += len(record)

    def flush(self):
        assert self._producer.flush(120) == 0


def _service(topic, folder, **config):
    name = uuid.uuid4().hex
    source = topic.source | {"group": name, "session_timeout": "10s"}
    return Service(folder / name, sources=[source], **config)


def with_and_without_usage(detector):
    return {"detector": partial(detector, usage=True), "no usage": partial(detector, usage=False)}


def wait_for(service, events):
    """Returns when that many had been read. A scrape costs the service, so it asks seldom."""
    while service.metric("detector_events_total") < events:
        assert service.process.poll() is None, service.log
        time.sleep(1)
    return time.time()


def wait_for_folds(service):
    """What a backlog has put off is part of its cost."""
    with closing(sqlite3.connect(service.folder / "detector.db")) as store:
        service.until(lambda: not store.execute("SELECT 1 FROM stale").fetchall(), timeout=600)
