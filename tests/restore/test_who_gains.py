"""A way back gives nothing to someone new: whom a role now trusts, a new role, a new holder."""

import json

import pytest

from tests.access import test_access_entries as eks
from tests.restore.emulated import happen, in_shell, save_scan
from tests.restore.test_safety import (
    ADMIN,
    EARLY,
    GUARD,
    OTHER,
    default_version,
    narrowed,
    planned,
    printed,
    refusal,
    undo,
)
from tests.support import iam
from tests.support.command import detector, scan
from tests.support.records import ACCOUNT, GOOD, MALFORMED, lines, policy, record
from tests.support.tools import AWS_CLI

pytestmark = pytest.mark.slow

SHOP, VENDOR = "arn:aws:iam::200000000002:root", "arn:aws:iam::300000000003:root"
NARROW, WIDE = iam.trusting(SHOP), iam.trusting(SHOP, VENDOR)


def role(document=GOOD, trust=NARROW):
    return [iam.create(EARLY, trust=trust), iam.put(EARLY + 1, document=document)]


def vendor_dropped(sign=True):
    """The role stops trusting the vendor. The sign is a refused repair, or else a denial."""
    arn = f"arn:aws:iam::{ACCOUNT}:role/api"
    outsider = {"userIdentity": {"type": "AWSAccount", "accountId": "300000000003"}}
    denial = iam.denied(30, "sts:AssumeRole", "role/app", arn) | outsider
    denial["errorMessage"] = denial["errorMessage"].replace(ACCOUNT, "300000000003", 1)
    return [iam.set_trust(0, NARROW), iam.set_trust(1, WIDE, error=MALFORMED) if sign else denial]


@pytest.mark.parametrize("is_in_trail", [True, False])
@pytest.mark.parametrize("is_recreated", [True, False])
def test_a_role_that_has_come_to_trust_someone_else_gets_nothing(
    is_recreated, is_in_trail, cloud, tmp_path
):
    trail = happen(cloud, *role(), iam.delete(0), refusal())
    anew = [iam.destroy(30), iam.create(31, trust=WIDE)]
    later = happen(cloud, *(anew if is_recreated else [iam.set_trust(600, WIDE, by="other")]))
    report = save_scan(trail + later * is_in_trail, tmp_path)
    detector("restore", "--from", report, "--yes", "--allow-risky", env=cloud.env, expect=None)
    assert (cloud.inline("api"), bool(printed(report))) == ({}, not is_in_trail)


def test_a_deleted_principal_in_a_trust_policy_is_nobody_new(cloud, tmp_path):
    report = save_scan(happen(cloud, *role(), iam.delete(0), refusal()), tmp_path)
    happen(cloud, iam.set_trust(600, iam.trusting(SHOP, "AROAEXAMPLE1234567890")))
    assert undo("restore", cloud, report)[0] == 0


@pytest.mark.parametrize("is_replaced", [True, False])
def test_whom_the_run_itself_came_to_trust_is_a_risk_unless_the_grant_was_to_stay(
    is_replaced, cloud, tmp_path
):
    change = [iam.set_trust(0, WIDE), iam.delete(0), refusal() if is_replaced else iam.denied(30)]
    [step] = planned(cloud, save_scan(happen(cloud, *role(), *change), tmp_path))
    risks = ["gives access to someone whom the role has trusted only since"]
    assert (step["status"], step["risks"]) == ("planned", [] if is_replaced else risks)


@pytest.mark.parametrize(
    ("story", "risks"),
    [
        ([*role(trust=WIDE), *vendor_dropped(sign=False)], []),
        ([*role(ADMIN, WIDE), *vendor_dropped()], []),
        (
            [*role(ADMIN, WIDE), *vendor_dropped(sign=False)],
            ["admits someone to a role with every action or IAM's writes"],
        ),
        (
            [*role(trust=WIDE), *vendor_dropped(), iam.put(600, "more", OTHER, by="other")],
            ["admits someone to a role that has gained access since"],
        ),
    ],
)
def test_an_earlier_trust_policy_is_weighed_by_what_the_role_can_do(story, risks, cloud, tmp_path):
    report = save_scan(happen(cloud, *story), tmp_path)
    [step] = planned(cloud, report)
    assert (step["risks"], bool(printed(report))) == (risks, not risks)


def secret_lost():
    def put(at, **options):
        statement = json.loads(policy("secretsmanager:GetSecretValue"))["Statement"][0]
        document = {"Statement": [statement | {"Principal": {"AWS": eks.ROLE}}]}
        request = {"secretId": "db", "resourcePolicy": json.dumps(document)}
        return record(at, "secretsmanager:PutResourcePolicy", request, **options)

    removal = record(0, "secretsmanager:DeleteResourcePolicy", {"secretId": "db"})
    return [put(-9000), removal, put(1, error=MALFORMED)]


