"""Exports of Security Lake, Elastic and Sentinel, and the table that the AWS CLI draws."""

import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from detector.decoding.tables.structs import parse_nested
from detector.decoding.times import NO_ZONE
from tests.decoding.log_stores import EXPORTS, ecs, ocsf, ocsf_1_0, portal_row, printed, rows_of
from tests.decoding.shapes import IDS, STORY, WRAPPERS, dumps, joined, read, table
from tests.support.records import GOOD, START, record, refused

AWKWARD = [
    record(10, "iam:ListRoles", None),
    refused(11, document='{"Statement": [{"Sid": "a, b=c"', error=("Malformed", "Expected '}'.")),
    refused(12, document=GOOD + "}}", error=("ValidationError", r"Use [\w+=,.@-]+, not {a}")),
]
RECORDS = [*STORY, *(each | {"eventID": f"e{n}"} for n, each in enumerate(AWKWARD))]


def facts(result):
    assert result.rejections == []
    return [
        (call.to_event(), call.account, call.parameters, call.write, call.management)
        for call in result.calls
    ]


def gaps(result):
    return result.stats.without_result, result.stats.without_request, result.stats.without_target


@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_reads_like_the_records_from_a_file_and_from_a_message(name):
    expected, export = facts(read(joined(RECORDS))), EXPORTS[name](RECORDS)
    result = read(export, as_file=True)
    assert facts(result) == expected
    assert gaps(result) == (0, 0, 0)
    assert result.warnings == ([NO_ZONE] if name == "elastic-kibana" else [])
    assert facts(read(WRAPPERS["sns"](export))) == expected


def test_a_search_response_is_read_in_a_code_fence():
    assert read(b"```json\n%b\n```\n" % EXPORTS["elastic-hits"](STORY)).ids == IDS


def test_a_data_event_stays_one():
    old, row = ocsf_1_0(STORY[0]), portal_row(STORY[0])
    old["unmapped"]["managementEvent"] = "false"
    for data in (dumps(old), table(rows_of([row | {"ManagementEvent": False}]))):
        assert [call.management for call in read(data).calls] == [False]


def test_columns_selected_by_path_in_athena_are_read():
    data = (
        "time_dt,operation,data,error\n"
        '2025-03-04 09:00:01.000 UTC,PutRolePolicy,"{""roleName"":""api""}",AccessDenied\n'
    )
    [call] = read(data.encode()).calls
    assert (call.action, call.target, call.denied) == ("iam:PutRolePolicy", "role/api", True)


def test_what_a_projection_leaves_out_is_tallied_and_a_failure_is_no_success():
    documents = [{key: ecs(each)[key] for key in ("@timestamp", "event")} for each in STORY]
    result = read(joined(documents))
    assert [call.error_code for call in result.calls] == [None, None, *["UnknownError"] * 2]
    assert gaps(result) == (2, 4, 4)
    for document in documents:
        del document["event"]["outcome"]
    assert gaps(read(joined(documents))) == (4, 4, 4)


@pytest.mark.parametrize("name", ["elastic-printed", "ocsf-1.0"])
def test_a_bucket_policy_that_is_no_longer_json_is_unknown(name):
    request = {"bucketPolicy": json.loads(GOOD), "bucketName": "logs"}
    put = record(0, "s3:PutBucketPolicy", request)
    assert json.loads(read(dumps(ecs(put))).calls[0].document) == json.loads(GOOD)
    result = read(EXPORTS[name]([put]))
    assert [(call.target, call.document) for call in result.calls] == [("bucket/logs", None)]
    assert gaps(result) == (0, 1, 0)


@pytest.mark.parametrize("name", EXPORTS)
def test_an_emptied_queue_policy_is_read_or_tallied(name):
    queue = {"queueUrl": "https://sqs.us-east-1.amazonaws.com/111122223333/orders"}
    records = [
        record(at, "sqs:SetQueueAttributes", queue | {"attributes": attributes})
        for at, attributes in enumerate([{"Policy": GOOD}, {"Policy": "", "DelaySeconds": "5"}])
    ]
    result = read(EXPORTS[name]([*records, *STORY]))
    policies = [call.parameters["attributes"].get("Policy") for call in result.calls[:2]]
    is_ambiguous = name == "ocsf-dotted"
    assert policies == [GOOD, None if is_ambiguous else ""]
    assert gaps(result) == (0, is_ambiguous, 0)


@pytest.mark.parametrize("name", EXPORTS)
def test_tags_stay_lists(name):
    records = [
        record(1, "iam:TagRole", {"roleName": "api", "tags": [{"key": "team", "value": "a"}]}),
        record(2, "iam:UntagRole", {"roleName": "api", "tagKeys": ["team"]}),
    ]
    calls = read(EXPORTS[name](records)).calls
    assert [call.parameters for call in calls] == [each["requestParameters"] for each in records]


