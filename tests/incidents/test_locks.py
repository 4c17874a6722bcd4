"""Which replicas wait for each other."""

import pytest
import sqlalchemy as sa

from detector.incidents.recompute import lock_accounts
from tests.support.store import driven


def test_a_change_of_no_account_waits_for_every_fold_and_other_accounts_do_not(postgres):
    store_url = postgres.new_database()

    def lock_at_once(store, account):
        with store.store.transaction() as connection:
            connection.execute(sa.text("SET LOCAL lock_timeout = 50"))
            lock_accounts(connection, [account])

    with driven(store_url) as first, driven(store_url) as second:
        with first.store.transaction() as folding:
            lock_accounts(folding, ["111122223333"])
            lock_at_once(second, "444455556666")
            with pytest.raises(Exception, match="lock timeout"):
                lock_at_once(second, None)
        lock_at_once(second, None)
