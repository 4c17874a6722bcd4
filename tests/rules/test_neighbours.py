"""The rules for what is not a role's policy: each printed command puts it back on moto."""

import io
import json
import zipfile

import pytest

from tests.support import iam
from tests.support.command import scan
from tests.support.iam import LONG_AGO, TRUST
from tests.support.records import lines, policy, record
from tests.support.shell import MOTO_ACCOUNT

FAILS = {"error": iam.LIMIT}


def admitting(action):
    statement = {"Effect": "Allow", "Principal": "*", "Action": action, "Resource": "*"}
    return json.dumps({"Version": "2012-10-17", "Statement": [statement]})


@pytest.fixture
def undo(paste):
    """Scans the records, pastes the one incident's command, and returns its rule."""

    def run(*records):
        text = lines(records).replace(iam.ACCOUNT, MOTO_ACCOUNT)
        [incident] = scan("-", stdin=text)["incidents"]
        [step] = incident["recovery"]
        assert paste(step["command"]) == (0, "")
        return incident["rule"]

    return run


def test_a_group_membership(aws, undo):
    client = aws("iam")
    client.create_user(UserName="member")
    client.create_group(GroupName="members")
    rule = undo(iam.leave(0, "members", "member"), iam.join(1, "new", "member", **FAILS))
    assert rule == "iam-group-membership-lost"
    assert client.get_group(GroupName="members")["Users"][0]["UserName"] == "member"


def test_an_instance_profiles_role(aws, undo):
    client, profile = aws("iam"), {"InstanceProfileName": "servers"}
    client.create_role(RoleName="server", AssumeRolePolicyDocument=TRUST)
    client.create_instance_profile(**profile)
    request = {"instanceProfileName": "servers", "roleName": "server"}
    rule = undo(
        record(0, "iam:RemoveRoleFromInstanceProfile", request),
        record(1, "iam:AddRoleToInstanceProfile", request | {"roleName": "new"}, **FAILS),
    )
    assert rule == "iam-instance-profile-role-lost"
    [role] = client.get_instance_profile(**profile)["InstanceProfile"]["Roles"]
    assert role["RoleName"] == "server"


def test_a_lambda_permission(aws, undo):
    role = aws("iam").create_role(RoleName="function", AssumeRolePolicyDocument=TRUST)["Role"]
    with zipfile.ZipFile(code := io.BytesIO(), "w") as archive:
        archive.writestr("main.py", "")
    client = aws("lambda")
    client.create_function(
        FunctionName="resize",
        Role=role["Arn"],
        Runtime="python3.12",
        Handler="main.handle",
        Code={"ZipFile": code.getvalue()},
    )
    named = {"functionName": "resize", "statementId": "uploads"}
    added = named | {
        "action": "lambda:InvokeFunction",
        "principal": "s3.amazonaws.com",
        "sourceArn": "arn:aws:s3:::uploads",
    }
    rule = undo(
        record(LONG_AGO, "lambda:AddPermission20150331v2", added),
        record(0, "lambda:RemovePermission20150331v2", named),
        record(1, "lambda:AddPermission20150331v2", added | {"sourceArn": "typo"}, **FAILS),
    )
    assert rule == "lambda-permission-lost"
    [statement] = json.loads(client.get_policy(FunctionName="resize")["Policy"])["Statement"]
    assert statement["Condition"] == {"ArnLike": {"AWS:SourceArn": "arn:aws:s3:::uploads"}}


def test_a_queue_policy(aws, undo):
    client, good = aws("sqs"), admitting("sqs:SendMessage")
    url = client.create_queue(QueueName="neighbour")["QueueUrl"]

    def set_policy(at, text, **options):
        request = {"queueUrl": url, "attributes": {"Policy": text}}
        return record(at, "sqs:SetQueueAttributes", request, **options)

    rule = undo(set_policy(LONG_AGO, good), set_policy(0, ""), set_policy(1, "{}", **FAILS))
    assert rule == "sqs-queue-policy-lost"
    found = client.get_queue_attributes(QueueUrl=url, AttributeNames=["Policy"])["Attributes"]
    assert json.loads(found["Policy"]) == json.loads(good)


