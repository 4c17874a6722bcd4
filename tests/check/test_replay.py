"""Which recorded calls a change breaks, and when that is only a doubt."""

import gzip
import json
import random
from collections import Counter

import pytest

from tests.check.plans import (
    allow,
    broken,
    call,
    change,
    check,
    deny,
    document,
    inline,
    kept,
    plan,
    policy_arn,
    role,
    run,
)
from tests.support.command import detector
from tests.support.records import ACCOUNT, lines
from tests.support.shared import SHARED, needs_shared

OTHER = "444455556666"
NOTHING = [allow("iam:GetUser")]
READ = call("s3:GetObject", {"bucketName": "orders", "key": "a/b"})
DROPS_READ = inline([allow("s3:GetObject")], NOTHING)
ORDERS, INVOICES = "arn:aws:s3:::orders/*", "arn:aws:s3:::invoices/*"
IN_VPC = {"StringEquals": {"aws:SourceVpc": "vpc-1"}}


def in_region(name):
    return {"StringEquals": {"aws:RequestedRegion": name}}


def regional(service, name):
    return f"arn:aws:{service}:us-east-1:{ACCOUNT}:{name}"


def level(folder, changes, event=READ, *args):
    found = broken(check(folder, plan(*changes), [event], *args))
    assert len(found) <= 1
    return next((each for _, each in found), None)


def get(**more):
    return allow("s3:GetObject", **more)


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ([get()], NOTHING, "error"),
        ([get()], None, "error"),
        ([allow("s3:*")], [allow("s3:Put*")], "error"),
        ([allow("s3:*")], [allow("S3:get*")], None),
        ([allow("*")], [{"Effect": "Allow", "NotAction": "s3:*", "Resource": "*"}], "error"),
        ([get()], [get(on=INVOICES)], "error"),
        ([get()], [get(on=ORDERS)], None),
        ([get(on=[ORDERS, INVOICES])], [get(on=ORDERS)], None),
        ([get(on=INVOICES)], NOTHING, None),
        ([allow("s3:PutObject")], NOTHING, None),
        ([get()], [get(), deny("s3:*", on=ORDERS)], "error"),
        ([get()], [get(), deny("s3:*", on=INVOICES)], None),
        (None, [deny("s3:*")], "error"),
        ([get()], [get(), deny("s3:*", Condition=IN_VPC)], "warning"),
        ([get()], [get(Condition=IN_VPC)], "warning"),
        ([get(Condition=IN_VPC)], NOTHING, "warning"),
        ([get(Condition=IN_VPC)], [get()], None),
        ([allow("s3:Get*", "s3:Put*", Condition=IN_VPC)], [get(Condition=IN_VPC)], None),
        ([get()], [get(Condition=in_region("us-east-1"))], None),
        ([get()], [get(Condition=in_region("eu-west-1"))], "error"),
        ([get()], [get(on="arn:aws:s3:::orders/${aws:PrincipalTag/team}/*")], "warning"),
    ],
)
def test_the_level_of_an_edit(tmp_path, before, after, expected):
    assert level(tmp_path, [inline(before, after)]) == expected


@pytest.mark.parametrize(
    ("event", "permission"),
    [
        (call("s3:ListBuckets"), "s3:ListAllMyBuckets"),
        (call("s3:HeadObject"), "s3:GetObject"),
        (call("s3:GetObject", {"versionId": "3"}), "s3:GetObjectVersion"),
        (call("s3:GetBucketCors"), "s3:GetBucketCORS"),
        (call("s3:DeleteBucketLifecycle"), "s3:PutLifecycleConfiguration"),
        (call("lambda:Invoke"), "lambda:InvokeFunction"),
        (call("lambda:GetFunction20150331v2"), "lambda:GetFunction"),
        (call("monitoring:DescribeAlarms"), "cloudwatch:DescribeAlarms"),
        (call("sqs:SendMessageBatch"), "sqs:SendMessage"),
        (call("apigateway:GetRestApis"), "apigateway:GET"),
    ],
)
def test_a_call_is_named_by_the_permission_that_it_needs(tmp_path, event, permission):
    result = check(tmp_path, plan(inline([allow(permission)], NOTHING)), [event])
    assert broken(result) == {("role/api", "error"): [permission]}
    assert level(tmp_path, [inline([allow("*")], [allow(permission)])], event) is None


