"""librdkafka's mock cluster, which runs in threads of this process."""

import ctypes
import importlib.metadata
from pathlib import Path

import confluent_kafka
import pytest

from tests.support.aws import as_bytes, unique_name

OFFSET_COMMIT, HEARTBEAT = 8, 12
REBALANCE_IN_PROGRESS = 27
BROKER = 1


class Topic:
    """A topic on a one-broker cluster of its own, with the `source` and `env` that reach it."""

    def __init__(self, partitions):
        files = importlib.metadata.files("confluent-kafka")
        path = next(each.locate() for each in files if each.name.startswith("librdkafka"))
        self._library = library = ctypes.CDLL(str(path))
        library.rd_kafka_new.restype = library.rd_kafka_mock_cluster_new.restype = ctypes.c_void_p
        library.rd_kafka_mock_cluster_bootstraps.restype = ctypes.c_char_p
        error = ctypes.create_string_buffer(512)
        self._handle = ctypes.c_void_p(library.rd_kafka_new(0, None, error, len(error)))
        self._cluster = ctypes.c_void_p(library.rd_kafka_mock_cluster_new(self._handle, 1))
        self.name, self.partitions, self._sent = unique_name(), partitions, 0
        self._call("topic_create", self.name.encode(), partitions, 1)
        self._call("group_initial_rebalance_delay_ms", 100)
        self.address = self._call("cluster_bootstraps").decode()
        self.source = {
            "type": "kafka",
            "brokers": [self.address],
            "topics": [self.name],
            "session_timeout": "3s",
            "delay": 0,
        }
        self.env = {"PYTHONPATH": str(Path(__file__).with_name("kafka_mock_site"))}

    def send(self, messages, compression="none"):
        """To each partition in turn. None is a tombstone."""
        options = {"bootstrap.servers": self.address, "compression.type": compression}
        producer = confluent_kafka.Producer(options | {"log_level": 0})
        for each in messages:
            value = None if each is None else as_bytes(each)
            producer.produce(self.name, value, partition=self._sent % self.partitions)
            self._sent += 1
        producer.list_topics(self.name, 60)
        assert producer.flush(60) == 0

    @property
    def uncommitted(self):
        options = {"bootstrap.servers": self.address, "group.id": "detector", "log_level": 0}
        consumer = confluent_kafka.Consumer(options)
        try:
            asked = [confluent_kafka.TopicPartition(self.name, n) for n in range(self.partitions)]
            return self._sent - sum(max(0, each.offset) for each in consumer.committed(asked, 60))
        finally:
            consumer.close()

    def go_down(self):
        self._call("broker_set_down", BROKER)

    def come_up(self):
        self._call("broker_set_up", BROKER)

    def fail_next_commit(self, error_code):
        self._call("push_request_errors", OFFSET_COMMIT, ctypes.c_size_t(1), error_code)

    def rebalance(self):
        """The next member to send a heartbeat is told to join its group again."""
        self._call("push_request_errors", HEARTBEAT, ctypes.c_size_t(1), REBALANCE_IN_PROGRESS)

    def expire(self, partition, before):
        self._call(
            "partition_delete_records", self.name.encode(), partition, ctypes.c_int64(before)
        )

    def advertise(self, host, port):
        self._call("broker_set_host_port", BROKER, host.encode(), port)

    def close(self):
        self._call("cluster_destroy")
        self._library.rd_kafka_destroy(self._handle)

    def _call(self, function, *args):
        return getattr(self._library, f"rd_kafka_mock_{function}")(self._cluster, *args)


@pytest.fixture
def topic():
    """Makes a `Topic`."""
    made = []

    def make(partitions=4):
        made.append(Topic(partitions))
        return made[-1]

    yield make
    for each in made:
        each.close()
