"""The waits that are too long for a test to sit through, on a clock that it sets."""

import pytest
import sqlalchemy as sa

from detector.alerting.grouping import plan_alerts
from detector.config import Config
from detector.store.alerts import alerts_of, note_first_send, open_alerts
from detector.util.durations import DAY, MINUTE, Duration
from tests.access.stories import holders_of
from tests.support import iam
from tests.support.records import START, loss, policy, put
from tests.support.store import driven
from tests.support.workload import (
    BY_DENY,
    KEY,
    allow,
    deny,
    document,
    fails,
    in_use,
    other_work,
    works,
)

CAUGHT_UP, STUCK = float("inf"), 0


def alerts_at(store, clock, read_up_to, **config):
    with store.store.transaction() as connection:
        plan_alerts(connection, Config(**config), START + clock, read_up_to)
        return len(open_alerts(connection))


@pytest.mark.parametrize("hold", [Duration(30), Duration(10 * MINUTE)])
def test_a_source_that_stays_behind_delays_a_page_by_five_minutes_at_most(store_url, hold):
    with driven(store_url) as store:
        store.file(loss())
        assert alerts_at(store, hold + 5 * MINUTE - 1, STUCK, hold=hold) == 0
        assert alerts_at(store, hold + 5 * MINUTE, STUCK, hold=hold) == 1


def test_incidents_join_an_alert_until_five_minutes_after_its_first_send(store_url):
    with driven(store_url) as store:
        store.file(loss(role="first"))
        assert alerts_at(store, 30, CAUGHT_UP) == 1
        with store.store.transaction() as connection:
            note_first_send(connection, open_alerts(connection)[0], START + 30)
        store.file(loss(role="second", account="444455556666"))
        assert alerts_at(store, 30 + 5 * MINUTE, CAUGHT_UP) == 1
        store.file(loss(role="third"))
        assert alerts_at(store, 31 + 5 * MINUTE, CAUGHT_UP) == 2


def test_an_incident_that_a_late_event_splits_stays_in_its_alert_even_with_no_hold(store_url):
    with driven(store_url) as store:
        store.file([*loss(0), *loss(100)])
        alerts_at(store, 0, CAUGHT_UP, hold=Duration(0))
        store.clock = 200
        store.file([put(50)])
        alerts_at(store, 200, CAUGHT_UP, hold=Duration(0))
        assert store.rows("alerts") == 1


@pytest.mark.parametrize(("again_after", "alerts"), [(10 * MINUTE, 1), (DAY, 2)])
def test_a_role_that_was_mended_long_ago_is_not_lost_in_an_alert_that_another_keeps_open(
    store_url, again_after, alerts
):
    with driven(store_url) as store:
        store.file([*loss(role="abandoned"), *loss()])
        assert alerts_at(store, 30, CAUGHT_UP) == 1
        with store.store.transaction() as connection:
            note_first_send(connection, open_alerts(connection)[0], START + 30)
        store.file([put(60)])
        store.clock = again_after
        store.file(loss(again_after))
        assert alerts_at(store, again_after + 30, CAUGHT_UP) == alerts


def test_one_cause_is_one_alert_under_any_rule_even_if_its_event_comes_late(store_url):
    edit = iam.new_version(0, document(allow("ssm:*"), deny("sqs:*")))
    web = {"action": "sqs:ListQueues", "by": "web", "resource": None}
    with driven(store_url) as store:
        store.file([*holders_of(policy("*"), "role/api", "role/web"), works(-300, **web)])
        call = {"action": "kms:DescribeKey", "resource": KEY}
        store.file(
            [*in_use(**call), *(fails(at, **call) for at in (40, 100, 160)), *other_work(50)]
        )
        store.catch_up(200)
        assert [incident.suspects for incident in store.incidents().values()] == [[]]
        assert alerts_at(store, 300, CAUGHT_UP) == 1
        with store.store.transaction() as connection:
            note_first_send(connection, open_alerts(connection)[0], START + 300)
        store.file([edit])
        store.catch_up(300)
        alerts_at(store, 400, CAUGHT_UP)
        store.clock = 2000
        store.file([fails(2000, BY_DENY, **web)])
        store.catch_up(2000)
        paged = [
            incident for incident in store.incidents().values() if incident.severity == "critical"
        ]
        assert {incident.rule for incident in paged} == {
            "iam-removal-caused-denials",
            "working-call-denied",
        }
        alerts_at(store, 2100, CAUGHT_UP)
        with store.store.transaction() as connection:
            assert (
                len(set(alerts_of(connection, [incident.id for incident in paged]).values())) == 1
            )


def test_a_rollout_and_its_relapse_read_the_alert_once_and_not_for_each_role(tmp_path):
    def reads(roles):
        selects, names = [], [f"r{number}" for number in range(roles)]
        with driven(f"sqlite:///{tmp_path}/{roles}.db") as store:
            for at in (0, 20):
                store.clock = at
                store.file([record for name in names for record in loss(at, role=name)])
                with store.store.transaction() as connection:
                    sa.event.listen(connection, "before_execute", lambda *a: selects.append(a[1]))
                    plan_alerts(connection, Config(), START + at + 30, CAUGHT_UP)
                store.file([put(at + 10, role=name) for name in names])
            assert store.rows("alerts") == 1
        starts = (
            "SELECT DISTINCT incidents.cause",
            "SELECT incidents.timeline, incidents.ended_at",
        )
        return [sum(str(query).startswith(start) for query in selects) for start in starts]

    assert reads(2) == reads(8) == [2, 1]
