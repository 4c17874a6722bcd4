"""Two replicas against one, on PostgreSQL: how soon they read the same backlog from Kafka."""

import os
import signal
import statistics
import time
import uuid
from contextlib import ExitStack, closing
from pathlib import Path

import orjson

from benchmarks.dataset import Dataset
from benchmarks.feeding import Producer, consumer_of, topic_for, wait_for_folds
from benchmarks.measure import ratio
from benchmarks.scanning import check_incidents
from tests.support.records import record
from tests.support.servers import serving_postgres

SHARE_OF_EVENTS = 0.2
ROUNDS = 2


def benchmark(options, folder):
    dataset = Dataset(options.corpus, int(options.events * SHARE_OF_EVENTS))
    files, rounds = list(dataset.files()), {1: [], 2: []}
    with serving_postgres() as postgres:
        for _ in range(options.rounds or ROUNDS):
            for count, results in rounds.items():
                results.append(_read(dataset, files, count, postgres.new_database(), folder))
    print(f"\nrun from Kafka on PostgreSQL, {dataset.size:,} events, by the clock")
    alone = [seconds for seconds, _ in rounds[1]]
    for count, results in rounds.items():
        seconds, busy = zip(*results, strict=True)
        rate, cores = dataset.size / statistics.median(seconds), statistics.median(busy)
        load = f"{cores:.1f} of {os.cpu_count()} cores busy"
        print(
            f"  {count} at once {rate:7,.0f} events/s  {ratio(alone, seconds)}  {load}", flush=True
        )


def _read(dataset, files, count, store, folder):
    """The seconds until the last fold, and how many of the machine's cores were busy meanwhile."""
    with closing(topic_for(dataset)) as topic, ExitStack() as stack:
        producer, group = Producer(topic), uuid.uuid4().hex
        replicas = [consumer_of(topic, folder, group, store=store) for _ in range(count)]
        for replica in replicas:
            stack.callback(replica.kill)
            replica.start()
        sent = _wait_for_partitions(replicas, producer, topic.partitions)
        # Paused, so that they do not compete with the producer. It takes less than a session.
        _signal(replicas, signal.SIGSTOP)
        producer.fill(files)
        _signal(replicas, signal.SIGCONT)
        began, busy = time.monotonic(), _busy_seconds()
        while sum(_events_read(replicas)) < sent + dataset.size:
            time.sleep(0.25)
        wait_for_folds(replicas[0])
        seconds, busy = time.monotonic() - began, _busy_seconds() - busy
        assert min(_events_read(replicas)) > dataset.size / count / 2, "one replica did the work"
        check_incidents(replicas[0].incidents(), dataset)
    return seconds, busy / seconds


def _wait_for_partitions(replicas, producer, partitions):
    """Sends reads until each replica has had one. Returns how many records were counted."""
    while not all(_events_read(replicas)):
        for _ in range(partitions):
            producer.send([orjson.dumps(record(0, "sts:GetCallerIdentity"))])
        time.sleep(1)
    time.sleep(2)
    return sum(_events_read(replicas))


def _events_read(replicas):
    return [replica.metric("detector_events_total") for replica in replicas]


def _signal(replicas, number):
    for replica in replicas:
        replica.process.send_signal(number)


def _busy_seconds():
    """The CPU time of the whole machine, since PostgreSQL and the broker share its cores."""
    user, nice, system, _idle, _wait, irq, softirq = map(
        int, Path("/proc/stat").read_text().split()[1:8]
    )
    return (user + nice + system + irq + softirq) / os.sysconf("SC_CLK_TCK")
