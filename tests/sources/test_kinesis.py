import time

import pytest

from detector.util.errors import UserError
from tests.sources.watching import (
    in_store,
    probe,
    reading,
    rollout,
    subjects,
    until_read,
    until_same_as_scan,
    until_up,
)
from tests.support.proxy import answer, refusal
from tests.support.records import loss


def through(proxy):
    return {"AWS_ENDPOINT_URL_KINESIS": proxy.url}


def test_latest_applies_to_the_first_start_alone(service, stream):
    events = stream()
    events.send(loss(role="before"))
    time.sleep(1)
    events.source |= {"start": "latest", "stream": events.summary["StreamARN"]}
    running = reading(service, events).start()
    until_up(running)
    running.kill()

    events.send(loss(role="while-stopped"))
    events.split()
    events.send([each for _ in range(5) for each in loss(role="new-shards")])
    time.sleep(1)
    until_read(running.start(), 12)
    assert subjects(running) == {"while-stopped", "new-shards"}


def test_throttling_expiry_and_an_outage_lose_and_repeat_nothing(service, stream, proxy):
    events = stream(1)
    faulty = proxy(events.url)
    running = reading(service, events, through(faulty)).start()
    events.send(loss(role="first"))
    until_read(running, 2)

    codes = ["ExpiredIteratorException", *["ProvisionedThroughputExceededException"] * 3]
    faulty.faults["GetRecords"] = lambda _: refusal(codes.pop()) if codes else None
    events.send(loss(role="second"))
    running.until(lambda: not codes)
    until_read(running, 4)
    assert not running.logged("source failed; retrying")

    faulty.faults["GetRecords"] = lambda _: refusal("KMSAccessDeniedException")
    until_up(running, False)
    events.send(loss(role="third"))
    faulty.faults.clear()
    until_read(running, 6)
    until_up(running)
    assert subjects(running) == {"first", "second", "third"}
    assert running.metric("detector_events_total") == 6


def test_hundreds_of_shards_listed_in_pages(service, stream, proxy):
    """The emulator is too slow for so many, so the proxy plays the idle ones."""
    events, story = stream(2), rollout(4)
    paged = proxy(events.url)
    real = events.client.list_shards(StreamName=events.name)["Shards"]
    idle = [real[0] | {"ShardId": f"idle-{number}"} for number in range(300)]

    def list_shards(call):
        if "NextToken" not in call.json:
            return answer({"Shards": idle, "NextToken": "more"})
        is_alone = call.json.keys() == {"NextToken"}
        return answer({"Shards": real}) if is_alone else refusal("InvalidArgumentException")

    nothing = {"Records": [], "MillisBehindLatest": 0, "NextShardIterator": "idle-"}
    paged.faults = {
        "ListShards": list_shards,
        "GetShardIterator": lambda c: b"idle-" in c.body and answer({"ShardIterator": "idle-"}),
        "GetRecords": lambda c: b"idle-" in c.body and answer(nothing),
    }
    events.send(story)
    running = reading(service, events, through(paged)).start()
    until_same_as_scan(running, story)
    caught_up = "SELECT count(*) FROM positions WHERE NOT is_behind"
    running.until(lambda: in_store(running, caught_up) == [(302,)])
    running.stop()


def test_a_recreated_stream_and_an_expired_position_are_gaps(service, stream):
    events = stream(1)
    events.send(loss(role="old-stream"))
    running = reading(service, events).start()
    until_read(running, 2)
    events.delete()
    events.create(1)
    events.send(loss(role="new-stream"))
    running.until(lambda: subjects(running) == {"old-stream", "new-stream"})
    assert running.metric("detector_source_gaps_total") == 1
    running.stop()

    in_store(running, "UPDATE positions SET caught_up_at = caught_up_at - 2 * 86400")
    events.send(loss(role="two-days-on"))
    until_read(running.start(), 2)
    assert running.metric("detector_source_gaps_total") == 1
    assert "has expired" in running.log


def test_probe(service, stream, proxy, monkeypatch):
    events = stream(3)
    faulty = proxy(events.url)
    configured = reading(service, events, through(faulty))
    assert probe(configured, monkeypatch) == f"stream {events.name} has 3 shards, and keeps 1d"
    faulty.faults["GetRecords"] = lambda _: refusal("AccessDeniedException")
    with pytest.raises(UserError, match="allow kinesis:GetRecords"):
        probe(configured, monkeypatch)
    events.delete()
    with pytest.raises(UserError, match="does not exist; check the name"):
        probe(configured, monkeypatch)
