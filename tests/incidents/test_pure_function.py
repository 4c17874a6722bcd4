"""Incidents are a pure function of the set of events."""

import json
import os
import random
import uuid
from collections import defaultdict
from itertools import chain, zip_longest

import pytest
from msgspec.structs import replace

from detector.access.ledger import FOREVER
from detector.correlation.verdict import in_report_order
from detector.incidents.recompute import READERS_AT_ONCE
from detector.util.durations import DAY, HOUR
from tests.incidents.stories_with_usage import story_with_usage
from tests.support import iam
from tests.support.records import (
    ACCOUNT,
    BAD,
    CROSSPLANE,
    GOOD,
    delete,
    denied,
    policy,
    put,
    record,
    refused,
    seconds_of,
    shifted,
)
from tests.support.store import driven, folded_in_memory

LARGE = policy(*(f"ec2:Describe{number:04}" for number in range(500)))
GAPS = (0, 0, 0, 1, 1, 2, 10, 30, 61, 61, 301, 901, 3601)


def story(chance, length, at=0):
    """Calls on one role, dense enough to collide in every way and to pass several snapshots."""
    records = []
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


def story_across_subjects(chance, length):
    """Roles, a successor, a user, a group and two policies, each change able to affect the rest."""
    documents = [GOOD, GOOD, policy("sqs:*"), policy("s3:GetObject", "sqs:SendMessage")]
    roles, policies = ["role/api", "role/api", "role/api-v2", "role/web"], ["shared", "api"]
    at, records = 0, []
    while len(records) < length:
        at += chance.choice([0, 0, 1, 1, 2, 5, 10, 30, 61, 121, 301, 3601])
        role, managed = chance.choice(roles), chance.choice(policies)
        holder = chance.choice([role, role, role, "user/ops", "group/readers"])
        name, document = chance.choice(["app", "logs"]), chance.choice(documents)
        who = {"by": chance.choice(["ci", "ci", "ci", "human"])}
        maybe = who | ({"error": iam.LIMIT} if chance.random() < 0.25 else {})
        denied_to = chance.choice([role, role, "user/ops"])
        calls = [
            [iam.put(at, name, document, holder, **maybe)],
            [iam.put(at, name, document, holder, **maybe)],
            [iam.delete(at, name, holder, **who)],
            [iam.attach(at, managed, holder, **maybe)],
            [iam.attach(at, managed, holder, **maybe)],
            [iam.detach(at, managed, holder, **who)],
            [iam.new_version(at, document, managed, **maybe)],
            [
                iam.detach(at, managed, role, **who),
                iam.delete_policy(at + 1, managed, **who),
                iam.create_policy(at + 2, managed, document, **maybe),
            ],
            [iam.create_policy(at, managed, document, **maybe)],
            [iam.destroy(at, role, **who), iam.create(at + 3, chance.choice(roles), **maybe)],
            [chance.choice([iam.join, iam.join, iam.leave])(at, **maybe)],
            [
                iam.denied(at + n, chance.choice(["s3:GetObject", "sqs:SendMessage"]), denied_to)
                for n in range(3)
            ],
            [iam.denied(at, "s3:GetObject", denied_to)],
            [iam.tag(at, {"team": name, name: ""}, role), iam.untag(at + 2, name, holder=role)],
            [chance.choice([iam.unrelated_failure, iam.unrelated_failure, iam.bound])(at, **who)],
        ]
        records += [
            each | {"eventID": f"{chance.getrandbits(64):x}"} for each in chance.choice(calls)
        ]
    return records, at + 3


def lifetimes(chance, length):
    """Holders that are set up and torn down, with now and then something odd in between."""
    records, at = [], 0
    while len(records) < length:
        holder = chance.choice(["role/api", "role/api", "role/api-v2", "user/ops", "group/readers"])
        odd = [
            lambda at, holder: iam.denied(at, "s3:GetObject", holder),
            lambda at, holder: iam.denied(at, "s3:GetObject", "user/ops"),
            lambda at, holder: iam.put(at, "app-2", holder=holder, error=iam.LIMIT),
            lambda at, holder: iam.put(at, document=policy("sqs:*"), holder=holder),
            lambda at, holder: iam.create_policy(at, "api", error=iam.LIMIT),
            lambda at, holder: iam.create_policy(at),
            lambda at, holder: iam.new_version(at, policy("sqs:*")),
            lambda at, holder: iam.delete_policy(at),
            lambda at, holder: iam.unrelated_failure(at),
            lambda at, holder: iam.join(at),
            lambda at, holder: iam.bound(at),
        ]
        for usual in (iam.create, iam.put, iam.attach, iam.detach, iam.delete, iam.destroy):
            for call in (usual, chance.choice(odd)):
                if chance.random() < (0.85 if call is usual else 0.25):
                    at += chance.choice([0, 0, 1, 1, 1, 30, 119, 120, 121, 300, 301, DAY])
                    records.append(call(at, holder=holder) | {"eventID": str(len(records))})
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
    return sorted(bare, key=lambda each: (in_report_order(each), repr(each)))


