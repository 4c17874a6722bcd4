"""The way back from a denied call whose cause is no loss: an added Deny, a boundary, an SCP."""

import json

import pytest

from tests.correlation.folding import arn, attach, detach
from tests.restore.emulated import happen, outcomes, save_scan
from tests.support.command import detector, detector_json
from tests.support.records import ACCOUNT, denied, policy, put, record

pytestmark = pytest.mark.slow

DAY, CALL, ROLE = 86400, "ssm:GetParameter", "orders-api"
APP, DENY = policy("ssm:*"), policy(CALL, effect="Deny")
OLD_DENY = policy("ssm:DeleteParameter", effect="Deny")
EXPLICIT = "with an explicit deny in an identity-based policy"
TRUST = {
    "Effect": "Allow",
    "Principal": {"Service": "ec2.amazonaws.com"},
    "Action": "sts:AssumeRole",
}


def set_up():
    trust = json.dumps({"Version": "2012-10-17", "Statement": [TRUST]})
    created = record(
        -9 * DAY, "iam:CreateRole", {"roleName": ROLE, "assumeRolePolicyDocument": trust}
    )
    return [created, put(-9 * DAY + 1, document=APP)]


def stopped(because=EXPLICIT):
    return [record(-600, CALL, by=ROLE), denied(60, CALL, because=because)]


def create_policy(name, document):
    return record(-8 * DAY, "iam:CreatePolicy", {"policyName": name, "policyDocument": document})


def new_version(name, document):
    request = {"policyArn": arn(name), "policyDocument": document, "setAsDefault": True}
    return record(0, "iam:CreatePolicyVersion", request)


class Outage:
    """A story that is played onto moto. The trail lacks the `unseen` records."""

    def __init__(self, cloud, folder, before, change, *, unseen=(), calls=None):
        self.cloud = cloud
        happen(cloud, *unseen)
        trail = happen(cloud, *before)
        self.access_before = cloud.access()
        trail += happen(cloud, *change)
        trail += json.loads(json.dumps(calls or stopped()).replace(ACCOUNT, cloud.account))
        self.report = save_scan(trail, folder)
        [self.incident] = json.loads(self.report.read_text())["incidents"]
        self.text = " ".join(step["text"] for step in self.incident["steps"])
        self.commands = [step["command"] for step in self.incident["steps"] if step["command"]]

    def restore(self, *options, expect=0):
        command = ("restore", self.incident["id"], "--from", self.report, "--yes", *options)
        return detector_json(*command, env=self.cloud.env, expect=expect)["steps"]

    @property
    def is_undone(self):
        return self.cloud.access() == self.access_before


DENIES = {
    "iam:DeleteRolePolicy": ([], [put(0, "perimeter", document=DENY)]),
    "iam:DetachRolePolicy": ([create_policy("perimeter", DENY)], [attach(0, "perimeter")]),
    "iam:PutRolePolicy": (
        [put(-DAY, "perimeter", document=OLD_DENY)],
        [put(0, "perimeter", document=policy(CALL, "ssm:DeleteParameter", effect="Deny"))],
    ),
    "iam:CreatePolicyVersion": (
        [create_policy("perimeter", OLD_DENY), attach(-DAY, "perimeter")],
        [new_version("perimeter", DENY)],
    ),
}


@pytest.mark.parametrize("undo", DENIES)
def test_an_added_deny_is_lifted_only_as_a_risky_step(undo, cloud, tmp_path):
    before, change = DENIES[undo]
    outage = Outage(cloud, tmp_path, [*set_up(), *before], change)
    assert (outage.incident["rule"], outage.commands) == ("working-call-denied", [])
    assert "`detector restore` asks about it" in outage.text
    [step] = outage.restore(expect=1)
    assert (step["call"], step["status"], step["risks"]) == (undo, "skipped", ["removes a Deny"])
    assert not outage.is_undone
    [step] = outage.restore("--allow-risky")
    assert (step["status"], step["gives"], outage.is_undone) == ("done", [CALL], True)
    assert [step["status"] for step in outage.restore("--allow-risky")] == ["skipped"]


def test_a_policy_that_the_trail_never_showed_gets_no_command_either(cloud, tmp_path):
    unseen = [*set_up(), create_policy("perimeter", DENY)]
    outage = Outage(cloud, tmp_path, [], [attach(0, "perimeter")], unseen=unseen)
    assert outage.commands == []
    outage.restore("--allow-risky")
    assert outage.is_undone


