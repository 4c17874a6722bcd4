"""Real Terraform runs: a set-up, a change that may lose access, and its mend."""

import json
import random
from datetime import datetime
from pathlib import Path

import pytest

from tests.correlation.folding import incidents
from tests.support.command import scan
from tests.support.records import START, lines
from tests.support.service import without_ids

FOLDER = Path(__file__).with_name("recordings")
ANSWERS = json.loads((FOLDER / "expected.json").read_text())
BROKEN, MENDED = "2026-03-03T09:29:00Z", "2026-03-03T09:55:00Z"


def records_of(name, until=MENDED):
    records = map(json.loads, (FOLDER / f"{name}.jsonl").read_text().splitlines())
    return [each for each in records if each["eventTime"] <= until]


def open_severities(name, until):
    now = int(datetime.fromisoformat(until).timestamp()) - START
    return [each.severity for each in incidents(*records_of(name, until), now=now) if each.is_open]


@pytest.mark.parametrize("name", ANSWERS)
def test_each_gets_its_answer_and_no_page_outlasts_the_mend(name):
    found = open_severities(name, BROKEN)
    is_right = {
        "page": found.count("critical") == 1,
        "warn": "warning" in found or "critical" in found,
        "no page": "critical" not in found,
        "quiet": found == [],
        "any": True,
    }
    assert is_right[ANSWERS[name]["answer"]], found
    assert "critical" not in open_severities(name, MENDED)


def test_run_agrees_with_scan_through_any_order_repeats_batches_and_restarts(service, store_url):
    records = [each for name in ANSWERS for each in records_of(name)]
    now = {"eventID": "now", "eventTime": "2026-06-01T00:00:00Z", "eventName": "ListRoles"}
    expected = without_ids(scan("-", stdin=lines([*records, records[0] | now]))["incidents"])
    assert len(expected) > 50

    chance = random.Random(0)
    rest = [*records, *chance.sample(records, len(records) // 4)]
    chance.shuffle(rest)
    running = service(store=store_url).start()
    for number, size in enumerate((400, 3, 50, 300, 1, 200, len(rest))):
        running.feed(rest[:size])
        rest = rest[size:]
        if number % 3 == 2:
            running.kill()
            running.start()
    running.until(lambda: without_ids(running.incidents()) == expected, timeout=30)
