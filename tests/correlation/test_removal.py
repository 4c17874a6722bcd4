import pytest

from tests.correlation.folding import arn, attach, create_role, delete_role, detach, span
from tests.correlation.plain import incidents, only, spans
from tests.support.records import delete, denied, policy, put

REMOVED = [put(-9000), delete(0)]
UNDONE = [put(-10), delete(0)]
DAY = 86400


def test_a_denial_within_an_hour_opens_an_incident_from_the_removal():
    incident = only(*REMOVED, denied(3600))
    assert (incident.rule, span(incident)) == ("iam-removal-caused-denials", (0, "open", None))
    assert (incident.missing, incident.impact.denied) == (["app"], 1)


@pytest.mark.parametrize(
    "rest",
    [
        pytest.param([denied(3601)], id="after an hour"),
        pytest.param([denied(-1)], id="before the removal"),
        pytest.param([put(5), denied(10)], id="the policy is back"),
        pytest.param([denied(10, "sqs:SendMessage")], id="it never allowed that"),
        pytest.param([denied(10, by="billing")], id="another role"),
        pytest.param([denied(10, account="444455556666")], id="another account"),
        pytest.param([put(-999, "wide", document=policy("s3:*")), denied(10)], id="still allowed"),
        pytest.param([delete_role(5), denied(10)], id="the role is gone"),
        pytest.param([denied(10, because="with an explicit deny")], id="explicit deny"),
        pytest.param([denied(10, because="because no service control policy allows")], id="SCP"),
        pytest.param([denied(10, because="because no permissions boundary allows")], id="boundary"),
    ],
)
def test_a_denial_that_the_removal_does_not_explain(rest):
    assert incidents(*REMOVED, *rest) == []


def test_nothing_is_blamed_on_a_policy_whose_document_is_unknown():
    assert incidents(delete(0), denied(10)) == []


def test_the_permission_in_the_message_counts_rather_than_the_name_of_the_call():
    assert only(*REMOVED, denied(10) | {"eventName": "HeadObject"}).missing == ["app"]


def test_only_the_policy_that_allowed_the_action_is_blamed():
    other = [put(-999, "queue", document=policy("sqs:*")), delete(-5, "queue")]
    assert only(*other, *REMOVED, denied(10)).missing == ["app"]


@pytest.mark.parametrize(
    ("rest", "now", "end"),
    [
        ([put(20, by="on-call")], 20, ("restored", 20)),
        ([delete_role(20)], 20, ("deleted", 20)),
        ([], 3609, ("open", None)),
        ([], 3610, ("quiet", 3610)),
        ([denied(3609), denied(7000)], DAY, ("quiet", 10600)),
        ([denied(3000, "sqs:SendMessage")], DAY, ("quiet", 3610)),
        ([denied(3610)], DAY, ("quiet", 3610)),
    ],
)
def test_how_denials_end(rest, now, end):
    assert spans(*REMOVED, denied(10), *rest, now=now) == [(0, *end)]


@pytest.mark.parametrize(("gap", "fires"), [(0, False), (1, True), (120, True), (121, False)])
def test_undone_is_a_removal_one_second_to_two_minutes_after_the_put(gap, fires):
    found = incidents(put(-gap), delete(0), now=1000)
    assert [each.rule for each in found] == ["iam-policy-undone"] * fires


@pytest.mark.parametrize(
    ("now", "expected"),
    [
        (299, []),
        (300, [(0, "open", None)]),
        (DAY - 1, [(0, "open", None)]),
        (DAY, [(0, "quiet", DAY)]),
    ],
)
def test_undone_opens_and_ends_with_no_further_event(now, expected):
    assert spans(*UNDONE, now=now) == expected


def test_undone_waits_for_now_even_if_later_events_have_arrived():
    assert incidents(*UNDONE, put(1000, "logs"), now=100) == []


@pytest.mark.parametrize(
    ("rest", "expected"),
    [
        ([put(300)], []),
        ([delete_role(300)], []),
        ([delete_role(5), create_role(6)], []),
        ([put(301, by="on-call")], [(0, "restored", 301)]),
        ([delete_role(301)], [(0, "deleted", 301)]),
    ],
)
def test_how_undone_is_averted_or_ended(rest, expected):
    assert spans(*UNDONE, *rest, now=1000) == expected


def test_another_callers_removal_undoes_nothing():
    assert incidents(put(-10), delete(0, by="security"), now=1000) == []


def test_undone_policies_and_attachments_of_one_role_are_one_incident():
    assert only(*UNDONE, attach(1), detach(2), now=1000).missing == ["app", arn("old")]
