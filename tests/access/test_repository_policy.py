"""An ECR repository's policy, which the source knows only by one row in each of two tables."""

import json

import pytest

from tests.restore.emulated import in_shell, new_account, save_scan
from tests.rules.examples import ECR
from tests.support.command import detector, detector_json, scan
from tests.support.records import ACCOUNT, lines, record

NAME, SUBJECT = "team/api", "repository/team/api"
ARN = f"arn:aws:ecr:us-east-1:{ACCOUNT}:repository/{NAME}"
OTHER = "444455556666"
PULLER = f"arn:aws:iam::{OTHER}:role/nodes"
INVALID = ("InvalidParameterException", "Invalid parameter at 'PolicyText'")


def allowing(*actions):
    statement = {"Effect": "Allow", "Principal": {"AWS": PULLER}, "Action": list(actions)}
    return json.dumps({"Version": "2012-10-17", "Statement": [statement]})


PULL = allowing("ecr:BatchGetImage", "ecr:GetDownloadUrlForLayer")
NARROWER = allowing("ecr:GetDownloadUrlForLayer")


def set_policy(at, text=PULL, name=NAME, **options):
    request = {"repositoryName": name, "policyText": text}
    return record(at, "ecr:SetRepositoryPolicy", request, **options)


def delete_policy(at, **options):
    return record(at, "ecr:DeleteRepositoryPolicy", {"repositoryName": NAME}, **options)


def denied_pull(at, owner=ACCOUNT):
    message = (
        f"User: arn:aws:sts::{OTHER}:assumed-role/nodes/i-1 is not authorized to perform: "
        f"ecr:BatchGetImage on resource: {ARN.replace(ACCOUNT, owner)} because no resource-based "
        "policy allows the ecr:BatchGetImage action"
    )
    error = ("AccessDenied", message)
    return record(at, "ecr:BatchGetImage", error=error, by="nodes", account=OTHER)


def refused_replacement(**options):
    return [
        set_policy(-3600, **options),
        delete_policy(0, **options),
        set_policy(1, allowing("BatchGetImage"), error=INVALID, **options),
    ]


def narrowed_and_denied(account):
    changes = [set_policy(-3600, account=account), set_policy(0, NARROWER, account=account)]
    return [*changes, denied_pull(30, account)]


def incidents(*records, options=()):
    return scan("-", *options, stdin=lines(records))["incidents"]


def test_a_refused_replacement_pages_until_that_repository_has_a_policy_again():
    [incident] = incidents(*refused_replacement(), set_policy(60, name="other/api"))
    assert (incident["rule"], incident["subject"]) == ("ecr-repository-policy-lost", SUBJECT)
    assert (incident["missing"], incident["status"]) == ([NAME], "open")
    assert incident["recovery"][0]["document"] == json.loads(PULL)
    assert '+        "BatchGetImage"' in incident["recovery"][0]["diff"]
    [incident] = incidents(*refused_replacement(), set_policy(60))
    assert incident["resolution"] == "restored"


def test_a_denied_replacement_is_known_by_the_arn_in_its_message():
    message = f"User: x is not authorized to perform: ecr:SetRepositoryPolicy on resource: {ARN}"
    refusal = record(1, "ecr:SetRepositoryPolicy", error=("AccessDenied", message))
    [incident] = incidents(set_policy(-3600), delete_policy(0), refusal)
    assert (incident["rule"], incident["subject"]) == ("ecr-repository-policy-lost", SUBJECT)


def test_a_denial_on_the_repository_pages_if_its_policy_had_allowed_the_call():
    [incident] = incidents(set_policy(-3600), delete_policy(0), denied_pull(30))
    assert incident["rule"] == "iam-removal-caused-denials"
    assert (incident["subject"], incident["account"]) == (SUBJECT, ACCOUNT)
    assert incidents(set_policy(-3600, NARROWER), delete_policy(0), denied_pull(30)) == []


@pytest.mark.parametrize("spelling", [SUBJECT, NAME, ARN])
def test_history_and_can_know_it_by_any_spelling(spelling, tmp_path):
    trail = tmp_path / "trail.jsonl"
    trail.write_text(lines([set_policy(-3600), set_policy(0, NARROWER), set_policy(5, name="api")]))
    history = detector_json("history", spelling, "--from", trail)
    assert history["subject"] == SUBJECT
    assert [change["lost"] for change in history["changes"]] == [[], ["ecr:BatchGetImage"]]
    assert [(held["kind"], held["name"]) for held in history["holds"]] == [
        ("repository-policy", NAME)
    ]
    asked = ("ecr:BatchGetImage", ARN, "--principal", PULLER, "--from", trail)
    answer = detector_json("can", spelling, *asked)
    assert (answer["decision"], answer["lost_by"]["time"]) == ("denied", "2025-03-04T09:00:00Z")


@pytest.mark.parametrize("way", ["restore", "printed command"])
@pytest.mark.parametrize(
    ("story", "left"), [(refused_replacement, None), (narrowed_and_denied, NARROWER)]
)
def test_the_way_back_puts_the_policy_in_place(story, left, way, moto, tmp_path):
    cloud = new_account(moto)
    ecr = cloud.client("ecr")
    ecr.create_repository(repositoryName=NAME)
    if left:
        ecr.set_repository_policy(repositoryName=NAME, policyText=left)
    report = save_scan(story(account=cloud.account), tmp_path)
    if way == "restore":
        detector("restore", "--from", report, "--yes", env=cloud.env)
    else:
        [incident] = json.loads(report.read_text())["incidents"]
        assert in_shell(cloud, incident["recovery"][0]["command"]).returncode == 0
    restored = ecr.get_repository_policy(repositoryName=NAME)["policyText"]
    assert json.loads(restored) == json.loads(PULL)


def test_a_users_rule_of_the_same_id_replaces_the_built_in():
    [incident] = incidents(*refused_replacement(), options=("--rules", ECR))
    assert incident["subject"] == SUBJECT
    assert incident["runbook"].startswith("Other accounts cannot pull images now")


def test_an_exclusion_takes_the_name_with_its_slash(tmp_path):
    config = tmp_path / "detector.yaml"
    config.write_text("overrides: {ecr-repository-policy-lost: {exclude: {subjects: [team/*]}}}")
    assert incidents(*refused_replacement(), options=("--config", config)) == []
