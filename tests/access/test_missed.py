"""The sign "it is missed": which denials show that a loss was not meant."""

import json

import pytest

from detector.util.durations import DAY, HOUR
from tests.access.stories import BOTH, FAILS, READ, SEND, found, holders_of, pages, role
from tests.correlation.folding import only
from tests.support import iam
from tests.support.iam import LONG_AGO
from tests.support.records import ACCOUNT, policy, record

MISSED = ["iam-removal-caused-denials"]
DOUBTED = ["warning iam-access-dropped role/api open"]


def allowing(action, **more):
    return json.dumps({"Statement": [{"Effect": "Allow", "Action": action, **more}]})


@pytest.mark.parametrize(
    "change",
    [
        pytest.param([*role(), iam.delete(0)], id="a policy is deleted"),
        pytest.param([*role(BOTH), iam.put(0, "app", SEND)], id="a policy is edited"),
        pytest.param([*holders_of(READ, "role/api"), iam.detach(0)], id="a policy is detached"),
        pytest.param([*holders_of(BOTH, "role/api"), iam.new_version(0, SEND)], id="a new version"),
    ],
)
def test_a_denial_of_what_was_lost_pages_however_it_went(change):
    assert found(*change) == []
    assert pages(*change, iam.denied(60)) == MISSED
    assert found(*change, iam.denied(60, "sns:Publish")) == []


@pytest.mark.parametrize(("at", "counts"), [(-1, False), (0, True), (DAY, True), (DAY + 1, False)])
def test_it_counts_for_a_day(at, counts):
    assert pages(*role(), iam.delete(0), iam.denied(at), now=at + 5) == MISSED * counts


def test_it_ends_as_quiet_after_26_hours():
    story = [*role(), iam.delete(0), iam.denied(60)]
    assert pages(*story, now=59 + 26 * HOUR) == MISSED
    assert only(*story, now=60 + 26 * HOUR).resolution == "quiet"


def test_it_counts_only_while_the_access_is_gone():
    assert found(*role(), iam.delete(0), iam.put(30, "other"), iam.denied(60)) == []


def test_the_resource_is_compared():
    story = [*role(allowing("s3:GetObject", Resource="arn:aws:s3:::a/*")), iam.delete(0)]
    assert pages(*story, iam.denied(60, resource="arn:aws:s3:::a/key")) == MISSED
    assert pages(*story, iam.denied(60, resource="arn:aws:s3:::b/key")) == []


@pytest.mark.parametrize(
    "because",
    [
        "with an explicit deny in an identity-based policy",
        "because no service control policy allows the s3:GetObject action",
        "because no VPC endpoint policy allows the s3:GetObject action",
        "because no permissions boundary allows the s3:GetObject action",
    ],
)
def test_a_denial_that_blames_a_guardrail_is_no_sign(because):
    assert found(*role(), iam.delete(0), iam.denied(60, because=because)) == []


def test_containing_a_role_pages_no_one():
    deny = iam.put(0, "AWSRevokeOlderSessions", policy("*", effect="Deny"))
    assert pages(*role(), deny, iam.denied(60, because="with an explicit deny")) == []
    assert pages(*role(), deny, iam.denied(60)) == []


def test_a_boundary_is_blamed_if_it_is_what_changed():
    story = [*role(), iam.create_policy(LONG_AGO, "limits", SEND), iam.bound(0)]
    denial = iam.denied(60, because="because no permissions boundary allows the action")
    assert pages(*story, denial) == MISSED


def test_a_denial_that_it_was_already_getting_is_no_sign():
    assert found(*role(), iam.denied(-600), iam.delete(0), iam.denied(60)) == []


def test_a_denial_from_before_it_had_the_access_does_not_excuse_a_later_one():
    story = [iam.create(LONG_AGO), iam.denied(-9000), iam.put(-6000), iam.delete(0), iam.denied(60)]
    assert pages(*story) == MISSED


def test_a_principal_that_a_trust_policy_no_longer_admits():
    def trusting(*names):
        roles = [f"arn:aws:iam::{ACCOUNT}:role/{name}" for name in names]
        return allowing("sts:AssumeRole", Principal={"AWS": roles})

    def assume(name):
        target = f"arn:aws:iam::{ACCOUNT}:role/api"
        return iam.denied(60, "sts:AssumeRole", f"role/{name}", target)

    story = [iam.create(LONG_AGO, trust=trusting("ci", "web")), iam.set_trust(0, trusting("ci"))]
    assert found(*story, assume("web")) == ["critical iam-removal-caused-denials role/api open"]
    assert found(*story, assume("stranger")) == []


def test_a_principal_that_a_bucket_no_longer_admits():
    reader = {"AWS": f"arn:aws:iam::{ACCOUNT}:role/web"}
    document = json.loads(allowing("s3:GetObject", Principal=reader, Resource="arn:aws:s3:::b/*"))
    story = [
        record(LONG_AGO, "s3:PutBucketPolicy", {"bucketName": "b", "bucketPolicy": document}),
        record(0, "s3:DeleteBucketPolicy", {"bucketName": "b"}),
        iam.denied(60, holder="role/web", resource="arn:aws:s3:::b/key"),
    ]
    assert found(*story) == ["critical iam-removal-caused-denials bucket/b open"]


