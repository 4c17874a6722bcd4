"""`scan --since` learns from the earlier part of its input, and opens no incident there."""

import json

import pytest

from detector.util.durations import DAY, format_time
from tests.access.stories import BOTH, FAILS, READ, SEND, holders_of, role
from tests.support import iam
from tests.support.command import detector_json, scan
from tests.support.records import START, lines, policy, record

pytestmark = pytest.mark.slow

SINCE = ("--since", format_time(START))
EARLY = -30 * DAY


def since_start(*records):
    return scan("-", *SINCE, stdin=lines(records))


def broken(at, holder="role/api"):
    return [iam.delete(at, holder=holder), iam.put(at + 1, holder=holder, **FAILS)]


def wrapped(records):
    """In a form that is parsed in full, and not skimmed."""
    return json.dumps({"Events": [{"CloudTrailEvent": json.dumps(each)} for each in records]})


@pytest.mark.parametrize("form", [lines, wrapped, lambda each: json.dumps({"Records": each})])
def test_an_earlier_document_is_offered_and_its_event_is_not_counted_as_read(form):
    elsewhere = {"account": "200000000002", "region": "eu-west-1"}
    earlier = [
        iam.put(EARLY, document=BOTH),
        iam.put(-5, **elsewhere),
        record(-1, "iam:GetRole", **elsewhere),
    ]
    report = scan("-", *SINCE, stdin=form([*earlier, *broken(0)]))
    [incident] = report["incidents"]
    assert incident["recovery"][0]["document"] == json.loads(BOTH)
    assert report["events"]["read"] == 2
    # Earlier successes are usage all the same.
    alone = since_start(*broken(0))["coverage"]
    for key in ("accounts", "regions", "from", "to"):
        assert report["coverage"][key] == alone[key]
    assert report["coverage"]["outside_period"] == 3
    assert report["coverage"]["usage"][1]["account"] == "200000000002"


def test_a_rule_that_does_not_use_the_ledger_learns_too():
    named = {"functionName": "resize", "statementId": "uploads"}
    added = named | {"action": "lambda:InvokeFunction", "principal": "s3.amazonaws.com"}
    [incident] = since_start(
        record(EARLY, "lambda:AddPermission", added),
        record(0, "lambda:RemovePermission", named),
        record(1, "lambda:AddPermission", named, **FAILS),
    )["incidents"]
    assert "s3.amazonaws.com" in incident["recovery"][0]["command"]


LARGE = policy(*(f"ec2:Describe{number:04}" for number in range(500)))
PERMISSION = {"functionName": "resize", "statementId": "uploads"}
STORIES = {
    "refused": [*role(), *broken(-60)],
    "refused within the period": [*role(), *broken(-1)],
    "denied within the period": [*role(), iam.delete(-60), iam.denied(60)],
    "narrowed": [*holders_of(BOTH, "role/api"), iam.new_version(-60, SEND), iam.denied(60)],
    "undone": [*role(), iam.put(-61), iam.delete(-60)],
    "put and removed": [iam.put(-61, "new"), iam.delete(-60, "new")],
    "near the quota": [iam.put(-60, document=LARGE)],
    "a loop": [iam.put(at) for at in range(-9, 0)],
    "without the ledger": [
        record(-1, "lambda:RemovePermission", PERMISSION),
        record(0, "lambda:AddPermission", PERMISSION, **FAILS),
    ],
}


@pytest.mark.parametrize("story", STORIES.values(), ids=STORIES)
def test_what_began_earlier_opens_no_incident(story):
    story = [*story, record(900, "sts:GetCallerIdentity")]
    assert scan("-", stdin=lines(story))["incidents"]
    assert since_start(*story)["incidents"] == []


def test_an_earlier_loss_that_never_ended_does_not_hide_a_new_one():
    story = [*role(), iam.put(EARLY, "logs", SEND), iam.delete(-900, "logs")]
    story += [iam.put(-899, "logs", **FAILS), *broken(60)]
    [incident] = since_start(*story)["incidents"]
    assert (incident["missing"], incident["started_at"]) == (["app"], format_time(START + 60))


def test_a_denial_that_was_usual_before_the_period_is_no_sign():
    story = [*role(READ), iam.delete(0), iam.denied(60)]
    assert len(since_start(*story)["incidents"]) == 1
    assert since_start(*story, iam.denied(-600))["incidents"] == []


def test_backfill_stores_nothing_earlier(tmp_path):
    (config := tmp_path / "detector.yaml").write_text("sources: [{type: file, path: trail}]")
    story = [*STORIES["undone"], *broken(900, "role/web")]
    report = detector_json("backfill", "-", *SINCE, "--config", config, stdin=lines(story))
    assert [each["subject"] for each in report["incidents"]] == ["role/web"]
    assert report["coverage"]["outside_period"] == len(STORIES["undone"])
