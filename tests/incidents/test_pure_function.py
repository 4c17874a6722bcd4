"""Incidents are a pure function of the set of events."""

import json
import random
import uuid

import pytest
from msgspec.structs import replace

from detector.correlation.verdict import in_report_order
from detector.util.durations import DAY
from tests.support.records import (
    BAD,
    CROSSPLANE,
    GOOD,
    delete,
    denied,
    policy,
    put,
    record,
    refused,
)
from tests.support.store import driven, folded_in_memory

LARGE = policy(*(f"ec2:Describe{number:04}" for number in range(500)))
GAPS = (0, 0, 0, 1, 1, 2, 10, 30, 61, 61, 301, 901, 3601)


def story(chance, length):
    """Calls on one role, dense enough to collide in every way and to pass several snapshots."""
    at, records = 0, []
    role = {"roleName": "orders-api"}
    while len(records) < length:
        name, by = (
            chance.choice(["app", "APP", "logs", "new"]),
            chance.choice(["ci", "ci", "human"]),
        )
        document = chance.choice([GOOD, GOOD, LARGE, BAD])
        call, *arguments = chance.choices(
            [
                (delete, name),
                (put, name),
                (refused, name),
                (denied, "s3:GetObject"),
                (denied, "iam:PutRolePolicy"),
                (record, "iam:DeleteRole", role),
                (record, "iam:CreateRole", role),
            ],
            weights=[6, 6, 6, 4, 1, 1, 1],
        )[0]
        options = {"by": by, "agent": CROSSPLANE}
        if call is put:
            options["document"] = document
        if call is denied:
            options = {"by": by, "resource": "role orders-api"} if "iam" in arguments[0] else {}
        for _ in range(chance.choice([1, 1, 1, 1, 7])):
            at += chance.choice(GAPS)
            event_id = str(uuid.UUID(int=chance.getrandbits(128)))
            records.append(call(at, *arguments, **options) | {"eventID": event_id})
    return records, at


def batches(chance, records):
    rest = [*records, *chance.sample(records, len(records) // 4)]
    lateness = chance.choice([0, 5, 30, 1000])
    order = sorted(range(len(rest)), key=lambda index: index + chance.uniform(0, lateness))
    while order:
        size = chance.choice([1, 2, 5, 30])
        yield [rest[index] for index in order[:size]]
        order = order[size:]


def listed(incidents):
    """Without ids, which depend on the start that an incident had when first stored."""
    bare = (replace(each, id="") for each in incidents.values())
    return sorted(bare, key=lambda each: (in_report_order(each), each.last_seen_at))


@pytest.mark.parametrize("seed", range(8))
def test_order_repeats_batches_and_restarts_change_nothing(store_url, seed):
    chance = random.Random(seed)
    records, end = story(chance, 150)
    now = 0
    for batch in batches(chance, records):
        with driven(store_url) as store:
            store.file(json.loads(json.dumps(batch)))
            if chance.random() < 0.3:
                now = min(end, now + chance.randrange(end // 3))
                store.catch_up(now)

    with driven(store_url) as store:
        for later in (now, end, end + 400, end + 2 * DAY):
            store.catch_up(later)
            expected = listed(folded_in_memory(records, later))
            assert expected, "the story should not be a dull one"
            assert listed(store.incidents()) == expected


@pytest.mark.parametrize("seed", range(3))
def test_dropping_entries_behind_the_horizon_changes_nothing(store_url, seed):
    chance = random.Random(seed)
    records, end = story(chance, 120)
    cut = next(n for n in range(60, 120) if records[n]["eventTime"] != records[n - 1]["eventTime"])
    with driven(store_url) as store:
        store.file(records[:cut])
        store.clock = 16 * DAY
        store.sweep()
        assert store.rows("entries") == 0
        store.file(records[cut:])
        store.catch_up(end)
        assert listed(store.incidents()) == listed(folded_in_memory(records, end))