@pytest.mark.parametrize("name", ["ocsf", "ocsf-athena", "sentinel-portal"])
def test_a_resource_keeps_its_arn_and_its_owner(name):
    resource = {"ARN": "arn:aws:s3:::logs", "accountId": "444455556666"}
    [call] = read(EXPORTS[name]([STORY[0] | {"resources": [resource]}])).calls
    assert call.record["resources"][0].items() >= resource.items()


@pytest.mark.parametrize(
    "document",
    [
        {"@timestamp": "2025-03-04T09:00:00Z", "event": {"action": "user.session.start"}},
        {"@timestamp": "2025-03-04T09:00:00Z", "event": {"action": "Logon", "provider": "Windows"}},
        {"time": START, "event": "Login"},
        {"time": START, "class_uid": 6003, "api": {"operation": "get"}},
        {"time": START, "class_uid": 4001, "metadata": {"product": {"name": "Amazon VPC"}}},
        {"columns": [{"name": "eventName"}], "rows": [[]]},
    ],
)
def test_other_logs_in_the_same_schema_are_rejected_and_spoil_nothing(document):
    result = read(joined([document, ocsf(STORY[1])]))
    assert (len(result.rejections), len(result.calls)) == (1, 1)


def test_a_digest_in_elastic_is_skipped():
    digest = {"event": {"original": "{}"}, "aws": {"cloudtrail": {"digest": {"s3_bucket": "b"}}}}
    assert read(dumps(digest)).stats.totals() == {"read": 0, "rejected": 0, "skipped": 1}


@pytest.mark.parametrize(
    ("heading", "cell", "doubts"),
    [
        ("TimeGenerated [UTC]", "3/4/2025, 9:00:00.000\u202fAM", []),
        ("Time Generated [UTC]", "4.3.2025, 09:00:00.000", []),
        ("TimeGenerated [Local Time]", "3/4/2025, 9:00:00.000 AM", [NO_ZONE]),
        ("TimeGenerated [UTC]", "04/03/2025, 09:00:00.000", None),
        ("TimeGenerated [UTC]", "4/3/2025, 9:00:00.000 am", None),
    ],
)
def test_the_portals_time_is_read_only_where_its_order_is_plain(heading, cell, doubts):
    _, *rest = portal_row(STORY[0]).items()
    result = read(table(rows_of([{heading: cell} | dict(rest)])))
    if doubts is None:
        assert "could be day/month or month/day" in result.rejections[0].detail
    else:
        assert ([call.time for call in result.calls], result.warnings) == ([START], doubts)


KEYS = st.sampled_from(["a", "roleName", "x.y"])
LEAVES = st.sampled_from([None, True, "", "a, b", "k=v", GOOD, "[not, a list]", ["a", "b"]])
MAPS = st.recursive(
    st.dictionaries(KEYS, LEAVES, min_size=1),
    lambda maps: st.dictionaries(KEYS, LEAVES | maps | st.lists(maps, min_size=1), min_size=1),
    max_leaves=6,
)


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(MAPS)
def test_a_printed_map_reads_back(value):
    assert parse_nested(printed(value)) == value


def test_a_map_that_nests_without_end_stays_text():
    text = "{a=" * 10_000 + "}" * 10_000
    assert parse_nested(text) == text


# Drawn by the AWS CLI's own formatter, with and without `--query`.
DRAWN = {path.stem: path.read_bytes() for path in Path(__file__).with_name("drawn").iterdir()}


@pytest.mark.parametrize("name", sorted(DRAWN))
def test_a_drawn_table_gives_all_that_it_shows(name):
    has_records = b'"eventName"' in DRAWN[name]
    target = ("role/api", "app") if has_records or "resources" in name else (None, None)
    result = read(b"$ aws cloudtrail lookup-events --output table\n" + DRAWN[name] * 2)
    assert result.rejections == []
    assert [(c.time, c.action, c.target, c.policy, c.error_message) for c in result.calls] == [
        (START + 2, "iam:PutRolePolicy", *target, "a | b" if has_records else None),
        (START + 1, "iam:DeleteRolePolicy", *target, None),
    ] * 2
    assert result.stats.without_result == (0 if has_records else 4)


def test_a_drawn_table_that_is_cut_short_says_where():
    result = read(DRAWN["own-names"].partition(b"09:00:01")[0])
    assert len(result.calls) == 1
    assert [(each.place, each.reason) for each in result.rejections] == [
        ("input, line 7", "truncated")
    ]
