import pytest
from msgspec.structs import replace

from detector.rules.loading import load_rules
from tests.correlation.folding import RULES, incidents, only, spans
from tests.support.records import ACCOUNT, BAD, delete, denied, loss, policy, put, record, refused

LOST = "iam-inline-policy-lost"


def fired(*records, **options):
    return sorted(each.rule for each in incidents(*records, **options))


def retries(start, **options):
    return [refused(start + minute * 60, **options) for minute in range(12)]


def test_a_loss_of_any_rule_explains_the_retries_on_its_subject():
    url = {"queueUrl": f"https://sqs.us-east-1.amazonaws.com/{ACCOUNT}/jobs"}
    function = {"functionName": "resize", "statementId": "s3"}
    story = [
        record(0, "sqs:SetQueueAttributes", url | {"attributes": {"Policy": ""}}),
        record(0, "lambda:RemovePermission", function),
    ]
    for at in range(1, 720, 60):
        request = url | {"attributes": {"Policy": BAD}}
        story.append(record(at, "sqs:SetQueueAttributes", request, error=("Invalid", "")))
        story.append(record(at, "lambda:AddPermission", function, error=("Invalid", "")))
    assert fired(*story) == ["lambda-permission-lost", "sqs-queue-policy-lost"]
    assert fired(*story[2:]) == ["write-retry-stuck"] * 2


def test_a_rejected_policy_does_not_explain_another_call_that_is_stuck():
    tag = {"roleName": "orders-api"}
    stuck = [record(at, "iam:TagRole", tag, error=("Invalid", "")) for at in range(0, 720, 60)]
    assert fired(*retries(0), *stuck) == ["policy-rejected", "write-retry-stuck"]


@pytest.mark.parametrize(
    ("yields_to", "shown"), [([], True), (["iam-attachment-lost"], True), ([LOST], False)]
)
def test_a_rule_that_lists_what_it_yields_to_yields_to_nothing_else(yields_to, shown):
    rules = load_rules(overrides={"policy-rejected": {"yields_to": yields_to}})
    assert ("policy-rejected" in fired(delete(0), *retries(1), rules=rules)) == shown


def test_a_loss_with_every_symptom_is_one_incident():
    assert fired(put(-5), delete(0), *retries(1), denied(30), now=10**6) == [LOST]


def test_rejections_with_nothing_lost_are_not_also_a_stuck_write():
    assert fired(*retries(0)) == ["policy-rejected"]


def test_the_newest_event_decides():
    assert fired(*retries(-600), delete(0)) == [LOST]
    repaired = [*loss(), put(5, by="on-call")]
    assert fired(*repaired, *retries(10)) == [LOST, "policy-rejected"]
    assert fired(*retries(-3000), *loss()) == [LOST, "policy-rejected"]


def test_nothing_yields_across_subjects():
    assert fired(*loss(), *retries(1, role="billing")) == [LOST, "policy-rejected"]


def test_denials_yield_only_over_the_same_policy():
    queue = [put(-999, "queue", document=policy("sqs:*")), delete(-200, "queue")]
    assert fired(*queue, *loss(), denied(9, "sqs:SendMessage")) == [
        LOST,
        "iam-removal-caused-denials",
    ]


def test_nothing_yields_to_a_rule_that_is_switched_off():
    rules = load_rules(overrides={LOST: {"enabled": False}})
    assert fired(delete(0), *retries(1), rules=rules) == ["policy-rejected"]


def excluding(rule=LOST, **globs):
    return load_rules(overrides={rule: {"exclude": globs}})


@pytest.mark.parametrize(
    ("key", "glob", "excluded"),
    [
        ("accounts", ACCOUNT, True),
        ("accounts", "1111*", True),
        ("accounts", "1111", False),
        ("subjects", "role/Orders-*", True),
        ("subjects", "orders-*", True),
        ("subjects", "user/*", False),
        ("callers", "deployer", True),
        ("callers", "role/deploy*", True),
        ("callers", "arn:aws:iam::*:role/deployer", True),
        ("callers", "deploy", False),
    ],
)
def test_exclusions_are_globs(key, glob, excluded):
    assert fired(*loss(), rules=excluding(**{key: [glob]})) == ([] if excluded else [LOST])


def test_an_excluded_caller_can_still_repair():
    rules = excluding(callers=["on-call"])
    assert spans(*loss(), put(9, by="on-call"), rules=rules) == [(0, "restored", 9)]


def test_an_excluded_callers_calls_do_not_count_in_a_run():
    rules = excluding("policy-write-loop", callers=["ci"])
    writes = [put(at, by=by) for at in range(5) for by in ("ci", "deployer")]
    assert only(*writes, rules=rules).count == 5


@pytest.mark.parametrize(
    ("override", "shown"),
    [({"severity": "info"}, LOST), ({"yields_to": ["policy-rejected"]}, "policy-rejected")],
)
def test_a_tuned_loss_and_its_retries_are_still_one_incident(override, shown):
    assert fired(delete(0), *retries(1), rules=load_rules(overrides={LOST: override})) == [shown]


def test_a_brief_grant_that_a_person_misses_is_one_warning():
    assert fired(put(0), delete(30), denied(60, agent="Mozilla/5"), now=900) == [
        "iam-access-dropped"
    ]


def test_a_copy_of_a_rule_about_retries_hides_its_model():
    rules = RULES | {"zz": replace(RULES["policy-rejected"], id="zz")}
    assert fired(*retries(0), rules=rules) == ["zz"]
