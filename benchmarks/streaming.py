"""`run` from the Kafka mock on SQLite: throughput against a bare consumer, memory, and latency."""

import itertools
import statistics
import time
import uuid
from contextlib import closing
from functools import partial

import orjson

from benchmarks.dataset import Dataset
from benchmarks.feeding import Producer, consumer_of, topic_for, wait_for, wait_for_folds
from benchmarks.measure import compare, contender, finish, paged_at, peak_megabytes, run
from benchmarks.scanning import check_incidents
from tests.support.kafka import Topic
from tests.support.records import loss, seconds_until_now
from tests.support.servers import eventually
from tests.support.service import Endpoint, PagerDuty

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
    with closing(topic_for(dataset)) as topic:
        Producer(topic).fill(dataset.files())

        def bare():
            command = [*contender("bare_kafka"), topic.address, topic.name, dataset.size]
            cost, output = run([*command, uuid.uuid4()])
            assert int(output) == dataset.size
            return cost

        def detector(usage):
            service = consumer_of(topic, folder, usage=usage).start()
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
        pagerduty, producer = PagerDuty(endpoint), Producer(topic)
        service = consumer_of(topic, folder, receivers=[pagerduty.config]).start()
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
    delays = [paged_at(endpoint, name) - at for name, at in sent_at.items()]
    cuts = statistics.quantiles(delays, n=100)
    print(f"\nrecord to PagerDuty request, {len(delays)} pages at {rate:,.0f} events/s")
    print(f"  median {cuts[49]:.2f} s  p99 {cuts[98]:.2f} s", flush=True)


def with_and_without_usage(detector):
    return {"detector": partial(detector, usage=True), "no usage": partial(detector, usage=False)}
