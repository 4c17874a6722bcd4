"""A change takes what a workload uses, and nothing has been denied yet."""

import json

import pytest

from detector.util.durations import DAY, HOUR
from tests.access.stories import LATER, found, holders_of
from tests.correlation.folding import only, span
from tests.support import iam
from tests.support.records import ACCOUNT, policy, record
from tests.support.workload import (
    BY_DENY,
    KEY,
    PROVIDER,
    READ,
    admit,
    allow,
    bucket_policy,
    by_service,
    deny,
    document,
    fails,
    gets_object,
    in_use,
    key_policy,
    pod_assumes,
    pod_trust,
    works,
)

WARNING = "warning access-in-use-removed role/api open"
NEEDED = policy(READ, "sqs:SendMessage")
ROLE = [iam.create(-9 * DAY), iam.put(-9 * DAY + 1, "app", NEEDED)]
TORN_DOWN = [*ROLE, *in_use(), iam.delete(0), iam.destroy(1)]
HOURLY = (-7500, -3900, -300)


@pytest.mark.parametrize(
    "change",
    [
        iam.delete(0),
        iam.put(0, "app", policy("sqs:SendMessage")),
        iam.put(0, "guard", policy("ssm:*", effect="Deny")),
        iam.attach(0, "guard"),
    ],
)
def test_it_warns_five_minutes_after_the_change(change):
    guard = iam.create_policy(-DAY, "guard", policy("ssm:*", effect="Deny"))
    assert found(*ROLE, *in_use(), guard, change, now=299) == []
    assert found(*ROLE, *in_use(), guard, change, now=300) == [WARNING]


@pytest.mark.parametrize(
    "story",
    [
        [*in_use(), iam.put(0, "app", policy(READ))],
        [*in_use()[1:], iam.delete(0)],
        [*in_use(-7 * DAY), iam.delete(0)],
        [*in_use(), iam.delete(0), iam.put(200, "renamed", NEEDED)],
        [*in_use(), iam.put(-60, "wider", policy("ssm:*")), iam.delete(0)],
        [*in_use(), iam.delete(0), works(120)],
        [*in_use(), iam.attach(-5, "never-seen"), iam.delete(0)],
    ],
    ids=[
        "unused action",
        "2 hours",
        "last week",
        "back in time",
        "covered",
        "still works",
        "moved",
    ],
)
def test_it_is_quiet_if_no_call_in_use_needs_what_went(story):
    assert found(*ROLE, *story) == []


@pytest.mark.parametrize(
    ("story", "expected"),
    [
        ([iam.delete(0)], []),
        ([key_policy(-DAY, allow("kms:*", Principal="*")), iam.delete(0)], []),
        ([key_policy(-DAY, admit("root")), iam.delete(0)], [WARNING]),
        ([iam.put(0, "guard", policy("kms:*", effect="Deny"))], [WARNING]),
    ],
    ids=["a key of AWS's", "admits anyone", "leaves it to the role", "a Deny"],
)
def test_a_key_that_a_service_uses_for_the_role_may_need_no_allow(story, expected):
    calls = in_use(action="kms:Decrypt", resource=KEY)
    for call in calls:
        call["userIdentity"]["invokedBy"] = "secretsmanager.amazonaws.com"
    assert found(ROLE[0], iam.put(-8 * DAY, "app", policy("kms:*")), *calls, *story) == expected


def test_a_shared_policy_that_is_narrowed_is_one_warning():
    calls = *in_use(), *in_use(by="web")
    story = *holders_of(NEEDED, "role/api", "role/web"), *calls, iam.new_version(0, policy("sqs:*"))
    incident = only(*story, now=LATER)
    assert (incident.rule, incident.subject) == ("access-in-use-removed", "policy/shared")
    assert {call.latest.subject for call in incident.calls.values()} == {"role/api", "role/web"}


@pytest.mark.parametrize(("kept", "warns"), [("sqs:*", True), ("ssm:*", False)])
def test_a_policy_that_is_narrowed_may_be_a_boundary(kept, warns):
    limits = iam.create_policy(-DAY, "limits", policy("*")), iam.bound(-DAY + 1)
    story = *limits, *in_use(), iam.new_version(0, policy(kept), "limits")
    assert found(*story) == ["warning access-in-use-removed policy/limits open"] * warns


