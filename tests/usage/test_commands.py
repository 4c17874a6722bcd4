"""`scan`, `backfill` and `run` keep the same usage, and none with `usage: false`."""

import json
import random

import pytest

from detector.rules.loading import load_rules
from detector.scanning.inputs import find_inputs
from detector.scanning.reading import read_history
from detector.scanning.workers import shares_of
from detector.store.database import Store
from detector.store.usage import CALLS_PER_COMMIT, load_calls
from detector.usage.calls import ANY
from detector.util.durations import DAY, HOUR, MINUTE
from tests.support.command import detector, detector_json
from tests.support.dumps import select
from tests.support.records import denied, lines, record
from tests.usage.facts import facts_of

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def trail(tmp_path_factory):
    """Files that are worth sharing out, with more calls than go in one commit."""
    chance, folder = random.Random(1), tmp_path_factory.mktemp("trail")

    def describe(role, table):
        at, request = chance.randrange(3 * DAY), {"tableName": f"t{table}"}
        return record(at, "dynamodb:DescribeTable", request, by=role, agent="x" * 1200)

    records = [describe(f"r{role}", table) for role in range(50) for table in range(90)]
    records += [describe("tenants", table) for table in range(120)]
    records += [denied(chance.randrange(DAY), by=f"r{role}") for role in range(50)]
    records += chance.sample(records, 500)
    chance.shuffle(records)
    for part in range(10):
        (folder / f"{part}.jsonl").write_text(lines(records[part::10]))
    return folder, records


def scanned(folder, jobs):
    period = {"since": None, "until": None, "lookup": None}
    history = read_history([str(folder)], load_rules().values(), jobs=jobs, **period)
    return history.timelines.all_usage


@pytest.fixture(scope="module")
def expected(trail):
    return facts_of(scanned(trail[0], 1))


def in_store(url, expected):
    keys = {fact.key for fact in expected}
    with Store(url) as store:
        return facts_of({key: store.query(load_calls, key, None) for key in keys})


def test_several_processes_count_what_one_does(trail, expected):
    assert len(shares_of(find_inputs([str(trail[0])]))) > 1
    assert len({fact[:2] for fact in expected}) > CALLS_PER_COMMIT
    assert {fact.key.subject for fact in expected if fact.use.resource == ANY} == {"role/tenants"}
    assert {fact.outcome for fact in expected} == {"succeeded", "denied"}
    assert facts_of(scanned(trail[0], 2)) == expected


def test_backfill_stores_what_scan_counts(trail, expected, store_url, tmp_path):
    (config := tmp_path / "config.yaml").write_text(json.dumps({"store": store_url}))
    detector("backfill", trail[0], "--config", config)
    assert in_store(store_url, expected) == expected


def test_run_has_stored_it_by_the_time_that_it_counts_the_events(
    trail, expected, store_url, service
):
    running = service(store=store_url)
    running.feed(trail[1])
    running.start().until(lambda: running.metric("detector_events_total") == len(trail[1]))
    running.kill()
    assert in_store(store_url, expected) == expected


def test_usage_can_be_turned_off(service):
    action = "secretsmanager:GetSecretValue"
    records = [record(hour * HOUR, action, by="orders-api") for hour in range(4)]
    for at in range(4 * HOUR, 4 * HOUR + 5 * MINUTE, MINUTE):
        records += [denied(at, action), record(at, "iam:ListRoles")]
    records.append(record(5 * HOUR, "iam:ListRoles"))
    running = service(usage=False)
    running.start().feed(records)

    with_usage = detector_json("scan", running.trail)["incidents"]
    assert [incident["rule"] for incident in with_usage] == ["working-call-denied"]
    assert detector_json("scan", running.trail, "--config", running.config_file)["incidents"] == []
    running.command("backfill", running.trail)
    assert select(f"sqlite:///{running.folder}/detector.db", "SELECT * FROM usage") == []
