"""Feeds `run` from the Kafka mock, and waits until it has done the work."""

import time
import uuid
from collections import Counter

import confluent_kafka
import sqlalchemy

from tests.support.kafka import Topic
from tests.support.service import Service

PARTITION_BYTES = 5_000_000  # All that the mock keeps.
EVENTS_PER_PARTITION = 2500


def topic_for(dataset):
    """An empty topic with room for the dataset."""
    return Topic(dataset.size // EVENTS_PER_PARTITION + 2)


class Producer:
    """Sends each list of records to the emptiest partition, but leaves the last one free."""

    def __init__(self, topic):
        self._topic, self._partitions = topic, range(topic.partitions - 1)
        options = {"bootstrap.servers": topic.address, "log_level": 0}
        unbounded = {"queue.buffering.max.messages": 0, "queue.buffering.max.kbytes": 2**31 - 1}
        self._producer = confluent_kafka.Producer(options | unbounded)
        self._producer.list_topics(topic.name, 60)
        self._sizes = Counter()

    def send(self, records, partition=None):
        if partition is None:
            partition = min(self._partitions, key=self._sizes.__getitem__)
        for record in records:
            self._producer.produce(self._topic.name, record, partition=partition)
            self._sizes[partition] += len(record)

    def flush(self):
        assert self._producer.flush(120) == 0

    def fill(self, files):
        for records in files:
            self.send(records)
        self.flush()
        assert max(self._sizes.values()) < PARTITION_BYTES, "try another number of --events"


def consumer_of(topic, folder, group=None, **config):
    """A service that reads the topic, by default in a consumer group of its own."""
    name = uuid.uuid4().hex
    source = topic.source | {"group": group or name, "session_timeout": "10s"}
    return Service(folder / name, topic.env, sources=[source], **config)


def wait_for(service, events):
    """Returns when that many had been read. A scrape costs the service, so it asks seldom."""
    while service.metric("detector_events_total") < events:
        assert service.process.poll() is None, service.log
        time.sleep(0.5)
    return time.time()


def wait_for_folds(service):
    """Waits for the folds that a backlog has put off, which are part of its cost."""
    url = service.config.get("store", f"sqlite:///{service.folder}/detector.db")
    url = url.replace("postgresql:", "postgresql+psycopg:")
    engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)
    with engine.connect() as store:
        service.until(lambda: not store.exec_driver_sql("SELECT 1 FROM stale").all(), timeout=600)