def test_a_policy_that_is_narrowed_may_reach_a_user_through_a_group():
    user = {"userIdentity": {"arn": f"arn:aws:iam::{ACCOUNT}:user/ops"}}
    story = *holders_of(NEEDED, "group/readers"), iam.join(-DAY), *(c | user for c in in_use())
    assert found(*story, iam.new_version(0, policy("sqs:*"))) == [
        "warning access-in-use-removed policy/shared open"
    ]


def test_a_key_that_drops_a_role_which_is_being_replaced_takes_nothing():
    keys = key_policy(-DAY, admit("role/api")), key_policy(0, admit("role/api-v2"))
    story = *keys, *in_use(action="kms:Decrypt", resource=KEY)
    assert found(*story) == ["warning access-in-use-removed key/1234 open"]
    assert found(*story, iam.create(-60, "role/api-v2"), iam.destroy(5)) == []


@pytest.mark.parametrize(("age", "warnings"), [(5 * HOUR, 0), (2 * DAY, 1)])
def test_a_deleted_provider_counts_unless_it_was_under_a_day_old(age, warnings):
    created = record(-age, "iam:CreateOpenIDConnectProvider", {"url": "https://oidc.example.com"})
    deleted = record(0, "iam:DeleteOpenIDConnectProvider", {"openIDConnectProviderArn": PROVIDER})
    assert len(found(created, *map(pod_assumes, HOURLY), deleted)) == warnings


def test_the_first_denial_turns_the_warning_into_one_page():
    story = *ROLE, *in_use(), iam.delete(0), fails(900)
    assert found(*story) == ["critical iam-removal-caused-denials role/api open"]


@pytest.mark.parametrize("mend", [iam.put(600, "narrow", policy(READ)), works(600)])
def test_it_ends_when_the_call_is_allowed_or_works(mend):
    assert span(only(*ROLE, *in_use(), iam.delete(0), mend, now=LATER)) == (0, "restored", 600)


class TestADenyOverAnAllowThatWasNeverSeen:
    GUARD = iam.put(0, "guard", document(deny("ssm:*")))

    def test_warns_until_it_is_removed(self):
        assert found(*in_use(), self.GUARD) == [WARNING]
        story = *in_use(), self.GUARD, iam.delete(600, "guard")
        assert span(only(*story, now=LATER)) == (0, "restored", 600)

    def test_gives_way_to_the_page(self):
        story = *in_use(), self.GUARD, fails(900, BY_DENY)
        assert found(*story) == ["critical working-call-denied role/api open"]

    @pytest.mark.parametrize(
        "guard",
        [deny("ec2:*"), deny("ssm:*", Condition={"Bool": {"aws:SecureTransport": "false"}})],
    )
    def test_must_surely_match(self, guard):
        assert found(*in_use(), iam.put(0, "guard", document(guard))) == []

    def test_may_be_in_a_bucket_policy(self):
        guard = bucket_policy(0, deny("s3:*", "arn:aws:s3:::orders/*", Principal="*"))
        assert only(*map(gets_object, HOURLY), guard, now=LATER).subject == "bucket/orders"


@pytest.mark.parametrize(("kept", "expected"), [("other/*", [WARNING]), ("orders/a*", [])])
def test_objects_are_judged_by_their_bucket(kept, expected):
    def reads(at, *places):
        arns = [f"arn:aws:s3:::{place}" for place in places]
        return iam.put(at, "app", document(allow("s3:GetObject", arns)))

    story = reads(-DAY, "orders/*", "other/*"), *map(gets_object, HOURLY), reads(0, kept)
    assert found(*story) == expected


@pytest.mark.parametrize(("kept", "expected"), [("web", [WARNING]), ("api", [])])
def test_a_web_identity_meets_the_conditions_that_it_met_before(kept, expected):
    story = iam.create(-9 * DAY, trust=pod_trust("api", "web")), *map(pod_assumes, HOURLY)
    assert found(*story, iam.set_trust(0, pod_trust(kept))) == expected


