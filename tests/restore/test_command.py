"""`detector restore`, with stories played onto moto."""

import json
import os
import signal
import subprocess

import pytest

from tests.restore.emulated import happen, in_shell, new_account, outcomes, save_scan
from tests.rules.examples import DYNAMODB, ECR
from tests.support import iam
from tests.support.command import DETECTOR, detector, detector_json
from tests.support.records import (
    BAD,
    GOOD,
    MALFORMED,
    policy,
    record,
    seconds_until_now,
    shifted,
)

NEWER = policy("s3:GetObject", "s3:ListBucket", "kms:Decrypt")
OTHER = policy("sqs:SendMessage")
EARLY = iam.LONG_AGO


def lost_inline(role, document=GOOD, **options):
    holder = f"role/{role}"
    return [
        iam.create(EARLY, holder),
        iam.put(EARLY + 1, document=document, holder=holder),
        iam.delete(0, holder=holder, **options),
        iam.put(1, document=BAD, holder=holder, error=MALFORMED, **options),
    ]


def test_one_command_restores_a_rollout_in_four_accounts_and_leaves_a_repair_alone(moto, service):
    clouds, roles = [new_account(moto) for _ in range(4)], [f"app-{n}" for n in range(10)]
    trail = [
        each for cloud in clouds for role in roles for each in happen(cloud, *lost_inline(role))
    ]
    trail += happen(clouds[2], iam.denied(5, holder="role/app-7"))
    names = {clouds[2].account: "payments"}
    env = {"AWS_ENDPOINT_URL": moto, "DETECTOR_TOKEN": "s3cret-token"}
    running = service(env=env, token="s3cret-token", accounts=names, hold=2).start()
    running.feed(shifted(trail, seconds_until_now() - 10))
    running.until(lambda: all(each["alert_id"] for each in running.incidents()))
    [alert] = {each["alert_id"] for each in running.incidents()}
    clouds[1].iam.put_role_policy(RoleName="app-3", PolicyName="app", PolicyDocument=NEWER)

    restore = ["restore", "--alert", alert, "--url", running.url, "--role", "on-call"]
    said = detector(*restore, "--yes", env=env).stdout
    assert said.startswith(f"role/app-7 in account payments ({clouds[2].account}), 1 call denied")
    assert "40 steps: 39 done, 1 skipped." in said
    assert "on role/app-3: Something newer is in its place" in said
    for cloud in clouds:
        for role in roles:
            wanted = NEWER if (cloud, role) == (clouds[1], "app-3") else GOOD
            assert cloud.inline(role) == {"app": json.loads(wanted)}

    one = running.incidents()[0]["id"]
    again = running.command("restore", one, "--role", "on-call", "--yes")
    assert "It is already in place." in again.stdout
    assert f"Its alert has 39 more open: --alert {alert}" in again.stderr


def test_it_asks_first_and_acts_only_in_the_incidents_account(moto, cloud, tmp_path):
    other = new_account(moto)
    trail = happen(other, *lost_inline("api")) + happen(cloud, *lost_inline("api"))
    restore = ["restore", "--from", save_scan(trail, tmp_path)]

    for answer in ("", "n\n"):
        asked = detector(*restore, stdin=answer, env=cloud.env, expect=1)
        assert "Make 1 call in 1 account? [y/N]" in asked.stderr
        assert "Nothing was changed" in asked.stdout
        assert cloud.inline("api") == {}

    steps = detector_json(*restore, stdin="y\n", env=cloud.env, expect=1)["steps"]
    by_account = {each["account"]: each for each in steps}
    assert by_account[cloud.account]["status"] == "done"
    assert by_account[other.account]["status"] == "failed"
    assert f"for account {cloud.account}; --role" in by_account[other.account]["reason"]
    assert (list(cloud.inline("api")), other.inline("api")) == (["app"], {})


def test_a_repair_made_while_it_waits_for_an_answer_is_left_alone(cloud, tmp_path):
    report = save_scan(happen(cloud, *lost_inline("api")), tmp_path)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [DETECTOR, "restore", "--from", report]
    with subprocess.Popen(command, env=os.environ | cloud.env, text=True, **pipes) as process:
        assert process.stderr.read(4) == "Make"
        cloud.iam.put_role_policy(RoleName="api", PolicyName="app", PolicyDocument=NEWER)
        assert "Something newer" in process.communicate("y\n")[0]
    assert cloud.inline("api") == {"app": json.loads(NEWER)}


