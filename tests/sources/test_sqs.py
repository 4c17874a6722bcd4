import json
import threading
import time
from urllib.parse import quote_plus

import pytest

from detector.util.errors import UserError
from tests.sources.watching import (
    in_store,
    noise,
    probe,
    reading,
    subjects,
    until_read,
    until_same_as_scan,
    until_up,
)
from tests.support.proxy import answer, refusal, s3_refusal
from tests.support.records import loss, put


def test_a_deep_queue_in_short_batches_and_a_hidden_repair_page_nobody(
    service, queue, proxy, moto, pagerduty
):
    queue.send([put(9, role="hidden", by="one")])
    # As a process that was killed would have left it.
    (held,) = queue.client.receive_message(QueueUrl=queue.url, VisibilityTimeout=600)["Messages"]
    queue.client.set_queue_attributes(QueueUrl=queue.url, Attributes={"VisibilityTimeout": "60"})
    queue.send([*loss(role="hidden", by="one"), *loss(role="deep", by="two"), *noise(30)])
    queue.send([put(9, role="deep", by="two"), *loss(role="broken")])
    stingy = proxy(moto)
    stingy.faults["ReceiveMessage"] = lambda c: c.forward(c.json | {"MaxNumberOfMessages": 1})
    env = {"AWS_ENDPOINT_URL_SQS": stingy.url}
    running = reading(service, queue, env, receivers=[pagerduty.config]).start()
    until_read(running, 37)
    looks = stingy.count("GetQueueAttributes")
    running.until(lambda: stingy.count("GetQueueAttributes") > looks + 4)
    assert not pagerduty.actions

    queue.client.change_message_visibility(
        QueueUrl=queue.url, ReceiptHandle=held["ReceiptHandle"], VisibilityTimeout=0
    )
    running.until(lambda: pagerduty.firing and subjects(running, "open") == {"broken"})
    running.stop()
    assert len(pagerduty.actions) == 1


def test_a_queue_that_is_never_empty_still_pages(service, queue, pagerduty):
    running = reading(service, queue, receivers=[pagerduty.config]).start()
    queue.send(loss())

    def paged_under_load():
        queue.send(noise(1))
        return pagerduty.firing

    assert running.until(paged_under_load)


def test_a_delete_that_partly_fails_is_tried_again(service, queue, proxy, moto):
    flaky, spared = proxy(moto), set()

    def fail_one(call):
        first, *rest = call.json["Entries"]
        if spared:
            return None
        spared.add(first["ReceiptHandle"])
        reply = call.forward_json(call.json | {"Entries": rest}) if rest else {"Successful": []}
        failure = {"Id": first["Id"], "Code": "InternalError", "SenderFault": False}
        return answer(reply | {"Failed": [failure]})

    flaky.faults["DeleteMessageBatch"] = fail_one
    queue.client.set_queue_attributes(QueueUrl=queue.url, Attributes={"VisibilityTimeout": "60"})
    queue.send(noise(5))
    running = reading(service, queue, {"AWS_ENDPOINT_URL_SQS": flaky.url}).start()
    running.until(lambda: queue.size == 0)
    assert spared
    assert running.metric("detector_events_total") == 5


def test_nothing_is_deleted_while_the_store_is_locked(service, queue, proxy, moto):
    watched = proxy(moto)
    running = reading(service, queue, {"AWS_ENDPOINT_URL_SQS": watched.url}).start()
    until_up(running)
    with running.store_locked():
        queue.send(loss())
        running.until(lambda: watched.count("ChangeMessageVisibilityBatch") > 1)
        assert queue.size == 2
    running.until(lambda: queue.size == 0 and subjects(running) == {"orders-api"})


def test_trail_files_however_announced_fill_what_eventbridge_missed(service, queue, bucket):
    stories = [loss(role=f"role-{number}") for number in range(4)]
    keys = [bucket.put_trail_file(story, root="my trail/AWSLogs") for story in stories]
    s3 = {"bucket": {"name": bucket.name}, "object": {"key": quote_plus(keys[0])}}
    created = {"bucket": {"name": bucket.name}, "object": {"key": keys[1]}}
    queue.send(
        [
            stories[0][0],
            {"Records": [{"eventSource": "aws:s3", "eventName": "ObjectCreated:Put", "s3": s3}]},
            {"detail-type": "Object Created", "source": "aws.s3", "detail": created},
            {"Type": "Notification", "Message": json.dumps(bucket.notice(*keys[2:]))},
            bucket.notice("missing.json.gz", bucket.put("corrupt.json.gz", b"\x1f\x8b\x08junk")),
            {"s3Bucket": "not a bucket", "s3ObjectKey": ["a"]},
        ]
    )
    running = reading(service, queue).start()
    until_same_as_scan(running, [each for story in stories for each in story])
    running.until(lambda: queue.size == 0)
    assert running.metric("detector_events_rejected_total") >= 3
    running.until(lambda: in_store(running, "SELECT has_trail_files FROM positions") == [(1,)])


