"""A resource policy or a Lambda permission that admits less."""

import json

import pytest

from tests.check.plans import (
    allow,
    broken,
    call,
    change,
    check,
    check_stored,
    deny,
    document,
    either_way,
    inline,
    kept,
    made_by,
    plan,
    role,
    unverified,
)
from tests.support.records import ACCOUNT, put, record

OTHER = "444455556666"
OBJECTS = "arn:aws:s3:::orders/*"
READ = call("s3:GetObject", {"bucketName": "orders", "key": "a"})
BY_SERVICE = made_by(READ, type="AWSService", invokedBy="cloudfront.amazonaws.com")
BY_OTHER = made_by(READ, type="AWSAccount", accountId=OTHER)
SERVICE, API = {"Service": "cloudfront.amazonaws.com"}, {"AWS": role()["arn"]}
SOURCE = {"ArnLike": {"aws:SourceArn": "arn:aws:cloudfront::*"}}
TLS_ONLY = deny("s3:*", Principal="*", Condition={"Bool": {"aws:SecureTransport": "false"}})


def admits(principal, **more):
    return allow("s3:GetObject", **{"on": OBJECTS, "Principal": principal} | more)


def of_other(name):
    return {"AWS": f"arn:aws:iam::{OTHER}:role/{name}"}


def bucket(before, after):
    sides = (side and {"bucket": "orders", "policy": document(*side)} for side in (before, after))
    return change("aws_s3_bucket_policy.b", *sides)


def level(found, subject="bucket/orders"):
    assert {principal for principal, _ in found} <= {subject}
    return next((level for _, level in found), None)


@pytest.mark.parametrize(
    ("event", "before", "after", "expected"),
    [
        (BY_SERVICE, [admits(SERVICE)], None, "error"),
        (BY_SERVICE, [admits(SERVICE, Condition=SOURCE), TLS_ONLY], [TLS_ONLY], "error"),
        (BY_SERVICE, [admits(SERVICE)], [admits(SERVICE, Condition=SOURCE)], "warning"),
        (BY_SERVICE, [admits(SERVICE), admits(API), TLS_ONLY], [admits(SERVICE), TLS_ONLY], None),
        (BY_SERVICE, [admits("*"), TLS_ONLY], [admits(SERVICE), TLS_ONLY], None),
        (BY_OTHER, [admits({"AWS": OTHER})], [admits(SERVICE)], "error"),
        (BY_OTHER, [admits(of_other("a"))], [admits(SERVICE)], "error"),
        (BY_OTHER, [admits({"AWS": OTHER})], [admits(of_other("a"))], "warning"),
        (BY_OTHER, [admits({"AWS": OTHER}), admits(SERVICE)], [admits({"AWS": OTHER})], None),
        (READ, [admits(API)], None, "warning"),
        (READ, None, [deny("s3:*", on=OBJECTS, Principal=API)], "error"),
        (READ, None, [deny("s3:*", on=OBJECTS, Principal=of_other("a"))], None),
    ],
)
def test_the_level_of_an_edit(tmp_path, event, before, after, expected):
    assert level(either_way(tmp_path, plan(bucket(before, after)), [event])) == expected


@pytest.mark.parametrize(("own", "expected"), [("s3:Get*", None), ("sqs:*", "error")])
def test_a_role_of_the_account_may_be_allowed_by_its_own_policies(tmp_path, own, expected):
    created = record(-9, "iam:CreateRole", {"roleName": "api"})
    events = [READ, created, put(-8, role="api", document=document(allow(own)))]
    dropped = bucket([admits(API)], None)
    assert level(broken(check_stored(tmp_path, plan(dropped), events))) == expected

    whole = kept("aws_iam_role.api", role(inline_policy=[], managed_policy_arns=[]))
    in_plan = plan(dropped, whole, inline(None, [allow(own)]))
    assert level(either_way(tmp_path, in_plan, [READ])) == expected


def test_a_new_policy_replaces_the_one_in_the_ledger(tmp_path):
    request = {"bucketName": "orders", "bucketPolicy": document(admits(SERVICE))}
    events = [record(-9, "s3:PutBucketPolicy", request), BY_SERVICE]
    text = plan(bucket(None, [admits(API)]))
    assert level(broken(check_stored(tmp_path, text, events))) == "error"

    properties = {"Bucket": "orders", "PolicyDocument": json.loads(document(admits(API)))}
    template = {"Resources": {"P": {"Type": "AWS::S3::BucketPolicy", "Properties": properties}}}
    assert level(broken(check_stored(tmp_path, json.dumps(template), events))) == "error"


def test_a_new_policy_replaces_the_one_that_its_bucket_shows(tmp_path):
    shown = kept("aws_s3_bucket.b", {"bucket": "orders", "policy": document(admits(SERVICE))})
    text = plan(shown, bucket(None, [admits(API)]))
    assert level(either_way(tmp_path, text, [BY_SERVICE])) == "error"


