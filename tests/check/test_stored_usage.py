"""Replaying stored usage: from files, a store and a service."""

import json
import random
import urllib.error
import urllib.request

import pytest

from detector.check.replay import gathering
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
    run,
)
from tests.support.records import ACCOUNT, put
from tests.support.store import driven

OTHER = "444455556666"
API = kept("aws_iam_role.api", role())
NOTHING = [allow("iam:GetUser")]
READ = call("s3:GetObject", {"bucketName": "orders", "key": "a/b"}, at=90)
DROPS_READ = plan(API, inline([allow("s3:GetObject")], NOTHING))
ISSUER = "oidc.example.com"
PROVIDER = f"arn:aws:iam::{ACCOUNT}:oidc-provider/{ISSUER}"


def arn(service, name):
    return f"arn:aws:{service}:us-east-1:{ACCOUNT}:{name}"


def levels(found):
    return {level: actions for (_, level), actions in found.items()}


def configured(folder, url):
    (folder / "config.yaml").write_text(json.dumps({"store": url}))
    return "--config", folder / "config.yaml"


def test_a_stored_call_has_no_count_until_events_add_theirs(tmp_path):
    result = check_stored(tmp_path, DROPS_READ, [READ])
    [finding] = result["findings"]
    last_minute = {"action": "s3:GetObject", "count": None, "last_at": "2025-03-04T09:01:00Z"}
    assert (finding["level"], finding["calls"]) == ("error", [last_minute])
    period = {"from": "2025-03-04T09:01:00Z", "to": "2025-03-04T09:01:00Z"}
    seen = ["bucket/orders", "read", "s3"]
    assert result["replay"]["usage"] == [{"account": ACCOUNT, **period, "seen": seen}]

    stored = ("--from", tmp_path / "stored.jsonl")
    [finding] = check(tmp_path, DROPS_READ, [call("s3:GetObject")], *stored)["findings"]
    assert finding["calls"] == [last_minute | {"count": 1}]
    for form in ("text", "markdown", "sarif", "github"):
        said = run(tmp_path / "change.json", *stored, "--format", form).stdout
        assert ("2025-03-04T09:01:00Z" in said, "None" in said) == (True, False)


def test_since_limits_the_stored_usage(tmp_path):
    later = call("s3:PutObject", at=3600)
    result = check_stored(tmp_path, DROPS_READ, [READ, later], "--since", "2025-03-04T09:30:00Z")
    assert (result["findings"], result["replay"]["from"]) == ([], "2025-03-04T10:00:00Z")


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ("orders/*", "orders/b/*", {"warning"}),
        ("orders/*", "orders/a/*", {"warning"}),
        ("orders/a/*", "invoices/*", {"error"}),
        ("*", "ord*", set()),
        ("invoices/*", "invoices/a/*", set()),
    ],
)
def test_a_narrowing_within_a_bucket_only_warns(tmp_path, before, after, expected):
    sides = ([allow("s3:GetObject", on=f"arn:aws:s3:::{on}")] for on in (before, after))
    assert levels(broken(check_stored(tmp_path, plan(inline(*sides)), [READ]))).keys() == expected


def test_events_settle_what_the_stored_usage_leaves_open(tmp_path):
    sides = ([allow("s3:GetObject", on=f"arn:aws:s3:::orders/{on}")] for on in ("*", "b/*"))
    result = check(tmp_path, plan(inline(*sides)), [READ], "--from", tmp_path / "events.jsonl")
    assert levels(broken(result)) == {"error": ["s3:GetObject"]}


def test_a_log_stream_is_known_by_its_group(tmp_path):
    event = call("logs:CreateLogStream", {"logGroupName": "app", "logStreamName": "b"})
    whole, part = ([allow("logs:*", on=arn("logs", f"log-group:app:{on}"))] for on in ("*", "*:a"))
    assert list(levels(either_way(tmp_path, plan(inline(whole, NOTHING)), [event]))) == ["error"]
    narrowed = check_stored(tmp_path, plan(inline(whole, part)), [event])
    assert list(levels(broken(narrowed))) == ["warning"]


def through_a_service(event, service="secretsmanager.amazonaws.com"):
    return made_by(event, **event["userIdentity"], invokedBy=service)


@pytest.mark.parametrize(
    ("event", "after", "expected"),
    [
        (through_a_service(call("kms:Decrypt")), NOTHING, "warning"),
        (through_a_service(call("kms:Decrypt")), [allow("kms:*"), deny("kms:*")], "error"),
        (through_a_service(call("kms:CreateAlias"), "cloudformation.amazonaws.com"), [], "error"),
        (call("kms:Decrypt"), NOTHING, "error"),
    ],
)
def test_a_key_may_admit_what_a_service_does_for_the_caller(tmp_path, event, after, expected):
    found = either_way(tmp_path, plan(inline([allow("kms:*")], after or None)), [event])
    assert list(levels(found)) == [expected]


