"""One resource is one subject, however a call spells it."""

import pytest

from tests.rules.examples import repeat_rule, save
from tests.support.command import scan
from tests.support.records import ACCOUNT, GOOD, denied, lines, record

HERE = f"us-east-1:{ACCOUNT}"
FUNCTION, TOPIC = f"arn:aws:lambda:{HERE}:function:myfunction", f"arn:aws:sns:{HERE}:news"
QUEUE_URL = f"https://sqs.us-east-1.amazonaws.com/{ACCOUNT}/jobs"
INVALID = ("InvalidParameter", "No.")

# Each call's request, or else the resource that its denial names.
SPELLINGS = {
    "queue/jobs": [
        ("sqs:SetQueueAttributes", {"queueUrl": QUEUE_URL, "attributes": {"Policy": GOOD}}),
        ("sqs:CreateQueue", {"queueName": "jobs"}),
        ("sqs:PurgeQueue", f"arn:aws:sqs:{HERE}:jobs"),
    ],
    "topic/news": [
        ("sns:SetTopicAttributes", {"topicArn": TOPIC, "attributeName": "Policy"}),
        ("sns:CreateTopic", {"name": "news"}),
        ("sns:TagResource", {"resourceArn": TOPIC}),
        ("sns:DeleteTopic", TOPIC),
    ],
    "function/myfunction": [
        ("lambda:AddPermission", {"functionName": "myfunction", "statementId": "s3"}),
        ("lambda:UpdateAlias", {"functionName": "myfunction:live"}),
        ("lambda:PublishVersion", {"functionName": f"{ACCOUNT}:function:myfunction"}),
        ("lambda:UpdateFunctionCode", {"functionName": f"{FUNCTION}:7"}),
        ("lambda:DeleteFunction", f"{FUNCTION}:live"),
    ],
    "instance-profile/web": [
        ("iam:CreateInstanceProfile", {"instanceProfileName": "web"}),
        ("iam:AddRoleToInstanceProfile", "instance profile web"),
    ],
    # A denial on everything, or on another service's resource, names no target.
    "role/deployer": [
        ("sns:SetSMSAttributes", f"arn:aws:sns:{HERE}:*"),
        ("lambda:CreateFunction", f"arn:aws:iam::{ACCOUNT}:role/passed"),
    ],
    "app": [("ssm:PutParameter", {"name": "app"})],
}


def failing(at, action, named):
    if isinstance(named, str):
        return denied(at, action, by="deployer", resource=named)
    return record(at, action, named, error=INVALID)


def test_a_stuck_write_is_on_the_subject_of_its_resource():
    calls = [call for spellings in SPELLINGS.values() for call in spellings]
    trail = [failing(minute * 60, *call) for call in calls for minute in range(10)]
    found = scan("-", stdin=lines(trail))["incidents"]
    assert {tuple(incident["title"].split()[0:3:2]) for incident in found} == {
        (action, subject) for subject, spellings in SPELLINGS.items() for action, _ in spellings
    }


def subjects_by(rule, folder):
    trail = [
        record(at, action, request)
        for at in (0, 1)
        for action, request in (
            ("lambda:PublishVersion", {"functionName": "resize"}),
            ("sns:Subscribe", {"topicArn": TOPIC}),
            ("iam:UpdateRole", {"roleName": "resize"}),
        )
    ]
    found = scan("-", "--rules", save(folder, rule), stdin=lines(trail))["incidents"]
    return [incident["subject"] for incident in found]


@pytest.mark.parametrize("word", ["function", "lambda"])
def test_a_rules_own_type_replaces_that_of_the_target(word, tmp_path):
    rule = repeat_rule("lambda:PublishVersion", subject_type=word)
    assert subjects_by(rule, tmp_path) == [f"{word}/resize"]


@pytest.mark.parametrize(
    ("condition", "subject"),
    [
        ({"target": "function/resize"}, "function/resize"),
        ({"target": "resize"}, "function/resize"),
        ({"subject": "topic/*"}, "topic/news"),
        ({"subject|startswith": "arn:aws:sns:"}, "topic/news"),
    ],
    ids=str,
)
def test_a_condition_holds_for_the_subject_and_for_the_requests_own_spelling(
    condition, subject, tmp_path
):
    assert subjects_by(repeat_rule(condition), tmp_path) == [subject]