@pytest.mark.parametrize("seed", range(int(os.environ.get("STORIES", 2))))
@pytest.mark.parametrize("tell", [story, story_across_subjects, story_with_usage])
@pytest.mark.slow
def test_order_repeats_batches_and_restarts_change_nothing(store_url, tell, seed):
    chance = random.Random(seed)
    records, end = tell(chance, 150)
    now = 0
    for batch in batches(chance, records):
        with driven(store_url) as store:
            store.file(json.loads(json.dumps(batch)), fold_later=seed % 2 and chance.random() < 0.5)
            if chance.random() < 0.3:
                now = min(end, now + chance.randrange(end // 3))
                store.catch_up(now)

    with driven(store_url) as store:
        for later in (now, end, end + 400, end + 2 * DAY):
            store.catch_up(later)
            expected = listed(folded_in_memory(records, later))
            assert expected, "the story should not be a dull one"
            assert listed(store.incidents()) == expected


@pytest.mark.slow
def test_timelines_too_short_for_a_snapshot_end_as_in_memory(tmp_path):
    """Most of these are never folded, so only what was read to rule them out is watched."""
    chance, records = random.Random(0), []
    for number in range(45):
        tell = (story, story_across_subjects, lifetimes, story_with_usage)[number % 4]
        told = json.dumps(tell(chance, chance.choice([4, 8, 16]))[0])
        records.append(json.loads(told.replace(ACCOUNT, f"{number:012}")))
    with driven(f"sqlite:///{tmp_path}/store.db") as store:
        for together in zip_longest(*(chance.sample(each, len(each)) for each in records)):
            store.file(list(filter(None, together)), fold_later=chance.random() < 0.2)
        store.catch_up(30 * DAY)
        expected = listed(folded_in_memory(list(chain(*records)), 30 * DAY))
        assert len(expected) > 20
        assert listed(store.incidents()) == expected


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_dropping_entries_behind_the_horizon_changes_nothing(store_url, seed):
    chance = random.Random(seed)
    (old, _), (new, end) = story(chance, 60), story(chance, 60, at=16 * DAY)
    with driven(store_url) as store:
        store.file(old)
        store.clock = 16 * DAY
        store.sweep()
        assert store.rows("entries") < len(old) / 2, "only some denials are left"
        store.file(new)
        store.catch_up(end)
        assert listed(store.incidents()) == listed(folded_in_memory(old + new, end))


def sixty_days(chance):
    """Stories in four accounts that break off for hours or weeks, and so leave incidents open."""
    records = []
    for account in range(4):
        at = 0
        while at < 58 * DAY:
            tell = chance.choice([story, story_across_subjects, story_with_usage, lifetimes])
            told, end = tell(chance, chance.choice([2, 4, 8, 16]) + 8 * (tell is story_with_usage))
            moved = json.dumps(shifted(told, at)).replace(ACCOUNT, f"{account:012}")
            records += [each | {"eventID": f"{at}-{each['eventID']}"} for each in json.loads(moved)]
            at += end + chance.choice([HOUR, 20 * HOUR, 25 * HOUR, 3 * DAY, 18 * DAY])
    return records


@pytest.mark.parametrize("seed", range(int(os.environ.get("STORIES", 1))))
@pytest.mark.slow
def test_retention_changes_nothing_over_sixty_days(store_url, seed):
    chance = random.Random(2 * seed + store_url.startswith("postgres"))
    records = [each for each in sixty_days(chance) if seconds_of(each) < 60 * DAY]
    by_arrival = defaultdict(list)
    for each in records:
        by_arrival[(seconds_of(each) + chance.choice([0, 0, 0, HOUR])) // (12 * HOUR)].append(each)
    with driven(store_url) as store:
        for half_day in range(122):
            store.clock = (half_day + 1) * 12 * HOUR
            assert store.file(by_arrival[half_day]).too_late == 0
            store.catch_up(store.clock - HOUR)
            store.sweep()
        assert store.rows("entries") < len(records) / 1.5, "the sweeps should have had work"
        store.refold()
        expected = listed(folded_in_memory(records, store.clock - HOUR))
        assert any((each.resolved_at or FOREVER) - each.started_at > 16 * DAY for each in expected)
        assert listed(store.incidents()) == expected


def test_a_late_version_judges_every_holder_again_however_many(store_url):
    roles = [f"role/role-{number}" for number in range(READERS_AT_ONCE + 10)]
    with driven(store_url) as store:
        store.file([iam.create_policy(-900), *(iam.attach(-800, holder=each) for each in roles)])
        store.file([iam.denied(60, holder=each) for each in roles])
        store.file([iam.new_version(0, policy("sqs:*"))])
        assert store.incidents() == {}, "no other page should wait for them"
        store.catch_up(100)
        assert {each.subject for each in store.incidents().values()} == set(roles)
