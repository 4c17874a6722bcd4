"""Work that is counted, not timed, and must grow no faster than the input."""

import sys
from collections import Counter

import pytest
import sqlalchemy as sa

from tests.incidents.test_pure_function import listed
from tests.support import load
from tests.support.records import delete, denied, loss, put
from tests.support.store import driven, folded_in_memory


def refused_and_mended(at):
    return [*loss(at), put(at + 5)]


def missed_and_quiet(at):
    """Each ends by a timer, which a watermark that stands still never reaches."""
    return [put(at), delete(at + 200), denied(at + 210)]


@pytest.mark.parametrize(("flap", "every"), [(refused_and_mended, 20), (missed_and_quiet, 10**5)])
@pytest.mark.slow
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


@pytest.mark.slow
def test_a_shard_that_is_read_after_another_is_folded_in_once(tmp_path):
    denials = [denied(5 + at) for at in range(3000)]
    with driven(f"sqlite:///{tmp_path}/store.db") as store:
        store.file([*loss(), *denials[::2]])
        for start in range(1, 600, 200):
            assert store.file(denials[start : start + 200 : 2]).changes == []
        store.catch_up(4000)
        assert [each.impact.denied for each in store.incidents().values()] == [1800]


def work_of(story, url):
    """The Python calls and SQL statements that the story's commits take, and the watches left."""
    work = Counter()

    def count_call(frame, event, argument):
        work["calls"] += 1  # With no result, the lines of the call are not traced.

    def count_statement(*_):
        work["statements"] += 1

    with driven(url) as store:
        store.file(story.before)
        store.catch_up(0)
        tracer = sys.gettrace()
        sa.event.listen(sa.Engine, "before_cursor_execute", count_statement)
        sys.settrace(count_call)
        try:
            for records in story.commits:
                # In several batches, so that each finds the folds of those before it.
                for start in range(0, len(records), batch := max(len(records) // 3, 1)):
                    store.file(records[start : start + batch])
            store.catch_up(1200)
        finally:
            sys.settrace(tracer)
            sa.event.remove(sa.Engine, "before_cursor_execute", count_statement)
        assert sum(each.is_open for each in store.incidents().values()) == story.incidents
        work["watches"] = store.rows("watches")
    return work


@pytest.mark.slow
@pytest.mark.parametrize(
    ("story", "size"),
    [
        (load.throttled_apply, 30),
        (load.refused_rollout, 21),
        (load.denials_on_many_objects, 90),
        (load.busy_ci_role, 20),
    ],
)
def test_ten_times_the_load_takes_at_most_fifteen_times_the_work(tmp_path, story, size):
    small, large = (work_of(story(n), f"sqlite:///{tmp_path}/{n}.db") for n in (size, 10 * size))
    assert min(small["calls"], small["statements"]) > 0
    assert all(large[kind] <= 15 * small[kind] for kind in large), (small, large)
