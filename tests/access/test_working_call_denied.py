"""A call that used to work is denied: when that pages, what is blamed, and how it ends."""

import json

import pytest

from detector.util.durations import DAY, HOUR, MINUTE
from tests.access.stories import LATER, found, holders_of, role
from tests.correlation.folding import incidents, only, span
from tests.support import iam
from tests.support.records import ACCOUNT, policy, record
from tests.support.workload import (
    BY_BOUNDARY,
    BY_DENY,
    BY_ENDPOINT,
    BY_RCP,
    BY_RESOURCE,
    BY_SCP,
    KEY,
    NO_ALLOW,
    NOT_ADMITTED,
    PARAMETER,
    PARTNER,
    PROVIDER,
    READ,
    admit,
    allow,
    attach_scp,
    bucket_policy,
    by_service,
    create_scp,
    deny,
    detach_scp,
    document,
    edit_scp,
    fails,
    gets_object,
    in_use,
    key_policy,
    organization,
    other_work,
    owners_copy,
    pod_assumes,
    unexplained,
    works,
)

PAGE = "critical working-call-denied role/api open"
WARNING = "warning working-call-denied role/api open"
DECRYPT = {"action": "kms:Decrypt", "resource": KEY}
SCP_OUTAGE = [works(-300), attach_scp(0), fails(40, BY_SCP)]
THRICE = (40, 100, 160)


def revoke(at, grant="g"):
    return record(at, "kms:RevokeGrant", {"keyId": KEY, "grantId": grant})


def paged(*records):
    """The subject of each open page, with the actions of its suspects."""
    return [
        (incident.subject, *(suspect.event.action for suspect in incident.suspects))
        for incident in incidents(*records, now=LATER)
        if incident.is_open and incident.severity == "critical"
    ]


@pytest.mark.parametrize("spelling", ["ssm:getparameter", "SSM:GetParameter"])
def test_a_message_may_spell_the_action_in_another_case(spelling):
    denial = fails(40, BY_SCP)
    denial["errorMessage"] = denial["errorMessage"].replace(READ, spelling)
    assert found(works(-300), attach_scp(0), denial) == [PAGE]


def blamed(*records, now=LATER):
    return [(suspect.event.action, suspect.proven) for suspect in only(*records, now=now).suspects]


@pytest.mark.parametrize(
    ("change", "because", "call"),
    [
        (attach_scp(0), BY_SCP, {}),
        (attach_scp(0, ACCOUNT), BY_SCP, {}),
        (
            detach_scp(0, policy_id="p-FullAWSAccess"),
            "because no service control policy allows",
            {},
        ),
        (detach_scp(0), "due to an explicit deny in a Service Control Policy", {}),
        (organization(0, "UpdatePolicy", {"policyId": "p-lock", "content": "{}x"}), BY_SCP, {}),
        (organization(0, "MoveAccount", {"accountId": ACCOUNT}), BY_SCP, {}),
        (iam.put(0, "guard", policy("ssm:*", effect="Deny")), BY_DENY, {}),
        (iam.put(0, "older-than-the-trail", policy("sqs:*")), "", {}),
        (iam.attach(0, "never-seen"), BY_DENY, {}),
        (record(0, "ec2:ModifyVpcEndpoint", {"PolicyDocument": "{}"}), BY_ENDPOINT, {}),
        (record(0, "kms:RevokeGrant", {"keyId": KEY, "grantId": "g"}), "", DECRYPT),
        (record(0, "kms:RetireGrant") | {"resources": [{"ARN": KEY}]}, "", DECRYPT),
        (iam.attach(0, "never-seen"), "", {}),
        (record(0, "ssm:PutResourcePolicy", {"policy": "{}"}), BY_RESOURCE, {}),
        (record(0, "kms:DisableKey", {"keyId": "1234"}), "", DECRYPT),
    ],
    ids=lambda value: value.get("eventName", "") if isinstance(value, dict) else "",
)
def test_one_denial_after_a_change_that_touches_the_call_pages(change, because, call):
    incident = only(works(-300, **call), change, fails(40, because, **call), now=LATER)
    assert (incident.severity, incident.subject) == ("critical", "role/api")
    assert incident.suspects[0].event.id == change["eventID"]