def test_two_denies_are_lifted_newest_first(cloud, tmp_path):
    change = [put(0, "one", document=DENY), put(30, "two", document=DENY, by="security")]
    outage = Outage(cloud, tmp_path, set_up(), change)
    assert [step["item"] for step in outage.restore("--allow-risky")] == ["two", "one"]
    assert outage.is_undone


def test_a_deny_stays_if_it_now_limits_a_later_grant(cloud, tmp_path):
    change = [put(0, "perimeter", document=policy(CALL, "kms:Decrypt", effect="Deny"))]
    outage = Outage(cloud, tmp_path, set_up(), change)
    happen(cloud, put(90, "keys", document=policy("kms:*")))
    [step] = outage.restore("--allow-risky", expect=1)
    assert "more than just before" in step["reason"]
    assert "perimeter" in cloud.inline(ROLE)


def test_a_deny_that_was_rewritten_since_is_left_alone(cloud, tmp_path):
    outage = Outage(cloud, tmp_path, set_up(), [put(0, "perimeter", document=DENY)])
    happen(cloud, put(90, "perimeter", document=OLD_DENY))
    outage.restore("--allow-risky", expect=1)
    assert cloud.inline(ROLE)["perimeter"] == json.loads(OLD_DENY)


def test_a_policy_older_than_the_trail_is_not_deleted_for_its_new_deny(cloud, tmp_path):
    statements = [*json.loads(APP)["Statement"], *json.loads(DENY)["Statement"]]
    edited = json.dumps({"Version": "2012-10-17", "Statement": statements})
    outage = Outage(cloud, tmp_path, [], [put(0, document=edited)], unseen=set_up())
    [step] = outage.restore("--allow-risky", expect=1)
    assert (step["call"], list(cloud.inline(ROLE))) == (None, ["app"])
    assert "was never seen" in step["reason"]


@pytest.mark.parametrize("actions", [[CALL], [CALL, "ssm:DeleteParameter"]])
def test_a_deny_that_may_be_older_than_the_trail_goes_only_if_it_names_nothing_else(
    actions, cloud, tmp_path
):
    change = [put(0, "perimeter", document=policy(*actions, effect="Deny"))]
    is_lifted = actions == [CALL]
    outage = Outage(cloud, tmp_path, [], change, unseen=set_up())
    [step] = outage.restore("--allow-risky", expect=int(not is_lifted))
    assert ("perimeter" not in cloud.inline(ROLE)) == is_lifted
    assert ("deletes a policy that may be older than the trail" in step["risks"]) == is_lifted


def test_a_deny_on_a_users_group_is_taken_off_the_group(cloud, tmp_path):
    user, group = {"userName": "batch"}, {"groupName": "jobs"}
    before = [
        record(-DAY, "iam:CreateUser", user),
        record(-DAY, "iam:CreateGroup", group),
        record(-DAY + 1, "iam:PutUserPolicy", user | {"policyName": "app", "policyDocument": APP}),
        record(-DAY + 1, "iam:AddUserToGroup", user | group),
    ]
    change = record(0, "iam:PutGroupPolicy", group | {"policyName": "no", "policyDocument": DENY})
    identity = {"type": "IAMUser", "arn": f"arn:aws:iam::{ACCOUNT}:user/batch"}
    calls = [call | {"userIdentity": identity} for call in stopped()]
    outage = Outage(cloud, tmp_path, before, [change], calls=calls)
    assert outcomes(outage.restore("--allow-risky")) == [("iam:DeleteGroupPolicy", "no", "done")]
    assert outage.is_undone


def test_a_deny_in_a_secrets_policy_is_undone_in_the_secrets_region(cloud, tmp_path):
    def secret_policy(at, *effects):
        statement = {"Principal": {"AWS": "*"}, "Action": read, "Resource": "*"}
        document = {
            "Version": "2012-10-17",
            "Statement": [statement | {"Effect": e} for e in effects],
        }
        request = {"secretId": "db", "resourcePolicy": json.dumps(document)}
        return record(at, "secretsmanager:PutResourcePolicy", request)

    read, secrets = "secretsmanager:GetSecretValue", cloud.client("secretsmanager")
    secret = secrets.create_secret(Name="db")["ARN"]
    because = "with an explicit deny in a resource-based policy"
    calls = [record(-600, read, by=ROLE), denied(60, read, resource=secret, because=because)]
    change = [secret_policy(0, "Allow", "Deny")]
    outage = Outage(cloud, tmp_path, [*set_up(), secret_policy(-DAY, "Allow")], change, calls=calls)
    [step] = outage.restore("--allow-risky")
    assert (step["subject"], step["region"], step["risky"]) == ("secret/db", "us-east-1", True)
    assert "Deny" not in secrets.get_resource_policy(SecretId="db")["ResourcePolicy"]


