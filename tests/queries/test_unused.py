"""A grant is called unused only where usage would have shown its use."""

import pytest

from detector.access.last_accessed import report_usage
from detector.cloudtrail.subjects import SubjectKey
from detector.queries.questions import UsageQuestion
from tests.check import plans
from tests.queries.shop import (
    BUCKET,
    READ_ONLY,
    READS_INVOICES,
    ROLE,
    allow,
    deny,
    reads_object,
    role,
)
from tests.support import iam
from tests.support.iam import LONG_AGO
from tests.support.records import ACCOUNT, START, policy, record
from tests.support.workload import PARAMETER, READ, fails, other_work, works

READS = other_work(0)
INSTANCE = f"arn:aws:ec2:us-east-1:{ACCOUNT}:instance/i-1"
CASES = {
    "not called": ([allow(READ)], READS, "unused"),
    "called": ([allow("ssm:Get*", PARAMETER)], [works(0)], "used"),
    "called on another resource": ([allow(READ, f"{PARAMETER}-old")], [works(0)], "unused"),
    "only denied": ([allow(READ)], [*READS, fails(0)], "unused"),
    "one of two actions": ([allow([READ, "ssm:PutParameter"])], [works(0)], "used"),
    "a call with several resources": (
        [allow("ec2:RunInstances", "arn:aws:ec2:*:*:subnet/*")],
        [works(0, "ec2:RunInstances", resource=INSTANCE)],
        "used",
    ),
    "no reads arrive": ([allow(READ)], [], "unknown"),
    "a write, though no reads arrive": ([allow("ssm:PutParameter")], [], "unused"),
    "no data events": ([READS_INVOICES], READS, "unknown"),
    "a wildcard over data events": ([allow("sqs:*")], READS, "unknown"),
    "data events of another bucket": ([READS_INVOICES], [reads_object(0, bucket="b")], "unknown"),
    "another's data events": ([READS_INVOICES], [reads_object(0, "web")], "unused"),
    "its own data events": ([allow("s3:DeleteObject", f"{BUCKET}/*")], [reads_object(0)], "unused"),
    "an object under a prefix": ([allow("s3:Get*", f"{BUCKET}/x/*")], [reads_object(0)], "used"),
    "no event at all": ([allow("iam:PassRole")], READS, "unknown"),
    "log lines": ([allow(["logs:CreateLogGroup", "logs:PutLogEvents"])], READS, "unknown"),
    "a service that is not vouched for": ([allow("rds-db:connect")], READS, "unknown"),
    "everything": ([allow("*")], READS, "unknown"),
    "KMS may be left out": ([allow("kms:Decrypt")], READS, "unknown"),
    "KMS is not left out": (
        [allow("kms:Decrypt")],
        [works(0, "kms:Encrypt", by="web"), *READS],
        "unused",
    ),
    "a permission with no call": ([allow("ecr:BatchImportUpstreamImage")], READS, "unknown"),
    "tagging on creation": ([allow("ec2:CreateTags")], READS, "unknown"),
    "tagging, with all that it tags": ([allow("ec2:*")], READS, "unused"),
    "a tag with its session": ([allow(["sts:AssumeRole", "sts:TagSession"])], READS, "unused"),
    "a Deny": ([allow(READ), deny("iam:*")], READS, "unknown"),
}


@pytest.mark.parametrize("case", CASES)
def test_the_verdict_on_a_grant(asking, case):
    statements, calls, verdict = CASES[case]
    answer = asking(*role("api", *statements), *calls)(UsageQuestion(subject="role/api"))
    assert [grant["verdict"] for grant in answer["grants"]] == [verdict]
    assert [grant["name"] for grant in answer["unused"]] == ["app"] * (verdict == "unused")


@pytest.mark.parametrize("case", [name for name, case in CASES.items() if case[1] is READS][:-1])
def test_check_passes_the_loss_of_a_grant_only_if_it_is_called_unused(tmp_path, case):
    statements, calls, verdict = CASES[case]
    text = plans.plan(plans.kept("aws_iam_role.api", plans.role()), plans.inline(statements, None))
    assert bool(plans.unverified(plans.check(tmp_path, text, calls))) == (verdict == "unknown")


def test_the_period_bounds_the_calls_and_the_coverage(asking):
    ask = asking(*role("api", allow(READ)), works(-7200), *READS)
    answer = ask(UsageQuestion(subject="api", since="2025-03-04T08:00:00Z"))
    assert (answer["calls"], len(answer["unused"])) == ([], 1)
    assert (answer["coverage"]["read"]["from"], answer["coverage"]["write"]) == (
        *("2025-03-04T08:00:00Z", None),
    )
    assert ask(UsageQuestion(subject="api", since="2025-03-05"))["unused"] == []


@pytest.mark.parametrize("store_url", ["sqlite"], indirect=True)
def test_the_last_accessed_report_speaks_where_the_trail_cannot(stored):
    grants = {"queue": "sqs:SendMessage", "secret": "secretsmanager:GetSecretValue"}
    grants |= {"pass": "iam:PassRole"}
    stored.file([*role("api"), *READS, *(iam.put(-60, k, policy(v)) for k, v in grants.items())])
    key, tried = SubjectKey(ACCOUNT, "role/api"), {"secretsmanager": START}
    stored.append([], usage=report_usage(key, f"{ROLE}/api", tried, START + 600))
    answer = stored.page(UsageQuestion(subject="api"))
    assert [grant["name"] for grant in answer["unused"]] == ["queue"]
    assert answer["services"] == [{"service": "secretsmanager", "last_at": "2025-03-04T09:00:00Z"}]
    assert (answer["calls"], answer["coverage"]["last_accessed_at"]) == ([], "2025-03-04T09:10:00Z")


def test_a_policy_is_used_if_any_holder_uses_it(asking):
    story = [iam.create_policy(LONG_AGO, document=policy(READ)), *role("api"), *role("idle")]
    story += [*role("web", allow(READ)), works(0), works(0, by="web")]
    story += [iam.attach(-60, holder=f"role/{name}") for name in ("api", "idle", "web")]
    answer = asking(*story)(UsageQuestion(subject="policy/shared"))
    assert [
        (one["subject"], one["calls"], one["has_other_grants"]) for one in answer["holders"]
    ] == [
        ("role/api", 1, False),
        ("role/idle", 0, None),
        ("role/web", 1, True),
    ]
    assert answer["unused"] == []


def test_a_policy_whose_document_or_holders_are_unknown_is_not_unused(asking):
    ask = asking(*role("api"), iam.attach(0, READ_ONLY), iam.new_version(0, policy(READ)), *READS)
    for subject in (READ_ONLY, "policy/shared", "role/api"):
        assert ask(UsageQuestion(subject=subject))["unused"] == []


def test_a_resource_and_a_role_that_never_changed_are_known_by_their_calls(asking, monkeypatch):
    monkeypatch.setattr("detector.queries.usage._HOLDERS_ON_A_PAGE", 1)
    ask = asking(reads_object(0), reads_object(60, "web"), record(0, "sts:GetCallerIdentity"))
    users = ask(UsageQuestion(subject=BUCKET))["used_by"]
    assert [user["principal"] for user in users] == [f"{ROLE}/api", f"{ROLE}/web"]
    assert [call["resource"] for call in ask(UsageQuestion(subject="web"))["calls"]] == [BUCKET]
