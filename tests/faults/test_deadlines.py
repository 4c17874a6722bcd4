"""Nothing is waited for without a deadline, and a loop that has stopped is shown."""

import asyncio
import json
import socket
import sqlite3
import threading
import time
from contextlib import closing

import psycopg
import pytest

from detector.service.live_iam import LONGEST_READ
from detector.store import postgres as postgres_module
from detector.store.database import READERS, Store, StoreError, end_stalled_sessions, lock
from tests.faults.pages import loss_now, until_paged
from tests.sources.watching import reading, subjects
from tests.support.aws import Queue
from tests.support.records import lines, loss
from tests.support.servers import eventually


def test_after_its_connections_hang_the_page_goes_out_on_new_ones(
    service, postgres, relay, pagerduty
):
    between = relay(postgres.new_database())
    running = service(store=between.url, receivers=[pagerduty.config]).start()
    running.feed(loss_now("control"))
    until_paged(running, pagerduty, "control")
    between.hang()
    with running.trail.open("a") as trail:
        trail.write(lines(loss_now("victim")))
    until_paged(running, pagerduty, "victim")
    running.stop()


def test_a_queue_a_download_and_a_broker_that_hang_are_shown_and_then_read(
    service, moto, queue, bucket, topic, proxy, relay
):
    kafka, s3, other = topic(1), proxy(moto), Queue(moto)
    broker, sqs, release = relay(f"tcp://{kafka.address}"), proxy(moto), threading.Event()
    kafka.advertise("127.0.0.1", broker.port)
    sources = [
        queue.source | {"name": "queue"},
        other.source | {"name": "files"},
        kafka.source | {"brokers": [f"127.0.0.1:{broker.port}"]},
    ]
    env = kafka.env | {"AWS_ENDPOINT_URL_SQS": sqs.url, "AWS_ENDPOINT_URL_S3": s3.url}
    running = service(sources=sources, env=env).start()
    running.until(lambda: running.metric("detector_source_up") == 3)

    def hang_queue(call):
        if call.json["QueueUrl"] == queue.url:
            release.wait(60)

    def trickle(call):
        status, headers, body = call.forward()
        return status, headers, _Trickle(body, release)

    sqs.faults = dict.fromkeys(("ReceiveMessage", "GetQueueAttributes"), hang_queue)
    s3.faults["GET"] = trickle
    broker.hang()
    other.send([bucket.notice(bucket.put_trail_file(loss(role="in-file")))])
    for source in ("queue", "files", "kafka"):
        running.until(lambda s=source: running.metric("detector_source_failures_total", source=s))
    assert "the download has stalled" in running.log
    assert running.get("/healthz")[0] == 200

    release.set()
    queue.send(loss(role="in-queue"))
    kafka.send(loss(role="in-topic"))
    running.until(lambda: subjects(running) == {"in-file", "in-queue", "in-topic"})


def hang_once(server, operation, release):
    """Leaves the next such call unanswered. Returns an event that is set when it has come."""
    has_come = threading.Event()

    def hang(_):
        del server.faults[operation]
        has_come.set()
        release.wait(60)

    server.faults[operation] = hang
    return has_come


def test_each_call_to_kinesis_that_hangs_is_given_up(service, stream, proxy, clock):
    events, release = stream(1), threading.Event()
    kinesis = proxy(events.url)
    calls = {
        "DescribeStreamSummary": 10,
        "ListShards": 10,
        "GetShardIterator": 10,
        "GetRecords": 20,
    }
    hung = {operation: hang_once(kinesis, operation, release) for operation in calls}
    events.send(loss())
    env = clock.env | {"AWS_ENDPOINT_URL_KINESIS": kinesis.url}
    running = reading(service, events, env).start()
    for number, (operation, seconds) in enumerate(calls.items()):
        running.until(hung[operation].is_set)
        clock.skip(seconds)
        [failure] = running.until(lambda n=number: running.logged("source failed; retrying")[n:])
        assert f"no answer within {seconds} s" in failure["error"]
    running.until(running.incidents)
    release.set()


def test_a_look_at_iam_that_hangs_is_given_up_and_made_again(service, moto, proxy, clock):
    iam, release = proxy(moto), threading.Event()
    iam.faults["POST"] = lambda _: release.wait(60) and None
    env = clock.env | {"AWS_ENDPOINT_URL": moto, "AWS_ENDPOINT_URL_IAM": iam.url}
    running = service(iam={"recheck_every": "1s"}, env=env).start()
    running.feed(loss(role="long-gone", account="123456789012"))
    running.until(lambda: len(iam.calls) == 2)  # The daily snapshot, and the incident's subject.
    iam.faults.clear()
    clock.skip(LONGEST_READ)
    running.until(lambda: running.incidents("resolved"))
    errors = [each["error"] for each in running.logged("cannot look at IAM")]
    assert errors == ["TimeoutError: IAM: no answer within 120 s"] * 2
    release.set()


