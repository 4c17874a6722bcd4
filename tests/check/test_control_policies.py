"""An SCP's new Deny, attachment or move."""

import json
from pathlib import Path

import pytest
import yaml

from detector.accounts import Member
from detector.store.accounts import save_members
from tests.check.plans import (
    allow,
    call,
    change,
    check,
    check_stored,
    deny,
    document,
    kept,
    plan,
    run,
    unverified,
)
from tests.support.records import ACCOUNT, lines
from tests.support.store import driven
from tests.support.workload import MANAGEMENT, attach_scp, create_scp

OTHER = "444455556666"
NO_QUEUES, NO_TOPICS = document(deny("sqs:List*")), document(deny("sns:List*"))
EVENTS = [
    call(action, account=account) | {"eventCategory": category}
    for action, category in (("sqs:ListQueues", "Data"), ("ec2:DescribeVpcs", "Management"))
    for account in (ACCOUNT, OTHER)
]


def stopped(result):
    """By account, the level at which its role/api is said to break."""
    return {one["account"]: one["level"] for one in result["findings"] if one["calls"]}


def either_way(folder, text, events=EVENTS, *args):
    result = check(folder, text, events, *args)
    stored = check_stored(folder, text, events, *args)
    assert (stopped(stored), unverified(stored)) == (stopped(result), unverified(result))
    return result


def scp(content=NO_QUEUES, **more):
    return {"id": "p-1", "name": "guard", "content": content, **more}


def attachment(target, before=False, after=True):
    sides = ({"policy_id": "p-1", "target_id": target} if on else None for on in (before, after))
    return change("aws_organizations_policy_attachment.a", *sides)


def account(key, parent, after=None):
    sides = ({"id": key, "parent_id": one} for one in (parent, after or parent))
    return change(f"aws_organizations_account.a{key}", *sides)


def unit(key, parent="r-1"):
    return kept(f"aws_organizations_organizational_unit.{key}", {"id": key, "parent_id": parent})


POLICY = kept("aws_organizations_policy.p", scp())
UNITS = [unit("ou-prod"), unit("ou-eu", "ou-prod"), unit("ou-labs")]
TREE = [*UNITS, account(ACCOUNT, "ou-eu"), account(OTHER, "ou-labs")]


def edit(before, after):
    return change("aws_organizations_policy.p", scp(before), scp(after))


def in_place(target):
    return attachment(target, before=True)


CASES = {
    "attached to an account": ([POLICY, attachment(ACCOUNT)], {ACCOUNT: "error"}),
    "attached to the root": ([POLICY, attachment("r-1")], {ACCOUNT: "error", OTHER: "error"}),
    "attached above its unit": ([POLICY, *TREE, attachment("ou-prod")], {ACCOUNT: "error"}),
    "unchanged": ([POLICY, *TREE, in_place("ou-prod")], {}),
    "detached": ([POLICY, attachment(ACCOUNT, True, False)], {}),
    "a new Deny": ([edit(NO_TOPICS, NO_QUEUES), in_place(OTHER)], {OTHER: "error"}),
    "a Deny of something else": ([edit(document(), NO_TOPICS), in_place("r-1")], {}),
    "a Deny that narrows": ([edit(document(deny("sqs:*")), NO_QUEUES), in_place("ou-x")], {}),
    "not yet attached": ([change("aws_organizations_policy.p", None, scp())], {}),
    "moved under it": (
        [POLICY, *UNITS, account(ACCOUNT, "ou-labs", "ou-eu"), in_place("ou-prod")],
        {ACCOUNT: "error"},
    ),
    "moved within it": (
        [POLICY, *UNITS, account(ACCOUNT, "ou-eu", "ou-prod"), in_place("ou-prod")],
        {},
    ),
    "an unknown condition": (
        [
            edit(document(), document(deny("sqs:*", Condition={"Null": {"aws:SourceVpc": True}}))),
            in_place(ACCOUNT),
        ],
        {ACCOUNT: "warning"},
    ),
    "a narrower Allow": (
        [edit(document(allow("*")), document(allow("s3:*"))), in_place(ACCOUNT)],
        {ACCOUNT: "warning"},
    ),
    "a tag policy": (
        [kept("aws_organizations_policy.p", scp("{}", type="TAG_POLICY")), attachment("r-1")],
        {},
    ),
    "the management account": (
        [
            kept("aws_organizations_policy.p", scp(arn=f"arn:aws:organizations::{OTHER}:policy/x")),
            attachment("r-1"),
        ],
        {ACCOUNT: "error"},
    ),
}


