import pytest

from tests.support.records import delete, loss, put, record, refused
from tests.support.store import driven, folded_in_memory


def test_a_stored_incident_has_the_id_that_scan_gives(store_url):
    with driven(store_url) as store:
        store.file(records := loss())
        assert store.incidents().keys() == folded_in_memory(records, 1).keys()


def test_an_incident_keeps_its_id_when_a_late_event_moves_its_start(store_url):
    with driven(store_url) as store:
        store.file(loss(10))
        [(first_id, first)] = store.incidents().items()
        store.file([delete(5, "logs")])
        [(second_id, second)] = store.incidents().items()
    assert (second_id, second.started_at) == (first_id, first.started_at - 5)


def test_a_late_repair_splits_an_incident_and_the_older_half_keeps_the_id(store_url):
    with driven(store_url) as store:
        store.file([*loss(0), *loss(100)])
        [original] = store.incidents()
        store.file([put(50)])
        incidents = store.incidents()
    assert incidents.pop(original).resolution == "restored"
    assert [each.is_open for each in incidents.values()] == [True]


def test_an_incident_that_a_late_event_disproves_is_withdrawn_and_can_return(store_url):
    with driven(store_url) as store:
        store.file([delete(0), refused(10)])
        [original] = store.incidents()
        store.file([put(5)])
        assert (store.incidents(), list(store.incidents(withdrawn=True))) == ({}, [original])
        store.file([delete(7)])
        assert store.incidents()[original].is_open


def test_two_incidents_that_start_in_one_second_have_different_ids(store_url):
    with driven(store_url) as store:
        store.file([delete(0), delete(0, "logs", by="other"), refused(1), put(2)])
        store.file([refused(3, "logs")])
        incidents = store.incidents().values()
    assert sorted(each.is_open for each in incidents) == [False, True]
    assert len({each.started_at for each in incidents}) == 1


def test_duplicates_change_nothing_but_a_fuller_copy_does(store_url):
    removal, failure = loss()
    bare = failure | {"requestParameters": {"roleName": "orders-api", "policyName": "app"}}
    with driven(store_url) as store:
        store.file([removal, bare])
        assert store.file([removal, bare]).changes == []
        [change] = store.file([failure]).changes
        assert store.file([bare]).changes == []
    assert (change.after.failures, bool(change.after.latest.document)) == (1, True)


@pytest.mark.parametrize("order", [1, -1])
def test_copies_of_one_size_give_the_same_incident_in_either_order(store_url, order):
    removal, failure = loss()
    copies = [failure | {"errorMessage": each} for each in ("Syntax A", "Syntax B")][::order]
    with driven(store_url) as store:
        store.file([removal, *copies])
        [stored] = store.incidents().values()
    [scanned] = folded_in_memory([removal, *copies], 1).values()
    assert stored.latest.error_message == scanned.latest.error_message == "Syntax B"


def test_a_run_whose_stored_form_cannot_be_read_keeps_its_id(tmp_path):
    error = ("InvalidParameterValue", "no")
    retries = [record(at, "ec2:RunInstances", error=error) for at in range(0, 480, 40)]
    with driven(f"sqlite:///{tmp_path}/store.db") as store:
        store.file(retries[:-1])
        [before] = store.incidents()
        with store.store.transaction() as connection:
            connection.exec_driver_sql("UPDATE incidents SET body = x'c1'")
        store.file(retries[-1:])
        assert {key: each.failures for key, each in store.incidents().items()} == {before: 12}
        assert store.incidents(withdrawn=True) == {}


def test_a_nul_in_a_name_does_not_block_the_batch(store_url):
    with driven(store_url) as store:
        store.file(loss(role="orders\0api", by="ci\0"))
        assert [each.subject for each in store.incidents().values()] == ["role/orders\ufffdapi"]
