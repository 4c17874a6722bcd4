import json

import pytest

from tests.correlation.folding import create_role, delete_role, incidents, only, span, spans
from tests.support.records import BAD, GOOD, MALFORMED, policy, put, record, refused

FIVE = (0, 15, 30, 45, 60)
REJECTED = [refused(at) for at in FIVE]


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        pytest.param(FIVE, [(0, "open", None)], id="five in a minute"),
        pytest.param((0, 15, 30, 45, 59), [], id="too brief"),
        pytest.param((0, 100, 200, 300), [], id="too few"),
        pytest.param((0, 1, 2, 3, 902), [(0, "open", None)], id="a gap just under quiet"),
        pytest.param((0, 1, 2, 3, 903), [], id="a gap of quiet"),
        pytest.param(
            (*FIVE, *(at + 960 for at in FIVE)),
            [(0, "quiet", 960), (960, "open", None)],
            id="two runs",
        ),
    ],
)
def test_a_run_is_an_incident_from_its_first_event(times, expected):
    assert spans(*map(refused, times)) == expected


@pytest.mark.parametrize(
    ("now", "end"), [(959, ("open", None)), (960, ("quiet", 960)), (10**6, ("quiet", 960))]
)
def test_an_end_by_time_is_dated_at_expiry(now, end):
    assert spans(*REJECTED, now=now) == [(0, *end)]


def test_time_ends_nothing_ahead_of_now_even_if_later_events_have_arrived():
    assert spans(*REJECTED, put(5000), now=100) == [(0, "open", None)]


@pytest.mark.parametrize(
    ("success", "end"),
    [
        (put(60), ("restored", 60)),
        (put(70, role="billing"), ("open", None)),
        (put(2000), ("quiet", 960)),
    ],
)
def test_success_on_the_target_restores(success, end):
    assert spans(*REJECTED, success) == [(0, *end)]


def test_a_success_before_the_threshold_starts_the_count_again():
    assert incidents(*REJECTED, put(20)) == []


@pytest.mark.parametrize(
    ("code", "fires"),
    [("LimitExceededException", True), ("MalformedPolicy", True), ("InvalidInput", False)],
)
def test_which_refusals_reject_a_policy(code, fires):
    found = incidents(*(refused(at, error=(code, "")) for at in FIVE))
    assert [each.rule for each in found] == ["policy-rejected"] * fires


def create_key(at, document, **options):
    return record(at, "kms:CreateKey", {"policy": document, "customKeyStoreId": "cks"}, **options)


def test_create_key_is_filed_under_its_caller_with_a_run_for_each_document():
    refusals = [create_key(at, each, error=MALFORMED) for at in FIVE for each in (GOOD, BAD)]
    found = incidents(*refusals, create_key(70, GOOD))
    assert {(each.subject, each.resolution) for each in found} == {
        ("role/deployer", "restored"),
        ("role/deployer", None),
    }


def modify(at, name="orders", code="InvalidParameterCombination", **fields):
    request = {"dBInstanceIdentifier": name}
    return record(at, "rds:ModifyDBInstance", request, error=(code, "No.")) | fields


def every_minute(make=modify, **options):
    return [make(at * 60, **options) for at in range(10)]


def test_a_stuck_write_ends_only_by_ten_minutes_of_quiet():
    success = record(600, "rds:ModifyDBInstance", {"dBInstanceIdentifier": "orders"})
    incident = only(*every_minute(), success, now=1140)
    assert (incident.rule, incident.subject) == ("write-retry-stuck", "orders")
    assert (incident.failures, span(incident)) == (10, (0, "quiet", 1140))


@pytest.mark.parametrize(
    "records",
    [
        pytest.param(every_minute()[1:], id="nine"),
        pytest.param([modify(at * 33) for at in range(10)], id="under five minutes"),
        pytest.param([*every_minute()[1:], modify(0, "billing")], id="two targets"),
        pytest.param([*every_minute()[1:], modify(0, code="Other")], id="two errors"),
        pytest.param(
            [*every_minute()[1:], modify(0, eventName="RebootDBInstance")], id="two calls"
        ),
        pytest.param(every_minute(code="ThrottlingException"), id="throttled"),
        pytest.param(every_minute(code="Client.RequestLimitExceeded"), id="throttled by EC2"),
        pytest.param(every_minute(code="Client.DryRunOperation"), id="dry run"),
        pytest.param(every_minute(readOnly=True), id="a read"),
        pytest.param(every_minute(readOnly=None, eventName="DescribeDBs"), id="a read by its verb"),
        pytest.param(every_minute(eventCategory="Data"), id="a data event"),
    ],
)
def test_what_is_no_stuck_write(records):
    assert incidents(*records) == []


def test_spellings_of_one_error_are_one_run_and_the_verb_says_what_is_a_write():
    codes = ["Client.Busy", "BusyException"] * 5
    records = [modify(at * 60, code=code, readOnly=None) for at, code in enumerate(codes)]
    assert only(*records).failures == 10


def test_a_loop_is_five_writes_of_one_document_as_parsed_json():
    writes = [put(at * 1799, document=json.dumps(json.loads(GOOD), indent=at)) for at in range(5)]
    assert incidents(*writes[:4]) == []
    incident = only(*writes, now=10**6)
    assert (incident.rule, incident.failures) == ("policy-write-loop", 0)
    assert span(incident) == (0, "quiet", 4 * 1799 + 1800)


@pytest.mark.parametrize(
    "records",
    [
        pytest.param([put(at, document=policy(f"s3:Get{at}")) for at in FIVE], id="edits"),
        pytest.param([put(at, f"policy-{at}") for at in FIVE], id="several policies"),
        pytest.param([put(at, role=f"role-{at}") for at in FIVE], id="several roles"),
        pytest.param([create_key(at, GOOD) for at in FIVE], id="new keys"),
        pytest.param(
            [make(at) for at in FIVE for make in (delete_role, create_role, put)],
            id="a role made anew",
        ),
    ],
)
def test_what_is_no_loop(records):
    assert incidents(*records) == []


def test_a_loop_ends_with_its_target():
    assert spans(*map(put, FIVE), delete_role(99)) == [(0, "deleted", 99)]


def test_two_owners_who_overwrite_each_other_are_one_incident():
    theirs = [put(at + 5, document=policy("sqs:*"), by="other") for at in FIVE]
    assert spans(*map(put, FIVE), *theirs) == [(0, "open", None)]
