"""What holds whichever way the events come."""

import gzip
import random
import time
from pathlib import Path

import pytest

from tests.decoding.log_stores import EXPORTS
from tests.sources.watching import (
    reading,
    rollout,
    scanned,
    subjects,
    until_read,
    until_same_as_scan,
    until_up,
)
from tests.support.aws import as_bytes
from tests.support.records import loss, put, seconds_until_now
from tests.support.service import without_ids

STREAMS = ["kinesis", "kafka"]


@pytest.fixture(params=[*STREAMS, "sqs"])
def transport(request):
    if request.param == "sqs":
        return request.getfixturevalue("queue")
    return request.getfixturevalue("stream" if request.param == "kinesis" else "topic")()


def test_a_loss_pages_once_and_a_healed_one_never(transport, service, pagerduty, endpoint):
    send = getattr(transport, "behind_eventbridge", lambda: transport.send)()
    slack = endpoint()
    receivers = [pagerduty.config, {"type": "slack", "webhook_url": slack.url}]
    running = reading(service, transport, receivers=receivers, hold="2s")
    at = seconds_until_now() - 10
    story = [*loss(at, role="healed", by="other"), put(at + 2, role="healed", by="other")]
    send(story)
    running.start()
    until_read(running, 3)

    transport.send([b"{not json"])
    send(lost := loss(at))
    running.until(lambda: pagerduty.firing and slack.accepted)
    assert running.metric("detector_incidents_open") == 1
    assert len(slack.accepted) == 1

    send(repair := [put(at + 5)])
    running.until(lambda: not pagerduty.firing and len(slack.accepted) == 2)
    assert without_ids(running.incidents()) == scanned([*story, *lost, *repair])
    assert running.metric("detector_events_rejected_total") == 1
    running.stop()
    (key,) = {key for _, key in pagerduty.actions}
    assert pagerduty.actions == [("trigger", key), ("resolve", key)]
    assert "healed" not in str(slack.accepted)


@pytest.mark.parametrize("kind", ["stream", "topic"])
def test_a_backlog_pages_only_for_what_is_still_open(kind, request, service, pagerduty):
    """The repair is in a later batch than the loss, and there is no `hold` to cover that."""
    transport = request.getfixturevalue(kind)(1)
    filler = [{"Event": "s3:TestEvent"}] * (1100 if hasattr(transport, "split") else 25_000)
    transport.send([*loss(role="healed", by="other"), *filler, put(9, role="healed", by="other")])
    transport.send(loss(role="broken"))
    running = reading(service, transport, receivers=[pagerduty.config]).start()
    running.until(lambda: pagerduty.firing and len(running.incidents()) == 2)
    running.stop()
    assert "healed" not in str(pagerduty.endpoint.accepted)


@pytest.mark.parametrize("transport", ["kafka"], indirect=True)
def test_what_a_log_store_forwards_opens_incidents(transport, service):
    names = {"ocsf", "elastic", "sentinel-event-hub"}
    transport.send([EXPORTS[name]([each]) for name in names for each in loss(role=name, by=name)])
    running = reading(service, transport).start()
    running.until(lambda: subjects(running) == names)


def test_sigkill_at_random_moments_loses_nothing(transport, service, pagerduty):
    chance, story = random.Random(7), rollout(12)
    chance.shuffle(story)
    running = reading(service, transport, receivers=[pagerduty.config])
    for number in range(2):
        part = story[number::2]
        transport.send(part[:4])
        running.start()
        until_read(running, 1)
        if hasattr(transport, "split"):
            (transport.split, transport.merge)[number]()
        transport.send(part[4:])
        time.sleep(chance.uniform(0, 0.3))
        running.kill()
    running.start()
    until_same_as_scan(running, story)
    running.until(lambda: pagerduty.firing == {each["id"] for each in running.incidents("open")})
    assert len(pagerduty.firing) == 6
    assert running.metric("detector_source_gaps_total") == 0


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="reads peak memory from /proc")
@pytest.mark.parametrize("transport", STREAMS, indirect=True)
def test_a_gzip_bomb_is_refused_in_bounded_memory(transport, service):
    bomb = gzip.compress(b" " * 2**20, 9) * 800
    transport.send([bomb, gzip.compress(bomb), *(gzip.compress(as_bytes(e)) for e in loss())])
    running = reading(service, transport).start()
    running.until(lambda: running.metric("detector_events_rejected_total", reason="too_large") == 2)
    running.until(lambda: subjects(running) == {"orders-api"})
    until_up(running)
    status = Path(f"/proc/{running.process.pid}/status").read_text()
    peak_kib = int(status.partition("VmHWM:")[2].split()[0])
    assert peak_kib < 512 * 1024

    transport.send([{"s3Bucket": "trail", "s3ObjectKey": ["a.json.gz"]}])
    running.until(lambda: "followed only by an `sqs` source" in running.log)
