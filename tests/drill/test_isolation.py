"""A drill's incident and a real one are never taken for each other."""

import json

import pytest

from detector.access.drill import POLICY_NAME, drill_document
from detector.alerting.drills import DrillRun, drill_progress
from detector.alerting.grouping import plan_alerts
from detector.alerting.silence_request import SilenceRequest, place_silence
from detector.config import Config
from detector.drill import waits
from detector.drill.role import DrillError
from detector.incidents.reconcile import is_news
from detector.receivers.settings import ReceiverSettings
from detector.report.fallback import in_brief
from detector.store.alerts import open_alerts
from detector.store.incidents import count_open
from detector.util.durations import DAY, HOUR
from detector.util.errors import UserError
from detector.util.yamlfile import convert
from tests.support.drills import DRILL_ROLE, drill_loss, drill_put
from tests.support.records import ACCOUNT, GOOD, START, delete, loss, policy, put, refused
from tests.support.store import driven, folded_in_memory

WIDENED = json.loads(drill_document("aws", "Drill1"))
WIDENED["Statement"][0]["Resource"] = "arn:aws:s3:::orders/*"


def only_incident(records):
    (incident,) = folded_in_memory(records, HOUR).values()
    return incident


def receiver(**keys):
    return convert({"type": "log", **keys}, ReceiverSettings, "config")


def alerts_at(store, clock):
    with store.store.transaction() as connection:
        plan_alerts(connection, Config(), START + clock, float("inf"))
        return len(open_alerts(connection))


@pytest.mark.parametrize(
    "records",
    [
        pytest.param([put(-9, role=DRILL_ROLE), *loss(role=DRILL_ROLE)], id="the role's name"),
        pytest.param(drill_loss()[1:], id="both names, and a document that was never seen"),
        pytest.param([drill_put(-9, document=GOOD), *drill_loss()[1:]], id="another document"),
        pytest.param(
            [drill_put(-9, document=json.dumps(WIDENED)), *drill_loss()[1:]], id="a real resource"
        ),
        pytest.param(
            [
                drill_put(-DAY),
                drill_put(0, document=policy("sqs:SendMessage")),
                refused(1, POLICY_NAME, role=DRILL_ROLE),
                *loss(20, name=POLICY_NAME, role=DRILL_ROLE),
            ],
            id="a real document that took its place",
        ),
        pytest.param([*drill_loss(), *loss(5, role=DRILL_ROLE)], id="a real loss as well"),
    ],
)
def test_looking_like_a_drill_costs_no_page(records):
    incident = only_incident(records)
    assert not incident.is_drill
    assert receiver().wants(incident, None, {})


@pytest.mark.parametrize(
    ("keys", "takes_drill", "takes_real"),
    [
        ({}, False, True),
        ({"drills": True}, True, True),
        ({"drills": "only"}, True, False),
        ({"drills": True, "tags": {"team": "payments"}}, True, False),
        ({"drills": True, "accounts": ["444455556666"]}, False, False),
    ],
)
def test_routing(keys, takes_drill, takes_real):
    assert receiver(**keys).wants(only_incident(drill_loss()), None, {}) is takes_drill
    assert receiver(**keys).wants(only_incident(loss()), None, {}) is takes_real


def test_a_drills_refusal_casts_no_doubt_on_its_callers_other_changes():
    assert only_incident([put(-DAY), *drill_loss(), delete(30)]).is_drill


def test_an_open_drill_hides_no_real_incident_of_its_role():
    rejected = [refused(at, "new", role=DRILL_ROLE, by="other") for at in range(2900, 3000, 20)]
    incidents = folded_in_memory([*drill_loss(), *rejected], HOUR).values()
    assert [each.rule for each in incidents if not each.is_drill] == ["policy-rejected"]


def test_frequent_drills_are_no_stuck_retry():
    records = [e for at in range(0, 1500, 100) for e in (*drill_loss(at), drill_put(at + 40))]
    incidents = folded_in_memory(records, HOUR).values()
    assert [each.is_drill for each in incidents] == [True] * 15


def test_a_late_event_that_makes_a_drill_real_is_news():
    records = drill_loss(10)
    real = only_incident([*records, drill_put(9, document=GOOD)])
    assert not real.is_drill
    assert is_news(only_incident(records), real)


def test_a_drill_that_is_shown_in_brief_is_still_one():
    assert in_brief(only_incident(drill_loss())).is_drill


def test_a_drill_shares_no_alert_and_is_not_counted(store_url):
    with driven(store_url) as store:
        store.file([*loss(role="before"), *drill_loss(), *loss(5, role="behind")])
        assert alerts_at(store, 30) == 2
        with store.store.transaction() as connection:
            assert [each.open for each in count_open(connection)] == [2]

        # The drill's alert still fires when its role has a real loss, which joins the real alert.
        store.clock = 40
        store.file([drill_put(35), *loss(40, role=DRILL_ROLE)])
        assert alerts_at(store, 70) == 1


def test_a_mistyped_choice_is_named():
    with pytest.raises(UserError, match=r"drills: Unknown value `ture`.* false, only, true"):
        convert({"type": "log", "drills": "ture"}, ReceiverSettings, "config")


def test_a_drill_that_no_one_would_hear_of_fails_at_once(store_url):
    asking = receiver(type="pagerduty", routing_key="key", drills=True)
    run, config = DrillRun(ACCOUNT, DRILL_ROLE, "Drill1"), Config(receivers=[asking])
    with driven(store_url) as store:
        with store.store.transaction() as connection, pytest.raises(DrillError, match="drills: "):
            warned = receiver(name="warned", drills=True, severities=["warning"])
            unasked = Config(receivers=[receiver(), warned])
            waits.receivers_ask(drill_progress(connection, unasked, run, START))

        store.file(drill_loss())
        with store.store.transaction() as connection:
            request = SilenceRequest(duration=HOUR, reason="", account=ACCOUNT)
            place_silence(connection, config, request, START)
            with pytest.raises(DrillError, match="silence"):
                waits.alert_is_accepted(drill_progress(connection, config, run, START))
            later = DrillRun(ACCOUNT, DRILL_ROLE, "Drill2")
            assert drill_progress(connection, config, later, START).incident is None
