import csv
import json

import pytest

from detector.decoding.times import NO_SECONDS, NO_ZONE, parse_time
from tests.decoding.shapes import (
    CONSOLE_HEADER,
    IDS,
    STORY,
    athena_rows,
    console_rows,
    dumps,
    joined,
    read,
    table,
)
from tests.support.records import ACCOUNT, START

ROWS = console_rows(STORY)
CSV = table(ROWS)
PASTED = ["Event time", "Event source", "Event name", "User agent", "Error code", "Resources"]
POLICY_ARN = f"arn:aws:iam::{ACCOUNT}:policy/team/reader"


def facts(result):
    assert result.rejections == []
    return [(c.time, c.action, c.target, c.policy, c.error_code, c.tool) for c in result.calls]


EXPECTED = facts(read(joined(STORY)))


def paste(gap, columns=PASTED, rows=ROWS):
    return "\n".join(gap.join(row[column] for column in columns) for row in rows).encode()


SAVED = {
    "plain": CSV,
    "bom": b"\xef\xbb\xbf" + CSV,
    "powershell": ("#TYPE Event\r\n" + table(ROWS, quoting=csv.QUOTE_ALL).decode()).encode(
        "utf-16"
    ),
    "cr": table(ROWS, lineterminator="\r"),
    "tabs": table(ROWS, delimiter="\t"),
    "semicolons": b"sep=;\n" + table(ROWS, delimiter=";"),
    "upper-case": table([{key.upper(): cell for key, cell in row.items()} for row in ROWS]),
    "reordered": table(ROWS, CONSOLE_HEADER[::-1]),
    "fewer-columns": table(ROWS, PASTED),
    "title-and-blanks": b"Event history,,\n\n" + CSV.replace(b"\r\n", b"\r\n,,,\n") + b"Total,4\n",
    "header-last": table(ROWS, header=False) + table([], CONSOLE_HEADER),
    "two-downloads": table(ROWS[:2]) + table(ROWS[2:], CONSOLE_HEADER[::-1]),
    "cell-of-many-lines": table(
        [row | {"Resources": json.dumps(json.loads(row["Resources"]), indent=1)} for row in ROWS]
    ),
    "windows-1252": CSV.replace(b"deployer", b"d\xe9ployer"),
    "pasted": paste("\t").replace(b"iam.amazonaws.com", b"[iam.amazonaws.com](http://iam.a/)"),
    "pasted-in-a-fence": b"```\n%b\n```" % paste("\t").replace(b"Put", b"\x1b[01;31mPut\x1b[m"),
    "pasted-backwards": paste("\t", PASTED[::-1]),
    "pasted-with-spaces": paste("    "),
    "pasted-whole": table(ROWS, header=False),
    "markdown": paste(" | ", PASTED, [dict(zip(PASTED, PASTED, strict=True)), *ROWS]),
    "athena": table(athena_rows(STORY), quoting=csv.QUOTE_ALL),
    "athena-json": joined(athena_rows(STORY)),
    "logs-insights": table([{"@timestamp": "-", "@message": json.dumps(each)} for each in STORY]),
}


@pytest.mark.parametrize("name", SAVED)
def test_an_export_reads_the_same_however_it_was_saved(name):
    assert facts(read(SAVED[name], as_file=True)) == EXPECTED


def test_athena_loses_nothing():
    events = [call.to_event() for call in read(SAVED["athena"]).calls]
    assert events == [call.to_event() for call in read(joined(STORY)).calls]


def test_the_console_keeps_ids_account_and_user_but_no_request():
    result = read(CSV)
    assert (result.ids, result.stats.without_request) == (IDS, 4)
    assert {(call.account, call.caller) for call in result.calls} == {(ACCOUNT, "deployer")}


def test_the_older_console_export_has_no_source_and_no_zone():
    header = "Event ID,Event time,User name,Event name,Resource type,Resources,Error code\n"
    resources = '"AWS::IAM::Policy,AWS::IAM::Role","app,web"'
    row = f'id,"2025-03-04, 09:00:01 AM",ci,DeleteRolePolicy,{resources},\n'
    result = read((header + row + row).encode())
    assert facts(result)[0] == (START + 1, "iam:DeleteRolePolicy", "role/web", "app", None, None)
    assert result.warnings == [NO_ZONE]