@pytest.mark.parametrize(
    ("changes", "because"),
    [
        ([attach_scp(0, "444455556666")], BY_SCP),
        ([attach_scp(0)], "because no identity-based policy allows"),
        ([create_scp(-DAY, "ec2:*"), attach_scp(0)], BY_SCP),
        ([attach_scp(0), detach_scp(20)], BY_SCP),
        ([attach_scp(-300 - 11 * MINUTE)], BY_SCP),
        ([attach_scp(41)], BY_SCP),
        ([edit_scp(0, deny("ec2:*"))], BY_SCP),
        ([iam.put(0, "guard", policy("ssm:*", effect="Deny"), "role/web")], BY_DENY),
        ([iam.attach(0, "arn:aws:iam::aws:policy/ReadOnlyAccess")], ""),
        ([iam.create(-DAY), iam.put(0, "logs", policy("logs:*"))], ""),
        ([record(0, "kms:RevokeGrant", {"keyId": KEY, "grantId": "g"})], ""),
        (
            [record(0, "ec2:ModifyVpcEndpoint", {"PolicyDocument": "{}"}, region="eu-west-1")],
            BY_ENDPOINT,
        ),
    ],
)
def test_a_change_that_is_known_to_lie_elsewhere_is_no_suspect(changes, because):
    assert found(works(-300), *changes, fails(40, because)) == []


def test_a_call_can_work_for_ten_minutes_after_the_change_that_stops_it():
    assert found(attach_scp(0), works(9 * MINUTE), fails(11 * MINUTE, BY_SCP)) == [PAGE]


def test_a_monthly_job_is_remembered_for_35_days():
    def story(days):
        return found(works(-days * DAY), attach_scp(-20 * DAY), fails(0, BY_SCP))

    assert (story(34), story(36)) == ([PAGE], [])


def test_proven_suspects_come_first_and_then_the_newest():
    unseen = [iam.put(at, f"unseen-{at}", policy("sqs:*")) for at in (10, 20)]
    deny = iam.put(0, "guard", policy("ssm:*", effect="Deny"))
    suspects = only(works(-300), deny, *unseen, fails(40), now=LATER).suspects
    assert [(suspect.event.id, suspect.proven) for suspect in suspects] == [
        (deny["eventID"], True),
        (unseen[1]["eventID"], False),
        (unseen[0]["eventID"], False),
    ]


def test_a_loss_that_the_ledger_shows_is_the_other_rules_however_long_ago():
    story = *role(policy(READ)), works(-300), iam.delete(0), fails(20 * DAY)
    assert found(*story, now=20 * DAY + LATER) == [
        "critical iam-removal-caused-denials role/api open"
    ]


def test_a_deny_in_a_shared_policy_has_one_suspect_and_names_the_other_holders():
    statements = [json.loads(policy("ssm:*", effect=e))["Statement"][0] for e in ("Allow", "Deny")]
    edit = iam.new_version(0, json.dumps({"Statement": statements}))
    story = *holders_of(policy("ssm:*"), "role/api", "role/web"), works(-300), edit
    (suspect,) = only(*story, fails(40, BY_DENY), now=LATER).suspects
    assert (suspect.event.id, suspect.others) == (edit["eventID"], ("role/web",))
    assert "Deny" in suspect.after
    assert "Deny" not in suspect.before


def test_the_scp_that_the_message_names_comes_first():
    named = f"{BY_SCP}: arn:aws:organizations::1:policy/o-1/service_control_policy/p-lock"
    story = works(-300), attach_scp(0), attach_scp(10, policy_id="p-other"), fails(40, named)
    suspects = only(*story, now=LATER).suspects
    assert [(s.subject, s.proven) for s in suspects] == [("p-lock", True), ("p-other", False)]


