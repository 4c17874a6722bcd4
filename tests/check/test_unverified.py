"""A loss that the replay could not have seen in use is a warning, and no other is."""

import json

import pytest

from detector.access.last_accessed import report_usage
from detector.cloudtrail.subjects import SubjectKey
from tests.check.plans import (
    allow,
    call,
    change,
    check,
    check_stored,
    deny,
    document,
    inline,
    kept,
    made_by,
    plan,
    policy_arn,
    role,
    run,
    trust,
    unverified,
)
from tests.support.records import ACCOUNT, START, put
from tests.support.store import driven

API = kept("aws_iam_role.api", role())
STAYS = allow("ec2:DescribeVpcs")
WRITES, READS = call("ec2:CreateVpc", by="role/ci"), call("ec2:DescribeVpcs")
OBJECTS = call("s3:PutObject", by="role/other") | {"eventCategory": "Data"}


def drops(*actions):
    return plan(API, inline([STAYS, allow(*actions)], [STAYS]))


@pytest.mark.parametrize(
    ("lost", "events", "said"),
    [
        (["ssm:GetParameter", "sqs:CreateQueue", "ec2:*"], [READS], None),
        (["ssm:PutParameter"], [WRITES], None),
        (["ssm:GetParameter"], [WRITES], "ssm:GetParameter (no successful reads were seen"),
        (["s3:GetObject", "s3:GetBucketAcl"], [READS], "needs s3:GetObject (no data events"),
        (["S3:get*"], [READS], "S3:get* (no data events"),
        (["s3:*"], [READS, OBJECTS], None),
        (["dynamodb:GetItem"], [READS, OBJECTS], "dynamodb:GetItem (no data events"),
        (["*"], [READS, OBJECTS], "* (CloudTrail is not known"),
        (["iam:PassRole"], [READS], "iam:PassRole (no event shows every use)"),
        (["sts:TagSession"], [READS], "sts:TagSession (no event"),
        (
            ["sts:TagSession", "sts:AssumeRole", "kms:*"],
            [READS, call("kms:Sign", by="role/ci")],
            None,
        ),
        (["ssm:PutParameter"], [call("ec2:CreateVpc", account="444455556666")], "in the account"),
    ],
)
def test_a_loss_is_unverified_if_its_calls_would_not_show(tmp_path, lost, events, said):
    events = [event for event in events if lost != ["*"] or event is not READS]
    for replay in (check, check_stored):
        result = replay(tmp_path, drops(*lost), events)
        assert [one["level"] for one in result["findings"]] == (["warning"] if said else [])
        assert said is None or said in unverified(result)[0]


def read_of(bucket):
    request = {"bucketName": bucket, "key": "a"}
    return call("s3:GetObject", request, by="role/other") | {"eventCategory": "Data"}


@pytest.mark.parametrize(
    ("lost", "logged", "is_verified"),
    [("logs", "orders", False), ("logs", "logs", True), ("log*", "logs", True), ("*", "a", True)],
)
def test_one_buckets_data_events_say_nothing_of_another(tmp_path, lost, logged, is_verified):
    text = plan(API, inline([STAYS, allow("s3:GetObject", on=f"arn:aws:s3:::{lost}/*")], [STAYS]))
    for replay in (check, check_stored):
        said = unverified(replay(tmp_path, text, [READS, read_of(logged)]))
        assert ["no data events of bucket/logs" in one for one in said] == [True] * (
            not is_verified
        )


def test_a_role_that_calls_was_assumed_though_no_event_shows_it(tmp_path):
    def trusting(*services):
        trusted = {"Service": [f"{service}.amazonaws.com" for service in services]}
        return role(assume_role_policy=trust(trusted))

    text = plan(change("aws_iam_role.api", trusting("ec2", "lambda"), trusting("ec2")))
    assumed = made_by(
        call("sts:AssumeRole", {"roleArn": role()["arn"]}), invokedBy="ec2.amazonaws.com"
    )
    for replay in (check, check_stored):
        assert "nobody was seen to assume it" in unverified(replay(tmp_path, text, [READS]))[0]
        # The one success also shows that such calls are recorded.
        assert replay(tmp_path, text, [WRITES, assumed])["findings"] == []


