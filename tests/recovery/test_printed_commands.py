"""The printed command, run in real shells: with the AWS CLI on moto, and with a recording `aws`."""

import json
import os
import sys
import uuid

import pytest

from tests.diagnosis.documents import bucket, identity, trust
from tests.support.command import detector, scan
from tests.support.records import MALFORMED, delete, lines, put, record, refused
from tests.support.shell import MOTO_ACCOUNT, run
from tests.support.tools import ZSH

AWKWARD = identity(Resource='arn:aws:s3:::it\'s "$(touch ran)" `touch ran` $HOME !! \\ é\x1b\x7f/*')


@pytest.fixture
def name():
    return f"t{uuid.uuid4().hex}"


def printed_command(records):
    report = detector("scan", "-", stdin=lines(records)).stdout
    [command] = [line for line in report.splitlines() if "get-caller-identity" in line]
    assert command.isprintable()
    return command


def inline_loss(document, name="app", **options):
    return [
        put(-600, name, document=document, **options),
        delete(0, name, **options),
        refused(1, name, **options),
    ]


def test_it_restores_the_same_document_and_only_in_its_own_account(aws, paste, name):
    iam, names = aws("iam"), {"RoleName": name, "PolicyName": "-app"}
    iam.create_role(RoleName=name, AssumeRolePolicyDocument=trust())
    document = AWKWARD.replace("\\u001b\x7f", "")
    iam.put_role_policy(**names, PolicyDocument=document)
    iam.delete_role_policy(**names)
    with pytest.raises(iam.exceptions.MalformedPolicyDocumentException):
        iam.put_role_policy(**names, PolicyDocument=identity(Effect="allow"))

    status, said = paste(printed_command(inline_loss(document, "-app", role=name)))
    assert (status, iam.list_role_policies(RoleName=name)["PolicyNames"]) == (1, [])
    assert "not for account 111122223333" in said

    records = inline_loss(document, "-app", role=name, account=MOTO_ACCOUNT)
    assert paste(printed_command(records)) == (0, "")
    assert iam.get_role_policy(**names)["PolicyDocument"] == json.loads(document)


def test_it_restores_the_other_kinds(aws, paste, name):
    iam, s3 = aws("iam"), aws("s3")
    iam.create_group(GroupName=name)
    iam.create_user(UserName=name)
    s3.create_bucket(Bucket=name)
    arn, good = f"arn:aws:iam::{MOTO_ACCOUNT}:policy/apps/{name}", identity()
    other = iam.create_policy(PolicyName=f"{name}-other", PolicyDocument=good)["Policy"]["Arn"]
    group, user = {"groupName": name, "policyName": "app"}, {"userName": name, "policyArn": other}
    policy = {"policyName": name, "path": "/apps/", "policyDocument": good}
    stories = [
        ("iam:PutGroupPolicy", group | {"policyDocument": good}, "iam:DeleteGroupPolicy", group),
        ("iam:CreatePolicy", policy, "iam:DeletePolicy", {"policyArn": arn}),
        ("iam:AttachUserPolicy", user, "iam:DetachUserPolicy", user),
        (
            "s3:PutBucketPolicy",
            {"bucketName": name, "bucketPolicy": json.loads(bucket())},
            "s3:DeleteBucketPolicy",
            {"bucketName": name},
        ),
    ]
    records = [
        record(hour * 3600 + at, action, request, error=error, account=MOTO_ACCOUNT)
        for hour, (apply, applied, remove, removed) in enumerate(stories)
        for at, action, request, error in (
            (0, apply, applied, None),
            (600, remove, removed, None),
            (601, apply, applied, MALFORMED),
        )
    ]
    incidents = scan("-", stdin=lines(records))["incidents"]
    for incident in sorted(incidents, key=lambda each: each["started_at"]):
        assert paste(incident["recovery"][0]["command"]) == (0, "")

    restored = iam.get_group_policy(GroupName=name, PolicyName="app")
    assert restored["PolicyDocument"] == json.loads(good)
    attached = iam.list_attached_user_policies(UserName=name)["AttachedPolicies"]
    assert [each["PolicyArn"] for each in attached] == [other]
    assert iam.get_policy(PolicyArn=arn)["Policy"]["Path"] == "/apps/"
    assert json.loads(s3.get_bucket_policy(Bucket=name)["Policy"]) == json.loads(bucket())


@pytest.fixture
def recorded(tmp_path):
    """Runs a command with an `aws` that finds nothing in account 111122223333. Gives its write."""
    script = tmp_path / "aws"
    script.write_text(
        f"#!{sys.executable}\nimport json, sys\n"
        "if sys.argv[1] == 'sts': print(111122223333)\n"
        "elif sys.argv[2].startswith('get-'): sys.exit('An error occurred (NoSuchEntity)')\n"
        "else: json.dump(sys.argv, sys.stderr)"
    )
    script.chmod(0o755)
    path = f"{tmp_path}{os.pathsep}{os.environ['PATH']}"

    def arguments(shell, command, **env):
        status, said = run(shell, command, tmp_path, PATH=path, **env)
        return None if status else json.loads(said)[3:]

    return arguments


@pytest.mark.parametrize("shell", ["sh", "bash", "zsh"])
def test_any_name_and_document_reach_the_cli_as_they_are(shell, recorded):
    shell = ZSH.require() if shell == "zsh" else shell
    names = ["app", "-x", "=ls", "file://secret", "a';touch ran;'", "$(touch ran)\n\u202e"]
    records = [
        each for n, name in enumerate(names) for each in inline_loss(AWKWARD, name, role=f"r{n}")
    ]
    incidents = scan("-", stdin=lines(records))["incidents"]
    commands = {each["recovery"][0]["item"]: each["recovery"][0]["command"] for each in incidents}
    assert all(command.isprintable() for command in commands.values())

    *options, document = recorded(shell, commands["app"])
    assert options == ["--role-name", "r0", "--policy-name", "app", "--policy-document"]
    assert json.loads(document) == json.loads(AWKWARD)
    for name in names[1:]:
        option, request = recorded(shell, commands[name])
        assert option == "--cli-input-json"
        assert (json.loads(request)["PolicyName"], json.loads(request)["PolicyDocument"]) == (
            name,
            AWKWARD,
        )


def test_with_no_account_it_waits_to_be_told_one(recorded):
    records = [
        {
            key: value
            for key, value in each.items()
            if key not in ("recipientAccountId", "userIdentity")
        }
        for each in inline_loss(identity())
    ]
    command = printed_command(records)
    assert recorded("sh", command) is None
    assert recorded("sh", command, INCIDENT_ACCOUNT="444455556666") is None
    assert recorded("sh", command, INCIDENT_ACCOUNT="111122223333")