@pytest.mark.parametrize(
    ("link", "because"),
    [(iam.attach, NO_ALLOW), (iam.attach, BY_DENY), (iam.bound, BY_BOUNDARY)],
)
def test_one_unseen_version_in_place_of_another_is_a_suspect_and_may_be_a_mend(link, because):
    def default(at, version):
        request = {"policyArn": iam.arn("old"), "versionId": version}
        return record(at, "iam:SetDefaultPolicyVersion", request)

    story = link(-DAY, "old"), works(-300), default(0, "v1"), fails(40, because)
    assert paged(*story) == [("role/api", "iam:SetDefaultPolicyVersion")]
    assert span(only(*story, default(300, "v2"), now=LATER)) == (40, "restored", 900)


def test_a_put_over_a_groups_unseen_policy_is_a_suspect():
    denial = iam.denied(40, READ, "user/ops", PARAMETER, NO_ALLOW)
    success = works(-300) | {"userIdentity": denial["userIdentity"]}
    edit = iam.put(0, "app", policy("sqs:*"), "group/readers")
    assert paged(iam.join(-DAY), success, edit, denial) == [("user/ops", "iam:PutGroupPolicy")]


@pytest.mark.parametrize("is_seen", [True, False])
def test_the_deletion_of_a_role_that_a_workload_assumes_pages(is_seen):
    call = {"action": "sts:AssumeRole", "resource": f"arn:aws:iam::{ACCOUNT}:role/target"}
    created = [iam.create(-DAY, "role/target", document(admit("role/api")))] * is_seen
    story = *created, works(-300, **call), iam.destroy(0, "role/target"), fails(40, **call)
    assert paged(*story) == [("role/api", "iam:DeleteRole")]


def test_a_role_that_is_created_again_has_lost_its_kms_grants():
    again = iam.destroy(0), iam.create(5), iam.put(6, "app", policy("sqs:*"))
    story = iam.create(-DAY), works(-300, **DECRYPT), *again
    assert blamed(*story, fails(300, **DECRYPT)) == [("iam:CreateRole", False)]
    assert found(*story, fails(60, **DECRYPT)) == [], "IAM may not have caught up with it yet"


def test_a_denied_write_is_part_of_another_incident_only_if_it_follows_a_removal():
    denial = {"error": ("AccessDenied", f"not authorized to perform: iam:CreateRole {BY_SCP}")}
    story = iam.create(-DAY), attach_scp(0), iam.create(45, **denial)
    assert found(*story) == ["critical working-call-denied role/deployer open"]
    replacing = iam.put(-DAY + 1), iam.delete(39), iam.destroy(40)
    assert [line.split()[2] for line in found(*story, *replacing)] == ["role/api"]


def test_a_change_to_another_endpoint_or_instance_is_no_suspect():
    def profile(instance):
        request = {"InstanceId": instance, "IamInstanceProfile": {"Name": "api"}}
        change = record(0, "ec2:AssociateIamInstanceProfile", request)
        return found(works(-300), change, fails(40, session="i-1"))

    def endpoint(name):
        change = record(0, "ec2:ModifyVpcEndpoint", {"VpcEndpointId": name, "PolicyDocument": "{}"})
        return found(works(-300), change, fails(40, BY_ENDPOINT) | {"vpcEndpointId": "vpce-1"})

    assert (profile("i-1"), profile("i-2")) == ([PAGE], [])
    assert (endpoint("vpce-1"), endpoint("vpce-2")) == ([PAGE], [])


def test_only_the_last_removal_of_a_grant_that_flaps_is_a_suspect():
    flaps = iam.detach(0), iam.attach(5), iam.detach(60), iam.attach(65), iam.detach(120)
    story = *holders_of(policy(READ), "role/api"), works(-60), *flaps, fails(130, NO_ALLOW)
    assert blamed(*story) == [("iam:DetachRolePolicy", True)]


def test_a_successor_suspects_the_removal_of_what_it_lacks():
    replacement = iam.delete(0), iam.destroy(1), iam.create(5, "role/api-v2")
    story = *role(policy(READ)), works(-300), *replacement, fails(200, NO_ALLOW, by="api-v2")
    assert blamed(*story) == [("iam:DeleteRolePolicy", True), ("iam:DeleteRole", False)]


