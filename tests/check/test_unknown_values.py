"""Policies that a plan calls "known after apply", though only an ARN in them is unknown."""

import json

import pytest

from tests.check.plans import allow, broken, call, change, check, document, kept, plan

QUEUE = "arn:aws:sqs:us-east-1:111122223333:old"
ADDRESS = "aws_iam_role_policy.app"
OLD = document(allow("s3:ListAllMyBuckets", "sns:ListTopics"), allow("sqs:PurgeQueue", on=QUEUE))
CALLS = [
    call("s3:ListBuckets"),
    call("sns:ListTopics"),
    call("sqs:PurgeQueue", {"queueUrl": "https://sqs.amazonaws.com/111122223333/old"}),
]
NEW = document(
    allow("sns:ListTopics"),
    allow("sqs:PurgeQueue", on=["${aws_sqs_queue.old.arn}", "${aws_sqs_queue.new.arn}"]),
)
ENCODED = """jsonencode({
    Version = "2012-10-17" # A comment with a { and a ".
    Statement = [
      { Effect = "Allow", Action = "sns:ListTopics", "Resource": "*" },
      {
        Effect   = "Allow"
        Action   = ["sqs:PurgeQueue"] /* } */
        Resource = [
          aws_sqs_queue.old.arn,
          aws_sqs_queue.new.arn,
          "arn:aws:sqs:*:*:$${aws:username}-${lookup(var.names, "a}", "")}",
          var.on ? "a" : format("%s", [for name in var.names : name][0]),
        ]
      },
    ]
  })"""
CERTAIN = {("role/api", "error"): ["s3:ListAllMyBuckets"]}
IN_DOUBT = {("role/api", "warning"): ["s3:ListAllMyBuckets", "sns:ListTopics", "sqs:PurgeQueue"]}


def checked(folder, source=None, **expression):
    if source:
        (folder / "main.tf").write_text(
            f'resource "aws_iam_role_policy" "app" {{\n  role = "api"\n  policy = {source}\n}}\n'
        )
    named = {"role": "api", "name": "app"}
    expression["references"] = ["aws_sqs_queue.new.arn", "aws_sqs_queue.new"]
    text = plan(
        change(ADDRESS, named | {"policy": OLD}, named, after_unknown={"policy": True}),
        kept("aws_sqs_queue.old", {"arn": QUEUE}),
        configured=[{"address": ADDRESS, "expressions": {"policy": expression}}],
    )
    return check(folder, text, CALLS)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (ENCODED, CERTAIN),
        (ENCODED.replace("\n", "\r\n"), CERTAIN),
        (f"<<-POLICY\n  {NEW}\n  POLICY", CERTAIN),
        (ENCODED.replace('Version = "2012-10-17"', ""), CERTAIN),
        (None, IN_DOUBT),
        (ENCODED.replace("queue.new", "queue.other"), IN_DOUBT),
        (ENCODED.replace('"sns:ListTopics"', "var.actions"), IN_DOUBT),
        (ENCODED.replace("Statement = [", "Statement = [local.more,"), IN_DOUBT),
        (ENCODED.replace("Statement = [", "Statement = [for x in var.y :"), IN_DOUBT),
        (ENCODED.replace("})", "}) == 1 ? local.a : local.b"), IN_DOUBT),
        (ENCODED[:-9], IN_DOUBT),
    ],
    ids=range(11),
)
def test_an_unknown_arn_leaves_the_other_statements_certain(tmp_path, source, expected):
    assert broken(checked(tmp_path, source)) == expected


@pytest.mark.parametrize("template", [NEW, f"${{{ENCODED}}}"], ids=["text", "jsonencode"])
def test_the_plan_of_a_configuration_in_json_holds_its_source(tmp_path, template):
    result = checked(tmp_path, constant_value=template)
    assert broken(result) == CERTAIN
    assert result["changes"][0]["details"][0] == "loses s3:ListAllMyBuckets"
    assert "${?aws_sqs_queue.new.arn}" in result["changes"][0]["details"][1]
    assert "not known until apply" in result["skipped"][0]["detail"]


def test_an_unknown_principal_casts_doubt_only_on_its_own_actions(tmp_path):
    def admits(action, **principal):
        return {"Effect": "Allow", "Action": action, "Principal": principal}

    def assumed(action, **identity):
        request = {"roleArn": "arn:aws:iam::111122223333:role/api"}
        return call(action, request) | {"userIdentity": identity}

    service, provider, by_token = (
        "ec2.amazonaws.com",
        "accounts.google.com",
        "sts:AssumeRoleWithWebIdentity",
    )
    trust = document(
        admits("sts:AssumeRole", Service=service), admits(by_token, Federated=provider)
    )
    calls = [
        assumed("sts:AssumeRole", type="AWSService", invokedBy=service),
        assumed(by_token, type="WebIdentityUser", identityProvider=provider, userName="a"),
    ]
    before = {"name": "api", "assume_role_policy": trust}
    block = {"actions": ["sts:AssumeRole"], "principals": [{"type": "AWS", "identifiers": [None]}]}
    marks = {"statement": [{"principals": [{"identifiers": [True]}]}]}
    source = "data.aws_iam_policy_document.trust"
    expressions = {"assume_role_policy": {"references": [f"{source}.json", source]}}
    text = plan(
        change(
            "aws_iam_role.api", before, {"name": "api"}, after_unknown={"assume_role_policy": True}
        ),
        change(source, None, {"statement": [block]}, ["read"], after_unknown=marks)
        | {"mode": "data"},
        configured=[{"address": "aws_iam_role.api", "expressions": expressions}],
    )
    assert broken(check(tmp_path, text, calls)) == {
        ("role/api", "warning"): ["sts:AssumeRole"],
        ("role/api", "error"): [by_token],
    }


def test_no_arn_is_made_up_for_a_policy_that_has_none_yet(tmp_path):
    unknown = {"after_unknown": {"policy_arn": True}}
    text = plan(change("aws_iam_role_policy_attachment.a", None, {"role": "api"}, **unknown))
    result = check(tmp_path, text)
    assert result["changes"][0]["unknown"] == ["${?aws_iam_role_policy_attachment.a}"]
    assert "arn:" not in json.dumps(result)