@pytest.mark.parametrize(
    ("event", "expected"),
    [
        (call("sts:GetCallerIdentity"), None),
        (call("signin:ConsoleLogin"), None),
        (call("ec2:DescribeInstances") | {"eventType": "AwsServiceEvent"}, None),
        (call("ec2:DescribeInstances", error=("Client.UnauthorizedOperation", "")), None),
        (call("ec2:DescribeInstances", by="role/other"), None),
        (call("ec2:DescribeInstances", by="user/api"), None),
        (call("ec2:DescribeInstances", account=OTHER), None),
        (call("ec2:DescribeInstances", by="role/API"), "error"),
        (call("dynamodb:TransactWriteItems"), "warning"),
    ],
)
def test_which_events_count(tmp_path, event, expected):
    changes = [kept("aws_iam_role.api", role()), inline([allow("*")], NOTHING)]
    assert level(tmp_path, changes, event) == expected


def copy(source, name="CopyObject"):
    return call(f"s3:{name}", {"bucketName": "invoices", "key": "a", "x-amz-copy-source": source})


@pytest.mark.parametrize(
    ("event", "expected"),
    [
        (copy("orders/a b"), {"error": ["s3:GetObject"]}),
        (copy("/orders%2Fa%20b", "UploadPartCopy"), {"error": ["s3:GetObject"]}),
        (copy("orders/a?versionId=3"), {"error": ["s3:GetObjectVersion"]}),
        (copy("invoices/b"), {}),
        (copy(regional("s3", "accesspoint/orders/object/a")), {"warning": ["s3:GetObject"]}),
        (copy(None), {"warning": ["s3:GetObject"]}),
    ],
)
def test_a_copy_also_needs_to_read_its_source(tmp_path, event, expected):
    text = plan(inline([allow("s3:*", on=[ORDERS, INVOICES])], [allow("s3:*", on=INVOICES)]))
    with_no_arn = event | {"userIdentity": event["userIdentity"] | {"arn": None}}
    for each in (event, with_no_arn):  # The second cannot be skimmed.
        result = check(tmp_path, text, [each])
        assert {level: actions for (_, level), actions in broken(result).items()} == expected
        assert result["replay"]["calls"] == 1


SECRET = regional("secretsmanager", "secret:db-Ab3dEf")
KEY = regional("kms", "key/1234")


@pytest.mark.parametrize(
    ("event", "resource"),
    [
        (call("s3:ListBucket", {"bucketName": "orders"}), "arn:aws:s3:::orders"),
        (call("dynamodb:Query", {"tableName": "orders"}), regional("dynamodb", "table/orders")),
        (call("secretsmanager:GetSecretValue", {"secretId": "db"}), SECRET),
        (call("secretsmanager:GetSecretValue", {"secretId": SECRET}), SECRET),
        (call("kms:Decrypt") | {"resources": [{"ARN": KEY}]}, KEY),
        (
            call("lambda:InvokeFunction", {"functionName": "f", "qualifier": "live"}),
            regional("lambda", "function:f:live"),
        ),
        (call("sns:Publish", {"topicArn": regional("sns", "news")}), regional("sns", "news")),
        (
            call("sqs:SendMessage", {"queueUrl": f"https://sqs.example.com/{ACCOUNT}/jobs"}),
            regional("sqs", "jobs"),
        ),
    ],
)
def test_the_resource_is_read_from_the_record(tmp_path, event, resource):
    action = f"{event['eventSource'].partition('.')[0]}:{event['eventName']}"
    own, other = allow(action, on=resource), allow(action, on=f"{resource}-2")
    assert level(tmp_path, [inline([own, other], [other])], event) == "error"
    assert level(tmp_path, [inline([own, other], [own])], event) is None


def test_a_secret_is_not_taken_for_one_with_a_longer_name(tmp_path):
    others = allow("secretsmanager:*", on=regional("secretsmanager", "secret:db-prod-*"))
    event = call("secretsmanager:GetSecretValue", {"secretId": "db"})
    assert level(tmp_path, [inline([others], NOTHING)], event) is None


def test_a_resource_that_the_record_does_not_name_is_a_doubt(tmp_path):
    one = allow("ecs:DescribeServices", on=regional("ecs", "service/main/api"))
    event = call("ecs:DescribeServices", {"cluster": regional("ecs", "cluster/main")})
    assert level(tmp_path, [inline([allow("ecs:*")], [one])], event) == "warning"
    assert level(tmp_path, [inline([one], [one, *NOTHING])], event) is None


