"""Alerts, filters, resolves and silences: through the API, and through the command line."""

import json

import pytest

from tests.support.command import scan
from tests.support.records import lines, loss, put, seconds_until_now
from tests.support.service import Service

ROLES = [f"worker-{number}" for number in range(120)]


@pytest.fixture(scope="module")
def rollout(tmp_path_factory):
    running, now = Service(tmp_path_factory.mktemp("rollout")), seconds_until_now()
    try:
        running.start().feed([each for role in ROLES for each in loss(now - 60, role=role)])
        running.until(lambda: all(each["alert_id"] for each in running.incidents()))
        running.feed([put(now - 10, role=ROLES[0])])
        yield running
    finally:
        running.kill()


def test_an_alert_gives_every_member_whole(rollout):
    (alert_id,) = {each["alert_id"] for each in rollout.incidents()}
    alert = json.loads(rollout.get(f"/api/v1/alerts/{alert_id}")[1])
    assert (alert["id"], alert["status"]) == (alert_id, "open")
    assert {each["subject"] for each in alert["incidents"]} == {f"role/{each}" for each in ROLES}
    member = alert["incidents"][-1]
    alone = json.loads(rollout.get(f"/api/v1/incidents/{member['id']}")[1])
    assert member | {"notifications": []} == alone | {"notifications": []}  # More may be sent.
    assert f"detector restore --alert {alert_id}" in rollout.get(f"/alerts/{alert_id}")[1]
    assert {rollout.get(f"/api/v1/alerts/{each}")[0] for each in ("0a", "%00")} == {404}


def test_a_scan_knows_no_alert():
    assert [each["alert_id"] for each in scan("-", stdin=lines(loss()))["incidents"]] == [None]