def test_what_cannot_or_need_not_be_restored_says_why_and_stops_nothing_else(cloud, tmp_path):
    sso, linked = "AWSReservedSSO_Data_Team_0123456789abcdef", "AWSServiceRoleForECS"
    roles = ("rejected", "deleted", "moved", "fine", sso, linked)
    trail = happen(cloud, *(each for role in roles for each in lost_inline(role)))
    trail += happen(cloud, *lost_inline("unseen"))[2:]
    cloud.iam.delete_role(RoleName="deleted")
    cloud.iam.put_role_policy(RoleName="moved", PolicyName="renamed", PolicyDocument=NEWER)
    # IAM once took this document, and no longer does.
    trail[1]["requestParameters"]["policyDocument"] = GOOD.replace("2012-10-17", "2013-01-01")

    restore = ["restore", "--from", save_scan(trail, tmp_path), "--yes"]
    steps = detector_json(*restore, env=cloud.env, expect=1)["steps"]
    found = {each["subject"][5:]: f"{each['status']}: {each['reason']}" for each in steps}
    assert found["fine"].startswith("done")
    assert found["rejected"].startswith("failed: An error occurred (MalformedPolicyDocument)")
    assert found["deleted"] == "skipped: role/deleted does not exist."
    assert found["moved"] == "skipped: Its other policies now give all that this one gave."
    assert "document was never seen" in found["unseen"]
    assert "in the permission set Data_Team in IAM Identity Center" in found[sso]
    assert "service-linked role" in found[linked]
    assert cloud.inline(sso) == cloud.inline(linked) == {}


def test_it_grants_nothing_that_was_not_lost(cloud, tmp_path):
    everything, outside = policy("*"), iam.TRUST.replace("ec2.", "lambda.")
    bounded = iam.create(EARLY, "role/bounded")
    bounded["requestParameters"]["permissionsBoundary"] = iam.arn("limits")

    def torn_down(role, at=0):
        return [iam.delete(at, holder=f"role/{role}"), iam.destroy(at + 1, f"role/{role}")]

    roles = ("orders", "taken", "revoked", "holder", "former")
    trail = happen(
        cloud,
        *(iam.create_policy(EARLY - 1, name) for name in ("limits", "squatted", "shared")),
        bounded,
        *(iam.create(EARLY, f"role/{each}") for each in roles),
        *(
            iam.put(EARLY + 1, holder=f"role/{e}")
            for e in ("bounded", "orders", "taken", "revoked")
        ),
        # A role with a similar name and other users is no successor.
        *torn_down("orders"),
        iam.create(2, "role/orders-vendor", outside),
        iam.create(3, "role/orders-v2", error=iam.LIMIT),
        # A role comes back without its boundary.
        *torn_down("bounded"),
        iam.create(2, "role/bounded"),
        iam.put(3, document=BAD, holder="role/bounded", error=MALFORMED),
        *torn_down("taken"),
        iam.create(2, "role/taken", error=iam.LIMIT),
        # An earlier change took a policy away on purpose.
        iam.put(EARLY + 1, "admin", everything, "role/revoked"),
        iam.delete(-780, "admin", "role/revoked", session="earlier"),
        *torn_down("revoked"),
        iam.create(2, "role/revoked", error=iam.LIMIT),
        *(iam.attach(EARLY + 1, holder=f"role/{each}") for each in ("holder", "former")),
        iam.detach(-780, holder="role/former", by="security"),
        iam.detach(0, holder="role/holder"),
        iam.delete_policy(1),
        iam.create_policy(2, document=BAD, error=MALFORMED),
        iam.create(EARLY, "role/victim"),
        iam.attach(EARLY + 1, "squatted", "role/victim", by="other"),
        iam.detach(0, "squatted", "role/victim", by="other"),
        iam.delete_policy(1, "squatted", by="other"),
        iam.create_policy(2, "squatted", BAD, error=MALFORMED, by="other"),
    )
    # The trail began after this role was created, so it may have had a boundary.
    older = iam.create(EARLY, "role/old"), iam.put(EARLY + 1, document=OTHER, holder="role/old")
    change = iam.bound(0, holder="role/old"), iam.denied(30, "sqs:SendMessage", "role/old")
    trail += happen(cloud, *older, *change)[1:]
    report = save_scan(trail, tmp_path)
    cloud.iam.create_role(RoleName="taken", AssumeRolePolicyDocument=outside)
    cloud.iam.create_policy(PolicyName="squatted", PolicyDocument=everything)

    said = detector("restore", "--from", report, "--yes", env=cloud.env, expect=1).stdout
    assert list(cloud.inline("orders")) == list(cloud.inline("revoked")) == ["app"]
    assert cloud.inline("orders-vendor") == cloud.inline("bounded") == cloud.inline("taken") == {}
    assert [cloud.attached(e) for e in ("holder", "former", "victim")] == [["shared"], [], []]
    assert "PermissionsBoundary" in cloud.iam.get_role(RoleName="old")["Role"]
    for words in (
        "role/bounded lacks the deleted role's boundary, limits",
        "role/taken trusts someone that the deleted role did not",
        "It could give role/victim more than just before the loss",
        "It may have had another boundary",
    ):
        assert words in said


