"""Coverage, from a scan and from the store, and what the commands and the page say of it."""

import json
import re

import pytest

from detector.store.usage import count_calls, load_coverage
from detector.usage.coverage import Coverage
from detector.util.durations import DAY, HOUR
from tests.support.command import detector, scan
from tests.support.records import ACCOUNT, denied, lines, put, record, seconds_until_now
from tests.support.store import driven, read

OTHER = "444455556666"
READ = "ssm:GetParameter"
RESTING_ON_USAGE = ("working-call-denied", "access-in-use-removed")
RECORDS = [
    record(0, READ),
    record(HOUR + 30, READ),
    record(9 * DAY + 61, READ),
    put(DAY),
    denied(2 * DAY, READ),
    record(3 * DAY, "s3:GetObject", account=OTHER) | {"eventCategory": "Data"},
]


def unserved(report):
    reasons = {entry["rule"]: entry["reason"] for entry in report["coverage"]["unserved_rules"]}
    return [reasons.get(rule) for rule in RESTING_ON_USAGE]


def test_a_scan_gives_the_period_and_the_days_of_each_kind_of_success():
    own, other = scan("-", stdin=lines(RECORDS))["coverage"]["usage"]
    assert own == {
        "account": ACCOUNT,
        "read": {
            "from": "2025-03-04T09:00:00Z",
            "to": "2025-03-13T09:01:00Z",
            "days": ["2025-03-04", "2025-03-13"],
        },
        "write": {
            "from": "2025-03-05T09:00:00Z",
            "to": "2025-03-05T09:00:00Z",
            "days": ["2025-03-05"],
        },
        "data": None,
    }
    assert (other["read"], other["write"], other["data"]["days"]) == (None, None, ["2025-03-07"])
    text = detector("scan", "-", stdin=lines(RECORDS)).stdout
    assert "successful reads in 1 account, writes in 1 account and data events in 1 account" in text


def test_the_sentence_says_that_no_usage_is_not_no_use():
    coverage = Coverage.of(read(RECORDS)[1])
    assert coverage[ACCOUNT].sentence() == (
        f"From 2025-03-04 to 2025-03-13, account {ACCOUNT} showed successful reads on 2 days and "
        "writes on 1 day, but no data events; a call that was not seen may still be in use."
    )
    assert coverage["000000000000"].sentence() == (
        "No successful call was seen in account 000000000000, so any call may be in use."
    )


def test_a_write_that_does_not_say_that_it_is_one_is_no_sign_of_reads():
    write = {key: value for key, value in put(0).items() if key != "readOnly"}
    assert list(Coverage.of(read([write])[1])[ACCOUNT].seen) == ["write"]


def test_the_store_agrees_with_a_scan_and_forgets_the_days_that_usage_forgets(store_url):
    expected = Coverage.of(read(RECORDS)[1])
    with driven(store_url) as driver:
        for one in (*RECORDS[::-1], *RECORDS):
            driver.file([one])
        assert driver.store.query(load_coverage) == expected
        assert driver.store.query(load_coverage, [OTHER, None]) == {OTHER: expected[OTHER]}
        calls = [use for own in read(RECORDS)[1].values() for use, _ in own]
        assert driver.store.query(count_calls) == sum(":" in use.action for use in calls) == 4

        driver.clock = 58 * DAY
        driver.sweep()
        assert driver.store.query(load_coverage) == Coverage.of(read(RECORDS[2:3])[1])


@pytest.mark.parametrize(
    ("more", "reason"),
    [
        ([denied(1, READ)], "the input has no successful reads"),
        ([record(1, READ), put(1, account=OTHER)], f"the input has no successful reads of {OTHER}"),
        ([record(1, READ)], None),
    ],
)
def test_a_scan_names_the_rules_that_lack_successful_reads(more, reason):
    assert unserved(scan("-", stdin=lines([put(0), *more]))) == [reason, reason]


def test_an_scp_pages_only_with_usage_and_the_scan_says_when_that_is_off(tmp_path):
    worked, *stopped = (
        record(0, READ, by="orders-api"),
        record(HOUR, "organizations:AttachPolicy", {"policyId": "p-lock", "targetId": ACCOUNT}),
        denied(HOUR + 5, READ, because="with an explicit deny in a service control policy"),
    )
    report = scan("-", stdin=lines([worked, *stopped]))
    assert [incident["severity"] for incident in report["incidents"]] == ["critical"]
    assert unserved(report)[0] is None  # Although there is no event of IAM.
    report = scan("-", stdin=lines(stopped))
    assert [incident["severity"] for incident in report["incidents"]] == ["warning"]

    (config := tmp_path / "config.yaml").write_text("usage: false")
    report = scan("-", "--config", config, stdin=lines([put(0, role="other"), worked, *stopped]))
    assert (report["incidents"], report["coverage"]["usage"]) == ([], None)
    assert unserved(report) == ["the config says `usage: false`"] * 2


def usage_check(running):
    checks = json.loads(running.command("doctor", "--format", "json").stdout)["checks"]
    return next(check for check in checks if check["check"] == "usage")


def note_on_page(running, query=""):
    return re.search(r'id="usage">(.*?)</details>', running.get(f"/{query}")[1], re.DOTALL)[1]


def test_doctor_the_page_and_the_metrics_say_which_accounts_have_usage(service):
    running, now = service(accounts={OTHER: "<staging>"}).start(), seconds_until_now()
    too_old = record(now - 8 * DAY, READ, account=OTHER)
    running.feed([record(now, READ), denied(now, READ), put(now, account=OTHER), too_old])

    check = usage_check(running)
    assert (check["status"], "forward_reads" in check["fix"]) == ("warn", True)
    assert f"Successful reads came from {ACCOUNT}." in check["detail"]
    assert f"No successful reads came from <staging> ({OTHER}): an SCP" in check["detail"]
    assert f"No successful reads came from &lt;staging&gt; ({OTHER})" in note_on_page(running)
    filtered = note_on_page(running, "?account=%3Cstaging%3E")
    assert f"account {OTHER} showed successful reads on 1 day" in filtered
    assert ACCOUNT not in filtered

    assert running.metric("detector_usage_successes_total") == 3
    newest = "detector_usage_last_success_timestamp_seconds"
    reads = [running.metric(newest, account=key, category="read") for key in (ACCOUNT, OTHER)]
    assert reads[0] - reads[1] == 8 * DAY
    running.until(lambda: running.metric("detector_usage_calls"))

    running.feed([record(now, READ, account=OTHER)])
    assert usage_check(running)["status"] == "ok"


def test_doctor_warns_that_usage_is_off_until_the_rules_that_rest_on_it_are(service):
    check = usage_check(service(usage=False))
    assert (check["status"], "working-call-denied" in check["fix"]) == ("warn", True)
    overrides = {rule: {"enabled": False} for rule in RESTING_ON_USAGE}
    assert usage_check(service(usage=False, overrides=overrides))["status"] == "ok"
