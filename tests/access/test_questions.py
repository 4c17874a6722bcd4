"""`history`, `can`, and `explain` with a ledger."""

import json

import pytest

from tests.access.stories import BOTH, READ, SEND
from tests.support import iam
from tests.support.command import detector, detector_json
from tests.support.iam import LONG_AGO, TRUST
from tests.support.records import ACCOUNT, lines, seconds_until_now

ROLE = f"arn:aws:iam::{ACCOUNT}:role"
TEAM_ONLY = {
    "Effect": "Allow",
    "Action": "ec2:StopInstances",
    "Resource": "*",
    "Condition": {"ForAllValues:StringEquals": {"aws:TagKeys": ["team", "env"]}},
}
STORY = [
    iam.create(LONG_AGO),
    iam.put(LONG_AGO + 1, "app", READ),
    iam.put(LONG_AGO + 2, "servers", json.dumps({"Statement": TEAM_ONLY})),
    iam.create_policy(LONG_AGO, document=BOTH),
    iam.attach(LONG_AGO + 3),
    iam.new_version(0, READ, by="platform"),
    iam.delete(60, by="cleaner"),
    iam.attach(0, "arn:aws:iam::aws:policy/ReadOnlyAccess", "role/web"),
]
BEFORE = "2025-03-04T08:00:00Z"


@pytest.fixture
def trail(tmp_path):
    (path := tmp_path / "story.jsonl").write_text(lines(STORY))
    return path


def test_history_says_who_changed_what_and_what_it_held(trail):
    told = detector_json("history", "role/api", "--from", trail, "--since", BEFORE)
    assert [(e["action"], e["caller"], e["gained"], e["lost"]) for e in told["changes"]] == [
        ("iam:CreatePolicyVersion", f"{ROLE}/platform", [], ["sqs:SendMessage"]),
        ("iam:DeleteRolePolicy", f"{ROLE}/cleaner", [], []),  # The managed policy covers it.
    ]
    then = detector_json("history", f"{ROLE}/api", "--from", trail, "--at", BEFORE)
    assert {each["name"]: each["document"] for each in then["holds"]} == {
        iam.arn("shared"): json.loads(BOTH),
        "app": json.loads(READ),
        "servers": {"Statement": TEAM_ONLY},
        "trust policy": json.loads(TRUST),
    }
    assert then["changes"][-1]["gained"] == ["sqs:SendMessage"]


def test_can_names_the_statement_or_the_change_that_took_it_away(trail):
    def can(*args):
        return detector_json("can", "role/api", "sqs:SendMessage", *args, "--from", trail)

    now, then = can(), can("--at", BEFORE)
    assert (now["decision"], now["lost_by"]["caller"]) == ("denied", f"{ROLE}/platform")
    assert (then["decision"], then["lost_by"]) == ("allowed", None)
    assert [each["policy"] for each in then["statements"]] == [iam.arn("shared")]
    text = detector("can", "api", "sqs:SendMessage", "--from", trail).stdout
    assert "It was taken away at 2025-03-04T09:00:00Z: iam:CreatePolicyVersion" in text
    assert "Service control policies" in text


@pytest.mark.parametrize(
    ("values", "decision"),
    [([], "unknown"), (["team", "env"], "allowed"), (["team", "x"], "denied")],
)
def test_a_condition_is_unknown_without_its_key(trail, values, decision):
    context = [f"--context=aws:TagKeys={each}" for each in values]
    answer = detector_json("can", "role/api", "ec2:StopInstances", *context, "--from", trail)
    assert answer["decision"] == decision


def test_what_was_never_seen_is_unknown(trail):
    answer = detector_json("can", "role/web", "s3:GetObject", "--from", trail)
    assert (answer["decision"], answer["complete"]) == ("unknown", False)
    assert answer["unknown"] == ["arn:aws:iam::aws:policy/ReadOnlyAccess"]


def test_a_name_in_two_accounts_needs_one_of_them(trail):
    trail.write_text(lines([*STORY, iam.put(0, "app", SEND, account="444455556666")]))
    asked = ("history", "role/api", "--from", trail)
    assert "--account" in detector(*asked, expect=2).stderr
    [held] = detector_json(*asked, "--account", "444455556666")["holds"]
    assert held["document"] == json.loads(SEND)