@pytest.mark.parametrize("at", [-600, 600])
@pytest.mark.parametrize("trust", [NARROW, WIDE], ids=["successor", "another role"])
@pytest.mark.parametrize(
    "loss",
    [secret_lost(), [eks.create(-9000), eks.associate(-8999), *eks.replaced()]],
    ids=["secret", "access entry"],
)
def test_a_document_that_names_a_recreated_role_comes_back_only_for_a_successor(loss, trust, at):
    name = "role/orders-api"
    anew = [iam.destroy(at, name, by="other"), iam.create(at + 1, name, trust, by="other")]
    story = [iam.create(EARLY, name, NARROW), *loss, *anew]
    incidents = scan("-", stdin=lines(story))["incidents"]
    [plan] = [incident["restore"] for incident in incidents if incident["subject"] != name]
    assert {call["call"] is None for call in plan["calls"]} == {trust == WIDE}
    assert ("trusts someone that the deleted role did not" in str(plan["calls"])) == (trust == WIDE)


@pytest.mark.parametrize("way", ["restore", "printed commands"])
def test_a_repositorys_policy_comes_back_without_whom_a_later_edit_took_out(way, cloud, tmp_path):
    def admit(at, *accounts, **options):
        pull = {"Effect": "Allow", "Action": "ecr:BatchGetImage"}
        statements = [pull | {"Principal": {"AWS": account}} for account in accounts]
        document = json.dumps({"Version": "2012-10-17", "Statement": statements})
        return record(at, "ecr:SetRepositoryPolicy", name | {"policyText": document}, **options)

    name, bank = {"repositoryName": "team/api"}, "arn:aws:iam::400000000004:root"
    ecr = cloud.client("ecr")
    ecr.create_repository(**name)
    edit = [admit(0, VENDOR, bank), admit(1, SHOP, error=MALFORMED)]
    story = [admit(-9000, SHOP, VENDOR, bank), *edit, admit(600, bank, by="security")]
    assert undo(way, cloud, save_scan(happen(cloud, *story), tmp_path))[0] == 0
    statements = json.loads(ecr.get_repository_policy(**name)["policyText"])["Statement"]
    assert [statement["Principal"]["AWS"] for statement in statements] == [bank, SHOP]


def pasted(way, cloud, report):
    AWS_CLI.require()
    if way == "script":
        return detector("restore", "--from", report, "--script", env=cloud.env).stdout
    return printed(report)[0]


@pytest.mark.parametrize(("way", "others"), [("script", 0), ("printed", 0), ("printed", 21)])
def test_a_command_changes_nothing_once_a_policy_has_a_new_holder(way, others, cloud, tmp_path):
    holders = [f"role/other-{number}" for number in range(others)]
    story = narrowed(policy("ssm:*"), GOOD)
    story[1:1] = [iam.create(EARLY, holder) for holder in holders]
    story[-2:-2] = [iam.attach(EARLY + 1, holder=holder) for holder in holders]
    command = pasted(way, cloud, save_scan(happen(cloud, *story), tmp_path))

    happen(cloud, iam.create(0, "user/api"), iam.attach(0, holder="user/api"))
    assert "Nothing was changed" in in_shell(cloud, command).stderr
    happen(cloud, iam.detach(0, holder="user/api"))
    assert in_shell(cloud, command).returncode == 0
    assert default_version(cloud) == json.loads(policy("ssm:*"))


def test_a_command_changes_nothing_once_a_group_has_a_new_member_or_one_has_lost_a_deny(
    cloud, tmp_path
):
    group, guard = {"holder": "group/readers"}, ("guard", GUARD, "user/ops")
    setup = [iam.create(EARLY, holder) for holder in ("group/readers", "user/ops", "user/new")]
    setup += [iam.join(EARLY + 1), iam.put(EARLY + 1, *guard)]
    loss = [
        iam.put(-900, document=policy("s3:*"), **group),
        iam.delete(0, **group),
        refusal(**group),
    ]
    command = pasted("printed", cloud, save_scan(happen(cloud, *setup, *loss), tmp_path))

    for change, undoing in (
        (iam.join(60, user="new"), iam.leave(61, user="new")),
        (iam.delete(60, "guard", "user/ops"), iam.put(61, *guard)),
    ):
        happen(cloud, change)
        assert "Nothing was changed" in in_shell(cloud, command).stderr
        happen(cloud, undoing)
    assert in_shell(cloud, command).returncode == 0