def test_a_secret_that_is_read_by_name_is_covered_by_its_full_arn():
    read = "secretsmanager:GetSecretValue"
    calls = [
        call | {"requestParameters": {"secretId": "db"}}
        for call in in_use(action=read, resource=None)
    ]

    def narrowed_to(name):
        arn = f"arn:aws:secretsmanager:us-east-1:{ACCOUNT}:secret:{name}-AbC123"
        edit = iam.put(0, "app", document(allow(read, arn)))
        return found(iam.put(-DAY, "app", policy(read)), *calls, edit)

    assert (narrowed_to("db"), narrowed_to("other")) == ([], [WARNING])


@pytest.mark.parametrize(("own", "warns"), [("kms:*", False), ("sqs:*", True)])
def test_a_key_that_admits_its_account_leaves_it_to_the_roles_own_policy(own, warns):
    edit = key_policy(-DAY, admit("root"), admit("role/api")), key_policy(0, admit("root"))
    story = iam.put(-DAY, "app", policy(own)), *in_use(action="kms:Decrypt", resource=KEY), *edit
    assert found(*story) == ["warning access-in-use-removed key/1234 open"] * warns


class TestADeletedRole:
    def test_counts(self):
        assert found(*TORN_DOWN) == [WARNING]

    def test_counts_if_a_service_assumed_it_and_has_not_moved_to_a_new_one(self):
        def assumes(at, name):
            arn = f"arn:aws:iam::{ACCOUNT}:role/{name}"
            return by_service(works(at, "sts:AssumeRole", resource=arn))

        story = *(assumes(at, "api") for at in HOURLY), iam.detach(0), iam.destroy(1)
        assert found(*story) == [WARNING]
        assert found(*story, iam.create(-200, "role/Handler7F"), assumes(-60, "Handler7F")) == []

    def test_not_if_it_was_under_a_day_old(self):
        young = iam.create(-5 * HOUR), iam.put(-5 * HOUR, "app", NEEDED)
        assert found(*young, *TORN_DOWN[2:]) == []

    def test_not_if_its_successor_has_the_access(self):
        successor = iam.create(-600, "role/api-v2"), iam.put(-599, "app", NEEDED, "role/api-v2")
        assert found(*TORN_DOWN, *successor) == []

    @pytest.mark.parametrize(("maker", "expected"), [("deployer", []), ("other-ci", [WARNING])])
    def test_not_if_a_role_that_its_deleter_just_made_is_making_the_call(self, maker, expected):
        moved = iam.create(-600, "role/Handler7F3A", by=maker), works(-60, by="Handler7F3A")
        assert found(*TORN_DOWN, *moved) == expected


class TestARecreatedRole:
    TRUST = json.dumps(
        {
            "Statement": {
                "Effect": "Allow",
                "Action": "sts:AssumeRole",
                "Principal": {"AWS": f"arn:aws:iam::{ACCOUNT}:role/api"},
            }
        }
    )
    STORY = (
        iam.create(-DAY),
        iam.create(-DAY + 1, "role/reader", TRUST),
        iam.destroy(0),
        iam.create(5),
    )

    def test_is_still_named_by_a_policy_that_was_saved_before(self):
        assert found(*self.STORY) == [WARNING]
        assert not only(*self.STORY, now=LATER).is_doubtful, "it was no loan"

    def test_is_admitted_once_that_is_saved_again(self):
        assert found(*self.STORY, iam.set_trust(60, self.TRUST, "role/reader")) == []
        late = iam.set_trust(900, self.TRUST, "role/reader")
        assert span(only(*self.STORY, late, now=LATER))[1:] == ("restored", 900)


@pytest.mark.parametrize(("gap", "flaps"), [(1500, True), (2000, False)])
def test_a_grant_that_goes_and_comes_back_five_times_flaps(gap, flaps):
    rounds = [(iam.detach(n * gap), iam.attach(n * gap + 5, by="rival")) for n in range(5)]
    story = *holders_of(NEEDED, "role/api"), *(call for pair in rounds for call in pair)
    expected = ["warning policy-write-loop role/api open"] * flaps
    assert found(*story, now=4 * gap + 60) == expected