@pytest.mark.parametrize(("changes", "expected"), CASES.values(), ids=CASES)
def test_which_accounts_it_stops(tmp_path, changes, expected):
    result = either_way(tmp_path, plan(*changes))
    assert (stopped(result), unverified(result)) == (expected, [])


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ([POLICY, attachment("ou-prod")], f"whether the SCP guard binds {ACCOUNT} and {OTHER}"),
        ([edit(document(), NO_TOPICS)], "whether the SCP guard binds"),
        ([attachment(ACCOUNT)], "What the policy p-1 denies is not known"),
        ([account(ACCOUNT, "r-1", "ou-x")], f"{ACCOUNT} moves to ou-x, and no SCP there is known"),
        ([POLICY, attachment("777777777777")], "No successful call was seen in 777777777777"),
        (
            [edit(document(), document(deny("s3:DeleteObject"))), in_place(ACCOUNT)],
            "stops s3:DeleteObject (no data events",
        ),
    ],
)
def test_what_is_not_known_is_a_warning(tmp_path, changes, said):
    result = either_way(tmp_path, plan(*changes))
    assert said in unverified(result)[0]
    assert {one["level"] for one in result["findings"]} == {"warning"}


@pytest.mark.parametrize(
    ("name", "exempt", "expected"),
    [
        ("api", "role/Admin", "error"),
        ("Admin", "role/Admin", None),
        ("api", "role/admin/*", "warning"),
        ("api", "role/aws-reserved/sso.amazonaws.com/*", "error"),
        ("AWSReservedSSO_Admin_1", "role/aws-reserved/sso.amazonaws.com/*/*_Admin_*", None),
        ("AWSServiceRoleForConfig", "role/Admin", None),
    ],
)
def test_whom_it_exempts(tmp_path, name, exempt, expected):
    unless = {"ArnNotLike": {"aws:PrincipalARN": f"arn:aws:iam::*:{exempt}"}}
    text = plan(edit(document(), document(deny("sqs:*", Condition=unless))), in_place(ACCOUNT))
    result = either_way(tmp_path, text, [call("sqs:ListQueues", by=f"role/{name}")])
    assert stopped(result).get(ACCOUNT) == expected


def test_the_ledger_knows_what_the_plan_does_not(tmp_path):
    trail = [create_scp(-9, "sqs:L*", policy_id="p-1"), attach_scp(-8, "ou-prod", "p-1"), *EVENTS]
    moved = check_stored(tmp_path, plan(account(OTHER, "r-1", "ou-prod")), trail)
    assert (stopped(moved), unverified(moved)) == ({OTHER: "error"}, [])

    trail.append(call("sqs:ListQueues", account=MANAGEMENT))
    assert stopped(check_stored(tmp_path, plan(attachment("r-1")), trail))[MANAGEMENT] == "warning"


def test_the_stored_organisation_and_the_config_say_who_is_under_a_target(tmp_path):
    events = [*EVENTS, call("sqs:ListQueues", account=MANAGEMENT)]
    members = [
        Member(ACCOUNT, "shop", ("Root", "prod", "eu"), {}, True, ("r-1", "ou-prod", "ou-eu")),
        Member(OTHER, "sandbox", ("Root", "labs"), {}, True, ("r-1", "ou-labs")),
        Member(MANAGEMENT, "main", ("Root",), {}, True, ("r-1",), is_management=True),
    ]
    with driven(url := f"sqlite:///{tmp_path}/store.db") as driver:
        driver.file(events)
        with driver.store.transaction() as connection:
            save_members(connection, members, 1)

    def checked(target, *more, **config):
        (file := tmp_path / "config.yaml").write_text(json.dumps({"store": url} | config))
        return check(tmp_path, plan(POLICY, attachment(target), *more), None, "--config", file)

    result = checked("ou-prod", organization={})
    assert (stopped(result), unverified(result)) == ({ACCOUNT: "error"}, [])
    assert stopped(checked("r-1", organization={})) == {ACCOUNT: "error", OTHER: "error"}

    named = kept("aws_organizations_organizational_unit.u", {"id": "ou-prod", "name": "prod"})
    for label in ("ou-prod", "prod"):
        result = checked("ou-prod", named, accounts={ACCOUNT: {"labels": {"ou": label}}})
        assert stopped(result) == {ACCOUNT: "error", OTHER: "warning", MANAGEMENT: "warning"}