def test_an_edit_that_drops_one_call_and_denies_another_is_one_page():
    edit = iam.put(0, "app", document(allow("kms:*"), deny("kms:Decrypt")))
    calls = works(-300), works(-300, **DECRYPT), fails(40), fails(50, BY_DENY, **DECRYPT)
    assert paged(*role(policy(READ, "kms:*")), edit, *calls) == [("role/api", "iam:PutRolePolicy")]


def test_a_web_identity_suspects_the_deletion_of_its_provider():
    deletion = record(0, "iam:DeleteOpenIDConnectProvider", {"openIDConnectProviderArn": PROVIDER})
    story = pod_assumes(-300), deletion, unexplained(pod_assumes(40), "An unknown error occurred")
    assert paged(*story) == [("role/api", "iam:DeleteOpenIDConnectProvider")]
    again = record(600, "iam:CreateOpenIDConnectProvider", {"url": "https://oidc.example.com"})
    assert span(only(*story, again, now=LATER)) == (40, "restored", 600)


def test_a_service_that_may_no_longer_invoke_a_function_pages():
    function = f"arn:aws:lambda:us-east-1:{ACCOUNT}:function:resize"
    before, after = (by_service(works(at, "lambda:Invoke", resource=function)) for at in (-300, 40))
    removal = record(0, "lambda:RemovePermission", {"statementId": "s", "functionName": "resize"})
    (suspect,) = only(before, removal, unexplained(after), now=LATER).suspects
    assert suspect.what == "changed the resource policy of resize"


def test_a_denial_on_a_bucket_that_was_just_created_is_no_sign():
    creation = record(0, "s3:CreateBucket", {"bucketName": "orders"})
    story = creation, bucket_policy(2, admit("role/web"))
    assert found(*story, gets_object(30, NO_ALLOW)) == []
    assert found(*story, gets_object(200, NO_ALLOW)) == ["warning iam-access-dropped role/api open"]


class TestKms:
    DROPS_API = (key_policy(-DAY, admit("role/api")), key_policy(0, admit("root")))

    @pytest.mark.parametrize(
        "changes", [[revoke(0)], DROPS_API, [key_policy(0, deny("kms:*", Principal="*"))]]
    )
    def test_a_denial_that_names_no_key_is_about_the_key_that_the_call_used(self, changes):
        message = (
            "User: api is not authorized to perform: kms:Decrypt on the resource associated with "
            "this ciphertext because the resource does not exist in this Region, no resource-based "
            "policies allow access, or a resource-based policy explicitly denies access"
        )
        denial = unexplained(works(40, "kms:Decrypt", resource=None), message)
        story = works(-300, **DECRYPT), *changes, denial
        assert paged(*story) == [("role/api", f"kms:{changes[-1]['eventName']}")]

    @pytest.mark.parametrize(("grantee", "end"), [("api", "restored"), ("web", None)])
    def test_a_new_grant_for_the_caller_may_be_the_mend(self, grantee, end):
        request = {"keyId": KEY, "granteePrincipal": f"arn:aws:iam::{ACCOUNT}:role/{grantee}"}
        story = works(-300, **DECRYPT), revoke(0), fails(40, NO_ALLOW, **DECRYPT)
        assert only(*story, record(300, "kms:CreateGrant", request), now=LATER).resolution == end

    def test_the_call_that_needed_the_key_is_no_second_page(self):
        secret = {"action": "secretsmanager:GetSecretValue", "resource": None}
        refusals = [
            unexplained(works(at, **secret), "Access to KMS is not allowed") for at in THRICE
        ]
        story = *in_use(**secret), *refusals, *other_work(50), *self.DROPS_API
        assert paged(*story) == [("role/api",)]
        of_kms = *in_use(**DECRYPT), *(fails(at, NO_ALLOW, **DECRYPT) for at in THRICE)
        assert paged(*story, *of_kms) == [("key/1234", "kms:PutKeyPolicy")]