FUNCTION, TOPIC = regional("lambda", "function:f"), regional("sns", "news")
GROUP = regional("logs", "log-group:app")


@pytest.mark.parametrize(
    ("event", "listed", "needed"),
    [
        (call("lambda:GetFunction", {"functionName": "f:1"}), FUNCTION, f"{FUNCTION}:1"),
        (call("kms:ReEncrypt"), f"{KEY}-destination", KEY),
        (call("sns:Unsubscribe", {"subscriptionArn": f"{TOPIC}:1234"}), None, TOPIC),
        (call("logs:FilterLogEvents", {"logGroupIdentifier": GROUP}), None, f"{GROUP}:*"),
    ],
)
def test_an_arn_that_is_not_the_authorized_one_gives_no_error(tmp_path, event, listed, needed):
    edit = inline([allow("*")], [allow("*", on=needed)])
    assert level(tmp_path, [edit], event | {"resources": [{"ARN": listed}]}) == "warning"


def test_a_call_through_an_access_point_is_not_judged_by_its_bucket(tmp_path):
    point = regional("s3", "accesspoint/orders")
    edit = inline([get()], [get(on=f"{point}/object/*")])
    assert level(tmp_path, [edit], READ | {"resources": [{"ARN": point}]}) == "warning"
    assert level(tmp_path, [edit]) == "error"


def test_a_federated_session_has_the_access_of_its_user(tmp_path):
    issuer = {"sessionIssuer": {"arn": f"arn:aws:iam::{ACCOUNT}:user/ann"}}
    identity = {"arn": f"arn:aws:sts::{ACCOUNT}:federated-user/guest", "sessionContext": issuer}
    events = [call("s3:GetObject", at=at) | {"userIdentity": identity} for at in range(200)]
    [finding] = check(tmp_path, plan(inline([get()], None, "user/ann")), events)["findings"]
    assert finding["calls"][0]["count"] == 200


def attachment(arn):
    return {"role": "api", "policy_arn": arn}


READ_ONLY = policy_arn("ReadOnlyAccess", "aws")
ATTACHED = "aws_iam_role_policy_attachment.a"


def test_an_unknown_document_is_a_doubt(tmp_path):
    assert level(tmp_path, [DROPS_READ, kept(ATTACHED, attachment(READ_ONLY))]) == "warning"
    assert level(tmp_path, [DROPS_READ, change(ATTACHED, None, attachment(READ_ONLY))]) == "warning"
    detached = change(ATTACHED, attachment(READ_ONLY), None)
    assert level(tmp_path, [detached]) == "warning"
    assert level(tmp_path, [detached, inline([get()], [get()])]) is None
    administrator = attachment(policy_arn("AdministratorAccess", "aws"))
    assert level(tmp_path, [change(ATTACHED, administrator, None)]) == "error"


def test_a_data_source_gives_the_document_of_an_aws_policy(tmp_path):
    values = {"arn": READ_ONLY, "policy": document(get())}
    data = {"address": "data.aws_iam_policy.r", "type": "aws_iam_policy", "mode": "data"}
    state = {"values": {"root_module": {"resources": [data | {"values": values}]}}}
    text = plan(change(ATTACHED, attachment(READ_ONLY), None), prior_state=state)
    assert broken(check(tmp_path, text, [READ])) == {("role/api", "error"): ["s3:GetObject"]}


def test_another_grant_of_the_role_covers_the_call(tmp_path):
    by_hand = [{"name": "by-hand", "policy": document(allow("s3:Get*"))}]
    own = kept("aws_iam_role.api", role(inline_policy=by_hand, managed_policy_arns=[]))
    assert level(tmp_path, [DROPS_READ, own]) is None


@pytest.mark.parametrize(
    ("principal", "expected"),
    [("role/api", "warning"), ("root", "error"), ("role/other", "error")],
)
def test_a_bucket_policy_in_the_plan_may_cover_the_call(tmp_path, principal, expected):
    admits = get(on=ORDERS, Principal={"AWS": f"arn:aws:iam::{ACCOUNT}:{principal}"})
    added = change("aws_s3_bucket_policy.b", None, {"bucket": "orders", "policy": document(admits)})
    assert level(tmp_path, [DROPS_READ, added]) == expected