def template(content, targets):
    properties = {"Name": "guard", "Content": json.loads(content), "TargetIds": targets}
    policy = {"Type": "AWS::Organizations::Policy", "Properties": properties}
    return json.dumps({"Resources": {"Guard": policy}})


def manifests(content, targets):
    def manifest(kind, **parameters):
        head = {"apiVersion": "organizations.aws.upbound.io/v1beta1", "kind": kind}
        return head | {"metadata": {"name": "own"}, "spec": {"forProvider": parameters}}

    attached = (
        manifest("PolicyAttachment", policyIdRef={"name": "own"}, targetId=t) for t in targets
    )
    return yaml.dump_all([manifest("Policy", name="guard", content=content), *attached])


@pytest.mark.parametrize("declared", [template, manifests])
def test_templates_and_manifests_are_judged_as_plans_are(tmp_path, declared):
    text = declared(NO_QUEUES, [ACCOUNT])
    assert stopped(either_way(tmp_path, text)) == {ACCOUNT: "error"}

    (base := tmp_path / "base.yaml").write_text(text)
    assert either_way(tmp_path, text, EVENTS, "--base", base)["findings"] == []

    # The ledger knows the policy by its name, and where else it is attached.
    trail = [create_scp(-9, "sns:*", name="guard"), attach_scp(-8, OTHER), *EVENTS]
    assert stopped(check_stored(tmp_path, text, trail)) == {ACCOUNT: "error", OTHER: "error"}


def test_an_attachment_that_leaves_the_manifests_takes_its_allow(tmp_path):
    allowing = document(allow("sqs:*"))
    (base := tmp_path / "base.yaml").write_text(manifests(allowing, [ACCOUNT]))
    result = either_way(tmp_path, manifests(allowing, []), EVENTS, "--base", base)
    assert stopped(result) == {ACCOUNT: "warning"}


def test_with_nothing_to_replay_it_is_said_to_be_skipped(tmp_path):
    [skipped] = check(tmp_path, plan(POLICY, attachment(ACCOUNT)))["skipped"]
    assert "which calls an SCP would stop" in skipped["detail"]


def test_a_region_lock_that_real_terraform_planned(tmp_path):
    text = (Path(__file__).with_name("terraform") / "region_lock/plan.json").read_text()
    planned = {
        one["address"]: one["change"]["after"] for one in json.loads(text)["resource_changes"]
    }
    shop, sandbox = (
        planned[f'aws_organizations_account.member["{n}"]']["id"] for n in ("shop", "sandbox")
    )
    management = planned["aws_organizations_organization.this"]["master_account_id"]
    events = [
        call("sqs:ListQueues", account=shop, region="eu-west-1"),
        call("iam:ListRoles", account=shop),
        call("ssm:GetParameter", account=shop),
        call("acm:ListCertificates", by="role/Edge", account=shop),
        call("ec2:CopySnapshot", by="role/backup", account=shop, region="us-west-2"),
        call("ec2:DescribeVpcs", by="role/BreakGlass", account=shop),
        call("ec2:DescribeVpcs", by="role/AWSServiceRoleForConfig", account=shop),
        *(call("ec2:DescribeVpcs", account=account) for account in (sandbox, management)),
    ]
    (trail := tmp_path / "trail.jsonl").write_text(lines(events))
    (locked := tmp_path / "locked.json").write_text(text)
    (allowed := tmp_path / "allowed.json").write_text(
        text.replace(r"[\"eu-west-1\"]", r"[\"eu-west-1\",\"us-east-1\",\"us-west-2\"]")
    )
    for option in ("--against", "--from"):
        result = run(locked, option, trail, "--format", "json")
        assert result.exit_code == 1
        assert [
            (one["level"], one["account"], one["principal"], [c["action"] for c in one["calls"]])
            for one in json.loads(result.stdout)["findings"]
        ] == [
            ("error", shop, "role/Edge", ["acm:ListCertificates"]),
            ("error", shop, "role/api", ["ssm:GetParameter"]),
            ("error", shop, "role/backup", ["ec2:CopySnapshot"]),
        ]
        assert run(allowed, option, trail, "--fail-on", "warning").exit_code == 0