class TestAcrossAccounts:
    """A role of PARTNER uses a key or bucket of ACCOUNT. Each account has a record of each call."""

    @staticmethod
    def decrypts(because):
        call = DECRYPT | {"account": PARTNER}
        return [*in_use(**call), *(fails(at, because, **call) for at in THRICE)]

    @pytest.mark.parametrize(
        ("change", "because"),
        [
            (attach_scp(0, PARTNER), BY_SCP),
            (attach_scp(0, ACCOUNT), BY_RCP),
            (key_policy(0, admit("root")), NOT_ADMITTED),
            (iam.put(0, "guard", policy("kms:*", effect="Deny"), account=PARTNER), BY_DENY),
        ],
    )
    def test_one_change_on_either_side_is_one_page(self, change, because):
        own = [*self.decrypts(because), *other_work(50, account=PARTNER)]
        owners = [*map(owners_copy, own), *other_work(50)]
        action = change["eventSource"].split(".")[0] + ":" + change["eventName"]
        assert paged(change, *own, *owners) == [("role/api", action)]
        assert paged(change, *owners) == [("key/1234", action)]

    def test_the_caller_knows_whose_bucket_it_is(self):
        calls = [gets_object(at, account=PARTNER) for at in (-300, 40)]
        own = calls[0], unexplained(calls[1])
        story = *own, *map(owners_copy, own), bucket_policy(0, admit("role/web"))
        assert paged(*story) == [("role/api", "s3:PutBucketPolicy")]


class TestWithNoSuspect:
    DENIALS = (fails(0), fails(30), fails(61))

    def test_a_call_in_use_that_keeps_failing_pages(self):
        incident = only(*in_use(), *self.DENIALS, *other_work(50), now=LATER)
        assert (incident.severity, incident.suspects, incident.impact.denied) == ("critical", [], 3)
        assert span(incident) == (0, "open", None)

    def test_a_persons_only_warns(self):
        person = {"sessionCredentialFromConsole": "true"}
        assert found(*(c | person for c in (*in_use(), *self.DENIALS)), *other_work(50)) == [
            WARNING
        ]

    @pytest.mark.parametrize(
        "story",
        [
            [*in_use()[1:], *DENIALS, *other_work(50)],
            [*in_use(-7 * DAY), *DENIALS, *other_work(50)],
            [*in_use(), *DENIALS[1:], *other_work(50)],
            [*in_use(), fails(0), fails(10), fails(20), *other_work(15)],
            [*in_use(), fails(0), works(70), fails(130), fails(200), *other_work(190)],
            [*in_use(), *DENIALS],
        ],
        ids=["2 hours", "last week", "2 denials", "a burst", "a success between", "reads stopped"],
    )
    def test_anything_less_does_not(self, story):
        assert found(*story) == []


class TestUsualDenials:
    def test_a_call_that_was_already_failing_is_not_blamed_on_a_later_change(self):
        assert found(works(-5 * HOUR), fails(-HOUR, BY_SCP), attach_scp(0), fails(40, BY_SCP)) == []

    def test_a_call_that_often_fails_and_works_is_not_either(self):
        flaky = [call for h in (1, 2, 3) for call in (fails(-h * HOUR), works(-h * HOUR + 120))]
        assert found(*flaky, *SCP_OUTAGE) == []

    def test_one_old_denial_does_not_hide_an_outage(self):
        assert found(fails(-3 * HOUR), *SCP_OUTAGE) == [PAGE]

    def test_nor_does_it_hide_a_loss(self):
        story = *role(policy(READ)), fails(-3 * HOUR), works(-300), iam.delete(0), fails(40)
        assert found(*story) == ["critical iam-removal-caused-denials role/api open"]

    def test_a_mend_that_failed_does_not_make_the_next_nights_denial_usual(self):
        edit = organization(300, "UpdatePolicy", {"policyId": "p-lock"})
        assert found(*SCP_OUTAGE, edit, fails(23 * HOUR, BY_SCP), now=DAY)[-1] == PAGE

    def test_nor_does_an_outage_hide_a_loss_that_came_during_it(self):
        story = *role(policy(READ)), *SCP_OUTAGE, iam.delete(150), detach_scp(200)
        assert paged(*story, fails(220, NO_ALLOW)) == [("role/api", "iam:DeleteRolePolicy")]

    def test_a_denial_of_another_resource_is_another_call(self):
        probes = [fails(-HOUR, resource="arn:aws:ssm:us-east-1:1:parameter/optional")]
        assert found(works(-2 * HOUR), *probes, *SCP_OUTAGE[1:]) == [PAGE]


