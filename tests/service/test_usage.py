"""The signs that rest on usage, through the running service."""

import json
import random

import pytest

from detector.util.durations import HOUR, MINUTE
from tests.support.command import scan
from tests.support.records import lines, seconds_of, seconds_until_now
from tests.support.service import without_ids
from tests.support.store import driven, folded_in_memory
from tests.support.workload import BY_SCP, attach_scp, detach_scp, fails, in_use, other_work, works
from tests.test_recordings import FOLDER

WITH_USAGE = sorted([*FOLDER.glob("workloads/*.jsonl"), *FOLDER.glob("outages/*.jsonl")])
RECORDED = [json.loads(line) for path in WITH_USAGE for line in path.read_text().splitlines()]


def is_read_late(record):
    """Whether only trail files bring the record. EventBridge brings writes and denials."""
    return record.get("readOnly") and not record.get("errorCode")


def test_run_agrees_with_scan_through_any_order_repeats_and_restarts(service, store_url):
    now = {"eventID": "now", "eventTime": "2026-06-01T00:00:00Z", "eventName": "ListRoles"}
    expected = without_ids(scan("-", stdin=lines([*RECORDED, RECORDED[0] | now]))["incidents"])
    assert {"working-call-denied", "access-in-use-removed"} < {one["rule"] for one in expected}

    chance = random.Random(0)
    rest = [*RECORDED, *chance.sample(RECORDED, len(RECORDED) // 4)]
    chance.shuffle(rest)
    running = service(store=store_url).start()
    for number, size in enumerate((1500, 3, 1500, 200, len(rest))):
        running.feed(rest[:size])
        rest = rest[size:]
        if number == 2:
            running.kill()
            running.start()
    running.until(lambda: without_ids(running.incidents()) == expected, timeout=30)


@pytest.mark.slow
def test_successes_that_come_five_minutes_late_open_no_page_in_error(store_url):
    """The watermark trails by the 5 minutes, as a source's `delay` has it."""
    arrivals = sorted(
        (
            (seconds_of(call) + 5 * MINUTE * bool(is_read_late(call)), n)
            for n, call in enumerate(RECORDED)
        )
    )
    start = arrivals[-1][0] // HOUR * HOUR - 2 * HOUR
    ever_paged = set()
    with driven(store_url) as store:
        for now in range(start, arrivals[-1][0] + 10 * MINUTE, MINUTE):
            store.clock = now
            store.file([RECORDED[n] for at, n in arrivals if at <= now])
            arrivals = [(at, n) for at, n in arrivals if at > now]
            store.catch_up(now - 5 * MINUTE)
            ever_paged |= pages_among(store.incidents())
        assert ever_paged == pages_among(folded_in_memory(RECORDED, now - 5 * MINUTE))
        assert len(ever_paged) > 15


def pages_among(incidents):
    return {(one.account, one.subject) for one in incidents.values() if one.severity == "critical"}


def test_denials_among_successes_that_are_still_on_their_way_page_no_one(service, pagerduty):
    running = service(receivers=[pagerduty.config])
    running.config["sources"][0]["delay"] = "5m"
    running.configure()
    running.start()
    now = seconds_until_now()
    # Each role is denied three times. `stopped` has been so for longer than the delay.
    for role, first in (("api", now - 200), ("stopped", now - 500)):
        denials = [fails(first + 61 * n, by=role) for n in range(3)]
        running.feed([*in_use(first - 120, by=role), *denials, *other_work(first + 70)])
    running.until(lambda: pagerduty.firing)
    running.feed([works(now - 200 + 61 * n + 1) for n in range(3)])
    assert [one["subject"] for one in running.incidents()] == ["role/stopped"]
    assert "role/api" not in json.dumps(pagerduty.endpoint.accepted)


def test_an_scp_that_stops_roles_in_twenty_accounts_is_one_page(service, store_url, pagerduty):
    running = service(store=store_url, receivers=[pagerduty.config]).start()
    now, accounts = seconds_until_now(), [f"{number:012}" for number in range(1, 21)]
    running.feed([*(works(now - 900, account=one) for one in accounts), attach_scp(now - 600)])
    for some in (accounts[:1], accounts[1:10], accounts[10:]):
        running.feed([fails(now - 500 + int(one), BY_SCP, account=one) for one in some])
        running.until(lambda: all(one["alert_id"] for one in running.incidents()))
    incidents = running.incidents("open")
    assert (len(incidents), len({one["alert_id"] for one in incidents})) == (20, 1)
    running.until(lambda: pagerduty.firing)

    running.feed([detach_scp(now - 60)])
    running.until(lambda: not running.incidents("open"))
    assert len({key for _, key in pagerduty.actions}) == 1
