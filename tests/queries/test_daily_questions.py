"""What a platform engineer asks each day, on the command line."""

import re
import shlex

import pytest

from tests.queries.shop import ADMIN, BUCKET, OTHER, ROLE
from tests.support.command import detector, detector_json
from tests.support.records import ACCOUNT

pytestmark = pytest.mark.slow


@pytest.fixture(params=[("--config", "config.yaml"), ("--from", "trail.jsonl")], ids=lambda p: p[0])
def ask(request, shop):
    """Gives an answer as JSON and as text."""
    source = (request.param[0], shop / request.param[1])
    return lambda *args: (detector_json(*args, *source), detector(*args, *source).stdout)


def test_what_changed_in_this_account_in_the_last_hour(ask):
    answer, text = ask("changes", "--account", ACCOUNT, "--since", "2025-03-04T08:00:00Z")
    edit, scp = answer["changes"]
    assert (edit["subject"], edit["account"], edit["session"]) == ("role/api", ACCOUNT, "dana")
    assert (edit["gained"], edit["lost"]) == ([], ["ssm:GetParameter"])
    assert (scp["action"], scp["subject"]) == ("organizations:AttachPolicy", "region-lock")
    assert f"app on role/api by Identity Center user dana as {ROLE}/{ADMIN}" in text
    assert f"(attached SCP region-lock to {ACCOUNT})" in text


def test_who_can_read_this_bucket(ask):
    answer, text = ask("who-can", "s3:GetObject", BUCKET)
    assert [(one["subject"], one["decision"], one["only"]) for one in answer["principals"]] == [
        (f"account/{OTHER}", "allowed", []),
        ("role/api", "allowed", []),
        ("role/worker", "allowed", [f"{BUCKET}/2025/*"]),
        ("role/auditor", "unknown", []),
    ]
    assert "ALLOWED  role/api, by app\n" in text
    assert "The document of ReadOnlyAccess was never seen." in text


def test_what_has_this_role_used_and_can_this_policy_go(ask):
    answer, text = ask("usage", "role/api")
    [call] = answer["calls"]
    assert (call["action"], call["first_at"], call["last_at"]) == (
        *("ssm:GetParameter", "2025-03-04T06:55:00Z", "2025-03-04T08:55:00Z"),
    )
    assert [grant["kind"] for grant in answer["unused"]] == ["attachment"]
    assert [user["service_account"] for user in answer["used_by"]] == ["serviceaccount/shop/api"]
    assert "cannot tell, as no data events were seen on its resources: s3:GetObject" in text
    answer, text = ask("usage", "policy/legacy")
    actions = ["secretsmanager:GetSecretValue"]
    assert answer["unused"] == [{"kind": "policy", "name": "legacy", "actions": actions}]
    assert "No call that it allows was seen from role/api or role/worker." in text
    assert "Only the calls of those who have it now count." in text
    assert "From 2025-03-03 to 2025-03-04" in text
    assert "reads on 1 day and writes on 2 days, but no data events" in text


def test_why_is_this_pod_denied(ask):
    answer, text = ask("can", "serviceaccount/shop/api", "ssm:GetParameter")
    assert (answer["decision"], answer["subject"]) == ("denied", "role/api")
    assert answer["lost_by"]["identity_center_user"] == "dana"
    assert "It was taken away at 2025-03-04T09:00:00Z: iam:PutRolePolicy app" in text


def test_a_scan_says_what_it_saw_and_its_commands_work(shop):
    printed = detector("scan", "trail.jsonl", cwd=shop).stdout
    assert "Changes:  14 in access, to 5 subjects; most by deployer (12)" in printed
    assert len(re.findall("The input has no .* events", printed)) == 1
    commands = printed.partition("Ask more:")[2].splitlines()
    assert len(commands) == 2
    for command in commands:
        assert "role/deployer" in detector(*shlex.split(command)[1:], cwd=shop).stdout