def test_a_tighter_boundary_gives_way_to_the_earlier_one(cloud, tmp_path):
    def bound(at, name):
        request = {"roleName": ROLE, "permissionsBoundary": arn(name)}
        return record(at, "iam:PutRolePermissionsBoundary", request)

    unseen = [*set_up(), create_policy("wide", APP), create_policy("tight", policy("s3:*"))]
    calls = stopped(f"because no permissions boundary allows the {CALL} action")
    before, change = [bound(-DAY, "wide")], [bound(0, "tight")]
    outage = Outage(cloud, tmp_path, before, change, unseen=unseen, calls=calls)
    outage.restore("--allow-risky")
    assert outage.is_undone


def test_containment_is_named_as_such(cloud, tmp_path):
    change = [put(0, "quarantine", document=policy("*", effect="Deny"))]
    [step] = Outage(cloud, tmp_path, set_up(), change).restore(expect=1)
    assert step["risks"] == ["removes a Deny", "lifts what looks like containment"]


def test_a_boundary_that_contains_a_role_gets_no_command(cloud, tmp_path):
    request = {"roleName": ROLE, "permissionsBoundary": "arn:aws:iam::aws:policy/AWSDenyAll"}
    change = [record(0, "iam:PutRolePermissionsBoundary", request, by="guard-duty")]
    calls = stopped("with an explicit deny in a permissions boundary")
    outage = Outage(cloud, tmp_path, set_up(), change, calls=calls)
    [step] = outage.restore(expect=1)
    assert (outage.commands, step["risks"]) == ([], ["lifts what looks like containment"])


def test_it_is_still_restored_after_it_has_ended_in_silence(cloud, tmp_path):
    calls = [*stopped(), record(2 * DAY, "iam:ListRoles")]
    outage = Outage(cloud, tmp_path, set_up(), [put(0, "perimeter", document=DENY)], calls=calls)
    assert outage.incident["resolution"] == "quiet"
    outage.restore("--allow-risky")
    assert outage.is_undone


def test_access_in_use_comes_back_the_normal_way_also_after_silence(cloud, tmp_path):
    used = [record(-hour * 3600, CALL, by=ROLE) for hour in (1, 2, 3)]
    before = [set_up()[0], create_policy("app", APP), attach(-7 * DAY, "app")]
    calls = [*used, record(2 * DAY, "iam:ListRoles")]
    outage = Outage(cloud, tmp_path, before, [detach(0, "app")], calls=calls)
    assert (outage.incident["rule"], outage.incident["resolution"]) == (
        "access-in-use-removed",
        "quiet",
    )
    assert len(outage.commands) == 1
    outage.restore()
    assert outage.is_undone


def test_an_scp_is_left_to_a_person_who_is_told_where_and_needs_no_credentials(tmp_path):
    request = {"policyId": "p-regionlock", "targetId": ACCOUNT}
    attached = record(0, "organizations:AttachPolicy", request, account="999988887777")
    trail = [attached, *stopped("with an explicit deny in a service control policy")]
    report = save_scan(trail, tmp_path)
    for option in ("--yes", "--script"):
        shown = detector("restore", "--from", report, option, "--allow-risky", expect=1).stdout
        assert "in account 999988887777 by deployer" in shown
        assert "Detach that policy, or exempt this call from it, in AWS Organizations" in shown
        assert "aws organizations" not in shown


def test_with_no_suspect_it_says_that_there_is_nothing_to_undo(tmp_path):
    used = [record(-hour * 3600, CALL, by=ROLE) for hour in (1, 2, 3)]
    denials = [denied(minute * 60, CALL) for minute in range(3)]
    report = save_scan([*used, *denials, record(100, "sqs:ListQueues", by="another")], tmp_path)
    assert "no change was seen" in detector("restore", "--from", report, "--yes").stdout
