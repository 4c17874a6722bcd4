import json

import pytest

from tests.correlation import plain
from tests.correlation.folding import (
    NO_SUCH_ROLE,
    arn,
    attach,
    create_role,
    delete_role,
    denied_put,
    detach,
    incidents,
    only,
    span,
    spans,
)
from tests.support.records import GOOD, MALFORMED, delete, policy, record

NO_SUCH_POLICY = ("NoSuchEntityException", f"Policy {arn('new')} does not exist.")
UNEXPLAINED = ("NoSuchEntityException", None)
FAILED_SWAP = [detach(0), attach(1, "new", error=NO_SUCH_POLICY)]
NEWER = policy("sqs:*")


def test_attaching_a_policy_that_does_not_exist_is_a_failure():
    incident = only(*FAILED_SWAP)
    assert (incident.rule, incident.missing) == ("iam-attachment-lost", [arn("old")])


def test_attaching_to_a_role_that_does_not_exist_is_none():
    assert incidents(detach(0), attach(1, error=NO_SUCH_ROLE)) == []


def test_without_a_message_the_missing_thing_is_the_role_only_if_it_was_deleted():
    failure = attach(5, "new", error=UNEXPLAINED)
    assert incidents(detach(0), delete_role(1), failure) == []
    assert spans(detach(0), delete_role(1), create_role(2), failure) == [(0, "open", None)]


def test_a_denied_attach_counts():
    assert only(detach(0), denied_put(1, "iam:AttachRolePolicy")).missing == [arn("old")]


@pytest.mark.parametrize(("name", "end"), [("old", "restored"), ("new", "restored"), ("x", None)])
def test_only_the_old_or_the_refused_attachment_ends_it(name, end):
    assert only(*FAILED_SWAP, attach(100, name)).resolution == end


def test_a_refused_attach_does_not_count_against_an_inline_policy():
    assert plain.incidents(delete(0), attach(1, "new", error=NO_SUCH_POLICY)) == []


def create_policy(at, name="shared", **options):
    return record(at, "iam:CreatePolicy", {"policyName": name, "policyDocument": GOOD}, **options)


def delete_policy(at):
    return record(at, "iam:DeletePolicy", {"policyArn": arn("teams/Shared")})


def new_version(at, *, default=True):
    request = {"policyArn": arn("shared"), "policyDocument": NEWER, "setAsDefault": default}
    return record(at, "iam:CreatePolicyVersion", request)


def test_a_managed_policy_is_one_subject_by_name_or_by_arn_and_path():
    incident = only(delete_policy(0), create_policy(1, error=MALFORMED), create_policy(99))
    assert (incident.rule, incident.subject) == ("iam-managed-policy-lost", "policy/Shared")
    assert span(incident) == (0, "restored", 99)


@pytest.mark.parametrize("resource", ["policy shared", f"policy {arn('shared')}", arn("shared")])
def test_a_denied_create_names_its_policy_in_the_message(resource):
    assert only(delete_policy(0), denied_put(1, "iam:CreatePolicy", resource)).is_open


def test_a_managed_policy_recreated_under_another_name_is_missed():
    assert incidents(delete_policy(0), create_policy(1, "other", error=MALFORMED)) == []


@pytest.mark.parametrize(
    ("history", "document"),
    [
        pytest.param([create_policy(-9), new_version(-5)], NEWER, id="a default version"),
        pytest.param([create_policy(-9), new_version(-5, default=False)], GOOD, id="a draft"),
        pytest.param([new_version(-5)], NEWER, id="created before the trail began"),
        pytest.param([create_policy(-9), new_version(0)], GOOD, id="in the second of the delete"),
        pytest.param(
            [
                create_policy(-9),
                record(-5, "iam:SetDefaultPolicyVersion", {"policyArn": arn("shared")}),
            ],
            None,
            id="a switch to an unknown version",
        ),
    ],
)
def test_the_last_good_document_is_the_default_version(history, document):
    incident = only(*history, delete_policy(0), create_policy(1, error=MALFORMED))
    assert incident.losses["shared"].document == document


def bucket(at, name, **options):
    request = {"bucketName": "invoices", "bucketPolicy": json.loads(GOOD)}
    return record(at, f"s3:{name}", request, **options)


@pytest.mark.parametrize(
    ("name", "resolution"), [("PutBucketPolicy", "restored"), ("DeleteBucket", "deleted")]
)
def test_a_lost_bucket_policy_ends_with_a_put_or_with_the_bucket(name, resolution):
    refusal = bucket(1, "PutBucketPolicy", error=("MalformedPolicy", "Invalid principal"))
    incident = only(bucket(0, "DeleteBucketPolicy"), refusal, bucket(50, name))
    assert (incident.rule, span(incident)) == ("s3-bucket-policy-lost", (0, resolution, 50))