@pytest.mark.parametrize(
    ("limit", "expected"),
    [(document(*NOTHING), "error"), (document(get()), None), (None, "warning")],
)
def test_a_new_boundary(tmp_path, limit, expected):
    bounded = change("aws_iam_role.api", role(), role(permissions_boundary=policy_arn("limit")))
    known = [kept("aws_iam_policy.limit", {"name": "limit", "policy": limit})] if limit else []
    assert level(tmp_path, [bounded, *known, inline([get()], [get()])]) == expected


@pytest.mark.parametrize(
    ("now", "expected"), [("role/ci", None), ("role/other", "error"), ("root", "warning")]
)
def test_a_trust_policy_is_replayed_for_those_who_assumed_the_role(tmp_path, now, expected):
    def trusting(principal):
        admitted = {"AWS": f"arn:aws:iam::{ACCOUNT}:{principal}"}
        trust = {"Effect": "Allow", "Action": "sts:AssumeRole", "Principal": admitted}
        return role(assume_role_policy=document(trust))

    event = call("sts:AssumeRole", {"roleArn": role()["arn"]}, by="role/ci")
    edit = change("aws_iam_role.api", trusting("role/ci"), trusting(now))
    assert level(tmp_path, [edit], event) == expected


def test_a_name_in_several_accounts_is_a_doubt_until_one_is_given(tmp_path):
    events = [READ, call("ec2:DescribeInstances", account=OTHER)]
    assert list(broken(check(tmp_path, plan(DROPS_READ), events))) == [("role/api", "warning")]
    for account, levels in ((ACCOUNT, [("role/api", "error")]), (OTHER, [])):
        result = check(tmp_path, plan(DROPS_READ), events, "--account", account)
        assert list(broken(result)) == levels


@pytest.mark.parametrize(
    ("event", "note"),
    [
        (call("s3:GetObject", account=OTHER), f"the events are not of its account, {ACCOUNT}"),
        (call("s3:GetObject", by="role/other"), "no call of it is among the events"),
        (call("s3:GetSomethingNew"), "which permissions these need: s3:GetSomethingNew"),
    ],
)
def test_what_the_replay_could_not_tell_is_said(tmp_path, event, note):
    result = check(tmp_path, plan(kept("aws_iam_role.api", role()), DROPS_READ), [event])
    assert broken(result) == {}
    [skipped] = result["skipped"]
    assert note in skipped["detail"]


def test_what_is_outside_the_replay_is_said(tmp_path):
    rcp = {"type": "RESOURCE_CONTROL_POLICY", "content": document(deny("s3:*", Principal="*"))}
    text = plan(change("aws_organizations_policy.a", None, rcp))
    assert [each["detail"] for each in check(tmp_path, text, [READ])["skipped"]] == [
        "not replayed: aws_organizations_policy.a"
    ]
    assert check(tmp_path, text)["skipped"] == []
    [skipped] = check(tmp_path, document(get()), [READ])["skipped"]
    assert skipped["detail"].startswith("not replayed")


def test_counts_do_not_depend_on_order_copies_or_the_form_of_the_input(tmp_path):
    events = [call("s3:GetObject", READ["requestParameters"], at=at) for at in range(3000)]
    events += [call("ec2:DescribeInstances", at=at) for at in range(500)]
    events += [call("s3:DeleteObject", {"versionId": "1"} if n % 4 else {}) for n in range(400)]
    text = plan(inline([get(on=ORDERS), allow("ec2:*", "s3:DeleteObjectVersion")], NOTHING))
    expected = [
        {"action": "ec2:DescribeInstances", "count": 500, "last_at": "2025-03-04T09:08:19Z"},
        {"action": "s3:DeleteObjectVersion", "count": 300, "last_at": "2025-03-04T09:00:00Z"},
        {"action": "s3:GetObject", "count": 3000, "last_at": "2025-03-04T09:49:59Z"},
    ]
    shuffled = random.Random(1).sample(events * 2, len(events) * 2)
    enveloped = [{"detail-type": "x", "account": ACCOUNT, "detail": each} for each in events]
    for each in (events, shuffled, enveloped, [{"Records": events}]):
        assert check(tmp_path, text, each)["findings"][0]["calls"] == expected
    late = check(tmp_path, text, events, "--since", "2025-03-04T09:40:00Z")
    assert [each["count"] for each in late["findings"][0]["calls"]] == [600]
    assert late["replay"]["from"] == "2025-03-04T09:40:00Z"


