"""Streams, queues and buckets on emulators. Each has the `source` and `env` that reach it."""

import gzip
import json
import os
import uuid
from contextlib import contextmanager

import botocore.session
import pytest

from tests.support.records import ACCOUNT
from tests.support.servers import eventually, free_port, serving
from tests.support.tools import KINESIS_LOCAL

# kinesis-local has no setting for the address that it binds.
LOOPBACK_ONLY = """
const server = require("net").Server.prototype;
const listen = server.listen;
server.listen = function (where, ...rest) {
  const callbacks = rest.filter((each) => typeof each === "function");
  return listen.call(this, { host: "127.0.0.1", port: Number(where.port ?? where) }, ...callbacks);
};
"""

_session = botocore.session.Session()


def client(service, url):
    return _session.create_client(service, endpoint_url=url)


def unique_name():
    return f"t{uuid.uuid4().hex[:12]}"


def as_bytes(message):
    return message if isinstance(message, bytes) else json.dumps(message).encode()


@pytest.fixture(scope="session")
def kinesis_local(tmp_path_factory):
    """The address of kinesis-local."""
    with serving_kinesis(tmp_path_factory.mktemp("kinesis")) as url:
        yield url


@contextmanager
def serving_kinesis(folder):
    main, port = KINESIS_LOCAL.require().resolve(), free_port()
    preload = folder / "loopback.cjs"
    preload.write_text(LOOPBACK_ONLY)
    env = os.environ | {
        "KINESIS_MOCK_PLAIN_PORT": str(port),
        "KINESIS_MOCK_TLS_PORT": str(free_port()),
        "KINESIS_MOCK_CERT_PATH": str(main.with_name("server.json")),
        "SHARD_LIMIT": "5000",
        **{
            f"{change}_DURATION": "10ms"
            for change in ("CREATE_STREAM", "DELETE_STREAM", "SPLIT_SHARD", "MERGE_SHARDS")
        },
    }
    with serving(["node", "-r", preload, main], port, env=env):
        yield f"http://127.0.0.1:{port}"


class Stream:
    def __init__(self, url, shards):
        self.url, self.client, self.name = url, client("kinesis", url), unique_name()
        self.source = {"type": "kinesis", "stream": self.name, "delay": 0}
        self.env = {"AWS_ENDPOINT_URL_KINESIS": url}
        self.create(shards)

    def create(self, shards):
        self.client.create_stream(StreamName=self.name, ShardCount=shards)
        self._settle()

    def delete(self):
        self.client.delete_stream(StreamName=self.name)
        eventually(lambda: self.name not in self.client.list_streams()["StreamNames"])

    def send(self, messages):
        """Scattered over the shards, as EventBridge does by default."""
        entries = [{"Data": as_bytes(each), "PartitionKey": unique_name()} for each in messages]
        for start in range(0, len(entries), 500):
            batch = entries[start : start + 500]
            reply = self.client.put_records(StreamName=self.name, Records=batch)
            assert not reply.get("FailedRecordCount")

    def split(self):
        shard = self._open_shards()[0]
        middle = sum(map(int, shard["HashKeyRange"].values())) // 2
        self.client.split_shard(
            StreamName=self.name, ShardToSplit=shard["ShardId"], NewStartingHashKey=str(middle)
        )
        self._settle()

    def merge(self):
        first, second = (shard["ShardId"] for shard in self._open_shards()[-2:])
        self.client.merge_shards(
            StreamName=self.name, ShardToMerge=first, AdjacentShardToMerge=second
        )
        self._settle()

    @property
    def summary(self):
        return self.client.describe_stream_summary(StreamName=self.name)["StreamDescriptionSummary"]

    def _open_shards(self):
        shards = self.client.list_shards(StreamName=self.name)["Shards"]
        still_open = [s for s in shards if "EndingSequenceNumber" not in s["SequenceNumberRange"]]
        return sorted(still_open, key=lambda shard: int(shard["HashKeyRange"]["StartingHashKey"]))

    def _settle(self):
        eventually(lambda: self.summary["StreamStatus"] == "ACTIVE")


@pytest.fixture
def stream(kinesis_local):
    """Makes a `Stream`."""
    return lambda shards=2: Stream(kinesis_local, shards)


class Queue:
    def __init__(self, moto, visibility=2):
        self._moto, self.client = moto, client("sqs", moto)
        attributes = {"VisibilityTimeout": str(visibility)}
        self.url = self.client.create_queue(QueueName=unique_name(), Attributes=attributes)[
            "QueueUrl"
        ]
        self.arn = self._attributes()["QueueArn"]
        self.source = {"type": "sqs", "queue_url": self.url, "delay": 0}
        self.env = {"AWS_ENDPOINT_URL_SQS": moto, "AWS_ENDPOINT_URL_S3": moto}

    def send(self, messages):
        bodies = [as_bytes(each).decode() for each in messages]
        for start in range(0, len(bodies), 10):
            batch = enumerate(bodies[start : start + 10])
            entries = [{"Id": str(number), "MessageBody": body} for number, body in batch]
            self.client.send_message_batch(QueueUrl=self.url, Entries=entries)

    def behind_eventbridge(self):
        """A function that puts records on a bus whose rule feeds this queue."""
        events, bus = client("events", self._moto), unique_name()
        kind = "AWS API Call via CloudTrail"
        events.create_event_bus(Name=bus)
        pattern = json.dumps({"detail-type": [kind]})
        events.put_rule(Name=bus, EventBusName=bus, EventPattern=pattern)
        events.put_targets(Rule=bus, EventBusName=bus, Targets=[{"Id": "queue", "Arn": self.arn}])

        def send(records):
            for each in records:
                entry = {"Source": "aws.iam", "DetailType": kind, "Detail": json.dumps(each)}
                events.put_events(Entries=[{**entry, "EventBusName": bus}])

        return send

    @property
    def size(self):
        """Hidden messages too."""
        attributes, count = self._attributes(), "ApproximateNumberOfMessages"
        return int(attributes[count]) + int(attributes[f"{count}NotVisible"])

    def _attributes(self):
        reply = self.client.get_queue_attributes(QueueUrl=self.url, AttributeNames=["All"])
        return reply["Attributes"]


@pytest.fixture
def queue(moto):
    return Queue(moto)


class Bucket:
    def __init__(self, moto):
        self.client, self.name = client("s3", moto), unique_name()
        self.env = {"AWS_ENDPOINT_URL_S3": moto}
        self.client.create_bucket(Bucket=self.name)

    def put(self, key, data):
        self.client.put_object(Bucket=self.name, Key=key, Body=data)
        return key

    def put_trail_file(self, records, day="2025/03/04", root="AWSLogs", account=ACCOUNT):
        """Returns its key."""
        name = f"{account}_CloudTrail_us-east-1_{day.replace('/', '')}T0905Z_{unique_name()}"
        key = f"{root}/{account}/CloudTrail/us-east-1/{day}/{name}.json.gz"
        return self.put(key, gzip.compress(as_bytes({"Records": records})))

    def notice(self, *keys):
        """As the trail's SNS topic words it."""
        return {"s3Bucket": self.name, "s3ObjectKey": keys}


@pytest.fixture
def bucket(moto):
    return Bucket(moto)