def test_a_queue_policy_that_was_edited_by_label(aws, undo):
    client = aws("sqs")
    url = client.create_queue(QueueName="labelled")["QueueUrl"]

    def call(at, name, request, **options):
        return record(at, f"sqs:{name}", {"queueUrl": url} | request, **options)

    def add(at, label, account):
        request = {"label": label, "aWSAccountIds": [account], "actions": ["SendMessage"]}
        return call(at, "AddPermission", request)

    undo(
        call(LONG_AGO, "SetQueueAttributes", {"attributes": {"Policy": ""}}),
        add(-900, "kept", "200000000002"),
        add(-800, "dropped", "300000000003"),
        call(-700, "RemovePermission", {"label": "dropped"}),
        call(0, "SetQueueAttributes", {"attributes": {"Policy": ""}}),
        call(1, "SetQueueAttributes", {"attributes": {"Policy": "{}"}}, **FAILS),
    )
    found = client.get_queue_attributes(QueueUrl=url, AttributeNames=["Policy"])["Attributes"]
    [statement] = json.loads(found["Policy"])["Statement"]
    assert statement["Principal"] == {"AWS": ["arn:aws:iam::200000000002:root"]}


def test_a_topic_policy(aws, undo):
    client, good = aws("sns"), admitting("sns:Publish")
    arn = client.create_topic(Name="neighbour")["TopicArn"]
    default = client.get_topic_attributes(TopicArn=arn)["Attributes"]["Policy"]

    def set_policy(at, text, **options):
        request = {"topicArn": arn, "attributeName": "Policy", "attributeValue": text}
        return record(at, "sns:SetTopicAttributes", request, **options)

    rule = undo(set_policy(LONG_AGO, good), set_policy(0, default), set_policy(1, good, **FAILS))
    assert rule == "sns-topic-policy-lost"
    found = client.get_topic_attributes(TopicArn=arn)["Attributes"]
    assert json.loads(found["Policy"]) == json.loads(good)


def test_a_security_groups_rules(aws, undo):
    client = aws("ec2")
    group = client.create_security_group(GroupName="neighbour", Description="web")["GroupId"]
    https = {"ipProtocol": "tcp", "fromPort": 443, "toPort": 443, "groups": {}, "ipv6Ranges": {}}
    https["ipRanges"] = {"items": [{"cidrIp": "10.0.0.0/8"}]}
    request = {"groupId": group, "ipPermissions": {"items": [https]}}
    rule = undo(
        record(0, "ec2:RevokeSecurityGroupIngress", request),
        record(1, "ec2:AuthorizeSecurityGroupIngress", request, **FAILS),
    )
    assert rule == "security-group-rules-lost"
    [found] = client.describe_security_groups(GroupIds=[group])["SecurityGroups"]
    [back] = found["IpPermissions"]
    assert (back["FromPort"], back["IpRanges"]) == (443, [{"CidrIp": "10.0.0.0/8"}])


def test_a_managed_policys_earlier_version(aws, undo):
    client, wide, narrow = aws("iam"), policy("s3:*"), policy("sqs:*")
    arn = client.create_policy(PolicyName="narrowed", PolicyDocument=wide)["Policy"]["Arn"]
    client.create_policy_version(PolicyArn=arn, PolicyDocument=narrow, SetAsDefault=True)
    rule = undo(
        iam.create_policy(LONG_AGO, "narrowed", wide),
        iam.attach(LONG_AGO + 1, "narrowed"),
        iam.new_version(0, narrow, "narrowed"),
        iam.denied(60),
    )
    assert rule == "iam-removal-caused-denials"
    version = client.get_policy_version(PolicyArn=arn, VersionId="v1")["PolicyVersion"]
    assert (version["IsDefaultVersion"], version["Document"]) == (True, json.loads(wide))
