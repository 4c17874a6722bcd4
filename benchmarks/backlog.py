"""A fresh loss behind a backlog in Kafka: when its page comes, against when the backlog ends."""

import statistics
from contextlib import closing

import orjson

from benchmarks.dataset import Dataset
from benchmarks.feeding import Producer, consumer_of, topic_for, wait_for
from benchmarks.measure import paged_at
from tests.support.records import loss, seconds_until_now
from tests.support.service import Endpoint, PagerDuty

LOSSES = 10


def benchmark(options, folder):
    dataset = Dataset(options.corpus, options.events)
    with closing(topic_for(dataset)) as topic, closing(Endpoint()) as endpoint:
        producer, free = Producer(topic), topic.partitions - 1
        producer.fill(dataset.files())
        places = {
            "at the end of a full partition": {
                f"behind-{n}": n * free // LOSSES for n in range(LOSSES)
            },
            "on a partition with no backlog": {f"beside-{n}": free for n in range(LOSSES)},
        }
        partitions = {name: number for own in places.values() for name, number in own.items()}
        service = consumer_of(topic, folder, receivers=[PagerDuty(endpoint).config]).start()
        try:
            began = wait_for(service, 1)
            for name, partition in partitions.items():
                # Each has a caller of its own, so that each is a page of its own.
                records = loss(seconds_until_now(), role=name, by=name)
                producer.send(map(orjson.dumps, records), partition)
            producer.flush()
            backlog = wait_for(service, dataset.size) - began
            delays = {name: paged_at(endpoint, name, timeout=600) - began for name in partitions}
        finally:
            service.kill()
    print(
        f"\na fresh loss while a backlog of {dataset.size:,} is read, which takes {backlog:.0f} s"
    )
    for place, names in places.items():
        own = [delays[name] for name in names]
        figures = (
            f"{what} {delay:4.1f} s, {delay / backlog:.2f} of that"
            for what, delay in (("median", statistics.median(own)), ("longest", max(own)))
        )
        print(f"  {place}: {'; '.join(figures)}", flush=True)
