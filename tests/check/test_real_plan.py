"""One plan by real Terraform, in which each role is a case. See terraform/."""

import json

import pytest

from tests.check.plans import broken, call
from tests.support.account import Account
from tests.support.command import detector, detector_json
from tests.support.records import lines

pytestmark = pytest.mark.timeout(600)

OBJECT = {"bucketName": "orders", "key": "2025/a.json"}
LOSE_READING = (
    *("role/drops-used", "role/narrowed-policy", "user/member", "role/attached-twice"),
    *("role/deleted", "role/replaced-bare", "role/same-name", "role/swept"),
    *("role/deferred", "role/encoded"),
)
KEEP_READING = (
    *("role/drops-unused", "role/to-managed", "role/relabelled", "role/moved", "role/new-name"),
    *("role/replaced-whole", "role/renamed", "role/forgotten", "role/exclusive-swap"),
)


def reads(principal, at=0):
    return call("s3:GetObject", OBJECT, by=principal, at=at, account=Account.id)


def assumed_by(service):
    request = {"roleArn": f"arn:aws:iam::{Account.id}:role/trusting"}
    identity = {"type": "AWSService", "invokedBy": service}
    return call("sts:AssumeRole", request, account=Account.id) | {"userIdentity": identity}


def check_all(plan):
    events = [
        *(reads(each) for each in (*LOSE_READING, *KEEP_READING, "role/unknown-policy")),
        reads("role/drops-used", at=60),
        call("s3:PutObject", OBJECT, by="role/drops-used", account=Account.id),
        call("s3:PutObject", OBJECT, by="role/deferred", account=Account.id),
        *map(assumed_by, ("ec2.amazonaws.com", "lambda.amazonaws.com")),
    ]
    return detector_json("check", plan, "--against", "-", stdin=lines(events), expect=1)


def test_a_plan_by_real_terraform(real_plan, subtests):
    """It is one test, so that several workers do not each make the plan."""
    result = check_all(real_plan)
    for part in (_calls_that_break, _gains_and_losses, _risks):
        with subtests.test(part.__name__):
            part(result)
    with subtests.test("passes"):
        _dropping_only_what_is_unused_passes(real_plan)


def _calls_that_break(result):
    assert broken(result) == {
        **{(each, "error"): ["s3:GetObject"] for each in LOSE_READING},
        ("role/unknown-policy", "warning"): ["s3:GetObject"],
        ("role/trusting", "error"): ["sts:AssumeRole"],
    }
    [finding] = (each for each in result["findings"] if each["principal"] == "role/drops-used")
    assert finding["calls"] == [
        {"action": "s3:GetObject", "count": 2, "last_at": "2025-03-04T09:01:00Z"}
    ]
    assert finding["resource"] == "aws_iam_role_policy.drops_used"
    assert (finding["source"]["file"][-7:], finding["source"]["line"]) == ("main.tf", 1)


def _gains_and_losses(result):
    assert {e["principal"]: (e["gained"], e["lost"]) for e in result["changes"]} == {
        **dict.fromkeys((*LOSE_READING, "group/team"), ([], ["s3:GetObject"])),
        "role/deleted": ([], ["s3:GetObject", "sts:AssumeRole"]),
        "role/unknown-policy": ([], ["s3:GetObject"]),
        "role/deferred": (["iam:GetPolicy", "s3:PutObject"], ["s3:GetObject"]),
        "role/encoded": (["s3:PutObject"], ["s3:GetObject"]),
        "role/drops-unused": ([], ["s3:PutObject"]),
        "role/to-managed": (["s3:PutObject"], []),
        "role/exclusive": ([], ["sqs:SendMessage"]),
        "role/exclusive-drift": ([], ["sqs:SendMessage"]),
        "role/trusting": ([], ["sts:AssumeRole"]),
    }


def _risks(result):
    unverified = [one for one in result["findings"] if one["cause"] == "unverified-loss"]
    # They lose sqs:SendMessage, and the events have no data events of SQS.
    assert [one["principal"] for one in unverified] == ["role/exclusive", "role/exclusive-drift"]
    risks = [one for one in result["findings"] if not one["calls"] and one not in unverified]
    assert {each["level"] for each in risks} == {"warning"}
    assert sorted((each["principal"], each["cause"]) for each in risks) == [
        ("bucket/orders", "grant-changes-address"),
        ("role/attached-twice", "grant-declared-twice"),
        ("role/exclusive", "exclusive-strips-grants"),
        ("role/exclusive-drift", "exclusive-strips-grants"),
        ("role/full", "too-many-attached-policies"),
        ("role/relabelled", "grant-changes-address"),
        ("role/replaced-bare", "replaced-without-policies"),
        ("role/replaced-whole", "access-gap"),
        ("role/same-name", "create-before-destroy-same-name"),
        ("role/swept", "exclusive-strips-grants"),
    ]
    [moved] = (each for each in risks if each["principal"] == "role/relabelled")
    assert moved["fix"].endswith(
        "moved {\n"
        "  from = aws_iam_role_policy_attachment.old_label\n"
        "  to   = aws_iam_role_policy_attachment.new_label\n"
        "}"
    )
    assert "hotfix" in json.dumps([e for e in risks if e["principal"] == "role/exclusive"])


def _dropping_only_what_is_unused_passes(plan):
    events = lines(map(reads, KEEP_READING))
    text = detector("check", plan, "--against", "-", stdin=events).stdout
    assert "role/drops-unused\n  Loses    s3:PutObject on arn:aws:s3:::orders/*" in text
    assert "from 2025-03-04T09:00:00Z to 2025-03-04T09:00:00Z, and replayed 1 call" in text
    assert "managed elsewhere may still cover" in text
    assert "Data events" in text
