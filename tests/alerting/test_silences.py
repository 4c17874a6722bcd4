"""What a silence mutes, as the running service shows it, and which silences are refused."""

import re
import sqlite3
import time
from contextlib import closing

import pytest

from detector.alerting.silence_request import SilenceRequest, place_silence
from detector.alerting.silences import silences_in_force
from detector.config import Config
from detector.store.clock_steps import pull_back
from tests.access.stories import FAILS
from tests.page.client import bearer, send
from tests.support import iam
from tests.support.command import detector
from tests.support.records import ACCOUNT, GOOD, MALFORMED, loss, record, seconds_until_now
from tests.support.service import Service
from tests.support.store import driven

OTHER = "444455556666"
NOW = seconds_until_now()
IAM, STS = f"arn:aws:iam::{ACCOUNT}", f"arn:aws:sts::{ACCOUNT}"
HERE = f"us-east-1:{ACCOUNT}"
WRITER = bearer("write")


def replaced(removal, put, request, more=None, **options):
    return [
        record(NOW - 60, removal, request | (more or {}), **options),
        record(NOW - 59, put, request, error=MALFORMED, **options),
    ]


def stuck(action, request):
    return [record(NOW - 60 * each, action, request, **FAILS) for each in range(1, 12)]


def lost_queue_policy(region):
    queue = {"queueUrl": f"https://sqs.{region}.amazonaws.com/{ACCOUNT}/jobs"}
    written = queue | {"attributes": {"Policy": GOOD}}
    cleared = {"attributes": {"Policy": ""}}
    return replaced(*["sqs:SetQueueAttributes"] * 2, written, cleared, region=region)


def records():
    by_ci = loss(NOW - 60, role="web", by="ci")
    for each in by_ci:
        each["userIdentity"]["sessionContext"]["sessionIssuer"]["arn"] = f"{IAM}:role/tools/ci"
        each["userIdentity"]["arn"] = f"{STS}:assumed-role/ci/run-7"
    topic = {"topicArn": f"arn:aws:sns:{HERE}:news", "attributeName": "Policy"}
    return [
        *loss(NOW - 60, role="api"),
        *loss(NOW - 60, role="api", account=OTHER, by="ci"),
        *by_ci,
        iam.delete(NOW - 60, holder="user/api"),
        iam.put(NOW - 59, holder="user/api", **FAILS),
        *(iam.delete_policy(NOW - 60), iam.create_policy(NOW - 59, **FAILS)),
        *replaced("s3:DeleteBucketPolicy", "s3:PutBucketPolicy", {"bucketName": "logs"}),
        *lost_queue_policy("us-east-1"),
        *lost_queue_policy("eu-west-1"),
        *replaced(
            "lambda:RemovePermission",
            "lambda:AddPermission",
            {"functionName": "resize", "statementId": "s3"},
        ),
        *stuck("sns:SetTopicAttributes", topic | {"attributeValue": GOOD}),
        *stuck("kms:PutKeyPolicy", {"keyId": "1234abcd", "policy": GOOD}),
        *stuck("rds:ModifyDBInstance", {"dBInstanceIdentifier": "orders"}),
    ]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    # `NOW` is when the tests were collected, which may be long before this runs.
    lasting = {rule: {"quiet": "1d"} for rule in ("write-retry-stuck", "policy-rejected")}
    running = Service(tmp_path_factory.mktemp("silences"), write_token="write", overrides=lasting)
    try:
        running.start().feed(records())
        yield running
    finally:
        running.kill()


def muted(site):
    """The subjects that the list marks as silenced, with their place unless it is the usual one."""
    rows = re.findall(r'<tr id="row-(\w+)"(.*?)</tr>', site.get("/")[1], re.DOTALL)
    silenced = {incident_id for incident_id, row in rows if ">Silenced<" in row}
    return {
        " ".join(e for e in place if e not in (None, ACCOUNT, "us-east-1"))
        for each in site.incidents()
        if each["id"] in silenced and (place := (each["subject"], each["account"], each["region"]))
    }


