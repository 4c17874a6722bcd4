"""When an incident about lost access ends."""

import pytest

from tests.access.stories import BOTH, FAILS, READ, SEND, found, holders_of, pages, role
from tests.correlation.folding import incidents, only, span
from tests.support import iam
from tests.support.records import policy

BROKEN = [*role(BOTH), iam.delete(0), iam.attach(1, "api-acess", **FAILS)]
POLICY_LOST = [
    *holders_of(READ, "role/api", "role/web"),
    iam.detach(0),
    iam.detach(0, holder="role/web"),
    iam.delete_policy(1),
    iam.create_policy(2, **FAILS),
]


@pytest.mark.parametrize(
    ("cure", "end"),
    [
        pytest.param([iam.put(600, "other", policy("*"), by="human")], 600, id="any route"),
        pytest.param([iam.put(600, "a", READ), iam.put(700, "b", SEND)], 700, id="split in two"),
        pytest.param([iam.put(600, "a", READ)], None, id="only half"),
        pytest.param([iam.attach(600, "api-acess")], 600, id="the refused name"),
        pytest.param([iam.attach(600, "api-access")], 600, id="the typo is mended"),
        pytest.param([iam.attach(600, "api-access", by="other")], None, id="by another caller"),
        pytest.param([iam.attach(600, "billing")], None, id="an unrelated policy"),
        pytest.param(
            [iam.create_policy(599, "api-access", policy("ec2:*")), iam.attach(600, "api-access")],
            None,
            id="a similar name that gives none back",
        ),
        pytest.param(
            [
                iam.attach(600, "other"),
                iam.create_policy(-9, "other"),
                iam.new_version(700, BOTH, "other"),
            ],
            700,
            id="a version of another policy",
        ),
    ],
)
def test_what_restores_it(cure, end):
    assert span(only(*BROKEN, *cure)) == (0, "restored" if end else "open", end)


def test_a_teardown_ends_it():
    assert span(only(*BROKEN, iam.destroy(600), now=900)) == (0, "deleted", 600)


def test_creating_a_policy_restores_nothing_until_it_is_attached():
    created = [*POLICY_LOST, iam.create_policy(600)]
    assert pages(*created) == ["iam-managed-policy-lost"]
    assert pages(*created, iam.attach(601, **FAILS)) == ["iam-managed-policy-lost"]
    assert found(*created, iam.attach(601), iam.attach(602, holder="role/web")) == [
        "critical iam-managed-policy-lost policy/shared restored"
    ]


def test_a_lost_policy_lasts_until_each_holder_has_its_access_back_or_is_torn_down():
    one = [*POLICY_LOST, iam.put(600, by="human")]
    assert pages(*one) == ["iam-managed-policy-lost"]
    assert pages(*one, iam.put(700, holder="role/web", by="human")) == []
    assert pages(*one, iam.destroy(700, "role/web")) == []


def test_a_successor_that_is_rolled_back_ends_nothing():
    new = "role/api-v2"
    renamed = [iam.delete(0), iam.destroy(1), iam.create(2, new), iam.put(3, holder=new, **FAILS)]
    story = [*role(), *renamed, iam.destroy(10, new)]
    assert pages(*story) == ["iam-inline-policy-lost"]
    assert pages(*story, iam.create(900, new), iam.put(901, holder=new)) == []


def test_a_manual_resolve_marks_the_loss_as_meant(service):
    running = service().start()
    running.feed(BROKEN)
    [incident] = running.until(running.incidents)
    running.command("incidents", "resolve", incident["id"])
    running.feed([iam.denied(600), iam.attach(30, "api-2", **FAILS), iam.unrelated_failure(9)])
    assert [each["resolution"] for each in running.incidents()] == ["manual"]


def test_a_namesake_that_comes_and_goes_later_does_not_end_a_renamed_roles_incident():
    replaced = [iam.destroy(300), iam.create(301), iam.destroy(600), iam.create(601, "role/api-v2")]
    namesake = [iam.create(900, by="other"), iam.destroy(1200, by="other")]
    touched = iam.put(1500, "logs", policy("logs:*"), "role/api-v2")
    assert pages(*BROKEN, *replaced, *namesake, touched) == ["iam-inline-policy-lost"]


def test_a_policy_that_restore_brings_back_is_open_until_every_holder_has_it():
    holders = ("role/a", "role/b")
    lost = [
        iam.create_policy(iam.LONG_AGO),
        *(iam.attach(iam.LONG_AGO + 1, holder=each) for each in holders),
        *(iam.detach(0, holder=each) for each in holders),
        iam.delete_policy(1),
        iam.create_policy(2, error=iam.LIMIT),
    ]
    restoring = {"by": "on-call", "agent": "Botocore/1.43 cloudtrail-detector"}
    first = [iam.create_policy(600, **restoring), iam.attach(601, holder="role/a", **restoring)]
    second = iam.attach(602, holder="role/b", **restoring)
    assert [each.is_open for each in incidents(*lost, *first)] == [True]
    assert [each.resolution for each in incidents(*lost, *first, second)] == ["restored"]


def test_a_role_that_is_brought_back_beside_its_bare_successor_is_restored():
    lost = [iam.create(iam.LONG_AGO), iam.put(iam.LONG_AGO + 1), iam.delete(0), iam.destroy(1)]
    lost += [iam.create(2, "role/api-v2"), iam.put(3, holder="role/api-v2", error=iam.LIMIT)]
    assert [each.is_open for each in incidents(*lost)] == [True]
    back = [iam.create(600, by="on-call"), iam.put(601, by="on-call")]
    assert [each.resolution for each in incidents(*lost, *back)] == ["restored"]