def test_an_interrupt_lets_the_call_in_hand_finish_and_says_what_is_left(cloud, tmp_path):
    trail = happen(cloud, *(each for n in range(12) for each in lost_inline(f"r{n}")))
    command = [DETECTOR, "restore", "--from", save_scan(trail, tmp_path), "--yes"]
    env = os.environ | cloud.env
    with subprocess.Popen(command, env=env, text=True, stdout=subprocess.PIPE) as process:
        said = next(line for line in process.stdout if line.startswith("done"))
        process.send_signal(signal.SIGINT)
        said += process.stdout.read()
    assert "12 steps" in said
    for role in (f"r{n}" for n in range(12)):
        assert bool(cloud.inline(role)) != (f"role/{role}: Interrupted." in said)


def deleted_policy():
    holders = ["role/a", "role/b", "user/c"]
    located = iam.arn("apps/shared")
    created = iam.create_policy(EARLY)
    created["requestParameters"]["path"] = "/apps/"
    setup = [created, *(iam.create(EARLY, each) for each in holders)]
    setup += [iam.attach(EARLY + 1, located, each) for each in holders]
    change = [iam.detach(0, located, each) for each in holders]
    return setup, [
        *change,
        iam.delete_policy(1, located),
        iam.create_policy(2, document=BAD, error=MALFORMED),
    ]


def deleted_role():
    created = iam.create(EARLY)
    created["requestParameters"] |= {
        "path": "/team/",
        "permissionsBoundary": iam.arn("limits"),
        "tags": [{"key": "team", "value": "payments"}],
    }
    member = {"instanceProfileName": "api", "roleName": "api"}
    setup = [
        iam.create_policy(EARLY - 1, "limits", policy("*")),
        iam.create_policy(EARLY - 1, document=OTHER),
        created,
        iam.put(EARLY + 1),
        iam.attach(EARLY + 1),
        record(EARLY, "iam:CreateInstanceProfile", {"instanceProfileName": "api"}),
        record(EARLY + 1, "iam:AddRoleToInstanceProfile", member),
    ]
    return setup, [
        record(0, "iam:RemoveRoleFromInstanceProfile", member),
        iam.detach(1),
        iam.delete(2),
        iam.delete_policy(2),
        iam.destroy(3),
        iam.create(4, "role/api-v2", error=iam.LIMIT),
    ]


def narrowed_policy():
    setup = [iam.create_policy(EARLY), iam.create(EARLY), iam.attach(EARLY + 1)]
    return setup, [iam.new_version(0, OTHER), iam.denied(30)]


def full_of_attachments():
    names = [f"p{n}" for n in range(10)]
    setup = [iam.create(EARLY), *(iam.create_policy(EARLY, e, policy(f"s3:{e}")) for e in names)]
    setup += [iam.attach(EARLY + 1, each) for each in names]
    full = ("LimitExceededException", "Cannot exceed quota for PoliciesPerRole: 10")
    halves = [iam.create_policy(0, "p0-1", OTHER), iam.create_policy(0, "p0-2", policy("s3:p0"))]
    swap = [iam.detach(1, "p0"), iam.attach(2, "p0-1"), iam.attach(3, "p0-2", error=full)]
    return setup, halves + swap


def full_of_text():
    def large(word):
        return policy(*(f"s3:{word}{n:040}" for n in range(130)))

    full = ("LimitExceededException", "Maximum policy size of 10240 bytes exceeded for role api")
    return [iam.create(EARLY), iam.put(EARLY + 1, document=large("Old"))], [
        iam.delete(0),
        iam.put(1, "app-1", large("New")),
        iam.put(2, "app-2", large("Old"), error=full),
    ]


STORIES = (deleted_policy, deleted_role, narrowed_policy, full_of_attachments, full_of_text)


