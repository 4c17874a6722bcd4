"""Manifests and templates, compared with what is in place."""

import json

import pytest
import yaml

from tests.check.plans import (
    allow,
    broken,
    call,
    change,
    document,
    inline,
    plan,
    policy_arn,
    role,
    run,
)
from tests.support.command import detector_json
from tests.support.records import ACCOUNT, lines, put, record

TABLE = f"arn:aws:dynamodb:us-east-1:{ACCOUNT}:table/orders"
QUERY, SCAN = allow("dynamodb:Query", on=TABLE), allow("dynamodb:Scan", on=TABLE)
APP, NARROWED, QUEUES = document(QUERY, SCAN), document(SCAN), document(allow("sqs:ListQueues"))
SHARED_ARN = policy_arn("queues")
EVENTS = [
    call("dynamodb:Query", {"tableName": "orders"}),
    call("sqs:ListQueues"),
    call("sqs:ListQueues", by="user/ann"),
]
ATTACHED = [{"PolicyArn": SHARED_ARN}]
DETAILS = {
    "RoleDetailList": [
        {
            "RoleName": "api",
            "Arn": role()["arn"],
            "RolePolicyList": [{"PolicyName": "app", "PolicyDocument": json.loads(APP)}],
            "AttachedManagedPolicies": ATTACHED,
        }
    ],
    "UserDetailList": [{"UserName": "ann", "GroupList": ["team"]}],
    "GroupDetailList": [{"GroupName": "team", "AttachedManagedPolicies": ATTACHED}],
    "Policies": [
        {
            "Arn": SHARED_ARN,
            "PolicyVersionList": [
                {"VersionId": "v1", "IsDefaultVersion": True, "Document": json.loads(QUEUES)}
            ],
        }
    ],
}
NO_QUERY = {("role/api", "error"): ["dynamodb:Query"]}
NO_QUEUES = {("role/api", "error"): ["sqs:ListQueues"]}
NOBODY_HAS_QUEUES = NO_QUEUES | {("user/ann", "error"): ["sqs:ListQueues"]}


