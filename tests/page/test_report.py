import html
import json
import re

import pytest

from detector.policy.finding import Cause, Diagnosis
from detector.report.page.listing import listing
from detector.report.page.prose import history_path
from tests.support.command import detector, scan
from tests.support.records import ACCOUNT, lines, loss, put
from tests.support.scenarios import SCENARIOS


def test_a_name_with_dots_cannot_lead_a_link_up_the_path():
    assert history_path("secret/a/b", ACCOUNT, None) == f"history/secret/a/b?account={ACCOUNT}"
    assert history_path("secret/../../x", None, None) == "history?subject=secret%2F..%2F..%2Fx"


def test_every_story_s_incidents_and_commands_are_in_the_report():
    trail = "".join(
        each.path.read_text().replace(ACCOUNT, f"{number:012}")
        for number, each in enumerate(SCENARIOS)
    )
    report = detector("scan", "-", "--format", "html", "--fail-on-open", stdin=trail, expect=1)
    incidents = scan("-", stdin=trail)["incidents"]
    assert sorted(re.findall(r'<article id="incident-(\w+)"', report.stdout)) == sorted(
        each["id"] for each in incidents
    )
    commands = {step["command"] for each in incidents for step in each["steps"]} - {None}
    assert set(map(html.unescape, re.findall("<pre>(.*)</pre>", report.stdout))) == commands


def test_a_report_names_accounts_and_says_first_as_of_when_it_speaks(tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text(json.dumps({"token": "${NOT_SET}", "accounts": {ACCOUNT: "production"}}))
    trail = lines([*loss(), *loss(60, role="billing")])
    report = detector("scan", "-", "--format", "html", "--config", config, stdin=trail).stdout
    top, _, rest = report.partition("<table")
    assert 'As of <time datetime="2025-03-04T09:01:01Z">2025-03-04 09:01:01 UTC' in top
    assert f"production ({ACCOUNT})</option>" in top
    assert all("production" in each for each in re.findall('"headline">(.*)', rest))


def test_an_empty_report_says_what_was_read():
    report = detector("scan", "-", "--format", "html", stdin=lines([put(0)])).stdout
    assert "No incidents." in report
    assert "Read 1 event." in report


def test_a_report_of_damaged_input_says_so(tmp_path):
    (tmp_path / "good.jsonl").write_text(lines(loss()))
    (tmp_path / "cut.json.gz").write_bytes(b"\x1f\x8b\x08\x00broken")
    report = detector("scan", tmp_path, "--format", "html", expect=2).stdout
    assert "could not be read" in report
    assert "role/orders-api" in report


@pytest.mark.parametrize(
    ("document", "path", "marked"),
    [
        ('{"Statement":[{"Sid":"a"},{"Sid":"é"}]}', "Statement[1].Sid", {7: '"Sid": "é"'}),
        ('{"Statement":{"Sid":"a","Sid":"b"}}', "Statement.Sid", {4: '"Sid": "b"'}),
        ('{"Statement":[{"A":1}]}', "Statement[0].Effect", {3: "{", 4: '"A": 1', 5: "}"}),
        ("{\r\n\t'Version': 1\r\n}", None, {2: "'"}),
        ('{"Version": 1\n', None, {1: ""}),
        ('{"Version": 1}', None, {}),
    ],
)
def test_the_cause_is_marked_where_it_stands(document, path, marked):
    found = listing(document, Diagnosis(Cause.SYNTAX, "", "", path))
    assert {n: line.marked.strip() for n, line in enumerate(found, 1) if line.marked} == marked
    assert [n for n, line in enumerate(found, 1) if line.ends_mark] == [*marked][-1:]


def test_laying_out_changes_no_value():
    document = '{"a":[1.50,"x\\n\\u202e"],"b":{}}'
    text = "".join(line.before + line.marked + line.after for line in listing(document))
    assert json.loads(text) == json.loads(document)