def test_an_unseen_policy_hides_no_loss_and_a_deny_of_nothing_is_none(tmp_path):
    attachment = {"role": "api", "policy_arn": policy_arn("CloudWatchAgentServerPolicy", "aws")}
    attached = change("aws_iam_role_policy_attachment.a", None, attachment)
    swapped = plan(API, inline([allow("s3:GetObject")], None), attached)
    assert "s3:GetObject" in unverified(check(tmp_path, swapped, [READS]))[0]
    guarded = plan(inline([STAYS], [STAYS, deny("s3:DeleteObject")]))
    assert check(tmp_path, guarded, [READS])["findings"] == []


def test_what_a_sensitive_policy_allowed_is_not_quoted(tmp_path):
    edit = inline([STAYS, allow("s3:GetObject", on="arn:aws:s3:::hunter2/*")], [STAYS])
    edit["change"]["before_sensitive"] = {"policy": True}
    result = check(tmp_path, plan(API, edit), [READS, read_of("orders")])
    assert "a sensitive policy" in unverified(result)[0]
    assert "hunter2" not in json.dumps(result)


def test_a_narrowing_that_keeps_a_write_may_lose_what_that_needs(tmp_path):
    text = plan(API, inline([allow("ec2:*")], [STAYS, allow("ec2:RunInstances")]))
    assert "ec2:CreateTags" in unverified(check(tmp_path, text, [READS]))[0]


def test_dropping_what_is_unused_passes_and_says_over_which_period(tmp_path):
    check_stored(tmp_path, drops("ssm:GetParameter"), [READS, call("ec2:DescribeVpcs", at=86400)])
    stored = ("--from", tmp_path / "stored.jsonl", "--fail-on", "warning")
    result = run(tmp_path / "change.json", *stored)
    period = f"usage of {ACCOUNT}, from 2025-03-04T09:00:00Z to 2025-03-05T09:00:00Z"
    assert (result.exit_code, period in " ".join(result.stdout.split())) == (0, True)


def test_nothing_is_said_without_a_replay_or_of_what_may_be_kept(tmp_path):
    assert check(tmp_path, drops("s3:GetObject"))["findings"] == []
    unknown = allow("s3:GetObject", on="${?aws_s3_bucket.b.arn}/*")
    moved = plan(API, inline([allow("s3:GetObject", on="arn:aws:s3:::b/*")], [unknown]))
    assert check(tmp_path, moved, [READS])["findings"] == []


def test_a_policy_whose_document_was_never_seen_may_have_allowed_data_events(tmp_path):
    attachment = {"role": "api", "policy_arn": policy_arn("AmazonS3ReadOnlyAccess", "aws")}
    text = plan(API, change("aws_iam_role_policy_attachment.a", attachment, None))
    assert "AmazonS3ReadOnlyAccess" in unverified(check(tmp_path, text, [WRITES]))[0]
    assert unverified(check(tmp_path, text, [WRITES, OBJECTS])) == []


def test_the_last_accessed_report_clears_a_service_that_is_unused(tmp_path):
    lost = ("s3:GetObject", "dynamodb:GetItem", "iam:PassRole")
    report = report_usage(
        SubjectKey(ACCOUNT, "role/api"), role()["arn"], {"dynamodb": START}, START + 600
    )
    with driven(url := f"sqlite:///{tmp_path}/store.db") as driver:
        driver.file([READS, put(0, role="api", document=document(STAYS, allow(*lost)))])
        driver.append([], usage=report)
    (config := tmp_path / "config.yaml").write_text(json.dumps({"store": url}))
    [said] = unverified(check(tmp_path, drops(*lost), None, "--config", config))
    assert [action for action in lost if action in said] == ["dynamodb:GetItem", "iam:PassRole"]
