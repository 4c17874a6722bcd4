"""Caller, subject and the other facts that rules are written in."""

import json

import pytest

from detector.policy.evaluation import may_allow
from tests.correlation.folding import call_of, denied_put
from tests.support.records import ACCOUNT, CROSSPLANE, TERRAFORM, policy, put, record

IAM = f"arn:aws:iam::{ACCOUNT}"
SESSION = f"arn:aws:sts::{ACCOUNT}:assumed-role/ci/1741078800"


@pytest.mark.parametrize(
    ("identity", "caller"),
    [
        (
            {"arn": SESSION, "sessionContext": {"sessionIssuer": {"arn": f"{IAM}:role/team/ci"}}},
            f"{IAM}:role/team/ci",
        ),
        ({"arn": SESSION}, f"{IAM}:role/ci"),
        ({"arn": f"{IAM}:user/ops", "userName": "ops"}, f"{IAM}:user/ops"),
        ({"userName": "ops"}, "ops"),
        ({"invokedBy": "cloudformation.amazonaws.com"}, "cloudformation.amazonaws.com"),
        ({"arn": 7, "sessionContext": []}, None),
        ("text", None),
    ],
)
def test_the_caller(identity, caller):
    assert call_of(put(0) | {"userIdentity": identity}).caller == caller


@pytest.mark.parametrize(
    ("action", "parameters", "subject"),
    [
        ("iam:AttachRolePolicy", {"policyArn": f"{IAM}:policy/p", "roleName": "r"}, "role/r"),
        ("iam:DeletePolicy", {"policyArn": f"{IAM}:policy/team/p"}, "policy/p"),
        ("s3:PutBucketTagging", {"bucketName": "b", "id": "x"}, "bucket/b"),
        ("kms:PutKeyPolicy", {"keyId": "1234", "policyName": "default"}, "key/1234"),
        ("kms:PutKeyPolicy", {"keyId": f"arn:aws:kms:eu-west-1:{ACCOUNT}:key/1234"}, "key/1234"),
        ("x:Put", {"aName": "n", "bId": "i", "cArn": "a", "dIdentifier": "d"}, "d"),
        ("x:Put", {"aName": "n", "bId": "i", "cARN": "a"}, "a"),
        ("x:Put", {"aName": "n", "bId": "i"}, "i"),
        ("x:Put", {"ZoneName": "z", "name": "n"}, "n"),
        ("x:Put", {"aId": {"nested": 1}, "bId": "", "cName": "n"}, "n"),
        ("x:Put", {"valid": "yes"}, "role/deployer"),
        ("x:Put", None, "role/deployer"),
    ],
)
def test_the_subject(action, parameters, subject):
    assert call_of(record(0, action, parameters)).subject == subject


@pytest.mark.parametrize("resource", ["role my.api", "role team/my.api", f"{IAM}:role/team/my.api"])
def test_a_denied_put_names_its_role_in_the_message(resource):
    assert call_of(denied_put(0, resource=resource)).subject == "role/my.api"


@pytest.mark.parametrize(
    ("logged", "action"),
    [
        ("lambda:CreateFunction20150331", "lambda:CreateFunction"),
        ("lambda:AddPermission20150331v2", "lambda:AddPermission"),
        ("cloudfront:UpdateDistribution2020_05_31", "cloudfront:UpdateDistribution"),
        ("monitoring:PutMetricAlarm", "cloudwatch:PutMetricAlarm"),
        ("s3:ListObjectsV2", "s3:ListObjectsV2"),
    ],
)
def test_the_action_is_spelled_as_in_iam(logged, action):
    assert call_of(record(0, logged)).action == action


@pytest.mark.parametrize(
    ("name", "write"),
    [("PutThing", True), ("CheckoutLicense", True), ("BatchGetItem", False), ("ListKeys", False)],
)
def test_without_read_only_the_verb_says_what_is_a_write(name, write):
    assert call_of(record(0, f"x:{name}") | {"readOnly": None}).write is write


@pytest.mark.parametrize(
    ("agent", "tool"), [(CROSSPLANE, "crossplane"), (f"[{TERRAFORM}]", "terraform"), ("curl", None)]
)
def test_the_tool(agent, tool):
    assert call_of(put(0, agent=agent)).tool == tool


def document(*statements):
    return json.dumps({"Statement": [{"Resource": "*"} | each for each in statements]})


ALLOW_ALL = {"Effect": "Allow", "Action": "*"}
DENY_S3 = {"Effect": "Deny", "Action": "s3:*"}


@pytest.mark.parametrize(
    ("text", "allowed"),
    [
        (policy("S3:get*"), True),
        (policy("s3:Get"), False),
        (json.dumps({"Statement": ALLOW_ALL}), True),
        (document({"Effect": "Allow", "NotAction": "iam:*"}), True),
        (document({"Effect": "Allow", "NotAction": "s3:*"}), False),
        (document(ALLOW_ALL, DENY_S3), False),
        (document(ALLOW_ALL, DENY_S3 | {"Resource": "arn:aws:s3:::one/*"}), True),
        ("not JSON", False),
        ('{"Statement": [7, {"Effect": "Allow", "Action": [7]}]}', False),
    ],
)
def test_whether_a_document_allows_an_action(text, allowed):
    assert may_allow(text, "s3:GetObject") is allowed