class TestOnlyAWarning:
    def test_a_person_is_denied(self):
        person = {"by": "AWSReservedSSO_Admin_0123456789abcdef"}
        story = works(-300, **person), attach_scp(0), fails(40, BY_SCP, **person)
        assert [line.split()[0] for line in found(*story)] == ["warning"]

    @pytest.mark.parametrize(
        "containment",
        [
            iam.put(0, "contain", policy("*", effect="Deny")),
            iam.attach(0, "arn:aws:iam::aws:policy/AWSCompromisedKeyQuarantineV3"),
        ],
    )
    def test_the_change_is_containment(self, containment):
        assert found(*in_use(), containment, fails(40, BY_DENY)) == [WARNING]

    def test_the_containment_follows_the_removal_of_its_policies(self):
        contain = iam.delete(0), iam.put(1, "contain", policy("*", effect="Deny"))
        story = *role(policy(READ)), works(-300), *contain, fails(40)
        assert only(*story, now=LATER).severity == "warning"
        assert len(paged(*story, iam.delete(300, "contain"), fails(500))) == 1

    def test_a_deny_is_put_back_within_the_hour(self):
        guard = [iam.put(at, "guard", policy(READ, effect="Deny")) for at in (-DAY + 1, 0)]
        story = *role(policy(READ)), *guard, iam.delete(-900, "guard"), works(-300)
        assert found(*story, fails(40, BY_DENY)) == [WARNING]

    def test_but_not_once_a_workload_is_denied_too(self):
        in_console = fails(10, BY_SCP) | {"sessionCredentialFromConsole": "true"}
        incident = only(in_console, *SCP_OUTAGE, now=LATER)
        assert (incident.severity, incident.impact.denied) == ("critical", 2)

    def test_the_containment_is_a_boundary(self):
        story = *role(policy(READ)), works(-300), iam.bound(0, "arn:aws:iam::aws:policy/AWSDenyAll")
        assert only(*story, fails(40, BY_BOUNDARY), now=LATER).severity == "warning"

    @pytest.mark.parametrize(
        ("given", "taken"),
        [
            (
                lambda at: [iam.create(at), iam.put(at, "app", policy("kms:*"))],
                [iam.delete(0), iam.destroy(1)],
            ),
            (
                lambda at: [key_policy(-DAY, admit("root")), key_policy(at, admit("role/api"))],
                [key_policy(0, admit("root"))],
            ),
        ],
        ids=["a new role is rolled back", "a key is lent"],
    )
    def test_the_access_was_first_given_in_the_last_hour(self, given, taken):
        story = works(-300, **DECRYPT), *taken, fails(40, NO_ALLOW, **DECRYPT)
        assert only(*given(-900), *story, now=LATER).severity == "warning"
        assert only(*given(-2 * HOUR), *story, now=LATER).severity == "critical"

    def test_the_call_was_never_seen_to_work(self):
        assert found(*SCP_OUTAGE[1:]) == ["warning iam-access-dropped role/api open"]
        assert found(attach_scp(0), fails(HOUR + 1, BY_SCP), now=2 * HOUR) == []