@pytest.mark.parametrize("way", ["restore", "printed commands"])
@pytest.mark.parametrize("story", STORIES)
def test_it_brings_back_the_access_and_not_just_the_object(story, way, cloud, tmp_path):
    setup, change = story()
    trail = happen(cloud, *setup)
    before = cloud.access()
    report = save_scan(trail + happen(cloud, *change), tmp_path)
    assert not before <= cloud.access()

    if way == "restore":
        detector("restore", "--from", report, "--yes", env=cloud.env)
    else:
        incidents = json.loads(report.read_text())["incidents"]
        steps = [step for each in incidents if each["status"] == "open" for step in each["steps"]]
        pasted = in_shell(cloud, "\n".join(filter(None, (each["command"] for each in steps))))
        assert (pasted.returncode, pasted.stderr) == (0, "")
    assert cloud.access() == before
    if story is deleted_role:
        role = cloud.iam.get_role(RoleName="api")["Role"]
        assert (role["Path"], role["Tags"]) == ("/team/", [{"Key": "team", "Value": "payments"}])


def test_a_removal_for_room_has_its_own_question(cloud, tmp_path):
    setup, change = full_of_attachments()
    restore = ["restore", "--from", save_scan(happen(cloud, *setup, *change), tmp_path)]
    asked = detector(*restore, stdin="y\nn\n", env=cloud.env, expect=1)
    assert "REMOVES  iam:DetachRolePolicy p0-1" in asked.stdout
    assert "It needs the removal of p0-1, which is left out." in asked.stdout
    assert "p0-1" in cloud.attached("api")

    detector(*restore, stdin="y\ny\n", env=cloud.env)
    assert cloud.attached("api") == [f"p{n}" for n in range(10)]


def test_only_what_the_change_added_may_go_and_it_comes_back_if_the_call_fails(cloud, tmp_path):
    setup, change = full_of_text()
    trail = happen(cloud, *setup, *change)
    by_another = json.loads(json.dumps(trail))
    by_another[-2]["userIdentity"] = record(0, "a:B", by="someone-else")["userIdentity"]
    restore = ["restore", "--from", save_scan(by_another, tmp_path), "--yes"]
    [step] = detector_json(*restore, env=cloud.env, expect=1)["steps"]
    assert (step["status"], "Choose what to remove among app-1" in step["reason"]) == (
        "skipped",
        True,
    )

    save_scan(trail, tmp_path)
    added = {"RoleName": "api", "PolicyName": "app-1"}
    document = trail[-2]["requestParameters"]["policyDocument"]
    cloud.iam.put_role_policy(**added, PolicyDocument=document.replace("New", "Own"))
    assert outcomes(detector_json(*restore, env=cloud.env, expect=1)["steps"]) == [
        ("iam:PutRolePolicy", "app", "skipped")
    ]

    cloud.iam.put_role_policy(**added, PolicyDocument=document)
    request = trail[1]["requestParameters"]
    request["policyDocument"] = request["policyDocument"].replace("2012-10-17", "2013-01-01")
    save_scan(trail, tmp_path)
    assert outcomes(detector_json(*restore, env=cloud.env, expect=1)["steps"]) == [
        ("iam:DeleteRolePolicy", "app-1", "done"),
        ("iam:PutRolePolicy", "app", "failed"),
        ("iam:PutRolePolicy", "app-1", "done"),
    ]
    assert list(cloud.inline("api")) == ["app-1"]
    [incident] = json.loads(restore[2].read_text())["incidents"]
    assert in_shell(cloud, incident["recovery"][0]["command"]).returncode == 1
    assert list(cloud.inline("api")) == ["app-1"]


def test_a_policy_whose_earlier_version_is_deleted_gets_it_as_a_new_one(cloud, tmp_path):
    setup, change = narrowed_policy()
    first = record(
        1, "iam:DeletePolicyVersion", {"policyArn": iam.arn("shared"), "versionId": "v1"}
    )
    report = save_scan(happen(cloud, *setup, *change, first), tmp_path)
    arn = iam.arn("shared").replace(iam.ACCOUNT, cloud.account)
    for _ in range(4):
        cloud.iam.create_policy_version(PolicyArn=arn, PolicyDocument=NEWER)
    steps = detector_json("restore", "--from", report, "--yes", env=cloud.env)["steps"]
    assert outcomes(steps) == [
        ("iam:DeletePolicyVersion", "v3", "done"),
        ("iam:CreatePolicyVersion", "shared", "done"),
    ]