class _Trickle:
    """A body that comes a byte at a time, which no timeout on a single read would catch."""

    def __init__(self, body, release):
        self._body, self._release = body, release

    def __len__(self):
        return len(self._body)

    def __iter__(self):
        for byte in self._body:
            self._release.wait(0.5)
            yield bytes([byte])


def test_healthz_fails_while_the_scheduler_gets_nowhere_though_the_store_answers(service, clock):
    running = service(env=clock.env).start()
    running.until(lambda: running.metric("detector_source_up"))
    with running.store_locked():
        running.until(lambda: "locked" in running.log)
        assert running.get("/healthz")[0] == 200
        clock.skip(61)
        status, text = running.get("/healthz")
        assert (status, "scheduler" in json.loads(text)["loops"]) == (503, True)
        assert running.metric("detector_loop_stalled_seconds", loop="scheduler") > 60
    running.until(lambda: running.get("/healthz")[0] == 200)


def test_a_transaction_that_computes_keeps_its_locks_and_one_that_has_stopped_loses_them(postgres):
    url = postgres.new_database()
    with Store(url) as store, closing(psycopg.connect(url)) as stopped:
        store.migrate()
        # Within a pipeline, where the server's own timeout does not run.
        stopped.pgconn.enter_pipeline_mode()
        stopped.pgconn.send_query_params(b"UPDATE watermark SET now = 1", None)
        stopped.pgconn.send_flush_request()
        stopped.pgconn.flush()
        with store.transaction() as computing:
            lock(computing, "account")
            assert end_stalled_sessions(computing) == 0
            time.sleep(postgres_module.SILENT_SECONDS + 1)

        def ended():
            with store.transaction() as connection:
                return end_stalled_sessions(connection)

        assert eventually(ended) == 1


@pytest.mark.slow
def test_calls_that_queue_for_an_unreachable_store_share_one_deadline():
    async def ask_all(store):
        calls = [store.read(lambda connection: None) for _ in range(30)]
        return await asyncio.gather(*calls, return_exceptions=True)

    with socket.create_server(("127.0.0.1", 0)) as mute:
        port = mute.getsockname()[1]
        with Store(f"postgresql://detector@127.0.0.1:{port}/none?connect_timeout=2") as store:
            assert {type(each) for each in asyncio.run(ask_all(store))} == {StoreError}
        mute.setblocking(False)
        for _ in range(READERS):
            mute.accept()[0].close()
        with pytest.raises(BlockingIOError):
            mute.accept()


@pytest.mark.slow
def test_a_command_waits_its_turn_at_sqlite_for_longer_than_the_service_does(tmp_path):
    with Store(f"sqlite:///{tmp_path}/store.db") as store:
        store.migrate()
        rival = sqlite3.connect(tmp_path / "store.db", check_same_thread=False)
        rival.execute("BEGIN IMMEDIATE")
        threading.Timer(6, rival.close).start()
        with store.transaction() as connection:
            assert connection.exec_driver_sql("UPDATE watermark SET now = 1").rowcount == 1


def test_a_database_that_cannot_hold_every_event_is_refused(postgres):
    server = postgres.new_database().rpartition("/")[0]
    with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
        for name in ("latin1", "sql_ascii"):
            connection.execute(
                f"CREATE DATABASE {name} ENCODING {name} LOCALE 'C' TEMPLATE template0"
            )
    with Store(f"{server}/latin1") as store, pytest.raises(StoreError, match="encoding is LATIN1"):
        store.migrate()
    with Store(f"{server}/sql_ascii") as store, store.transaction() as connection:
        assert (
            connection.exec_driver_sql("SELECT 'orders \u2013 5xx'").scalar() == "orders \u2013 5xx"
        )


def test_a_cancellation_that_a_client_leaks_restarts_its_source_and_stops_nothing(
    service, topic, tmp_path
):
    (tmp_path / "sitecustomize.py").write_text(
        "import asyncio, aiokafka\n"
        "start = aiokafka.AIOKafkaConsumer.start\n"
        "async def leak(self):\n"
        "    aiokafka.AIOKafkaConsumer.start = start\n"
        "    raise asyncio.CancelledError\n"
        "aiokafka.AIOKafkaConsumer.start = leak\n"
    )
    kafka = topic(1)
    kafka.send(loss())
    running = service(sources=[kafka.source], env={"PYTHONPATH": str(tmp_path)}).start()
    running.until(running.incidents)
    assert running.metric("detector_source_failures_total") == 1
    running.stop()