def muted_by(site, **globs):
    body = {"for": "1h", "reason": "planned", **globs}
    added = send(site, "POST", "/api/v1/silences", WRITER, json=body)
    assert added.status == 201, added.text
    try:
        found = muted(site)
        shown = send(site, "GET", f"/api/v1/silences/{added.json['id']}").json
        assert shown["matches"]["open"] == len(found)
        return found
    finally:
        send(site, "DELETE", f"/api/v1/silences/{added.json['id']}", WRITER)


@pytest.mark.parametrize(
    ("glob", "subjects"),
    [
        (f"{IAM}:role/api", {"role/api"}),
        (f" {IAM}:role/team/a/API\n", {"role/api"}),
        (f"{IAM}:role/*/ap*", {"role/api"}),
        (f"{IAM}:role/*", {"role/api", "role/web"}),
        (f"{STS}:assumed-role/api/run-1", {"role/api"}),
        ("role/team/api", {"role/api", f"role/api {OTHER}"}),
        ("arn:aws:iam::*:role/api", {"role/api", f"role/api {OTHER}"}),
        ("arn:*:role/team/api", {"role/api", f"role/api {OTHER}"}),
        (f"arn:aws:iam::{OTHER}:*", {f"role/api {OTHER}"}),
        (f"arn:aws-cn:iam::{ACCOUNT}:role/api", set()),
        (f"{IAM}:user/api", {"user/api"}),
        (f"{IAM}:policy/team/shared", {"policy/shared"}),
        ("arn:aws:s3:::logs", {"bucket/logs"}),
        ("arn:aws:s3:::lo*/*", {"bucket/logs"}),
        (f"arn:aws:sqs:{HERE}:jobs", {"queue/jobs"}),
        (f"arn:aws:sqs:*:{ACCOUNT}:j*", {"queue/jobs", "queue/jobs eu-west-1"}),
        (f"arn:aws:sns:{HERE}:jobs", set()),
        (f"arn:aws:sns:{HERE}:news", {"topic/news"}),
        (f"arn:aws:kms:{HERE}:key/1234abcd", {"key/1234abcd"}),
        (f"arn:aws:kms:us-east-1:{OTHER}:key/1234abcd", set()),
        (f"arn:aws:lambda:{HERE}:function:resize:live", {"function/resize"}),
        (f"arn:aws:rds:{HERE}:db:orders", {"orders"}),
        ("w*", {"role/web"}),
    ],
)
def test_a_subject_is_muted_by_any_of_its_names_and_only_in_its_place(site, glob, subjects):
    assert muted_by(site, subject=glob) == subjects


@pytest.mark.parametrize(
    ("glob", "subjects"),
    [
        (f"{IAM}:role/ci", {"role/web"}),
        (f"{IAM}:role/tools/ci", {"role/web"}),
        (f"{IAM}:role/c*", {"role/web"}),
        (f"{STS}:assumed-role/ci/run-1", {"role/web"}),
        (f"{STS}:assumed-role/ci/*", {"role/web"}),
        (f"arn:aws:sts::{OTHER}:assumed-role/ci/run-7", {f"role/api {OTHER}"}),
        ("assumed-role/*/run-7", {"role/web"}),
        ("role/tools/*", {"role/web"}),
        ("role/tools/ci", {"role/web", f"role/api {OTHER}"}),
        ("role/ci", {"role/web", f"role/api {OTHER}"}),
        (f"{IAM}:user/ci", set()),
        ("assumed*", set()),
    ],
)
def test_so_is_a_caller(site, glob, subjects):
    assert muted_by(site, caller=glob) == subjects