@pytest.mark.parametrize(
    ("args", "says"),
    [
        (["history", "role/nobody"], "knows nothing of role/nobody"),
        (["history", "role/api", "--at", "soon"], "--at"),
        (["can", "role/api", "GetObject"], "such as s3:GetObject"),
        (["can", "role/api", "s3:GetObject", "--context", "key"], "KEY=VALUE"),
        (["can", "role/api", "s3:GetObject", "--url", "http://127.0.0.1:1"], "only one of"),
    ],
)
def test_a_mistake_is_named(trail, args, says):
    assert says in detector(*args, "--from", trail, expect=2).stderr


def test_text_from_events_cannot_drive_the_terminal(trail):
    trail.write_text(lines([iam.put(0, "app\x1b[2J", by="evil\x1b[2J")]))
    assert "\x1b" not in detector("history", "role/api", "--from", trail).stdout


def test_authorization_details_alone_and_with_events(account, trail, tmp_path):
    client = account.client("iam")
    client.create_user(UserName="ops")
    client.create_group(GroupName="readers")
    client.add_user_to_group(UserName="ops", GroupName="readers")
    arn = client.create_policy(PolicyName="shared", PolicyDocument=BOTH)["Policy"]["Arn"]
    client.attach_group_policy(GroupName="readers", PolicyArn=arn)
    details = client.get_account_authorization_details()
    (saved := tmp_path / "details.json").write_text(json.dumps(details, default=str, indent=4))

    def decision(action, *more):
        return detector_json("can", "user/ops", action, "--from", saved, *more)["decision"]

    assert (decision("s3:GetObject"), decision("s3:PutObject")) == ("allowed", "denied")
    trail.write_text(lines([iam.leave(seconds_until_now() + 5, account=account.id)]))
    assert decision("s3:GetObject", "--from", trail) == "denied"


def test_a_store_a_service_and_files_give_one_answer(service, store_url, trail):
    running = service(store=store_url, token="open-sesame").start()
    with running.trail.open("a") as file:
        file.write(lines(STORY[::-1]))
    token = {"DETECTOR_TOKEN": "open-sesame"}
    for asked in (
        ["history", "role/api"],
        ["can", "role/api", "sqs:SendMessage", "*"],
        ["changes", "--caller", "cleaner"],
        ["usage", "policy/shared"],
        ["who-can", "ec2:StopInstances", "*", "--context", "aws:TagKeys=team"],
    ):
        expected = detector_json(*asked, "--from", trail)

        def served(asked=asked):
            return detector(*asked, "--url", running.url, "--format=json", env=token, expect=None)

        running.until(lambda expected=expected: json.loads(served().stdout or "{}") == expected)
        assert detector_json(*asked, "--config", running.config_file) == expected
    refusal = detector("history", "role/api", "--url", running.url, expect=2).stderr
    assert "DETECTOR_TOKEN" in refusal
    signed_in = {"Authorization": "Bearer open-sesame"}
    assert running.get("/api/v1/history?subject=role/nobody", signed_in)[0] == 404
    for wrong in ("can?subject=role/api", "usage", "changes?limit=0", "activity", "search?x=1"):
        assert running.get(f"/api/v1/{wrong}", signed_in)[0] == 400
    for right in ("search?q=api", "activity?subject=api"):
        assert "role/api" in running.get(f"/api/v1/{right}", signed_in)[1]


def test_explain_names_the_change_behind_a_denial(trail):
    error = (
        "An error occurred (AccessDenied) when calling the SendMessage operation: User: "
        f"arn:aws:sts::{ACCOUNT}:assumed-role/api/i-1 is not authorized to perform: "
        f"sqs:SendMessage on resource: arn:aws:sqs:us-east-1:{ACCOUNT}:orders because no "
        "identity-based policy allows the sqs:SendMessage action"
    )
    [finding] = detector_json("explain", "--from", trail, stdin=error)["findings"]
    assert finding["lost_by"]["action"] == "iam:CreatePolicyVersion"
    assert "role/platform" in detector("explain", "--from", trail, stdin=error).stdout


def test_a_deleted_role_can_do_nothing(trail):
    trail.write_text(lines([iam.put(LONG_AGO), iam.delete(0), iam.destroy(1)]))
    answer = detector_json("can", "role/api", "s3:GetObject", "--from", trail)
    assert (answer["decision"], answer["lost_by"]["action"]) == ("denied", "iam:DeleteRolePolicy")