@pytest.fixture
def compare(tmp_path, monkeypatch):
    """Checks each document as a file of its own."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "details.json").write_text(json.dumps(DETAILS))
    (tmp_path / "events.jsonl").write_text(lines(EVENTS))

    def checked(*documents, ledger=("--from", "details.json")):
        names = [f"{number}.yaml" for number in range(len(documents))]
        for name, each in zip(names, documents, strict=True):
            (tmp_path / name).write_text(each if isinstance(each, str) else yaml.dump(each))
        result = run(*names, *ledger, "--against", "events.jsonl", "--format", "json")
        return json.loads(result.stdout)

    return checked


def crossplane(kind, name, external=None, **parameters):
    annotations = {"crossplane.io/external-name": external} if external else {}
    head = {"apiVersion": "iam.aws.upbound.io/v1beta1", "kind": kind}
    metadata = {"name": name, "annotations": annotations}
    return head | {"metadata": metadata, "spec": {"forProvider": parameters}}


def ack(kind, name, **spec):
    head = {"apiVersion": "iam.services.k8s.aws/v1alpha1", "kind": kind}
    return head | {"metadata": {"name": f"the-{name}"}, "spec": {"name": name, **spec}}


def template(**resources):
    typed = {name: (f"AWS::IAM::{name.rstrip('0123456789')}", e) for name, e in resources.items()}
    return {"Resources": {name: {"Type": t, "Properties": e} for name, (t, e) in typed.items()}}


def stack_role(*statements, **more):
    own = {"PolicyName": "app", "PolicyDocument": json.loads(document(*statements))}
    return {"RoleName": "api", "Policies": [own], "ManagedPolicyArns": [SHARED_ARN], **more}


def sub(text):
    return {"Fn::Sub": text}


IN_STACK = sub("arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/orders")
MAY_LOSE_QUERY = {("role/api", "warning"): ["dynamodb:Query"]}
CASES = {
    "crossplane, unchanged": (
        [crossplane("Role", "api", inlinePolicy=[{"name": "app", "policy": APP}])],
        {},
    ),
    "crossplane, no lists": ([crossplane("Role", "api")], {}),
    "crossplane, narrowed": (
        [crossplane("Role", "x", "api", inlinePolicy=[{"name": "app", "policy": NARROWED}])],
        NO_QUERY,
    ),
    "crossplane, a list that omits": (
        [crossplane("Role", "api", inlinePolicy=[{"name": "new", "policy": NARROWED}])],
        NO_QUERY,
    ),
    "crossplane, by reference to another file": (
        [
            crossplane("Role", "x", "api"),
            crossplane("RolePolicy", "app", roleRef={"name": "x"}, policy=NARROWED),
        ],
        NO_QUERY,
    ),
    "crossplane, an external name with its role": (
        [crossplane("RolePolicy", "x", "api:app", roleSelector={"a": "b"}, policy=NARROWED)],
        NO_QUERY,
    ),
    "crossplane, by labels": (
        [
            crossplane("Role", "x") | {"metadata": {"name": "api", "labels": {"a": "b"}}},
            crossplane(
                "RolePolicy", "app", roleSelector={"matchLabels": {"a": "b"}}, policy=NARROWED
            ),
        ],
        NO_QUERY,
    ),
    "crossplane, a policy named by its ARN": (
        [crossplane("Policy", "x", SHARED_ARN, policy=NARROWED)],
        NOBODY_HAS_QUEUES,
    ),
    "crossplane, a placeholder in another statement": (
        [crossplane("RolePolicy", "app", role="api", policy=NARROWED.replace(ACCOUNT, "${id}"))],
        NO_QUERY,
    ),
    "crossplane, moved to a managed policy": (
        [
            crossplane("RolePolicy", "app", role="api", policy=NARROWED),
            crossplane("Policy", "p", "query", policy=document(QUERY)),
            crossplane("RolePolicyAttachment", "a", role="api", policyArnRef={"name": "p"}),
        ],
        {},
    ),
    "crossplane, a selector": (
        [
            crossplane("RolePolicy", "app", role="api", policy=NARROWED),
            crossplane("RolePolicyAttachment", "a", role="api", policyArnSelector={"a": "b"}),
        ],
        MAY_LOSE_QUERY,
    ),
    "crossplane, a placeholder": (
        [crossplane("RolePolicy", "app", role="api", policy=APP.replace(ACCOUNT, "${account}"))],
        MAY_LOSE_QUERY,
    ),
    "crossplane, a shared policy": (
        [crossplane("Policy", "queues", policy=NARROWED)],
        NOBODY_HAS_QUEUES,
    ),
    "ack, unchanged": (
        [ack("Role", "api", policies=[SHARED_ARN], inlinePolicies={"app": APP})],
        {},
    ),
    "ack, by reference": (
        [
            ack("Role", "api", policyRefs=[{"from": {"name": "the-all"}}]),
            ack("Policy", "all", policyDocument=document(allow("*"))),
        ],
        {},
    ),
    "ack, omits": ([ack("Role", "api", inlinePolicies={"app": APP})], NO_QUEUES),
    "template, unchanged": ([template(Role=stack_role(QUERY | {"Resource": IN_STACK}))], {}),
    "template, narrowed": ([template(Role=stack_role(SCAN | {"Resource": IN_STACK}))], NO_QUERY),
    "template, an unknown resource": (
        [template(Role=stack_role(QUERY | {"Resource": {"Fn::GetAtt": "Table.Arn"}}))],
        MAY_LOSE_QUERY,
    ),
    "template, unknown actions": (
        [template(Role=stack_role(QUERY | {"Action": {"Ref": "Actions"}}))],
        MAY_LOSE_QUERY,
    ),
    "template, omits what another stack may own": (
        [template(Role=stack_role(SCAN, ManagedPolicyArns=[]))],
        NO_QUERY | {("role/api", "warning"): ["sqs:ListQueues"]},
    ),
    "template, a separate policy": (
        [template(Policy={"PolicyName": "app", "Roles": ["api"], "PolicyDocument": NARROWED})],
        NO_QUERY,
    ),
    "template, moved to a managed policy": (
        [
            template(
                Role=stack_role(SCAN, ManagedPolicyArns=[SHARED_ARN, {"Ref": "ManagedPolicy"}]),
                ManagedPolicy={"PolicyDocument": json.loads(document(QUERY))},
            )
        ],
        {},
    ),
    "template, a shared policy": (
        [template(ManagedPolicy={"ManagedPolicyName": "queues", "PolicyDocument": NARROWED})],
        NOBODY_HAS_QUEUES,
    ),
}


@pytest.mark.parametrize(("documents", "expected"), CASES.values(), ids=CASES)
def test_what_breaks(compare, documents, expected):
    assert broken(compare(*documents)) == expected


def test_a_shared_policy_is_listed_for_all_who_have_it(compare):
    changes = compare(crossplane("Policy", "queues", policy=document(allow("sns:Publish"))))[
        "changes"
    ]
    assert [(each["principal"], each["gained"], each["lost"]) for each in changes] == [
        (each, ["sns:Publish"], ["sqs:ListQueues"])
        for each in ("group/team", "role/api", "user/ann")
    ]


def test_a_list_that_fights_with_a_separate_policy_is_warned_of(compare):
    own = crossplane("Role", "api", inlinePolicy=[{"name": "app", "policy": APP}])
    [finding] = compare(own, crossplane("RolePolicy", "more", role="api", policy=QUEUES))[
        "findings"
    ]
    assert (finding["cause"], finding["file"]) == ("exclusive-strips-grants", "0.yaml")


@pytest.mark.parametrize(
    ("declared", "ledger", "note"),
    [
        (crossplane("Role", "api"), (), "give --from"),
        (crossplane("Role", "other"), ("--from", "details.json"), "not in the ledger"),
        (template(Role={"Policies": []}), ("--from", "details.json"), "name is not known"),
    ],
)
def test_what_cannot_be_compared_is_said(compare, declared, ledger, note):
    [skipped] = compare(declared, ledger=ledger)["skipped"]
    assert note in skipped["detail"]


def test_the_ledger_completes_a_plan(compare):
    narrowed = change("aws_iam_policy.q", *({"name": "queues", "policy": e} for e in (QUEUES, APP)))
    assert broken(compare(plan(narrowed))) == NOBODY_HAS_QUEUES
    assert "nobody is seen to have it" in compare(plan(narrowed), ledger=())["skipped"][0]["detail"]

    duplicate = plan(inline([allow("sqs:ListQueues")], None, label="duplicate"))
    assert broken(compare(duplicate, ledger=())) == NO_QUEUES
    assert broken(compare(duplicate)) == {}


def test_a_running_service_or_its_store_is_asked(compare, service, tmp_path):
    running = service().start()
    attach = {"roleName": "api", "policyArn": SHARED_ARN}
    running.feed(
        [
            record(0, "iam:CreatePolicy", {"policyName": "queues", "policyDocument": QUEUES}),
            record(1, "iam:AttachRolePolicy", attach),
            put(2, role="api", document=APP),
        ]
    )
    (tmp_path / "policy.yaml").write_text(yaml.dump(crossplane("Policy", "queues", policy=APP)))
    args = ("check", "policy.yaml", "--against", "events.jsonl")
    assert broken(detector_json(*args, "--url", running.url, expect=1)) == NO_QUEUES
    assert broken(detector_json(*args, "--config", running.config_file, expect=1)) == NO_QUEUES
