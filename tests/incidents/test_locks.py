"""Which replicas wait for each other."""

import pytest
import sqlalchemy as sa

from detector.incidents.append import append_entries
from detector.incidents.recompute import lock_accounts
from detector.incidents.rulebook import Rulebook
from tests.support.records import START
from tests.support.store import RULES, driven, read
from tests.support.workload import KEY, PARTNER, admit, deny, key_policy, unexplained, works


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


def test_a_change_to_another_accounts_key_is_found_though_it_commits_during_the_fold(postgres):
    """The denial names no resource, so its commit does not lock the key's account."""
    store_url, reader = postgres.new_database(), admit("root", account=PARTNER)
    call = {"action": "kms:Decrypt", "account": PARTNER}
    change = key_policy(0, reader, deny("kms:Decrypt", Principal="*"))
    with driven(store_url) as first, driven(store_url) as second:
        first.clock = 100
        first.file([key_policy(-9000, reader), works(-300, resource=KEY, **call)])
        with second.store.transaction() as writing:
            append_entries(writing, read([change])[0], Rulebook(RULES), START + 100)
            first.file([unexplained(works(60, resource=None, **call))])
        assert first.incidents() == {}
        first.catch_up(100)
        [incident] = first.incidents().values()
        assert (incident.account, incident.causes) == (PARTNER, [change["eventID"]])