@pytest.mark.parametrize("seed", range(4))
def test_objects_judged_together_get_the_verdicts_that_they_get_alone(tmp_path, seed):
    chance = random.Random(seed)
    keys = ["a", "a/", "a/1", "a/1.csv", "ab", "a*", "a?", "ann/1", "b/1.csv", "b/é", "z"]
    names = ["a", "a/*", "a?", "a${*}", "*.csv", "${aws:username}/*", "${aws:userid}", "b/*"]
    on = [f"arn:aws:s3:::{bucket}/{name}" for bucket in ("orders", "*") for name in names]
    after = [get(on=chance.sample(on, 4)), deny("s3:*", on=chance.choice(on))]
    admits = document(get(on=chance.sample(on, 2), Principal="*"))
    text = plan(
        inline([get()], after, "user/ann"),
        kept("aws_s3_bucket_policy.b", {"bucket": "orders", "policy": admits}),
    )
    requests = [{"bucketName": each, "key": key} for each in ("orders", "logs") for key in keys]
    events = [
        call("s3:GetObject", chance.choice(requests), by="user/ann", at=n) for n in range(600)
    ]
    # Without an id, a record is parsed and judged by itself.
    alone = [{key: each[key] for key in each if key != "eventID"} for each in events]
    found = check(tmp_path, text, events)["findings"]
    assert any(each["calls"] for each in found)
    assert found == check(tmp_path, text, alone)["findings"]


def test_the_consoles_csv_names_no_role_so_it_gives_only_doubts(tmp_path):
    (tmp_path / "history.csv").write_text(
        "User name,Event time,Event source,Event name,Error code,Recipient Account Id\n"
        f"ann,2025-03-04T09:00:00Z,ec2.amazonaws.com,DescribeVpcs,,{ACCOUNT}\n"
    )
    text = plan(inline([allow("ec2:*")], NOTHING, "user/ann"))
    result = check(tmp_path, text, None, "--against", tmp_path / "history.csv")
    assert broken(result) == {("user/ann", "warning"): ["ec2:DescribeVpcs"]}
    assert "did not name the caller's role" in result["skipped"][0]["detail"]


def test_events_that_cannot_be_read_do_not_pass(tmp_path):
    (tmp_path / "plan.json").write_text(plan(DROPS_READ))
    damaged = lines([READ]) + '{"eventName": \n'
    result = detector("check", "plan.json", "--against", "-", stdin=damaged, cwd=tmp_path, expect=2)
    assert "error breaks-recent-calls" in result.stdout
    assert "not all of --against could be read" in result.stderr
    assert run(tmp_path / "plan.json", "--against", tmp_path / "none").exit_code == 2


@needs_shared
@pytest.mark.parametrize("user", ["benjamin", "bert-jan"])
def test_narrowing_a_real_users_policy_names_exactly_what_it_used(tmp_path, user):
    trail = SHARED / "corpus/s3-trail/invictus"
    files = (json.loads(gzip.decompress(each.read_bytes())) for each in trail.rglob("*.gz"))
    used = Counter(
        f"{each['eventSource'].partition('.')[0]}:{each['eventName']}"
        for file in files
        for each in file["Records"]
        if each["userIdentity"].get("arn", "").endswith(f":user/{user}") and "errorCode" not in each
    )
    services = ("iam:", "ec2:", "ssm:", "health:", "secretsmanager:", "kms:")
    dropped = {
        name: used[name] for name in used if name.startswith(services) and ":List" not in name
    }
    before = [allow(*(f"{each}*" for each in (*services, "s3:")))]
    after = [allow(*(f"{each}List*" for each in services), "s3:*")]

    result = check(tmp_path, plan(inline(before, after, f"user/{user}")), None, "--against", trail)
    found = Counter()
    for finding in result["findings"]:
        found += {calls["action"]: calls["count"] for calls in finding["calls"]}
    assert found == dropped
    # Only the keys that services used for it may go on admitting it.
    doubted = broken(result).get((f"user/{user}", "warning"), [])
    assert all(action.startswith("kms:") for action in doubted)
