"""Throws every kind of fault at two replicas, overlapping at random.

`FAULT_SEEDS=20` tries more combinations, and `FAULT_SECONDS=25` faults that outlast a lease.
"""

import os
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import psycopg
import pytest

from detector.util.durations import DAY, HOUR
from tests.incidents.test_pure_function import story_across_subjects
from tests.sources.watching import reading, rollout, scanned, until_up
from tests.support.faults import paused
from tests.support.records import loss, policy, put, record, seconds_until_now
from tests.support.service import comparable_order

SEEDS = int(os.environ.get("FAULT_SEEDS", 2))
LONGEST_FAULT = float(os.environ.get("FAULT_SECONDS", 5))
STEPS = 8

# Found before PostgreSQL's own function, so that the server's clock can be stepped.
STEPPED_CLOCK = """
    CREATE OR REPLACE FUNCTION public.clock_timestamp() RETURNS timestamptz
    RETURN pg_catalog.clock_timestamp() + interval '{} s'
"""


class World:
    def __init__(self, chance, postgres, relay, service, kafka, pagerduty):
        self.chance, self.postgres, self.kafka, self.pagerduty = chance, postgres, kafka, pagerduty
        self.url = postgres.new_database()
        self._sql(f"ALTER DATABASE {self.url.rpartition('/')[2]} SET search_path=public,pg_catalog")
        self._sql(STEPPED_CLOCK.format(0))
        self.relays = [relay(self.url) for _ in range(2)]
        self.replicas = [
            reading(service, kafka, store=each.url, hold="1s", receivers=[pagerduty.config])
            for each in self.relays
        ]
        self.dead, self.clock_step = [], 0
        self._store_is_up = True

    def faults(self):
        return [
            self.pause,
            self.kill,
            self.hang_connections,
            self.stop_store,
            self.step_clock,
            self.stop_broker,
            self.fail_receiver,
        ]

    def pause(self):
        return paused(self.chance.choice(self.replicas))

    @contextmanager
    def kill(self):
        (victim := self.chance.choice(self.replicas)).kill()
        self.dead.append(victim)
        yield

    @contextmanager
    def hang_connections(self):
        (relay := self.chance.choice(self.relays)).hang()
        yield
        relay.cut_hung()

    @contextmanager
    def stop_store(self):
        self.postgres.stop()
        self._store_is_up = False
        try:
            yield
        finally:
            self.postgres.start()
            self._store_is_up = True
            self._set_clock(self.clock_step)

    @contextmanager
    def step_clock(self):
        self._set_clock(self.chance.choice([3 * HOUR, -600, -2 * DAY, 4, -4]))
        yield
        self._set_clock(0)

    @contextmanager
    def stop_broker(self):
        self.kafka.go_down()
        yield
        self.kafka.come_up()

    @contextmanager
    def fail_receiver(self):
        accept = self.pagerduty.endpoint.answer
        self.pagerduty.endpoint.answer = lambda request: (503, {}, {})
        yield
        self.pagerduty.endpoint.answer = accept

    def _set_clock(self, step):
        self.clock_step = step
        if self._store_is_up:
            self._sql(STEPPED_CLOCK.format(step))

    def _sql(self, statement):
        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute(statement)


def schedule(chance, faults):
    """Each fault's start and end, and each step of the story, as (time, what, which)."""
    window = 2 * LONGEST_FAULT
    moments = [(window * step / STEPS, "send", step) for step in range(STEPS)]
    for fault in faults:
        start = chance.uniform(0, window - 1)
        end = min(window, start + chance.uniform(1, LONGEST_FAULT))
        moments += [(start, "begin", fault), (end, "end", fault)]
    return sorted(moments, key=lambda moment: moment[0])


def told_story(chance):
    records = [*story_across_subjects(chance, 40)[0], *rollout(8)]
    records += [put(-900, role="odd", document=policy("s3:\ud83d")), *loss(role="odd", by="odd")]
    chance.shuffle(records)
    return records


def sign_of_the_present():
    return record(seconds_until_now(), "s3:ListBuckets")


def anonymous(incidents):
    """Which alert an incident joins, and its id, depend on when its events came."""
    bare = (
        {key: value for key, value in each.items() if key not in ("id", "alert_id", "steps")}
        for each in incidents
    )
    return comparable_order(list(bare))


@pytest.mark.parametrize("seed", range(SEEDS))
def test_the_incidents_end_as_in_scan_and_the_receiver_holds_just_the_open_alerts(
    seed, postgres, relay, service, topic, pagerduty
):
    chance, kafka = random.Random(seed), topic(4)
    world, story = World(chance, postgres, relay, service, kafka, pagerduty), told_story(chance)
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda each: until_up(each.start()), world.replicas))

    began, unsent, active = time.monotonic(), [], {}
    with ExitStack() as healing:
        for at, what, which in schedule(chance, world.faults()):
            time.sleep(max(0, began + at - time.monotonic()))
            if what == "begin":
                active[which] = healing.enter_context(ExitStack())
                active[which].enter_context(which())
            elif what == "end":
                active.pop(which).close()
            else:
                unsent += [*story[which::STEPS], b"{not json", sign_of_the_present()]
            if unsent and world.stop_broker not in active:
                kafka.send(unsent)
                unsent = []
    kafka.send([sign_of_the_present()] * kafka.partitions)

    for each in world.dead:
        each.start()
    asked, expected = world.replicas[0], anonymous(scanned([*story, sign_of_the_present()]))
    asked.until(lambda: asked.get("/api/v1/incidents")[0] == 200)
    asked.until(lambda: anonymous(asked.incidents()) == expected)

    def receiver_is_right():
        paging = [each for each in asked.incidents("open") if each["severity"] == "critical"]
        is_quiet = not asked.metric("detector_notifications_pending")
        return is_quiet and pagerduty.firing == {each["alert_id"] for each in paging}

    asked.until(receiver_is_right)
    assert len(pagerduty.firing) >= 5
    for each in world.replicas:
        each.until(lambda each=each: each.get("/healthz")[0] == 200)
