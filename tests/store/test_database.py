from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from detector.decoding.outcomes import Rejection
from detector.store import quarantine
from detector.store.database import Store
from detector.store.schema import REVISION, metadata
from detector.util.errors import UserError
from tests.support.records import loss, refused
from tests.support.store import driven


def test_the_migrations_build_the_schema(store_url):
    with driven(store_url) as store, store.store.transaction() as connection:
        context = MigrationContext.configure(connection)
        assert compare_metadata(context, metadata) == []
        assert context.get_current_revision() == REVISION


def test_a_store_from_a_later_release_is_refused(store_url):
    with driven(store_url) as store, store.store.transaction() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with Store(store_url) as store, pytest.raises(UserError, match="later release"):
        store.migrate()


def test_replicas_that_start_together_migrate_once(postgres, service):
    url = postgres.new_database()
    replicas = [service(store=url) for _ in range(3)]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda replica: replica.start(), replicas))
    with driven(url) as store:
        assert store.rows("watermark") == 1


@pytest.mark.slow
def test_writers_that_meet_on_the_same_timelines_neither_deadlock_nor_lose_a_count(store_url):
    roles = [f"role-{number}" for number in range(20)]

    def write(writer):
        with driven(store_url) as store:
            for turn in range(5):
                in_own_order = roles[::-1] if writer % 2 else roles
                store.file([refused(2 + 4 * turn + writer, role=role) for role in in_own_order])

    with driven(store_url) as store:
        store.file([each for role in roles for each in loss(role=role)])
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(write, range(4)))
        assert [each.failures for each in store.incidents().values()] == [21] * 20


def test_the_quarantine_keeps_only_the_newest(store_url):
    with driven(store_url) as store:
        for batch in range(3):
            rejections = [Rejection(f"{batch}/{n}", "invalid", "\0") for n in range(600)]
            with store.store.transaction() as connection:
                quarantine.keep_rejected(connection, "test", rejections, 0)
                newest = quarantine.list_rejected(connection, 1)[0]
        assert (store.rows("quarantine"), newest.place) == (quarantine.CAPACITY, "2/599")


def test_a_password_with_a_bare_at_sign_is_refused_without_being_shown():
    with pytest.raises(UserError, match="%-encode") as raised:
        Store("postgresql://detector:half@secret@127.0.0.1/detector")
    assert "secret" not in str(raised.value)
