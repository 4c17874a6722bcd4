from functools import partial

import pytest

from tests.correlation import folding, plain
from tests.correlation.folding import NO_SUCH_ROLE, create_role, delete_role, denied_put, span
from tests.support.records import GOOD, MALFORMED, START, delete, loss, put, record, refused

RULE = "iam-inline-policy-lost"
ENGINES = {"ledger": folding.RULES, "tracker": plain.PLAIN_RULES}
LINKED = "only where the ledger links it"


@pytest.fixture(params=ENGINES)
def rules(request):
    """The rules as they ship, and with `grants` switched off."""
    return ENGINES[request.param]


@pytest.fixture
def incidents(rules):
    return partial(folding.incidents, rules=rules, rule=RULE)


@pytest.fixture
def only(rules):
    return partial(folding.only, rules=rules, rule=RULE)


@pytest.fixture
def spans(rules):
    return partial(folding.spans, rules=rules, rule=RULE)


@pytest.mark.parametrize(
    ("failure", "counts"),
    [
        pytest.param(refused(900), True, id="same name at 15 minutes"),
        pytest.param(refused(901), False, id="same name after 15 minutes"),
        pytest.param(refused(900, by="other"), True, id="same name by anyone"),
        pytest.param(refused(60, "new"), True, id="new name at 60 seconds"),
        pytest.param(refused(61, "new"), LINKED, id="new name after 60 seconds"),
        pytest.param(refused(120, "new"), LINKED, id="new name at 2 minutes"),
        pytest.param(refused(121, "new"), False, id="new name after 2 minutes"),
        pytest.param(refused(1, "new", by="other"), False, id="new name by someone else"),
        pytest.param(denied_put(60), True, id="no name at 60 seconds"),
        pytest.param(denied_put(61), LINKED, id="no name after 60 seconds"),
        pytest.param(denied_put(121), False, id="no name after 2 minutes"),
        pytest.param(denied_put(1, by="other"), False, id="no name by someone else"),
        pytest.param(refused(-120), LINKED, id="2 minutes before the removal"),
        pytest.param(refused(-121), False, id="earlier than that"),
        pytest.param(refused(1, role="billing"), False, id="another role"),
        pytest.param(refused(1, account="444455556666"), False, id="another account"),
        pytest.param(refused(1, error=NO_SUCH_ROLE), False, id="the role does not exist"),
        pytest.param(
            record(1, "iam:PutRolePolicy", None, error=("Throttling", "Rate exceeded")),
            False,
            id="no subject",
        ),
    ],
)
def test_which_failure_counts_against_a_removal(rules, spans, failure, counts):
    counts = rules is ENGINES["ledger"] if counts is LINKED else counts
    assert spans(delete(0), failure) == ([(0, "open", None)] if counts else [])


def test_a_refused_delete_removes_nothing(incidents):
    assert incidents(delete(0, error=NO_SUCH_ROLE), refused(1)) == []


def test_a_policy_that_is_back_has_nothing_counted_against_it(incidents):
    assert incidents(delete(0), put(1), refused(2)) == []


def test_a_refused_overwrite_of_a_policy_in_place_is_no_rename(incidents):
    assert incidents(put(-999, "logs"), delete(0), refused(1, "logs")) == []


def test_a_tool_that_removes_several_and_stops_at_an_error_has_lost_them_all(only):
    incident = only(delete(0, "a"), delete(5, "b"), refused(6, "b"))
    assert (span(incident), incident.missing) == ((0, "open", None), ["a", "b"])


@pytest.mark.parametrize(
    "removal",
    [delete(-121, "logs"), delete(0, "logs", by="other"), delete(122, "logs")],
    ids=["too early", "someone else's", "after the last failure"],
)
def test_a_removal_joins_only_when_a_failure_counts_against_it(only, removal):
    incident = only(removal, *loss())
    assert (span(incident), incident.removed) == ((0, "open", None), ["app"])


def test_a_second_loss_joins_the_open_incident(only):
    incident = only(*loss(), *loss(5000, name="logs"))
    assert (incident.missing, incident.failures) == (["app", "logs"], 2)


def test_an_earlier_removal_that_is_counted_against_moves_the_start_back(spans):
    assert spans(delete(-100, "logs"), *loss(), refused(200, "logs")) == [(-100, "open", None)]