def test_application_auto_scaling_is_told_from_that_of_ec2(tmp_path):
    of_ec2 = call("autoscaling:PutScalingPolicy")
    event = of_ec2 | {"additionalEventData": {"service": "application-autoscaling"}}
    for service, needs, other in (
        ("application-autoscaling", event, of_ec2),
        ("autoscaling", of_ec2, event),
    ):
        text = plan(inline([allow(f"{service}:*")], NOTHING))
        found = either_way(tmp_path, text, [needs])
        assert levels(found) == {"error": [f"{service}:PutScalingPolicy"]}
        assert either_way(tmp_path, text, [other]) == {}


def trusting(*subs):
    tests = {"StringEquals": {f"{ISSUER}:sub": subs, f"{ISSUER}:aud": "sts.amazonaws.com"}}
    action, principal = "sts:AssumeRoleWithWebIdentity", {"Federated": PROVIDER}
    trust = {"Effect": "Allow", "Action": action, "Principal": principal, "Condition": tests}
    return role(assume_role_policy=document(trust))


def assumed_as(sub):
    event = call("sts:AssumeRoleWithWebIdentity", {"roleArn": role()["arn"]})
    return made_by(event, type="WebIdentityUser", userName=sub, identityProvider=PROVIDER)


@pytest.mark.parametrize(("left", "expected"), [("api", []), ("job", ["error"])])
def test_a_web_identity_is_judged_by_its_sub(tmp_path, left, expected):
    text = plan(change("aws_iam_role.api", trusting("api", "job"), trusting(left)))
    assert list(levels(either_way(tmp_path, text, [assumed_as("api")]))) == expected


def test_a_role_that_the_change_does_not_place_is_found_in_any_account(tmp_path):
    text, elsewhere = plan(inline([allow("s3:GetObject")], NOTHING)), call("sqs:ListQueues")
    events = [call("s3:GetObject", account=OTHER), call("sqs:ListQueues", by="role/other")]
    assert list(levels(either_way(tmp_path, text, events))) == ["error"]
    assert list(levels(either_way(tmp_path, text, [*events, elsewhere]))) == ["warning"]


QUEUES = [arn("sqs", name) for name in ("jobs", "mail")]
CALLS = [
    ("ec2:DescribeVpcs", None),
    ("ecs:ListClusters", None),
    ("ssm:GetParameter", {"name": "db"}),
    ("s3:ListObjects", {"bucketName": "orders"}),
    ("s3:GetObject", {"bucketName": "orders", "key": "a"}),
    ("s3:GetObject", {"bucketName": "logs", "key": "a", "versionId": "1"}),
    ("s3:CopyObject", {"bucketName": "logs", "key": "a", "x-amz-copy-source": "orders/b"}),
    ("dynamodb:Query", {"tableName": "orders"}),
    ("dynamodb:Query", {"tableName": "orders", "indexName": "by-day"}),
    ("secretsmanager:GetSecretValue", {"secretId": "db"}),
    ("lambda:Invoke", {"functionName": "f:live"}),
    ("states:StartExecution", {"stateMachineArn": arn("states", "stateMachine:flow")}),
    *(("sqs:SendMessage", {"queueUrl": f"https://q/{ACCOUNT}/{n}"}) for n in ("jobs", "mail")),
]
RESOURCES = [
    *("*", "*", "*", *QUEUES, "arn:aws:s3:::orders", "arn:aws:s3:::orders/*", "arn:aws:s3:::l*"),
    *(arn("dynamodb", "table/orders"), arn("secretsmanager", "secret:db-*")),
    *(arn("lambda", "function:f:*"), arn("states", "stateMachine:flow")),
]
CONDITIONS = [
    *({}, {}, {}, {"Bool": {"aws:SecureTransport": "true"}}),
    {"StringEquals": {"aws:RequestedRegion": "eu-west-1"}},
]


def random_statements(chance, **more):
    actions = ["*", "s3:Get*", *(f"{action.partition(':')[0]}:*" for action, _ in CALLS)]
    return [
        allow(
            *chance.sample(actions, 4),
            on=chance.sample(RESOURCES, 3),
            effect=chance.choice(["Allow"] * 6 + ["Deny"]),
            Condition=chance.choice(CONDITIONS),
            **{key: chance.choice(values) for key, values in more.items()},
        )
        for _ in range(3)
    ]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_a_store_gives_the_actions_and_levels_that_the_events_give(tmp_path, seed):
    """No policy here tells one object of a bucket from another, which usage could not."""
    chance, names = random.Random(seed), [f"App-{number}" for number in range(8)]
    regions = ["us-east-1", "us-east-1", "eu-west-1"]
    events = [
        call(*chance.choice(CALLS), by=f"role/{name}", at=at, region=chance.choice(regions))
        for name in names
        for at in range(25)
    ]
    events += [made_by(one, invokedBy="sns.amazonaws.com") for one in chance.sample(events, 30)]
    events += [made_by(one, accountId=OTHER) for one in chance.sample(events, 30)]
    events = [event | {"eventID": str(number)} for number, event in enumerate(events)]
    principals = ["*", {"AWS": OTHER}, {"Service": "sns.amazonaws.com"}, {"AWS": ACCOUNT}]

    def edit(address, holder, **more):
        sides = (holder | {"policy": document(*random_statements(chance, **more))} for _ in "ab")
        return change(address, *sides)

    text = plan(
        API,
        *(edit(f"aws_iam_role_policy.{name}", {"role": name, "name": "app"}) for name in names),
        edit("aws_s3_bucket_policy.b", {"bucket": "orders"}, Principal=principals),
        edit("aws_sqs_queue_policy.q", {"queue_url": "https://q/1/jobs"}, Principal=principals),
    )
    with driven(url := f"sqlite:///{tmp_path}/store.db") as driver:
        driver.file(events)
    replayed = check(tmp_path, text, events)
    stored = check(tmp_path, text, None, *configured(tmp_path, url))
    assert {level for _, level in broken(replayed)} == {"error", "warning"}
    assert broken(stored) == broken(replayed)
    assert [one["detail"] for one in stored["findings"] if not one["calls"]] == [
        one["detail"] for one in replayed["findings"] if not one["calls"]
    ]


