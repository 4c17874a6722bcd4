"""A replica whose store a later release migrates."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from detector.store.database import OutdatedError, Store, lock
from tests.sources.watching import until_up
from tests.support.dumps import select
from tests.support.records import lines, loss
from tests.support.servers import eventually
from tests.support.store import driven

MIGRATE = "UPDATE alembic_version SET version_num = '9999'"
STOPPED = "no longer reading or alerting"


@pytest.mark.parametrize("first", ["an event", "a probe"])
def test_it_is_not_ready_and_leaves_the_events_to_the_later_release(
    service, store_url, clock, first
):
    running = service(store=store_url, env=clock.env).start()
    running.feed(loss(role="before"))
    queries = ("SELECT count(*) FROM entries", "SELECT cursor FROM positions")
    before = [select(store_url, query) for query in queries]
    with Store(store_url) as later, later.transaction() as connection:
        connection.exec_driver_sql(MIGRATE)

    if first == "a probe":
        assert running.get("/readyz")[0] == 503
    with running.trail.open("a") as trail:
        trail.write(lines(loss(role="after")))
    [entry] = running.until(lambda: running.logged(STOPPED))
    assert "format 9999" in entry["error"]
    status, text = running.get("/readyz")
    assert (status, "migrated the store" in text) == (503, True)
    until_up(running, False)
    assert running.get("/healthz")[0] == 200
    clock.skip(61)
    running.until(lambda: running.get("/healthz")[0] == 503)
    running.stop()
    assert [select(store_url, query) for query in queries] == before


def test_a_write_that_meets_a_migration_waits_for_it_and_is_refused(postgres):
    url = postgres.new_database()
    waiting = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"
    with driven(url) as replica, Store(url) as later, ThreadPoolExecutor() as pool:
        with later.transaction() as migration:
            lock(migration, "migrate")
            write = pool.submit(replica.file, loss())
            eventually(lambda: write.done() or migration.exec_driver_sql(waiting).scalar())
            migration.exec_driver_sql(MIGRATE)
        with pytest.raises(OutdatedError):
            write.result()