@pytest.mark.parametrize(
    ("options", "error"),
    [
        (["--subject", "arn:aws:iam:role/api"], "Expected arn:PARTITION:SERVICE"),
        (["--subject", "arn:aws:iam::1111:role/api"], "its account cannot be 1111"),
        (["--subject", f"arn:aws:iam:{HERE}:role/api"], "its region cannot be us-east-1"),
        (["--subject", f"arn:aws:sqs::{ACCOUNT}:jobs"], "its region cannot be empty"),
        (["--subject", f"arn:aws:kms:{HERE}:alias/a"], "its resource cannot be alias/a"),
        (["--subject", "role/team/*"], "known by its name alone"),
        (["--subject", "role/team/api-*"], "cannot be told from role/api-*"),
        (["--subject", f"{IAM}:role/team/ap?"], "known by its name alone"),
        (["--subject", "role/team/"], "ends before the name"),
        (["--subject", f"{IAM}:role/api", "--account", OTHER], "which --account leaves out"),
        (["--caller", "arn:aws:s3:::logs"], "its service cannot be s3"),
    ],
)
def test_a_silence_that_could_mute_nothing_is_refused(site, options, error):
    refused = site.command("silence", "add", "--for", "1h", "--reason", "x", *options, expect=2)
    assert error in refused.stderr


@pytest.mark.parametrize("is_remote", [False, True])
def test_the_command_line_previews_adds_extends_and_ends_one(site, is_remote):
    def silence(*args, **options):
        if is_remote:
            env = {"DETECTOR_TOKEN": "write"}
            return detector("silence", *args, "--url", site.url, env=env, **options)
        return site.command("silence", *args, **options)

    reason = f"tonight {is_remote}"
    add = ("add", "--subject", "w*", "--for", "2h", "--reason", reason, "--start")
    assert "role/web" in silence(*add, "8h", "--dry-run").stdout
    assert "over already" in silence(*add, "2025-01-01", expect=2).stderr
    added = silence(*add, "2030-01-02 22:00")
    key = added.stdout.strip()
    assert added.stderr.endswith("until 2030-01-03T00:00:00Z. It matches 1 open incident.\n")
    assert muted(site) == set()
    assert "until 2030-01-03T01:00:00Z" in silence("extend", key, "--for", "1h").stdout
    assert "already lasts" in silence("extend", key, "--until", "1d", expect=2).stderr
    assert re.search(f"{key}  pending .*role/web", silence("show", key).stdout, re.DOTALL)
    for name in ("first", "second"):
        silence("expire", key, "--by", name)
    [row] = silence("list", "--expired", reason).stdout.splitlines()[1:]
    assert row.startswith(f"{key}  ended by first")


def test_a_silence_mutes_from_its_start_to_its_end(tmp_path):
    with driven(f"sqlite:///{tmp_path}/store.db") as store, store.store.transaction() as connection:
        config, asked = Config(), SilenceRequest(duration="2h", start="1h", reason="x", rule="*")
        place_silence(connection, config, asked, 1000)
        times = (1000, 4599, 4600, 11799, 11800)
        assert [len(silences_in_force(connection, config, at)) for at in times] == [0, 0, 1, 1, 0]


def test_a_silence_that_an_earlier_release_stored_keeps_the_page_away(service, pagerduty):
    running = service(receivers=[pagerduty.config]).start()
    with closing(sqlite3.connect(running.folder / "detector.db", timeout=60)) as store, store:
        store.executemany(
            "INSERT INTO silences (id, subject, reason, created_by, created_at, expires_at) "
            "VALUES (?, ?, '', '', 0, ?)",
            [("a", f"{IAM}:role/api", time.time() + 3600), ("b", "role/x/*", time.time() + 3600)],
        )
    running.feed(loss(NOW - 60, role="api"))
    running.feed(loss(NOW - 50, role="api", account=OTHER, by="ci"))
    running.until(lambda: pagerduty.firing)
    assert [each["payload"]["source"] for each in pagerduty.endpoint.accepted] == [OTHER]
    assert muted(running) == {"role/api"}


def test_a_step_back_of_the_clock_leaves_a_silence_that_is_planned_for_later(tmp_path):
    with driven(f"sqlite:///{tmp_path}/store.db") as store, store.store.transaction() as connection:
        asked = SilenceRequest(duration="1h", start="8h", reason="x", rule="*")
        start = place_silence(connection, Config(), asked, 10_000).start
        pull_back(connection, 1000, lease=15)
        assert silences_in_force(connection, Config(), start)
