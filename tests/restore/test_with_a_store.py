"""`restore` beside a running service, which knows what a scan does not."""

import json

from tests.restore.emulated import happen, save_scan
from tests.support import iam
from tests.support.command import detector
from tests.support.records import BAD, GOOD, MALFORMED, policy, seconds_until_now, shifted


def lost(role):
    holder = f"role/{role}"
    setup = [iam.create(iam.LONG_AGO, holder), iam.put(iam.LONG_AGO + 1, holder=holder)]
    return setup, [iam.delete(0, holder=holder), iam.put(1, "app", BAD, holder, error=MALFORMED)]


def test_a_scan_is_restored_but_for_what_was_resolved_by_hand(cloud, service, tmp_path):
    stories = (each for role in ("api", "retired") for part in lost(role) for each in part)
    trail = shifted(happen(cloud, *stories), seconds_until_now() - 60)
    running = service().start()
    running.feed(trail)
    running.until(lambda: len(running.incidents("open")) == 2)
    [retired] = (each for each in running.incidents() if each["subject"] == "role/retired")
    running.command("incidents", "resolve", retired["id"], "--reason", "retired")

    restore = ["restore", "--from", save_scan(trail, tmp_path), "--yes"]
    said = detector(*restore, "--url", running.url, env=cloud.env).stdout
    assert (list(cloud.inline("api")), cloud.inline("retired")) == (["app"], {})
    assert "resolving it by hand marked the loss as meant" in said


def test_a_snapshot_that_is_newer_than_the_last_event_gives_the_document(cloud, service):
    setup, change = lost("api")
    trail = shifted(happen(cloud, *setup), seconds_until_now())
    unrecorded = policy("s3:ListBucket")
    happen(cloud, iam.put(0, document=unrecorded))
    running = service(env=cloud.env, iam={"recheck_every": "1h"}).start()
    running.feed(trail)
    running.until(lambda: "s3:ListBucket" in running.get("/api/v1/history?subject=role/api")[1])

    running.feed(shifted(happen(cloud, *change), seconds_until_now()))
    [incident] = running.until(lambda: running.incidents("open"))
    assert incident["recovery"][0]["document"] == json.loads(unrecorded) != json.loads(GOOD)
    detector("restore", incident["id"], "--url", running.url, "--yes", env=cloud.env)
    assert cloud.inline("api") == {"app": json.loads(unrecorded)}