def test_while_open_a_missing_or_failing_name_counts_however_late(only):
    late = 40 * 86400
    incident = only(
        delete(0),
        refused(1, "new"),
        refused(late, "new", by="other"),
        refused(late + 1, "app", by="other"),
        refused(late + 2, "unrelated"),
    )
    assert (incident.failures, incident.last_seen_at) == (3, START + late + 1)


def test_a_late_nameless_failure_counts_only_for_the_caller_that_was_already_failing(only):
    incident = only(delete(0), denied_put(1), denied_put(5000), denied_put(5001, by="other"))
    assert incident.failures == 2


def test_names_compare_without_case_and_are_shown_as_a_call_spelled_them(only):
    incident = only(
        put(-999, "App", role="ORDERS-API"),
        delete(0, "App", role="Orders-Api"),
        refused(100, "aPP", role="orders-api"),
    )
    assert incident.title == "role/Orders-Api lost inline policy App"
    assert incident.losses["app"].document == GOOD


@pytest.mark.parametrize("kind", ["user", "group"])
def test_users_and_groups_are_subjects_apart_from_a_role_of_that_name(only, kind):
    request = {f"{kind}Name": "orders-api", "policyName": "app"}
    incident = only(
        record(0, f"iam:Delete{kind.title()}Policy", request),
        record(1, f"iam:Put{kind.title()}Policy", request, error=MALFORMED),
        put(2),
    )
    assert (incident.subject, incident.missing) == (f"{kind}/orders-api", ["app"])


def test_two_unknown_callers_are_the_same_caller(only):
    records = [each | {"userIdentity": None} for each in (delete(0), refused(1, "new"))]
    assert only(*records).missing == ["app"]


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        pytest.param([refused(0), delete(0)], [(0, "open", None)], id="removal, failure"),
        pytest.param([put(0), delete(0), refused(1)], [], id="removal, put"),
        pytest.param([put(0), refused(0), delete(0)], [(0, "restored", 0)], id="failure, put"),
        pytest.param(
            [*loss(), delete_role(5), put(5)], [(0, "restored", 5)], id="put, subject deleted"
        ),
        pytest.param(
            [delete_role(0), refused(0), delete(0)],
            [(0, "deleted", 0)],
            id="failure, subject deleted",
        ),
        pytest.param(
            [delete(0), refused(0), create_role(0), delete_role(0)],
            [(0, "open", None)],
            id="subject recreated, failure",
        ),
        pytest.param(
            [*loss(), put(5), create_role(5), delete_role(5)],
            [(0, "deleted", 5)],
            id="subject recreated, put",
        ),
    ],
)
@pytest.mark.parametrize("direction", [1, -1])
def test_the_order_within_one_second_for_a_tracker(records, expected, direction):
    numbered = [each | {"eventID": str(n)} for n, each in enumerate(records[::direction])]
    assert plain.spans(*numbered, rule=RULE) == expected


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        pytest.param([refused(0), delete(0)], [(0, "open", None)], id="removal, failure"),
        pytest.param([put(0), delete(0), refused(1)], [], id="removal, put"),
        pytest.param([put(0), refused(0), delete(0)], [], id="a retry that goes through"),
        pytest.param([delete_role(0), refused(0), delete(0)], [], id="a teardown"),
        pytest.param([*loss(), delete_role(5), put(5)], [(0, "deleted", 5)], id="put, deletion"),
        pytest.param(
            [delete(0), refused(0), create_role(0), delete_role(0)],
            [(0, "open", None)],
            id="subject recreated, failure",
        ),
    ],
)
@pytest.mark.parametrize("direction", [1, -1])
def test_the_ledger_goes_by_the_state_at_the_end_of_a_second(records, expected, direction):
    numbered = [each | {"eventID": str(n)} for n, each in enumerate(records[::direction])]
    assert folding.spans(*numbered, rule=RULE) == expected


def test_event_ids_order_the_failures_of_one_second(only):
    first = refused(1, error=("LimitExceeded", "")) | {"eventID": "a"}
    assert only(delete(0), refused(1) | {"eventID": "b"}, first).latest.id == "b"