def test_more_calls_than_one_answer_holds_come_in_parts(tmp_path, monkeypatch):
    scp = {"id": "p-1", "name": "none", "content": document(deny("sqs:*"))}
    attachment = {"policy_id": "p-1", "target_id": "r-1"}
    text = plan(
        kept("aws_organizations_policy.p", scp),
        change("aws_organizations_policy_attachment.a", None, attachment),
    )
    callers = [(account, f"role/{name}") for account in (ACCOUNT, OTHER) for name in "aBc"]
    events = [call("sqs:ListQueues", by=by, account=account) for account, by in callers]
    monkeypatch.setattr(gathering, "CPU_SECONDS", 0)
    result = check_stored(tmp_path, text, events)
    assert sorted(
        (f["account"], f["principal"]) for f in result["findings"] if f["calls"]
    ) == sorted(callers)
    assert result["replay"]["calls"] == len(callers)


def test_each_kind_of_store_finds_a_holder_by_its_listing_and_keeps_its_case(tmp_path, store_url):
    assumed = call("sts:AssumeRole", {"roleArn": role("Api")["arn"]}, by="role/ci")
    with driven(store_url) as driver:
        driver.file(
            [
                call("s3:GetObject", by="role/Api"),
                call("sqs:ListQueues", account=OTHER, by="role/ci"),
            ]
        )
        driver.file([assumed])
    own = {"ArnEquals": {"aws:PrincipalArn": role("Api")["arn"]}}
    text = plan(inline([allow("s3:*")], [allow("s3:*"), deny("s3:*", Condition=own)]))
    found = broken(check(tmp_path, text, None, *configured(tmp_path, store_url)))
    assert found == {("role/api", "error"): ["s3:GetObject"]}


@pytest.mark.slow
def test_a_service_is_asked_once_with_its_read_token(tmp_path, service, monkeypatch):
    running = service(token="reads", write_token="writes").start()
    names, uses = ["api", "App-FnRole-1A2B3C4D5E6F"], document(allow("s3:GetObject"))
    running.feed([put(0, role=name, document=uses) for name in names])
    running.feed([call("s3:GetObject", by=f"role/{name}", at=60) for name in names])
    own = [{"PolicyName": "app", "PolicyDocument": json.loads(document(*NOTHING))}]
    roles = {"FnRole": {"Policies": own}, "New": {"RoleName": "new", "Policies": own}}
    resources = {name: {"Type": "AWS::IAM::Role", "Properties": p} for name, p in roles.items()}
    (template := tmp_path / "App.template.json").write_text(json.dumps({"Resources": resources}))
    creates = change("aws_iam_role.new", None, {"name": "new"})
    text = plan(creates, inline([allow("s3:GetObject")], NOTHING))

    requests, opened = [], urllib.request.urlopen
    monkeypatch.setattr(
        urllib.request, "urlopen", lambda one, **kw: requests.append(one) or opened(one, **kw)
    )
    monkeypatch.setenv("DETECTOR_TOKEN", "reads")
    result = check(tmp_path, text, None, template, "--url", running.url)
    assert broken(result) == {(f"role/{name}", "error"): ["s3:GetObject"] for name in names}
    assert [request.full_url for request in requests] == [f"{running.url}/api/v1/check"]

    too_many = json.dumps({"items": [["grants", None, "role/a"]] * 1001})
    for token, body, status, says in (
        ("wrong", "{}", 401, "token"),
        ("reads", "{", 400, "the request"),
        ("reads", '{"items": [1]}', 400, "items[0]"),
        ("reads", too_many, 400, "1000"),
        ("reads", " " * 2**21, 413, ""),
    ):
        headers = {"Authorization": f"Bearer {token}"}
        with pytest.raises(urllib.error.HTTPError) as refusal:
            opened(urllib.request.Request(requests[0].full_url, body.encode(), headers))
        with refusal.value as answer:
            assert (answer.code, says in answer.read().decode()) == (status, True)
