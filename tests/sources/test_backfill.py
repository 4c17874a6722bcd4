import json

from tests.sources.watching import reading, rollout, scanned, subjects
from tests.support.records import denied, lines, loss, put, seconds_until_now
from tests.support.service import without_ids


def test_a_lost_store_gets_its_incident_back_and_the_page_resolves(
    service, topic, bucket, pagerduty
):
    events, at = topic(), seconds_until_now() - 60
    events.send(story := loss(at))
    running = reading(service, events, bucket.env, receivers=[pagerduty.config]).start()
    (key,) = running.until(lambda: pagerduty.firing)
    running.stop()
    for file in running.folder.glob("detector.db*"):
        file.unlink()

    bucket.put_trail_file(story)
    summary = running.command("backfill", f"s3://{bucket.name}").stdout
    assert key in summary
    assert "Read 2 events" in summary
    events.send([put(at + 30)])
    running.start().until(lambda: not pagerduty.firing)
    assert [each["id"] for each in running.incidents("resolved")] == [key]
    assert {each for _, each in pagerduty.actions} == {key}


def test_beside_a_running_service_only_what_is_open_pages(service, store_url, pagerduty):
    running = service(store=store_url, receivers=[pagerduty.config]).start()
    story = rollout(6)
    # More than one transaction holds, between the losses and their repairs.
    flood = [denied(number % 600, by=f"busy-{number % 3}") for number in range(4500)]
    history = lines([*story[::2], *flood, *story[1::2]])

    first = json.loads(running.command("backfill", "-", "--format", "json", stdin=history).stdout)
    assert without_ids(first["incidents"]) == without_ids(running.incidents()) == scanned(story)
    assert first["events"] == {"read": 4515, "rejected": 0, "skipped": 0, "too_late": 0}
    running.until(lambda: len(pagerduty.firing) == 3)

    again = running.command("backfill", "-", stdin=f"{lines(story)}{{broken\n", expect=2)
    assert "added or changed: 0" in again.stdout
    assert "a repair may be in what could not be read" in again.stderr
    assert subjects(running, "open") == {"role-0", "role-2", "role-4"}
    running.stop()
    assert [action for action, _ in pagerduty.actions] == ["trigger"] * 3
