"""`restore` beside a running service, which knows what a scan does not."""

import json

import msgspec
import pytest

from detector.alerting.lookup import MOST_HOLDERS
from detector.cli.stored import connected
from tests.restore.emulated import happen, save_scan
from tests.support import iam
from tests.support.command import detector
from tests.support.records import ACCOUNT, BAD, GOOD, MALFORMED, policy, seconds_until_now, shifted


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


@pytest.mark.slow
def test_a_way_back_with_too_many_holders_is_left_to_restore(cloud, service, tmp_path):
    """Only the first and the last role exist in the emulator. The rest are read as missing."""
    roles = [f"role/r{number:03}" for number in range(MOST_HOLDERS + 1)]
    ends = [iam.create(iam.LONG_AGO, roles[0]), iam.create(iam.LONG_AGO, roles[-1])]
    story = [*happen(cloud, *ends), iam.create_policy(iam.LONG_AGO)]
    story += [iam.attach(iam.LONG_AGO + 1, holder=role) for role in roles]
    story += [iam.detach(0, holder=role) for role in roles]
    story += [iam.delete_policy(1), iam.create_policy(2, document=BAD, error=MALFORMED)]
    story = json.loads(json.dumps(story).replace(ACCOUNT, cloud.account))
    trail, running = shifted(story, seconds_until_now() - 60), service().start()
    running.feed(trail)
    [incident] = running.until(lambda: running.incidents("open"))

    assert (incident["restore"], incident["recovery"]) == (None, [])
    for path in ("/incidents/{}", "/incidents/{}/post-mortem", "/api/v1/incidents/{}/report"):
        assert "too many holders" in running.get(path.format(incident["id"]))[1]
    [scanned] = json.loads(save_scan(trail, tmp_path).read_text())["incidents"]
    assert len(scanned["restore"]["calls"]) == 1 + len(roles)
    for where in ((running.config_file, None), (None, running.url)):
        with connected(*where) as client:
            assert (
                json.loads(msgspec.json.encode(client.plan(incident["id"]))) == scanned["restore"]
            )

    detector("restore", incident["id"], "--url", running.url, "--yes", env=cloud.env, expect=1)
    assert [cloud.attached(role[5:]) for role in (roles[0], roles[-1])] == [["shared"]] * 2
