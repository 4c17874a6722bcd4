import pytest
import sqlalchemy as sa

from detector.incidents.rulebook import Rulebook
from detector.rules.loading import load_rules
from detector.store.schema import metadata
from detector.util.durations import DAY, HOUR
from tests.access.stories import FAILS, SEND, role
from tests.support import iam
from tests.support import store as driving
from tests.support.records import GOOD, delete, denied, loss, put, record, refused
from tests.support.store import driven

RETRIES_A_DAY = 48


def day_of_traffic(day):
    at = day * DAY
    temporary = {"role": f"preview-{day}"}
    return [
        *(refused(at + 60 + 1800 * retry, role="stuck") for retry in range(RETRIES_A_DAY)),
        *(denied(at + HOUR * hour, by=role) for hour in range(8) for role in ("stuck", "nosy")),
        *loss(at, role="flaky"),
        put(at + 600, role="flaky"),
        put(at, **temporary),
        *loss(at + HOUR, **temporary),
        record(at + 2 * HOUR, "iam:DeleteRole", {"roleName": temporary["role"]}),
        record(
            at, "rds:ModifyDBInstance", {"dBInstanceIdentifier": f"db-{day}"}, error=("Busy", "")
        ),
    ]


def bytes_held(store):
    """Of the rows, not the files: those are reused, but never shrink."""
    with store.store.transaction(writes=False) as connection:
        rows = (
            row
            for table in metadata.tables.values()
            for row in connection.execute(sa.select(table))
        )
        return sum(
            len(cell) if isinstance(cell, str | bytes) else 8 for row in rows for cell in row
        )


@pytest.mark.timeout(600)
@pytest.mark.slow
def test_four_months_of_traffic_leave_the_size_level_and_the_count_exact(tmp_path):
    sizes = {}
    with driven(f"sqlite:///{tmp_path}/store.db") as store:
        store.file([delete(0, role="stuck")])
        for day in range(126):
            store.clock = (day + 1) * DAY
            assert store.file(day_of_traffic(day)).too_late == 0
            store.catch_up(store.clock)
            store.sweep()
            if day in (30, 97, 111, 125):
                sizes[day] = bytes_held(store)
        [stuck] = [each for each in store.incidents().values() if each.is_open]

    assert (stuck.failures, stuck.impact.denied) == (126 * RETRIES_A_DAY, 126 * 8)
    assert sizes[97] > sizes[30] * 1.2
    assert sizes[111] == pytest.approx(sizes[97], rel=0.01)
    assert sizes[125] == pytest.approx(sizes[97], rel=0.01)


def test_an_event_behind_the_base_is_counted_as_too_late(store_url):
    with driven(store_url) as store:
        store.file([put(100)])
        store.clock = 15 * DAY
        store.sweep()
        assert store.file([delete(100), delete(101)]).too_late == 1


def test_history_loaded_today_is_kept_for_the_whole_horizon(store_url):
    with driven(store_url) as store:
        store.clock = 100 * DAY
        store.file([refused(1)])
        store.clock = 113 * DAY
        store.sweep()
        store.file([delete(0)])
        assert len(store.incidents()) == 1


def test_old_denials_go_without_shutting_out_a_late_removal(store_url):
    with driven(store_url) as store:
        store.file([denied(100)])
        store.clock = 3 * DAY
        store.file([denied(3 * DAY)])
        store.sweep()
        assert store.rows("entries") == 1
        store.file(loss(0))
        assert len(store.incidents()) == 1


def test_the_last_good_document_outlives_its_entry_but_not_its_role(store_url):
    with driven(store_url) as store:
        store.file(
            [put(0), put(0, role="gone"), record(900, "iam:DeleteRole", {"roleName": "gone"})]
        )
        for day in (15, 23, 200):
            store.catch_up(day * DAY)
            store.sweep()
        assert (store.rows("entries"), store.rows("timelines")) == (0, 1)
        store.file(loss(200 * DAY))
        [incident] = store.incidents().values()
    assert incident.losses["app"].document == GOOD


def test_an_incident_goes_after_ninety_days_and_stays_gone(store_url):
    with driven(store_url) as store:
        store.file([*loss(0), put(60)])
        store.catch_up(89 * DAY)
        store.sweep()
        assert len(store.incidents()) == 1
        store.catch_up(91 * DAY)
        store.sweep()
        store.file([put(91 * DAY, "other")])
        assert store.incidents() == {}


def pass_days(store, days):
    for day in days:
        store.catch_up(day * DAY)
        store.sweep()


def test_a_long_incident_stays_ended_when_its_first_events_expire(store_url):
    story = [*role(), iam.delete(0), iam.destroy(1), iam.create(2, "role/api-v2", **FAILS)]
    with driven(store_url) as store:
        store.file(story)
        pass_days(store, range(1, 41, 3))
        store.file([iam.create(40 * DAY, "role/api-v2"), iam.put(40 * DAY, holder="role/api-v2")])
        for day in range(41, 90, 4):
            pass_days(store, [day])
            store.refold()
            assert [found.resolution for found in store.incidents().values()] == ["restored"]


def test_a_usual_denial_is_kept_for_as_long_as_a_rule_looks_back(store_url, monkeypatch):
    rules = load_rules(overrides={"iam-removal-caused-denials": {"within": "7d"}})
    monkeypatch.setattr(driving, "_RULEBOOK", Rulebook(rules))
    with driven(store_url) as store:
        store.file([*role(), iam.denied(-600), iam.delete(0), iam.denied(6 * DAY)])
        store.file([iam.denied(6 * DAY + 1, "sqs:SendMessage"), iam.put(7 * DAY, "other", SEND)])
        for day in range(15, 23):
            pass_days(store, [day])
            store.refold()
            assert store.incidents() == {}


def test_an_ended_incident_keeps_its_tags_when_it_is_folded_again(store_url):
    story = [iam.create(-900, tags={"team": "web"}), iam.delete(0), iam.put(1, **FAILS)]
    with driven(store_url) as store:
        store.file([*story, iam.destroy(60)])
        pass_days(store, (1, 20, 40, 60))
        store.refold()
        assert [found.tags for found in store.incidents().values()] == [{"team": "web"}]