class TestEnding:
    def test_when_the_call_works_again(self):
        assert span(only(*SCP_OUTAGE, works(610), now=LATER)) == (40, "restored", 600)

    def test_not_by_a_success_on_a_bucket_whose_policy_still_denies_the_object(self):
        guard = bucket_policy(0, deny("s3:*", "arn:aws:s3:::orders/a*", Principal="*"))
        story = gets_object(-300), guard, gets_object(40, BY_RESOURCE), gets_object(200)
        assert only(*story, now=LATER).is_open

    def test_when_the_suspect_is_undone(self):
        assert span(only(*SCP_OUTAGE, detach_scp(500), now=LATER)) == (40, "restored", 500)

    def test_not_until_every_denied_call_works(self):
        second = {"action": "sqs:ListQueues", "resource": None}
        story = *SCP_OUTAGE, works(-300, **second), fails(50, BY_SCP, **second), works(600)
        assert span(only(*story, now=LATER)) == (40, "open", None)
        assert span(only(*story, works(900, **second), now=LATER)) == (40, "restored", 900)

    def test_ten_quiet_minutes_after_a_change_whose_effect_is_unknown(self):
        edit = organization(300, "UpdatePolicy", {"policyId": "p-lock"})
        assert span(only(*SCP_OUTAGE, edit, now=899)) == (40, "open", None)
        assert span(only(*SCP_OUTAGE, edit, now=900)) == (40, "restored", 900)
        assert span(only(*SCP_OUTAGE, edit, fails(800, BY_SCP), now=LATER)) == (40, "open", None)

    def test_when_the_scp_is_edited_to_leave_the_call_alone(self):
        story = create_scp(-DAY, "ssm:*"), *SCP_OUTAGE, edit_scp(300, deny("ec2:*"))
        assert span(only(*story, now=LATER)) == (40, "restored", 300)

    @pytest.mark.parametrize(
        "story",
        [
            [*SCP_OUTAGE, edit_scp(300, deny("ec2:*"), policy_id="p-other")],
            [*SCP_OUTAGE, detach_scp(300, policy_id="p-other")],
            [*SCP_OUTAGE, edit_scp(300, deny("ssm:*"), deny("ec2:*"))],
            [*SCP_OUTAGE, iam.put(300, "more", policy(READ))],
            [works(-300, **DECRYPT), revoke(0), fails(40, **DECRYPT), revoke(300, "other")],
            [
                iam.attach(-DAY, "b"),
                works(-300),
                iam.detach(0),
                fails(40, NO_ALLOW),
                iam.detach(300, "b"),
            ],
            [
                works(-300),
                *(iam.put(at, f"guard-{at}", policy(READ, effect="Deny")) for at in (0, 5)),
                fails(40, BY_DENY),
                iam.delete(300, "guard-5"),
            ],
        ],
    )
    def test_not_after_a_change_that_cannot_mend_the_call(self, story):
        assert only(*story, now=LATER).is_open

    @pytest.mark.parametrize(("lag", "pages"), [(5, []), (130, [("role/api",)])])
    def test_a_denial_just_after_the_mend_is_no_new_page(self, lag, pages):
        outage = iam.delete(0), *(fails(at) for at in THRICE), iam.put(600, "app", policy(READ))
        story = *role(policy(READ)), *in_use(), *outage, *other_work(50)
        assert paged(*story, fails(600 + lag)) == pages

    def test_whatever_goes_on_in_a_region_that_was_always_denied(self):
        call = {"action": "sqs:ListQueues", "resource": None}
        probes = [fails(at, BY_SCP, region="eu-west-1", **call) for at in (-HOUR, 500, 1500)]
        outage = iam.put(0, "guard", policy("sqs:*", effect="Deny")), fails(40, BY_DENY, **call)
        story = works(-300, **call), *probes, *outage, works(600, **call)
        assert span(only(*story, now=LATER)) == (40, "restored", 600)

    def test_by_silence_only_after_a_nightly_job_would_have_run(self):
        assert span(only(*SCP_OUTAGE, now=25 * HOUR)) == (40, "open", None)
        assert span(only(*SCP_OUTAGE, now=27 * HOUR)) == (40, "quiet", 40 + 26 * HOUR)

    def test_a_mend_that_gives_only_what_is_needed_is_a_mend(self):
        story = *role(policy("ssm:*", "sqs:*")), works(-300), iam.delete(0), fails(40)
        mend = iam.put(500, "narrow", policy(READ))
        assert span(only(*story, mend, now=LATER)) == (0, "restored", 500)