@pytest.mark.parametrize(
    ("action", "resources", "target", "policy"),
    [
        (
            "iam:AttachRolePolicy",
            {"IAM::Policy": ["reader", POLICY_ARN], "IAM::Role": ["web"]},
            "role/web",
            POLICY_ARN,
        ),
        (
            "iam:DetachUserPolicy",
            {"IAM::User": ["ci"], "IAM::Policy": [POLICY_ARN]},
            "user/ci",
            POLICY_ARN,
        ),
        (
            "iam:CreatePolicy",
            {"IAM::Policy": ["ANPAEXAMPLEEXAMPLE123", POLICY_ARN, "reader"]},
            "policy/reader",
            "reader",
        ),
        ("iam:DeletePolicy", {"IAM::Policy": [POLICY_ARN]}, "policy/reader", POLICY_ARN),
        (
            "iam:CreateRole",
            {"IAM::Role": ["AROAEXAMPLEEXAMPLE123", "arn:aws:iam::1:role/a/web"]},
            "role/web",
            None,
        ),
        ("s3:PutBucketPolicy", {"S3::Bucket": ["logs"]}, "bucket/logs", None),
        ("rds:ModifyDBCluster", {"EC2::Vpc": ["a"], "RDS::DBCluster": ["db"]}, "db", None),
    ],
)
def test_resources_stand_in_for_the_request(action, resources, target, policy):
    service, name = action.split(":")
    listed = [
        {"resourceType": f"AWS::{kind}", "resourceName": each}
        for kind, names in resources.items()
        for each in names
    ]
    cells = {"Event source": f"{service}.amazonaws.com", "Event name": name}
    [call] = read(table([ROWS[1] | cells | {"Resources": json.dumps(listed)}])).calls
    assert (call.target, call.policy) == (target, policy)


@pytest.mark.parametrize(
    ("cell", "account"),
    [("5.28758E+11", None), ("5,28758E+11", None), ("12345678901", "012345678901"), ("", None)],
)
def test_an_account_is_restored_or_unknown(cell, account):
    result = read(table([ROWS[1] | {"Recipient Account Id": cell}]))
    assert result.calls[0].account == account
    assert bool(result.warnings) == ("E" in cell)


def test_a_bad_row_spoils_only_itself():
    header, *rows = CSV.splitlines(keepends=True)
    bad = [rows[2][:70] + b"\n", b'ci,"never closed\n', rows[2].replace(b"2025-03", b"2025-13")]
    result = read(b"".join([header, bad[0], rows[0], bad[1], *rows[1:3], bad[2], rows[3]]))
    assert result.ids == IDS
    assert [each.place for each in result.rejections] == [f"input, line {n}" for n in (2, 4, 7)]


def test_a_row_cut_before_its_error_code_is_no_success():
    data = table(ROWS, ["Event time", "Event name", "Resources", "Error code"])
    result = read(data[: data.rindex(b",")])
    assert (len(result.calls), result.reasons) == (3, ["truncated"])


def test_a_first_error_far_down_a_paste_is_seen():
    calls = read(paste("\t", rows=[ROWS[1]] * 300 + [ROWS[2]])).calls
    assert [call.failed for call in calls] == [False] * 300 + [True]


def test_missing_columns_are_tallied():
    stats = read(table(ROWS, ["Event time", "Event name"])).stats
    assert (stats.read, stats.without_result, stats.without_target) == (4, 4, 4)
    assert read(table([ROWS[1] | {"Resources": "app, web"}])).stats.without_target == 1
    summary = {"EventName": "PutRolePolicy", "EventTime": START, "Resources": []}
    assert read(dumps({"Events": [summary]})).stats.without_result == 1


@pytest.mark.parametrize(
    ("text", "doubts"),
    [
        ("2025-03-14T21:00:05Z", ()),
        ("2025-03-14T22:00:05.999+01:00", ()),
        ("2025-03-14 21:00:05 UTC", ()),
        ("20250314T210005Z", ()),
        ("March 14, 2025, 16:00:05 (UTC-05:00)", ()),
        ("Fri, 14 Mar 2025 21:00:05 GMT", ()),
        ("1741986005000", ()),
        ("2025-03-14, 09:00:05 PM", (NO_ZONE,)),
        ("2025/3/14 21:00:05.000", (NO_ZONE,)),
        ("3/14/25 9:00:05 pm", (NO_ZONE,)),
        ("14/03/2025 21:00:05", (NO_ZONE,)),
        ("14.03.2025 21:00:05", (NO_ZONE,)),
        ("14-Mar-2025 21:00:05", (NO_ZONE,)),
        ("45730.87505787", (NO_ZONE,)),
    ],
)
def test_spellings_of_one_time(text, doubts):
    assert parse_time(text) == (1741986005, doubts)


def test_a_time_without_seconds_is_read_with_a_warning():
    assert parse_time("2025-03-14T21:00Z") == (1741986000, (NO_SECONDS,))


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("03/04/2025 09:00:01", "03/04/2025 could be day/month or month/day"),
        ("2025-03-04 09:00:01 CST", "has the zone CST"),
        ("2025-03-04", "not a date with a time"),
        ("2025-02-30T09:00:01Z", "no real date"),
    ],
)
def test_a_doubtful_time_is_refused_with_the_reason(text, why):
    [rejection] = read(table([ROWS[1] | {"Event time": text}])).rejections
    assert why in rejection.detail
