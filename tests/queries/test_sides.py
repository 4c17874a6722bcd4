"""`can` and `who-can` weigh the caller's policies and the resource's."""

import pytest

from detector.queries.questions import CanQuestion, WhoCanQuestion
from detector.report.decisions import decision_lines
from detector.util.errors import UserError
from tests.queries.shop import (
    BUCKET,
    OTHER,
    POD_IDENTITY,
    READS_INVOICES,
    ROLE,
    allow,
    associates,
    assumes,
    bucket_policy,
    deny,
    dissociates,
    document,
    reads_object,
    role,
    to,
    trusting,
)
from tests.support import iam, workload
from tests.support.iam import LONG_AGO
from tests.support.records import ACCOUNT, policy, record

GET, OBJECT = "s3:GetObject", f"{BUCKET}/a"
KEY = f"arn:aws:kms:us-east-1:{ACCOUNT}:key/k"
ROOT, API, STRANGER = f"arn:aws:iam::{ACCOUNT}:root", f"{ROLE}/api", f"arn:aws:iam::{OTHER}:root"
NEEDS_TLS = deny("s3:*", Principal="*", Condition={"Bool": {"aws:SecureTransport": "false"}})
BOUNDED = [iam.create_policy(LONG_AGO, "limits", policy("ec2:*")), iam.bound(LONG_AGO + 2)]


def admits(*principals, **options):
    return bucket_policy(0, READS_INVOICES | to(*principals), **options)


def key_admits(principal):
    request = {"keyId": "k", "policy": document(allow("kms:*") | to(principal))}
    return record(0, "kms:PutKeyPolicy", request)


def who_can(ask, action=GET, resource=OBJECT, **more):
    answer = ask(WhoCanQuestion(action=action, resource=resource, **more))
    return {one["subject"]: one["decision"] for one in answer["principals"]}


READER, IDLE, DECRYPTER = role("api", READS_INVOICES), role("api"), role("api", allow("kms:*"))
ON_A_BUCKET = {
    "its own policy": ([*READER, admits(STRANGER)], "allowed"),
    "named": ([*IDLE, admits(API)], "allowed"),
    "only its account is named": ([*IDLE, admits(ROOT)], "denied"),
    "only a session is named": (
        [*IDLE, admits(f"arn:aws:sts::{ACCOUNT}:assumed-role/api/one")],
        "unknown",
    ),
    "named, and it denies itself": ([*role("api", deny(GET)), admits(API)], "denied"),
    "named, beyond its boundary": ([*IDLE, *BOUNDED, admits(API)], "denied"),
    "named, and deleted": ([*IDLE, admits(API), iam.destroy(5)], "denied"),
    "named, and created again": ([*IDLE, admits(API), iam.destroy(5), iam.create(9)], "denied"),
    "the bucket denies": ([*READER, bucket_policy(0, deny(GET) | to(API))], "denied"),
    "the bucket may deny": ([*READER, bucket_policy(0, NEEDS_TLS)], "unknown"),
    "the bucket's policy is gone": (
        [*READER, record(0, "s3:DeleteBucketPolicy", {"bucketName": "invoices"})],
        "allowed",
    ),
    "elsewhere, admitted": ([*READER, admits(ROOT, account=OTHER)], "allowed"),
    "elsewhere, not admitted": ([*READER, admits(STRANGER, account=OTHER)], "denied"),
    "elsewhere, only named": ([*IDLE, admits(API, account=OTHER)], "denied"),
}
ON_A_KEY = {
    "a key names it": ([*IDLE, key_admits(API)], "allowed"),
    "a key leaves it to IAM": ([*DECRYPTER, key_admits(ROOT)], "allowed"),
    "a key names another": ([*DECRYPTER, key_admits(f"{ROLE}/web")], "denied"),
}


@pytest.mark.parametrize("case", ON_A_BUCKET | ON_A_KEY)
def test_the_answer_is_the_same_from_either_side_and_for_who_can(asking, case):
    story, decision = (ON_A_BUCKET | ON_A_KEY)[case]
    action, arn = ("kms:Decrypt", KEY) if case in ON_A_KEY else (GET, OBJECT)
    ask, request = asking(*story), {"action": action, "resource": arn}
    assert ask(CanQuestion(subject="role/api", **request))["decision"] == decision
    assert ask(CanQuestion(subject=arn, principal=API, **request))["decision"] == decision
    assert who_can(ask, action, arn).get("role/api", "denied") == decision


def test_a_caller_that_was_never_seen_may_be_allowed_by_its_own_policies(asking):
    question = CanQuestion(subject="bucket/invoices", action=GET, resource=OBJECT, principal=API)
    assert asking(admits(STRANGER))(question)["decision"] == "unknown"


