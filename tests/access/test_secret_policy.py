"""A secret's resource policy. Its name, its partial ARN and its full ARN are one subject."""

import json

import pytest

from detector.policy.resources import may_be_same_secret
from tests.correlation.folding import incidents, only
from tests.restore.emulated import in_shell, new_account, save_scan
from tests.support.command import detector, detector_json
from tests.support.records import ACCOUNT, denied, lines, record

NAME, SUBJECT = "prod/db", "secret/prod/db"
START_OF_ARN = f"arn:aws:secretsmanager:us-east-1:{ACCOUNT}:secret:"
PARTIAL = START_OF_ARN + NAME
FULL = f"{PARTIAL}-AbC123"
READ = "secretsmanager:GetSecretValue"
OTHER = "444455556666"
PUBLIC = ("PublicPolicyException", "The resource policy did not prevent broad access.")


def admitting(principal):
    statement = {
        "Effect": "Allow",
        "Principal": {"AWS": principal},
        "Action": READ,
        "Resource": "*",
    }
    return json.dumps({"Version": "2012-10-17", "Statement": [statement]})


SHARED = admitting(f"arn:aws:iam::{OTHER}:root")


def on_secret(at, action, secret, answer=None, request=None, **options):
    call = record(
        at, f"secretsmanager:{action}", {"secretId": secret, **(request or {})}, **options
    )
    return call | {"responseElements": answer and {"name": answer}}


def put(at, secret=NAME, document=SHARED, **options):
    request = {"resourcePolicy": document}
    return on_secret(at, "PutResourcePolicy", secret, request=request, **options)


def delete(at, secret=NAME, **options):
    return on_secret(at, "DeleteResourcePolicy", secret, **options)


@pytest.mark.parametrize("refused", [NAME, PARTIAL, FULL, f"{PARTIAL}-abcdef"])
@pytest.mark.parametrize("deleted", [NAME, PARTIAL, FULL])
def test_a_refused_replacement_pages_however_the_secret_is_named(deleted, refused):
    story = [put(-7200, FULL), delete(0, deleted), put(1, refused, error=PUBLIC)]
    incident = only(*story)
    assert (incident.rule, incident.subject) == ("secret-policy-lost", SUBJECT)
    assert incident.losses[NAME].document == SHARED
    assert only(*story, put(60, PARTIAL)).resolution == "restored"


def test_a_name_that_ends_like_a_suffix_is_a_secret_of_its_own():
    backup = f"{NAME}-backup"
    refusal = put(1, f"{START_OF_ARN}{backup}-XyZ789", error=PUBLIC)
    assert incidents(put(-7200), delete(0), refusal) == []
    assert only(put(-7200, backup), delete(0, backup), refusal).subject == f"secret/{backup}"
    by_partial_arn = delete(0, START_OF_ARN + backup, answer=backup)
    assert only(put(-7200, backup), by_partial_arn, refusal).subject == f"secret/{backup}"


@pytest.mark.parametrize(
    ("one", "other", "is_same"),
    [
        ("db-??????", "db-AbC123", True),
        ("db", "db-AbC123", True),
        ("db-??????", "db", True),
        ("db-backup-??????", "db-backup-AbC123", True),
        ("db-??????", "db-backup-??????", False),
        ("db-??????", "db-backup-AbC123", False),
        ("db-XyZ789", "db-AbC123", False),
    ],
)
def test_which_arns_may_be_of_one_secret(one, other, is_same):
    assert may_be_same_secret(START_OF_ARN + one, START_OF_ARN + other) == is_same
    assert may_be_same_secret(START_OF_ARN + other, START_OF_ARN + one) == is_same


def test_another_account_that_is_denied_what_the_policy_allowed_pages():
    denial = denied(30, READ, by="reader", account=OTHER, resource=FULL)
    incident = only(put(-7200), delete(0), denial)
    assert (incident.rule, incident.subject) == ("iam-removal-caused-denials", SUBJECT)
    elsewhere = denied(30, READ, by="reader", account=OTHER, resource=f"{PARTIAL}-backup-XyZ789")
    assert incidents(put(-7200), delete(0), elsewhere) == []


@pytest.mark.parametrize("spelling", [NAME, PARTIAL, FULL])
def test_a_policy_that_another_account_uses_warns_when_it_goes(spelling):
    identity = {"type": "AWSAccount", "accountId": OTHER}
    reads = [
        on_secret(-hour * 3600, "GetSecretValue", spelling) | {"userIdentity": identity}
        for hour in (1, 2, 3)
    ]
    incident = only(put(-86400), *reads, delete(0), now=600)
    assert (incident.rule, incident.subject) == ("access-in-use-removed", SUBJECT)


@pytest.mark.slow
def test_history_knows_it_by_any_spelling_and_after_a_cancelled_deletion(tmp_path):
    trail = tmp_path / "trail.jsonl"
    deleted, back = on_secret(0, "DeleteSecret", FULL), on_secret(60, "RestoreSecret", NAME)
    trail.write_text(lines([put(-3600, PARTIAL), deleted, back, put(5, f"{NAME}-backup")]))
    for spelling in (SUBJECT, NAME, PARTIAL, FULL):
        history = detector_json("history", spelling, "--from", trail)
        assert history["subject"] == SUBJECT
        assert [change["lost"] for change in history["changes"]] == [[], [READ], []]
        assert [held["kind"] for held in history["holds"]] == ["secret-policy"]


@pytest.mark.slow
@pytest.mark.parametrize("way", ["restore", "printed command"])
def test_the_way_back_puts_the_policy_in_place(way, moto, tmp_path):
    cloud = new_account(moto)
    secrets, where = cloud.client("secretsmanager"), {"account": cloud.account}
    arn = secrets.create_secret(Name=NAME, SecretString="x")["ARN"]
    story = [put(-7200, arn, **where), delete(0, **where), put(1, arn, error=PUBLIC, **where)]
    report = save_scan(story, tmp_path)
    if way == "restore":
        detector("restore", "--from", report, "--yes", env=cloud.env)
    else:
        [incident] = json.loads(report.read_text())["incidents"]
        assert in_shell(cloud, incident["recovery"][0]["command"]).returncode == 0
    restored = secrets.get_resource_policy(SecretId=NAME)["ResourcePolicy"]
    assert json.loads(restored) == json.loads(SHARED)