def test_a_file_that_cannot_be_fetched_waits_and_blocks_no_other(
    service, queue, bucket, proxy, moto
):
    names = ("forbidden", "unavailable", "cut", "fine")
    keys = {name: bucket.put_trail_file(loss(role=name), root=name) for name in names}

    def fail(call):
        if "/cut/" in call.path:
            status, headers, body = call.forward()
            return status, headers, body[:-40]
        if "/forbidden/" in call.path:
            return s3_refusal("AccessDenied", 403)
        return s3_refusal("ServiceUnavailable", 503) if "/unavailable/" in call.path else None

    s3 = proxy(moto)
    s3.faults["GET"] = fail
    queue.send([*map(bucket.notice, keys.values()), *loss(role="direct")])
    running = reading(service, queue, {"AWS_ENDPOINT_URL_S3": s3.url}).start()
    running.until(lambda: all(keys[name] in running.log for name in names[:3]))
    running.until(lambda: subjects(running) >= {"fine", "direct"} and queue.size == 3)
    until_up(running, False)
    assert "allow s3:GetObject" in running.log

    s3.faults.clear()
    running.until(lambda: subjects(running) == {*names, "direct"} and queue.size == 0)
    until_up(running)
    assert running.metric("detector_events_rejected_total") == 0


def test_a_slow_file_stays_hidden_and_is_handed_back_at_a_stop(service, queue, bucket, proxy, moto):
    s3, sqs, released = proxy(moto), proxy(moto), threading.Event()
    s3.faults["GET"] = lambda _: released.wait(120) and None
    queue.client.set_queue_attributes(QueueUrl=queue.url, Attributes={"VisibilityTimeout": "4"})
    queue.send([bucket.notice(bucket.put_trail_file(loss()))])
    env = {"AWS_ENDPOINT_URL_S3": s3.url, "AWS_ENDPOINT_URL_SQS": sqs.url}
    running = reading(service, queue, env).start()
    running.until(lambda: s3.calls)
    time.sleep(5)
    assert len(s3.calls) == 1
    running.stop()
    released.set()
    changes = [call for call in sqs.calls if call.operation == "ChangeMessageVisibilityBatch"]
    assert changes[-1].json["Entries"][0]["VisibilityTimeout"] == 0
    assert queue.size == 1


def test_probe(service, queue, proxy, moto, monkeypatch):
    queue.send(noise(2))
    faulty = proxy(moto)
    configured = reading(service, queue, {"AWS_ENDPOINT_URL_SQS": faulty.url})
    for _ in range(2):
        assert probe(configured, monkeypatch).endswith("has 2 waiting and 0 in flight")
    faulty.faults["DeleteMessage"] = lambda _: refusal("AccessDenied", 403)
    with pytest.raises(UserError, match="allow sqs:DeleteMessage"):
        probe(configured, monkeypatch)
    queue.client.delete_queue(QueueUrl=queue.url)
    with pytest.raises(UserError, match="does not exist"):
        probe(configured, monkeypatch)


def test_a_file_that_keeps_failing_holds_its_queue_back_for_a_while_only(
    service, queue, bucket, proxy, moto, tmp_path
):
    """The limit is shortened, since a skip of the clock would time the polls out."""
    (tmp_path / "sitecustomize.py").write_text(
        "from detector.sources.sqs import backlog\nbacklog.LONGEST_WAIT_FOR_FILE = 3\n"
    )
    s3 = proxy(moto)
    s3.faults["GET"] = lambda _: s3_refusal("NotImplemented", 501)
    queue.send([bucket.notice(bucket.put_trail_file(loss()))])
    env = {"AWS_ENDPOINT_URL_S3": s3.url, "PYTHONPATH": str(tmp_path)}
    running = reading(service, queue, env).start()
    running.until(lambda: running.logged("source failed; retrying"))
    failed_at = time.time()

    def read_up_to():
        return in_store(running, "SELECT caught_up_at FROM positions")[0][0]

    assert running.until(read_up_to) <= failed_at
    running.until(lambda: read_up_to() > failed_at)
    assert len(s3.calls) > 1
    assert queue.size == 1