@pytest.mark.parametrize(
    ("story", "subject", "principal", "proviso"),
    [
        (DECRYPTER, "role/api", None, ", if the resource's policy admits it too"),
        ([key_admits(ROOT)], KEY, API, ", if the caller's own policies allow it too"),
        ([key_admits(API)], KEY, API, ""),
        ([*DECRYPTER, key_admits(ROOT)], "role/api", None, ""),
    ],
)
def test_an_allow_that_needs_a_side_never_seen_says_so_first(
    asking, story, subject, principal, proviso
):
    question = CanQuestion(subject=subject, action="kms:Decrypt", resource=KEY, principal=principal)
    first = next(decision_lines(asking(*story)(question)))
    assert first.startswith("ALLOWED")
    assert "".join(first.partition(", if ")[1:]) == proviso


def test_a_denial_by_one_side_says_that_the_other_may_admit_the_caller(asking):
    answer = asking(*IDLE)(CanQuestion(subject="api", action="kms:Decrypt", resource=KEY))
    assert answer["reasons"] == ["The policy of key/k was never seen, and may admit it by name."]


def test_a_denied_call_that_the_trail_shows_working_says_so(asking):
    question = CanQuestion(subject="api", action=workload.READ, resource=workload.PARAMETER)
    [reason] = asking(*IDLE, workload.works(0))(question)["reasons"]
    assert "working at 2025-03-04 09:00 UTC, under these policies" in reason
    lost = [*role("api", allow(workload.READ)), workload.works(0), iam.delete(30)]
    assert asking(*lost)(question)["reasons"] == []


def test_who_can_spells_a_role_as_its_events_do(asking):
    assert who_can(asking(*role("OrdersApi", READS_INVOICES))) == {"role/OrdersApi": "allowed"}


def test_the_condition_that_fails_is_named(asking):
    tagged = {"StringEquals": {"aws:PrincipalTag/team": "shop", "aws:PrincipalAccount": ACCOUNT}}
    ask = asking(*role("api", READS_INVOICES | {"Condition": tagged}), bucket_policy(0, NEEDS_TLS))
    context = ["aws:PrincipalTag/team=bank"]
    answer = ask(CanQuestion(subject="api", action=GET, resource=OBJECT, context=context))
    assert answer["decision"] == "denied"
    assert [(one["side"], one["key"], one["result"]) for one in answer["conditions"]] == [
        ("identity", "aws:principaltag/team", "fails"),
        ("resource", "aws:securetransport", "unknown"),
    ]
    text = "\n".join(decision_lines(answer))
    assert "StringEquals aws:principaltag/team shop fails, as the request has bank" in text
    context = ["aws:PrincipalTag/team=shop", "aws:SecureTransport=true"]
    assert who_can(ask, context=context) == {"role/api": "allowed"}


def test_the_change_on_the_resource_s_side_is_found(asking):
    earlier = bucket_policy(-60, READS_INVOICES | to(API), account=OTHER)
    ask = asking(*READER, earlier, narrowed := admits(STRANGER, account=OTHER))
    answer = ask(CanQuestion(subject="role/api", action=GET, resource=OBJECT))
    assert answer["lost_by"]["event_id"] == narrowed["eventID"]


def test_who_can_follows_wildcards_policies_and_groups(asking):
    ask = asking(
        *role("admin", {"Effect": "Allow", "NotAction": "iam:*", "Resource": "*"}),
        *role("prefix", allow("S3:get*", "arn:aws:s3:::inv*")),
        *role("elsewhere", allow(GET, "arn:aws:s3:::invoices-old/*")),
        *role("former", READS_INVOICES),
        iam.delete(0, holder="role/former"),
        iam.create_policy(LONG_AGO, document=document(READS_INVOICES, deny(GET, f"{BUCKET}/hr/*"))),
        *(iam.create(LONG_AGO, holder) for holder in ("group/readers", "user/ops")),
        iam.attach(0, holder="group/readers"),
        iam.join(0),
    )
    assert who_can(ask) == dict.fromkeys(("role/admin", "role/prefix", "user/ops"), "allowed")
    assert "role/former" in who_can(ask, at="2025-03-04T08:00:00Z")
    whole = ask(WhoCanQuestion(action=GET, resource=BUCKET))
    assert whole["principals"][-1]["why"] == ["A Deny may cover some of these resources."]
    assert any("only account that was seen" in sentence for sentence in whole["unseen"])


def test_who_can_claims_nothing_of_a_side_that_it_has_not_seen(asking):
    ask = asking(*role("api", allow("*")), *role("far", allow("*"), account=OTHER))
    assert who_can(ask) == {"role/api": "unknown", "role/far": "unknown"}
    assert who_can(ask, account=ACCOUNT) == {"role/api": "allowed"}
    assert who_can(ask, "kms:Decrypt", KEY) == {"role/api": "unknown"}
    ask = asking(admits(f"arn:aws:iam::{OTHER}:role/Partner", "*"))
    assert who_can(ask) == {"*": "allowed", "role/partner": "unknown"}