def test_a_call_across_accounts_is_counted_once(tmp_path):
    listed = {"resources": [{"accountId": ACCOUNT, "ARN": "arn:aws:s3:::orders"}]}
    callers = call("s3:GetObject", READ["requestParameters"], account=OTHER) | listed
    text = plan(bucket([admits({"AWS": OTHER})], None))
    [finding] = check(tmp_path, text, [callers, BY_OTHER | listed])["findings"]
    assert (finding["account"], finding["calls"][0]["count"]) == (ACCOUNT, 1)
    assert level(either_way(tmp_path, text, [callers], "--account", ACCOUNT)) == "error"


KEY = f"arn:aws:kms:us-east-1:{ACCOUNT}:key/1234"


@pytest.mark.parametrize(
    ("left", "expected"), [(API, None), ({"AWS": ACCOUNT}, "warning"), (SERVICE, "error")]
)
def test_a_key_must_admit_its_own_accounts_callers(tmp_path, left, expected):
    sides = (
        {"key_id": "1234", "policy": document(allow("kms:*", Principal=principal))}
        for principal in ({"AWS": [API["AWS"], OTHER]}, left)
    )
    text, event = plan(change("aws_kms_key.k", *sides)), call("kms:Decrypt")
    found = either_way(tmp_path, text, [event | {"resources": [{"ARN": KEY}]}])
    assert level(found, "key/1234") == expected


FUNCTION = f"arn:aws:lambda:us-east-1:{ACCOUNT}:function:search"
GATEWAY = "apigateway.amazonaws.com"


def invoked(name=f"{FUNCTION}:live", by=GATEWAY):
    return made_by(call("lambda:Invoke", {"functionName": name}), invokedBy=by)


def permission(**more):
    return {
        "function_name": "search",
        "qualifier": "live",
        "statement_id": "api",
        "action": "lambda:InvokeFunction",
        "principal": GATEWAY,
        "source_arn": "arn:aws:execute-api:us-east-1:*:a/*",
    } | more


@pytest.mark.parametrize(
    ("after", "event", "expected"),
    [
        (None, invoked(), "error"),
        (None, invoked(FUNCTION), None),
        (None, invoked(by="events.amazonaws.com"), None),
        (permission(qualifier="beta"), invoked(), "error"),
        (permission(statement_id="renamed"), invoked(), None),
        (permission(source_arn=None), invoked(), None),
        (permission(source_arn="arn:aws:execute-api:us-east-1:*:b/*"), invoked(), "warning"),
    ],
)
def test_a_lambda_permission(tmp_path, after, event, expected):
    actions = ["delete", "create"] if after else None
    text = plan(change("aws_lambda_permission.api", permission(), after, actions))
    assert level(either_way(tmp_path, text, [event]), "function/search") == expected


def test_a_lambda_permission_lists_what_it_takes_and_is_unverified_without_data_events(tmp_path):
    text = plan(change("aws_lambda_permission.api", permission(), None))
    result = check(tmp_path, text, [call("lambda:ListFunctions")])
    assert [(one["principal"], one["lost"]) for one in result["changes"]] == [
        ("function/search", ["lambda:InvokeFunction"])
    ]
    assert "lambda:InvokeFunction (no data events" in unverified(result)[0]


@pytest.mark.parametrize(
    ("name", "own", "subject"),
    [("search", {"FunctionName": "search"}, "search"), ("App-Fn-1A2B3C4D5E6F", {}, "App-Fn-*")],
)
def test_a_lambda_permission_that_leaves_a_template(tmp_path, name, own, subject):
    function = {"Fn": {"Type": "AWS::Lambda::Function", "Properties": own}}
    settings = {"FunctionName": {"Fn::GetAtt": "Fn.Arn"}, "Action": "lambda:InvokeFunction"}
    granted = {"Type": "AWS::Lambda::Permission", "Properties": settings | {"Principal": GATEWAY}}
    (base := tmp_path / "base.json").write_text(
        json.dumps({"Resources": function | {"P": granted}})
    )
    text, options = json.dumps({"Resources": function}), ("--base", base, "--stack", "App")
    found = either_way(tmp_path, text, [invoked(name)], *options)
    assert found == {(f"function/{subject}", "error"): ["lambda:InvokeFunction"]}


