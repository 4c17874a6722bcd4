"""Real Terraform runs and stories of outages: a set-up, a change that may lose access, its mend."""

import functools
import json
import random
from datetime import datetime
from pathlib import Path

import pytest

from tests.correlation.folding import RULES, call_of, incidents, timelines_of
from tests.support.command import scan
from tests.support.records import START, lines
from tests.support.service import without_ids

FOLDER = Path(__file__).with_name("recordings")
ANSWERS = json.loads((FOLDER / "expected.json").read_text())
FOLDERS = ("", "workloads", "outages")
EVERY_ANSWER = {
    str(Path(folder, name)): case["answer"]
    for folder in FOLDERS
    for name, case in json.loads((FOLDER / folder / "expected.json").read_text()).items()
}
BROKEN, MENDED = "2026-03-03T09:29:00Z", "2026-03-03T09:55:00Z"


def records_of(name, until=MENDED):
    records = map(json.loads, (FOLDER / f"{name}.jsonl").read_text().splitlines())
    return [each for each in records if each["eventTime"] <= until]


def seconds(time):
    return int(datetime.fromisoformat(time).timestamp())


@functools.cache
def open_at(name, until):
    found = incidents(*records_of(name, until), now=seconds(until) - START)
    return [incident for incident in found if incident.is_open]


def pages(found):
    return [one for one in found if one.is_open and one.severity == "critical"]


def is_one_page(paged):
    """Incidents on different subjects with the same first suspect are one alert."""
    causes = {one.suspects[0].event.id if one.suspects else id(one) for one in paged}
    return len(causes) == 1 and len({one.subject for one in paged}) == len(paged)


@pytest.mark.parametrize("name", EVERY_ANSWER)
def test_each_gets_its_answer_and_no_page_outlasts_the_mend(name):
    found = open_at(name, BROKEN)
    is_right = {
        "page": is_one_page(pages(found)),
        "warn": any(incident.severity != "info" for incident in found),
        "no page": not pages(found),
        "quiet": not found,
        "any": True,
    }
    assert is_right[EVERY_ANSWER[name]], [(one.severity, one.rule, one.subject) for one in found]
    assert pages(open_at(name, MENDED)) == []


@pytest.mark.parametrize("folder", FOLDERS)
def test_a_folder_read_as_one_apply_gives_the_same_pages(folder):
    names = [name for name in EVERY_ANSWER if Path(name).parent == Path(folder)]
    undecided = [Path(name).name for name in names if EVERY_ANSWER[name] == "any"]
    calls = [call_of(record) for name in names for record in records_of(name, BROKEN)]
    together = timelines_of(calls).incidents(RULES, seconds(BROKEN))
    alone = [incident for name in names for incident in open_at(name, BROKEN)]

    def decided(found):
        paged = {(incident.rule, incident.subject) for incident in pages(found)}
        return {page for page in paged if not any(name in page[1] for name in undecided)}

    assert decided(together) == decided(alone) != set()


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
