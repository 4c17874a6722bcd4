"""The real process: its routes, its faults, and its life across restarts."""

import json
import sqlite3
import time

from tests.support.records import ACCOUNT, lines, loss, put, record, refused, seconds_until_now

QUICK_QUIET = {"write-retry-stuck": {"count": 2, "lasting": "0s", "quiet": "4s"}}


def stuck(at):
    return record(
        at, "rds:ModifyDBInstance", {"dBInstanceIdentifier": "orders"}, error=("Busy", "")
    )


def test_metrics_count_what_changed_and_open_incidents_survive_a_restart(service):
    running = service().start()
    story = [*loss(), refused(2)]
    running.feed(story)
    running.feed(story)
    rule = {"rule": "iam-inline-policy-lost"}
    assert running.metric("detector_events_total", source="file") == 6
    assert running.metric("detector_failed_calls_total", **rule) == 2
    assert running.metric("detector_incidents_opened_total", **rule) == 1
    assert "orders-api" not in running.get("/metrics")[1]
    running.stop()

    running.start()
    assert running.metric("detector_incidents_open", severity="critical", account=ACCOUNT) == 1
    running.feed([put(90)])
    assert running.metric("detector_incidents_open") == 0
    assert running.metric("detector_incident_duration_seconds_sum", **rule) == 90


def test_the_api_pages_filters_and_explains_a_bad_query(service):
    running = service().start()
    running.feed([*(each for n in range(5) for each in loss(n, role=f"r{n}")), put(60, role="r0")])
    subjects, path = [], "/api/v1/incidents?status=open&limit=3"
    while path:
        page = json.loads(running.get(path)[1])
        subjects.append([each["subject"] for each in page["incidents"]])
        path = page["next"]
    assert subjects == [["role/r4", "role/r3", "role/r2"], ["role/r1"]]

    [resolved] = running.incidents("resolved")
    one = json.loads(running.get(f"/api/v1/incidents/{resolved['id']}")[1])
    assert one.items() >= resolved.items()
    assert running.get("/api/v1/incidents/%00")[0] == 404
    for query in ("status=broken", "limit=0", "cursor=x"):
        status, text = running.get(f"/api/v1/incidents?{query}")
        assert (status, query.partition("=")[0] in text) == (400, True)


def test_a_bad_record_is_counted_logged_and_kept_without_its_credentials(service):
    running = service().start()
    broken = '{"eventName": "AssumeRole", "responseElements": {"sessionToken": "IQoJb3JpZ2lu"}}\n'
    running.trail.write_text(broken + lines(loss()))
    running.until(running.incidents)
    running.until(lambda: running.metric("detector_events_rejected_total") == 1)
    assert "trail.jsonl" in running.logged("rejected")[0]["place"]
    kept = running.command("quarantine", "--format", "json").stdout
    assert "AssumeRole" in kept
    assert "IQoJb3JpZ2lu" not in kept + running.log


def test_a_second_run_on_one_sqlite_file_refuses_and_says_why(service):
    running = service().start()
    assert "PostgreSQL" in running.command("run", expect=2).stderr
    assert running.get("/readyz")[0] == 200


def test_a_locked_store_is_waited_for_and_nothing_is_lost(service):
    running = service().start()
    intruder = sqlite3.connect(running.folder / "detector.db", isolation_level=None, timeout=30)
    intruder.execute("BEGIN IMMEDIATE")
    running.trail.write_text(lines(loss()))
    running.until(lambda: "locked" in running.log)
    assert running.incidents() == []
    intruder.close()
    assert len(running.until(running.incidents)) == 1


def test_a_task_that_dies_takes_the_process_down(service):
    running = service(hold="1h").start()
    running.feed(loss())
    with sqlite3.connect(running.folder / "detector.db", timeout=30) as store:
        store.execute("UPDATE watermark SET now = 'not a time'")
    store.close()
    assert running.process.wait(60) == 1
    assert running.logged("a task died; exiting")


def test_silence_ends_an_incident_with_no_further_event_even_across_a_restart(service):
    running = service(overrides=QUICK_QUIET | {"policy-rejected": {"enabled": False}}).start()
    now = seconds_until_now() + 3
    running.feed([stuck(now - 1), stuck(now)])
    assert len(running.incidents("open")) == 1
    running.kill()
    running.start()
    [incident] = running.until(lambda: running.incidents("resolved"))
    assert incident["resolution"] == "quiet"


def test_silence_ends_nothing_while_a_source_is_down(service):
    running = service(overrides=QUICK_QUIET)
    dead = {"type": "sqs", "queue_url": "http://127.0.0.1:9/111122223333/none"}
    running.configure(sources=[*running.config["sources"], dead])
    running.start()
    running.feed([stuck(0), stuck(1)])
    running.until(lambda: running.metric("detector_source_failures_total", source="sqs"))
    time.sleep(1)
    assert running.metric("detector_source_up", source="sqs") == 0
    [incident] = running.incidents("open")

    running.command("incidents", "resolve", incident["id"])
    assert running.incidents()[0]["resolution"] == "manual"


def test_changing_rules_keeps_open_incidents_and_their_repair_is_still_seen(service):
    running = service().start()
    now = seconds_until_now() - 300
    running.feed([*loss(now), *(refused(now + 20 * n, role="noisy") for n in range(5))])
    before = {each["id"] for each in running.incidents("open")}
    assert len(before) == 2
    running.stop()

    changed = {"iam-inline-policy-lost": {"enabled": False}, "policy-rejected": {"count": 50}}
    running.configure(overrides=changed)
    running.start()
    running.feed([refused(now + 120), refused(now + 120, role="noisy"), *loss(now, role="later")])
    assert {each["id"] for each in running.incidents("open")} == before
    running.feed([put(now + 130), put(now + 130, role="noisy")])
    running.feed([put(now + 140), put(now + 140, role="noisy")])
    assert [each["resolution"] for each in running.incidents()] == ["restored", "restored"]


def test_a_resolve_from_the_command_line_reaches_the_log_and_the_histogram_once(service):
    running = service().start()
    running.feed(loss())
    running.command("incidents", "resolve", running.incidents()[0]["id"], "--by", "on-call")
    running.until(lambda: running.logged("incident resolved"))
    running.feed(loss(role="another"))
    running.until(lambda: "role/another" in str(running.logged("alert")))
    [entry] = running.logged("incident resolved")
    assert (entry["resolution"], entry["by"]) == ("manual", "on-call")
    assert running.metric("detector_incident_duration_seconds_count") == 1
