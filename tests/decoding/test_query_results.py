"""What log tools and query engines give back, when asked for just a few fields."""

import pytest

from tests.decoding.shapes import STORY, console_rows, dumps, joined, read, table


def facts(data):
    result = read(data, as_file=True)
    assert result.rejections == []
    return [(c.time, c.action, c.target, c.policy, c.error_code, c.document) for c in result.calls]


def summary(record):
    return {key: record.get(key, "") for key in ("eventTime", "eventName", "eventSource")} | {
        "errorCode": record.get("errorCode", "")
    }


def flattened(prefix):
    names = ("roleName", "policyName", "policyDocument")
    return [
        summary(each) | {prefix + name: each["requestParameters"].get(name, "") for name in names}
        for each in STORY
    ]


def with_map(record):
    pairs = ", ".join(f"{key}={value}" for key, value in record["requestParameters"].items())
    return summary(record) | {"requestParameters": f"{{{pairs}}}"}


def tabbed(rows):
    return "".join("\t".join(row) + "\n" for row in rows).encode()


def text_of(value):
    return dumps(value).decode()


RESULTS = {
    "dotted-columns": table(flattened("requestParameters.")),
    "aliased-columns": table(flattened("")),
    "dotted-keys": joined(flattened("requestParameters.")),
    "lake-map": table([with_map(each) for each in STORY]),
    "null-columns": joined([each | {"insightDetails": None} for each in STORY]),
    "logs-insights": dumps([{"@timestamp": "2025-03-04 09:05:00", "@message": e} for e in STORY]),
    "get-query-results": dumps(
        {"results": [[{"field": "@message", "value": text_of(each)}] for each in STORY]}
    ),
    "opensearch": dumps({"hits": {"hits": [{"_source": each} for each in STORY]}}),
    "splunk": joined([{"result": {"_raw": text_of(each)}} for each in STORY]),
    "lookup-events-as-text": tabbed(
        row
        for each in STORY
        for row in (
            ["EVENTS", text_of(each), each["eventName"], each["eventTime"]],
            ["RESOURCES", "orders-api", "AWS::IAM::Role"],
        )
    ),
    "parameters-first": tabbed(
        [text_of(each["requestParameters"]), *summary(each).values()] for each in STORY
    ),
}


@pytest.mark.parametrize("name", RESULTS)
def test_a_result_reads_like_the_records(name):
    assert facts(RESULTS[name]) == facts(joined(STORY))


@pytest.mark.parametrize("name", ["DeleteRolePolicy", "PutRolePolicy"])
def test_a_change_that_names_no_role_is_warned_of(name):
    rows = console_rows(STORY)
    assert read(table(rows)).warnings == []
    bare = [row | {"Resources": "[]"} if row["Event name"] == name else row for row in rows]
    [warning] = read(table(bare)).warnings
    assert "a loss may be missed" in warning