def test_a_person_gets_a_warning():
    assert found(*role(), iam.delete(0), iam.denied(60, agent="Mozilla/5.0")) == DOUBTED
    sso = "role/AWSReservedSSO_Admin_0123456789abcdef"
    story = [*role(holder=sso), iam.delete(0, holder=sso), iam.denied(60, holder=sso)]
    assert found(*story) == [f"warning iam-access-dropped {sso} open"]


def test_an_unknown_document_and_a_new_denial_within_an_hour_give_a_warning():
    assert found(iam.delete(0), iam.denied(HOUR), now=HOUR) == DOUBTED
    assert found(iam.delete(0), iam.denied(HOUR + 1), now=2 * HOUR) == []
    assert found(iam.denied(-DAY), iam.delete(0), iam.denied(60)) == []


def test_after_a_refusal_has_paged_denials_are_its_impact():
    incident = only(*role(), iam.delete(0), iam.attach(1, **FAILS), iam.denied(9), iam.denied(60))
    assert (incident.rule, incident.impact.denied) == ("iam-inline-policy-lost", 2)


def test_the_earliest_critical_sign_keeps_the_incident():
    story = [*holders_of(READ, "role/api"), iam.detach(0), iam.denied(5), iam.attach(30, **FAILS)]
    assert pages(*story) == MISSED
    assert pages(*story, now=7 * DAY) == MISSED, "with a refusal in it, silence cannot end it"


def test_a_denial_from_before_iam_had_applied_the_grant_excuses_nothing():
    story = [iam.create(LONG_AGO), iam.put(-9000), iam.denied(-8997), iam.delete(0), iam.denied(60)]
    assert pages(*story) == MISSED


def test_a_boundary_that_denies_or_is_unknown():
    statements = [
        json.loads(e)["Statement"][0] for e in (policy("*"), policy("s3:*", effect="Deny"))
    ]
    limits = iam.create_policy(LONG_AGO, "limits", json.dumps({"Statement": statements}))
    denial = iam.denied(60, because="with an explicit deny in a permissions boundary")
    assert pages(*role(), limits, iam.bound(0), denial) == MISSED
    assert pages(*role(), iam.bound(0), denial) == MISSED


@pytest.mark.parametrize(("emptied", "left"), [(0, 1), (1, 0), (0, 0)])
def test_a_group_that_is_dismantled_in_any_order(emptied, left):
    group = "group/readers"
    story = [*role(holder=group), iam.join(LONG_AGO + 2), iam.delete(emptied, holder=group)]
    story += [iam.leave(left), iam.destroy(2, group)]
    assert found(*story) == []
    assert pages(*story, iam.denied(60, holder="user/ops")) == MISSED
    assert pages(*story, iam.join(3, "writers", **FAILS)) == ["iam-group-membership-lost"]


def test_the_root_of_its_own_account_does_not_make_up_for_a_named_role():
    def trusting(*names):
        return allowing(
            "sts:AssumeRole", Principal={"AWS": [f"arn:aws:iam::{ACCOUNT}:{e}" for e in names]}
        )

    denial = iam.denied(60, "sts:AssumeRole", "role/web", f"arn:aws:iam::{ACCOUNT}:role/api")
    for before, after, expected in (
        (["root", "role/web"], ["root"], MISSED),
        (["root", "role/ci"], ["role/ci"], MISSED),
        (["root", "role/ci"], ["root"], []),
    ):
        story = [iam.create(LONG_AGO, trust=trusting(*before)), iam.set_trust(0, trusting(*after))]
        assert pages(*story, denial) == expected


OTHER = "444455556666"
BARE = record(
    60,
    "s3:HeadObject",
    {"bucketName": "b", "key": "k"},
    error=("AccessDenied", "Access Denied"),
    by="web",
    account=OTHER,
)


@pytest.mark.parametrize(
    "denial",
    [
        BARE
        | {
            "resources": [
                {"accountId": ACCOUNT, "ARN": "arn:aws:s3:::b"},
                {"ARN": "arn:aws:s3:::b/k"},
            ]
        },
        BARE
        | {
            "recipientAccountId": ACCOUNT,
            "userIdentity": {"type": "AWSAccount", "accountId": OTHER},
        },
    ],
    ids=["the caller's copy", "the owner's copy"],
)
def test_a_bare_denial_from_another_account(denial):
    reader = {"AWS": f"arn:aws:iam::{OTHER}:role/web"}
    document = json.loads(allowing("s3:GetObject", Principal=reader, Resource="arn:aws:s3:::b/*"))
    story = [
        record(LONG_AGO, "s3:PutBucketPolicy", {"bucketName": "b", "bucketPolicy": document}),
        record(0, "s3:DeleteBucketPolicy", {"bucketName": "b"}),
    ]
    assert pages(*story, denial) == MISSED


def test_a_second_edit_of_the_same_policy_must_be_undone_too():
    first = [iam.put(0, "app", READ), iam.denied(50, "sqs:SendMessage")]
    story = [*role(BOTH), *first, iam.put(100, "app", policy("sns:*")), iam.denied(200)]
    assert pages(*story, iam.put(300, "app", SEND)) == MISSED
    assert pages(*story, iam.put(300, "app", BOTH)) == []