@pytest.mark.parametrize(
    "alias",
    [
        {"Ref": "Live"},
        {"Fn::Join": [":", [{"Fn::GetAtt": "Fn.Arn"}, "live"]]},
        {"Fn::Sub": "arn:aws:lambda:${AWS::Region}:${AWS::AccountId}:function:${Fn}:live"},
    ],
)
def test_a_permission_that_leaves_its_alias(tmp_path, alias):
    def template(target):
        granted = {"FunctionName": target, "Action": "lambda:InvokeFunction", "Principal": GATEWAY}
        resources = {
            "Fn": ("Function", {"FunctionName": "search"}),
            "Live": ("Alias", {"FunctionName": {"Ref": "Fn"}, "Name": "live"}),
            "P": ("Permission", granted),
        }
        typed = {
            n: {"Type": f"AWS::Lambda::{t}", "Properties": p} for n, (t, p) in resources.items()
        }
        return json.dumps({"Resources": typed})

    (base := tmp_path / "base.json").write_text(template(alias))
    for target, expected in (({"Ref": "Fn"}, "error"), ("search:live", None)):
        found = either_way(tmp_path, template(target), [invoked()], "--base", base)
        assert level(found, "function/search") == expected


def queue_policy(region, service):
    statement = allow("sqs:SendMessage", Principal={"Service": f"{service}.amazonaws.com"})
    url = f"https://sqs.{region}.amazonaws.com/{ACCOUNT}/jobs"
    return {"queue_url": url, "policy": document(statement)}


def sent_by_sns(region):
    event = call("sqs:SendMessage", {"queueUrl": queue_policy(region, "sns")["queue_url"]})
    return made_by(event, type="AWSService", invokedBy="sns.amazonaws.com") | {"awsRegion": region}


@pytest.mark.parametrize(("used_in", "expected"), [("us-east-1", "error"), ("eu-west-1", None)])
def test_queues_of_one_name_in_two_regions_are_two(tmp_path, used_in, expected):
    edited = (queue_policy("us-east-1", service) for service in ("sns", "s3"))
    text = plan(
        change("aws_sqs_queue_policy.us", *edited),
        kept("aws_sqs_queue_policy.eu", queue_policy("eu-west-1", "sns")),
    )
    assert level(either_way(tmp_path, text, [sent_by_sns(used_in)]), "queue/jobs") == expected


@pytest.mark.parametrize(("used_in", "expected"), [("us-east-1", "error"), ("eu-west-1", None)])
def test_a_manifest_is_compared_with_the_ledger_of_its_region(tmp_path, used_in, expected):
    events = [sent_by_sns(used_in)]
    for region in ("us-east-1", "eu-west-1"):
        url, policy = queue_policy(region, "sns").values()
        request = {"queueUrl": url, "attributes": {"Policy": policy}}
        events.append(record(-9, "sqs:SetQueueAttributes", request) | {"awsRegion": region})
    url, policy = queue_policy("us-east-1", "s3").values()
    manifest = {
        "apiVersion": "sqs.aws.upbound.io/v1beta1",
        "kind": "QueuePolicy",
        "metadata": {"name": "jobs"},
        "spec": {"forProvider": {"region": "us-east-1", "queueUrl": url, "policy": policy}},
    }
    result = check_stored(tmp_path, json.dumps(manifest), events)
    assert level(broken(result), "queue/jobs") == expected


def test_a_queue_that_another_provider_creates_takes_nothing_from_its_namesake(tmp_path):
    arn = f"arn:aws:sqs:us-east-1:{ACCOUNT}:jobs"
    old, new = ({"name": "jobs", "policy": queue_policy("", s)["policy"]} for s in ("sns", "s3"))
    providers = {"aws_sqs_queue.us": "aws", "aws_sqs_queue.eu": "aws.eu"}
    text = plan(
        kept("aws_sqs_queue.us", old | {"arn": arn}),
        change("aws_sqs_queue.eu", None, new),
        kept("aws_iam_role.eu", role()),
        configured=[
            {"address": address, "provider_config_key": key, "expressions": {"policy": {}}}
            for address, key in (providers | {"aws_iam_role.eu": "aws.eu"}).items()
        ],
    )
    assert check(tmp_path, text, [sent_by_sns("us-east-1")])["findings"] == []


@pytest.mark.parametrize(
    ("region", "service", "warns"),
    [("us-east-1", "s3", True), ("us-east-1", "sns", False), ("eu-west-1", "s3", False)],
)
def test_a_second_policy_for_one_queue_overwrites_the_first(tmp_path, region, service, warns):
    text = plan(
        kept("aws_sqs_queue_policy.a", queue_policy("us-east-1", "sns")),
        change("aws_sqs_queue_policy.b", None, queue_policy(region, service)),
    )
    causes = [finding["cause"] for finding in check(tmp_path, text)["findings"]]
    assert causes == ["grant-declared-twice"] * warns


def test_a_copy_out_of_a_bucket_counts_as_replayed(tmp_path):
    request = {"bucketName": "other", "key": "a", "x-amz-copy-source": "orders/a"}
    event = made_by(call("s3:CopyObject", request), type="AWSAccount", accountId=OTHER)
    result = check(tmp_path, plan(bucket([admits({"AWS": OTHER})], None)), [event])
    assert (level(broken(result)), result["replay"]["calls"]) == ("error", 1)
