"""The signs that wait: written again and removed, came back bare, and the run failed."""

import pytest

from detector.rules.loading import load_rules
from detector.util.durations import DAY
from tests.access.stories import FAILS, READ, SEND, found, holders_of, pages, role
from tests.support import iam
from tests.support.records import CROSSPLANE, record

UNDONE, BARE = ["iam-access-undone"], ["iam-recreated-without-access"]
DROPPED = ["warning iam-access-dropped role/api open"]
THROTTLED = {"error": ("ThrottlingException", "Rate exceeded")}


def test_a_standing_grant_that_is_written_again_and_removed_pages_two_minutes_on():
    story = [*role(), iam.put(0), iam.delete(1)]
    assert found(*story, now=120) == []
    assert pages(*story, now=121) == UNDONE
    assert pages(*story, now=7 * DAY) == UNDONE
    assert found(*story, iam.put(100)) == []


@pytest.mark.parametrize(
    "change",
    [
        pytest.param([iam.put(0), iam.delete(121)], id="over 2 minutes apart"),
        pytest.param([iam.put(0), iam.delete(1, by="security")], id="by two callers"),
        pytest.param([iam.put(0, agent="aws-cli/2"), iam.delete(1, agent="aws-cli/2")], id="CLI"),
        pytest.param([iam.put(0), iam.delete(0)], id="in one second"),
    ],
)
def test_what_is_not_a_tool_undoing_its_own_work(change):
    assert pages(*role(), *change) == []


def test_a_grant_that_was_not_standing_keeps_its_warning():
    assert found(iam.put(0), iam.delete(5)) == ["warning iam-policy-undone role/api open"]


def test_a_role_that_comes_back_bare_pages_five_minutes_on():
    story = [*role(), iam.delete(0), iam.destroy(1), iam.create(2)]
    assert found(*story, now=301) == []
    assert pages(*story, now=302) == BARE
    assert found(*story, iam.put(200, "other")) == []


def test_a_role_with_some_of_its_access_back_is_not_bare():
    two = [*role(), iam.put(iam.LONG_AGO + 2, "queue", SEND)]
    replaced = [iam.delete(0), iam.delete(0, "queue"), iam.destroy(1), iam.create(2), iam.put(3)]
    assert found(*two, *replaced) == []


@pytest.mark.parametrize("creation", [iam.create(122), iam.create(2, by="other")])
def test_a_role_created_later_or_by_another_is_a_new_one(creation):
    assert found(*role(), iam.delete(0), iam.destroy(1), creation) == []


def test_a_policy_that_is_created_again_and_not_attached():
    replaced = [iam.detach(0), iam.delete_policy(1), iam.create_policy(2)]
    assert pages(*holders_of(READ, "role/api"), *replaced) == BARE
    assert found(*holders_of(READ, "role/api"), *replaced, iam.attach(3)) == []


def test_a_loss_in_a_run_that_failed_warns_two_minutes_on_and_for_a_day():
    story = [*role(), iam.delete(0), iam.unrelated_failure(1)]
    assert found(*story, now=119) == []
    assert found(*story, now=120) == DROPPED
    assert found(*story, now=DAY + 120) == ["warning iam-access-dropped role/api quiet"]


@pytest.mark.parametrize(
    "rest",
    [
        pytest.param([iam.unrelated_failure(121)], id="it failed later"),
        pytest.param([iam.unrelated_failure(1, by="other")], id="another caller failed"),
        pytest.param([record(1, "rds:CreateDBInstance", **THROTTLED)], id="it was throttled"),
        pytest.param(
            [record(1, "ec2:RunInstances", error=("Client.DryRunOperation", ""))], id="dry"
        ),
        pytest.param([record(1, "sqs:DeleteQueue", error=("NonExistentQueue", ""))], id="gone"),
        pytest.param([record(1, "s3:GetBucketCors", error=("AccessDenied", ""))], id="a read"),
        pytest.param(
            [iam.put(1, holder="role/web", **FAILS), iam.put(9, holder="role/web")],
            id="the grant then went through",
        ),
        pytest.param([iam.unrelated_failure(1), iam.put(100, "other")], id="the access is back"),
        pytest.param([iam.unrelated_failure(1), iam.destroy(2)], id="a teardown"),
    ],
)
def test_what_is_no_failed_run(rest):
    assert found(*role(), iam.delete(0), *rest) == []


def test_a_failed_run_needs_a_standing_grant_that_was_seen_and_no_controller():
    failure = iam.unrelated_failure(1)
    assert found(iam.delete(0), failure) == []
    assert found(iam.put(-60, by="other"), iam.delete(0), failure) == []
    assert found(*role(), iam.delete(0, agent=CROSSPLANE), failure) == []


def test_a_critical_sign_supersedes_the_warning_and_none_follows_it():
    story = [*role(), iam.delete(0), iam.unrelated_failure(1), iam.denied(600)]
    assert found(*story) == ["critical iam-removal-caused-denials role/api open"]
    person = iam.denied(20_000, agent="Mozilla/5.0")
    rules = load_rules(overrides={"iam-removal-caused-denials": {"quiet": "1h"}})
    assert found(*story, person, now=20_001, rules=rules) == [
        "critical iam-removal-caused-denials role/api quiet"
    ]


def test_windows_and_severity_can_be_overridden():
    rules = load_rules(overrides={"iam-access-undone": {"wait": "10m", "severity": "info"}})
    story = [*role(), iam.put(0), iam.delete(1)]
    assert found(*story, now=600, rules=rules) == []
    assert found(*story, now=601, rules=rules) == ["info iam-access-undone role/api open"]


@pytest.mark.parametrize("exclude", [{"subjects": ["api"]}, {"callers": ["deployer"]}], ids=str)
@pytest.mark.parametrize(
    ("excluding", "holds"), [("iam-inline-policy-lost", True), ("iam-attachment-lost", False)]
)
def test_a_new_rule_honours_the_exclusions_for_that_kind_of_grant(excluding, holds, exclude):
    rules = load_rules(overrides={excluding: {"exclude": exclude}})
    assert pages(*role(), iam.put(0), iam.delete(1), rules=rules) == UNDONE * (not holds)
