"""A call that used to work is denied: when that pages, what is blamed, and how it ends."""

import json

import pytest

from detector.util.durations import DAY, HOUR, MINUTE
from tests.access.stories import LATER, found, holders_of, role
from tests.correlation.folding import only, span
from tests.support import iam
from tests.support.records import ACCOUNT, policy, record
from tests.support.workload import (
    BY_DENY,
    BY_ENDPOINT,
    BY_SCP,
    READ,
    attach_scp,
    create_scp,
    detach_scp,
    fails,
    in_use,
    organization,
    other_work,
    works,
)

PAGE = "critical working-call-denied role/api open"
WARNING = "warning working-call-denied role/api open"
KEY = f"arn:aws:kms:us-east-1:{ACCOUNT}:key/1234"
DECRYPT = {"action": "kms:Decrypt", "resource": KEY}
SCP_OUTAGE = [works(-300), attach_scp(0), fails(40, BY_SCP)]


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
        ([iam.put(0, "guard", policy("ssm:*", effect="Deny"), "role/web")], BY_DENY),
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


class TestWithNoSuspect:
    DENIALS = (fails(0), fails(30), fails(61))

    def test_a_call_in_use_that_keeps_failing_pages(self):
        incident = only(*in_use(), *self.DENIALS, *other_work(50), now=LATER)
        assert (incident.severity, incident.suspects, incident.impact.denied) == ("critical", [], 3)
        assert span(incident) == (0, "open", None)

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

    def test_the_call_was_never_seen_to_work(self):
        assert found(*SCP_OUTAGE[1:]) == ["warning iam-access-dropped role/api open"]
        assert found(attach_scp(0), fails(HOUR + 1, BY_SCP), now=2 * HOUR) == []


class TestEnding:
    def test_when_the_call_works_again(self):
        assert span(only(*SCP_OUTAGE, works(610), now=LATER)) == (40, "restored", 600)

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

    def test_by_silence_only_after_a_nightly_job_would_have_run(self):
        assert span(only(*SCP_OUTAGE, now=25 * HOUR)) == (40, "open", None)
        assert span(only(*SCP_OUTAGE, now=27 * HOUR)) == (40, "quiet", 40 + 26 * HOUR)

    def test_a_mend_that_gives_only_what_is_needed_is_a_mend(self):
        story = *role(policy("ssm:*", "sqs:*")), works(-300), iam.delete(0), fails(40)
        mend = iam.put(500, "narrow", policy(READ))
        assert span(only(*story, mend, now=LATER)) == (0, "restored", 500)
