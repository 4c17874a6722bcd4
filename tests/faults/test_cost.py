"""Work that is counted, not timed, and must grow no faster than the input."""

import pytest

from tests.incidents.test_pure_function import listed
from tests.support.records import delete, denied, loss, put
from tests.support.store import driven, folded_in_memory


def refused_and_mended(at):
    return [*loss(at), put(at + 5)]


def missed_and_quiet(at):
    """Each ends by a timer, which a watermark that stands still never reaches."""
    return [put(at), delete(at + 200), denied(at + 210)]


@pytest.mark.parametrize(("flap", "every"), [(refused_and_mended, 20), (missed_and_quiet, 10**5)])
def test_flapping_while_the_watermark_stands_still_takes_room_in_proportion(tmp_path, flap, every):
    sizes = []
    for flaps in (20, 200):
        records = [each for number in range(flaps) for each in flap(number * every)]
        with driven(f"sqlite:///{tmp_path}/{flaps}.db") as store:
            for start in range(0, len(records), 200):
                store.file(records[start : start + 200])
            with store.store.transaction() as connection:
                query = "SELECT sum(length(state)) FROM snapshots"
                sizes.append(connection.exec_driver_sql(query).scalar())
            store.catch_up(end := flaps * every + 10**5)
            assert listed(store.incidents()) == listed(folded_in_memory(records, end))
    assert sizes[1] < 15 * sizes[0]


def test_a_shard_that_is_read_after_another_is_folded_in_once(tmp_path):
    denials = [denied(5 + at) for at in range(3000)]
    with driven(f"sqlite:///{tmp_path}/store.db") as store:
        store.file([*loss(), *denials[::2]])
        for start in range(1, 600, 200):
            assert store.file(denials[start : start + 200 : 2]).changes == []
        store.catch_up(4000)
        assert [each.impact.denied for each in store.incidents().values()] == [1800]
