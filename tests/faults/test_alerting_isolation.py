"""One stored incident or alert that cannot be read, routed or saved stops no other page."""

import json

import pytest

from detector.util.durations import MINUTE
from tests.faults.pages import loss_now, paged, until_paged
from tests.faults.test_isolation import every_medium, shown_everywhere
from tests.sources.watching import in_store
from tests.support.drills import drill_loss
from tests.support.records import loss, put, seconds_until_now
from tests.support.store import driven

OF_ODD = "IN (SELECT id FROM incidents WHERE subject = 'role/odd')"


def with_incidents(running, records):
    """Stores their incidents, past their hold and in no alert, before the service starts."""
    with driven(running.config.get("store", f"sqlite:///{running.folder}/detector.db")) as store:
        store.clock = seconds_until_now() - 10
        store.file(records)
    return running


def test_an_incident_that_cannot_be_decoded_pages_and_is_listed_and_its_repair_ends_it(
    service, endpoint
):
    endpoints, receivers = every_medium(endpoint)
    healed = [*loss(role="healed"), put(9, role="healed")]
    running = with_incidents(
        service(receivers=receivers), [*loss_now("odd"), *loss_now("plain"), *healed, *drill_loss()]
    )
    in_store(running, "UPDATE incidents SET body = x'c1' WHERE subject <> 'role/plain'")
    webhook, *_ = endpoints
    running.start().until(lambda: len(webhook.accepted) == 2)
    for each in running.incidents():
        assert running.get(f"/incidents/{each['id']}")[0] == 200
    sent = {e["incidents"][0]["subject"]: e["incidents"][0] for e in webhook.accepted}
    odd = sent["role/odd"]
    assert sent.keys() == {"role/odd", "role/plain"}
    assert "cannot be read" in odd["runbook"]
    assert running.metric("detector_incidents_open") == 2
    assert running.metric("detector_isolated_total", stage="render") > 0
    assert f"incident {odd['id']} is shown in brief" in running.log
    listed = running.command("incidents", "list", "--status", "all", "--format", "json")
    assert len(json.loads(listed.stdout)["incidents"]) == 4
    assert "role/odd" in running.command("incidents", "show", odd["id"]).stdout

    in_store(running, "DELETE FROM incidents WHERE alert IS NULL")
    in_store(running, "UPDATE deliveries SET told = x'c1'")
    shown_everywhere(running, endpoints, 2)
    running.feed([put(seconds_until_now(), role="odd")])
    running.until(lambda: webhook.accepted[-1]["kind"] == "resolve")
    assert webhook.accepted[-1]["incidents"][0]["resolution"] == "restored"


def test_an_incident_whose_routing_raises_is_sent_with_the_rest_of_its_alert(
    service, endpoint, tmp_path
):
    """No known input does that, so a defect is planted."""
    (tmp_path / "sitecustomize.py").write_text(
        "import fnmatch\n"
        "match = fnmatch.fnmatchcase\n"
        "fnmatch.fnmatchcase = lambda name, glob: 1 / 0 if 'odd' in name else match(name, glob)\n"
    )
    webhook = endpoint()
    receiver = {"type": "webhook", "url": webhook.url, "subjects": ["role/*"]}
    running = service(receivers=[receiver], env={"PYTHONPATH": str(tmp_path)})
    with_incidents(running, [*loss(role="odd"), *loss(role="plain")]).start()
    shown_everywhere(running, [webhook], 1)
    assert webhook.accepted[0]["total"] == 2
    assert running.metric("detector_isolated_total") > 0


@pytest.mark.parametrize(
    ("refused", "is_sent"),
    [
        pytest.param("UPDATE ON incidents WHEN new.subject = 'role/odd'", False, id="review"),
        pytest.param(f"UPDATE ON deliveries WHEN new.alert {OF_ODD}", False, id="claim"),
        pytest.param(
            f"UPDATE ON deliveries WHEN new.alert {OF_ODD} AND new.attempts < old.attempts",
            True,
            id="outcome",
        ),
    ],
)
def test_a_save_that_is_refused_holds_up_no_other_page_even_after_a_restart(
    service, pagerduty, clock, refused, is_sent
):
    running = with_incidents(service(receivers=[pagerduty.config], env=clock.env), loss_now("odd"))
    in_store(
        running, f"CREATE TRIGGER refuse BEFORE {refused} BEGIN SELECT RAISE(ABORT, 'no'); END"
    )
    [(odd,)] = in_store(running, "SELECT id FROM incidents")
    running.start().until(lambda: running.metric("detector_isolated_total", stage="alert"))
    running.feed(loss_now("plain"))
    until_paged(running, pagerduty, "plain")
    assert len(pagerduty.actions) == 1 + is_sent
    assert running.metric("detector_isolated_total") == 1
    assert (
        odd in running.logged("cannot alert on one incident or alert; retrying later")[0].values()
    )

    running.kill()
    running.start().feed(loss_now("next"))
    until_paged(running, pagerduty, "next")
    in_store(running, "DROP TRIGGER refuse")
    clock.skip(5 * MINUTE)
    running.until(lambda: json.loads(running.get(f"/api/v1/alerts/{odd}")[1]).get("notifications"))
    assert paged(pagerduty) == {"odd", "plain", "next"}


def test_an_incident_that_postgresql_refuses_to_update_holds_up_no_other(
    service, postgres, pagerduty
):
    url = postgres.new_database()
    running = service(store=url, receivers=[pagerduty.config])
    with_incidents(running, [*loss_now("odd"), *loss_now("plain")])
    with driven(url) as store, store.store.transaction() as connection:
        connection.exec_driver_sql(
            "ALTER TABLE incidents ADD CHECK (subject <> 'role/odd') NOT VALID"
        )
    until_paged(running.start(), pagerduty, "plain")
    assert running.metric("detector_isolated_total", stage="alert") == 1