def test_the_script_does_the_same_in_each_account_and_changes_nothing_until_run(moto, tmp_path):
    clouds = [new_account(moto), new_account(moto)]
    trail = [each for cloud in clouds for each in happen(cloud, *lost_inline("api"))]
    trail += json.loads(json.dumps(trail[-4:]).replace('"api"', '"x\\ntouch ran"'))
    restore = ["restore", "--from", save_scan(trail, tmp_path), "--script"]
    env = {"AWS_ENDPOINT_URL": moto}
    script = detector(*restore, "--role", "on-call", env=env, expect=1).stdout
    assert [cloud.inline("api") for cloud in clouds] == [{}, {}]
    assert not any(line.startswith("touch") for line in script.splitlines())

    own = detector(*restore, env=clouds[0].env, expect=1).stdout
    refused = in_shell(clouds[1], own)
    assert (refused.returncode, clouds[1].inline("api")) == (1, {})
    assert f"Nothing was changed in account {clouds[0].account}" in refused.stderr

    assert in_shell(clouds[0], script).returncode == 0
    assert [list(cloud.inline("api")) for cloud in clouds] == [["app"], ["app"]]


def test_a_users_rule_is_read_first_and_restored_with_no_key_for_that(cloud, tmp_path):
    ecr, trail = cloud.client("ecr"), []
    for name in ("lost", "mended"):
        ecr.create_repository(repositoryName=name)
        request = {"repositoryName": name}
        options = {"account": cloud.account}
        trail += [
            record(EARLY, "ecr:SetRepositoryPolicy", request | {"policyText": GOOD}, **options),
            record(0, "ecr:DeleteRepositoryPolicy", request, **options),
            record(1, "ecr:SetRepositoryPolicy", request, error=MALFORMED, **options),
        ]
    ecr.set_repository_policy(repositoryName="mended", policyText=policy("ecr:ListImages"))
    report = save_scan(
        json.loads(json.dumps(trail).replace("s3:", "ecr:")), tmp_path, "--rules", ECR
    )
    steps = detector_json("restore", "--from", report, "--yes", env=cloud.env, expect=1)["steps"]
    assert [each["status"] for each in steps] == ["done", "skipped"]
    assert steps[0]["gives"] == ["ecr:GetObject"]
    assert "ecr:GetObject" in ecr.get_repository_policy(repositoryName="lost")["policyText"]
    assert "ecr:ListImages" in ecr.get_repository_policy(repositoryName="mended")["policyText"]


def test_the_example_rule_restores_a_resource_that_the_ledger_does_not_follow(cloud, tmp_path):
    detector("rules", "test", "dynamodb-table-policy-lost", "--rules", DYNAMODB)
    dynamodb, good = cloud.client("dynamodb"), policy("dynamodb:GetItem")
    arn = dynamodb.create_table(
        TableName="orders",
        KeySchema=[{"AttributeName": "id", "KeyType": "HASH"}],
        AttributeDefinitions=[{"AttributeName": "id", "AttributeType": "S"}],
        BillingMode="PAY_PER_REQUEST",
    )["TableDescription"]["TableArn"]
    table, options = {"resourceArn": arn}, {"account": cloud.account}
    trail = [
        record(EARLY, "dynamodb:PutResourcePolicy", table | {"policy": good}, **options),
        record(0, "dynamodb:DeleteResourcePolicy", table, **options),
        record(1, "dynamodb:PutResourcePolicy", table, error=MALFORMED, **options),
    ]
    report = save_scan(trail, tmp_path, "--rules", DYNAMODB)
    detector("restore", "--from", report, "--yes", env=cloud.env)
    assert dynamodb.get_resource_policy(ResourceArn=arn)["Policy"] == good


def test_bad_input_is_refused_before_any_call(tmp_path):
    report = save_scan(lost_inline("api"), tmp_path)
    [incident] = json.loads(report.read_text())["incidents"]
    [call] = incident["restore"]["calls"]
    call["read"] = {"call": "iam:DeleteRole", "parameters": {"RoleName": "api"}, "path": "x"}
    released = {key: value for key, value in incident.items() if key != "restore"}
    for text, args, words in [
        (json.dumps(iam.create(0)), [], "standard input: Expected what `detector scan"),
        (json.dumps(released), [], "an earlier release"),
        (json.dumps(incident), [], "$.restore.calls[0].read.call"),
        (report.read_text(), ["abc"], "no incident has the id abc"),
    ]:
        assert words in detector("restore", *args, "--from", "-", stdin=text, expect=2).stderr
    assert "say what to restore" in detector("restore", expect=2).stderr