def test_who_can_has_those_that_only_usage_knows(asking):
    refused = reads_object(0, "prober") | {"errorCode": "AccessDenied"}
    ask = asking(
        admits(API), reads_object(0, "old"), refused, *role("idle"), reads_object(0, "idle")
    )
    named, old = ask(WhoCanQuestion(action=GET, resource=BUCKET))["principals"]
    assert named["why"] == ["The caller's own policies were never seen."]
    assert (old["subject"], old["decision"]) == ("role/old", "unknown")
    assert old["why"][-1] == "It was seen to make such a call."
    assert who_can(ask, at="2025-03-04T08:00:00Z") == {}


def test_an_unknown_answer_does_not_claim_that_access_was_taken(asking):
    tagged = READS_INVOICES | {"Condition": {"StringEquals": {"aws:ResourceTag/env": "prod"}}}
    ask = asking(*READER, iam.put(0, "app", document(tagged)))
    lines = decision_lines(ask(CanQuestion(subject="api", action=GET, resource=OBJECT)))
    assert "It may have been taken away at 2025-03-04T09:00:00Z" in "".join(lines)


def test_an_allowed_call_that_the_trail_shows_denied_says_so(asking):
    story = [*role("api", allow(workload.READ)), workload.works(-600), workload.fails(0)]
    question = CanQuestion(subject="api", action=workload.READ, resource=workload.PARAMETER)
    answer = asking(*story)(question)
    assert answer["decision"] == "allowed"
    assert "denied at 2025-03-04 09:00 UTC, and no success since" in answer["reasons"][0]
    assert "changed" not in answer["reasons"][0]
    assert asking(*story, iam.tag(120, {"team": "shop"}))(question)["reasons"] == answer["reasons"]
    [reason] = asking(*story, iam.put(120, "more"))(question)["reasons"]
    assert reason.endswith("Its policies have changed since then.")
    assert asking(*story, workload.works(120))(question)["reasons"] == []


def test_a_cluster_answers_by_its_access_entries(asking):
    entry = {"name": "prod", "principalArn": API, "kubernetesGroups": ["ops"]}
    ask = asking(*IDLE, record(0, "eks:CreateAccessEntry", entry))
    cluster = f"arn:aws:eks:us-east-1:{ACCOUNT}:cluster/prod"

    def can(group):
        question = CanQuestion(subject="api", action=f"kubernetes:group/{group}", resource=cluster)
        return ask(question)["decision"]

    assert (can("ops"), can("admins")) == ("allowed", "unknown")
    assert who_can(ask, "kubernetes:group/ops", "cluster/prod") == {"role/api": "allowed"}


def pod_can(ask, name, **more):
    return ask(
        CanQuestion(subject=f"serviceaccount/shop/{name}", action=GET, resource=OBJECT, **more)
    )


def test_a_pod_is_denied_once_its_role_no_longer_trusts_it(asking):
    moved = iam.set_trust(0, trusting("store:api"))
    ask = asking(*role("api", READS_INVOICES, trust=trusting("shop:*")), moved)
    assert pod_can(ask, "api", at="2025-03-04T08:00:00Z")["decision"] == "allowed"
    answer = pod_can(ask, "api")
    assert (answer["decision"], answer["lost_by"]["event_id"]) == ("denied", moved["eventID"])
    assert [one["values"] for one in answer["conditions"]] == [["system:serviceaccount:store:api"]]


def test_a_pod_is_denied_once_its_association_is_deleted(asking):
    story = [*role("worker", READS_INVOICES, trust=POD_IDENTITY), associates(-60), dissociates(0)]
    answer = pod_can(asking(*story), "worker")
    assert (answer["decision"], answer["lost_by"]["caller"]) == ("denied", f"{ROLE}/janitor")
    assert (
        pod_can(asking(*story, associates(9, association="a-2")), "worker")["decision"] == "allowed"
    )


def test_of_two_roles_a_pod_has_the_one_that_it_last_assumed(asking):
    both = [one for name in ("api", "v2") for one in role(name, trust=trusting("shop:api"))]
    with pytest.raises(UserError, match=f"could have {ACCOUNT} role/api or {ACCOUNT} role/v2"):
        pod_can(asking(*both), "api")
    answer = pod_can(asking(*both, assumes(-600), assumes(0, role="v2")), "api")
    assert answer["subject"] == "role/v2"
    assert answer["service_account"]["others"] == [{"subject": "role/api", "account": ACCOUNT}]
    assert pod_can(asking(assumes(0)), "api")["decision"] == "unknown"
