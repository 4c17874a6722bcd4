import random

import psycopg
import pytest

from tests.sources.watching import reading, rollout, until_same_as_scan, until_up
from tests.support.records import put
from tests.support.servers import eventually


def shard_owners(store):
    with psycopg.connect(store) as connection:
        return connection.execute("SELECT count(DISTINCT owner) FROM positions").fetchone()[0]


@pytest.mark.parametrize(("kind", "shards"), [("stream", 3), ("topic", 2)])
def test_three_replicas_through_a_kill_a_newcomer_and_a_database_restart(
    kind, shards, request, service, postgres, pagerduty
):
    """With two partitions, one replica holds none."""
    transport, store = request.getfixturevalue(kind)(shards), postgres.new_database()
    story = rollout(16)
    random.Random(3).shuffle(story)
    *replicas, newcomer = (
        reading(service, transport, store=store, receivers=[pagerduty.config]) for _ in range(4)
    )
    transport.send(story[::4])
    for each in replicas:
        each.start()
    for each in replicas:
        until_up(each)
    if kind == "stream":
        eventually(lambda: shard_owners(store) == 3)

    transport.send(story[1::4])
    replicas.pop(0).kill()
    replicas.append(newcomer.start())
    postgres.stop()
    try:
        transport.send(story[2::4])
        newcomer.until(lambda: any(each.logged("source failed; retrying") for each in replicas))
    finally:
        postgres.start()
    transport.send(story[3::4])

    newcomer.until(lambda: newcomer.get("/api/v1/incidents")[0] == 200)
    until_same_as_scan(newcomer, story)
    still_open = {each["id"] for each in newcomer.incidents("open")}
    newcomer.until(lambda: pagerduty.firing == still_open)
    assert len(still_open) == 8

    transport.send([put(99, role=f"role-{n}", by=f"deployer-{n}") for n in range(0, 16, 2)])
    newcomer.until(lambda: not pagerduty.firing)
    for each in replicas:
        until_up(each)
        each.stop()
