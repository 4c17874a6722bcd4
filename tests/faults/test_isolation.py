"""One record that cannot be saved, folded or shown spoils nothing else."""

import json
import random

from detector.incidents.recompute import recompute_due, recompute_stale
from detector.incidents.retention import sweep_timelines
from detector.incidents.rulebook import Rulebook
from detector.report.fallback import NOTE
from detector.store.positions import advance_watermark
from detector.util.durations import DAY, HOUR
from tests.faults.pages import loss_now, paged, until_paged
from tests.sources.watching import in_store
from tests.support.command import detector
from tests.support.records import START, delete, denied, lines, loss, policy, put, refused
from tests.support.store import RULES, driven

REFUSE_ODD = """
    CREATE TRIGGER refuse BEFORE INSERT ON incidents WHEN new.subject = 'role/odd'
    BEGIN SELECT RAISE(ABORT, 'injected'); END
"""


def test_a_record_that_fails_its_save_is_shown_and_tried_again(service, pagerduty):
    running = service(receivers=[pagerduty.config]).start()
    in_store(running, REFUSE_ODD)
    running.feed([*loss_now("before"), *loss_now("odd"), *loss_now("after")])
    running.until(lambda: paged(pagerduty) == {"before", "after"})
    assert running.metric("detector_events_rejected_total", reason="internal_error") == 1
    assert running.metric("detector_source_failures_total") == 0
    assert "role/odd" in running.command("quarantine").stdout

    in_store(running, "UPDATE set_aside SET retry_at = 0")
    running.until(lambda: running.metric("detector_isolated_total", stage="fold") == 1)
    in_store(running, "DROP TRIGGER refuse")
    in_store(running, "UPDATE set_aside SET retry_at = 0")
    until_paged(running, pagerduty, "odd")
    assert running.metric("detector_events_set_aside") == 0


def test_a_set_aside_record_that_cannot_be_read_is_kept_and_stops_no_page(service, pagerduty):
    running = service(receivers=[pagerduty.config]).start()
    in_store(running, "INSERT INTO set_aside VALUES (x'ab', 0, strftime('%s'), x'c1')")
    running.until(lambda: "the set-aside entry ab cannot be read" in running.log)
    running.feed(loss_now("plain"))
    until_paged(running, pagerduty, "plain")
    assert running.metric("detector_isolated_total", stage="fold") == 1
    assert running.metric("detector_events_set_aside") == 1


def test_a_value_that_postgresql_refuses_blocks_no_other(service, postgres, pagerduty):
    running = service(store=postgres.new_database(), receivers=[pagerduty.config]).start()
    with driven(running.config["store"]) as store, store.store.transaction() as connection:
        connection.exec_driver_sql("ALTER TABLE timelines ADD CHECK (subject <> 'role/odd')")
    too_long_to_index = random.Random(0).randbytes(4000).hex()
    running.feed([put(0, role=too_long_to_index), *loss_now("odd"), *loss_now("plain")])
    until_paged(running, pagerduty, "plain")
    assert running.metric("detector_events_rejected_total", reason="internal_error") >= 2


def test_a_timeline_that_cannot_be_folded_holds_up_no_timer_and_no_sweep(store_url):
    rulebook = Rulebook(RULES)
    with driven(store_url) as store:
        for role in ("odd", "plain"):
            store.file([put(-900, role=role), delete(0, role=role), denied(9, by=role)])
        with store.store.transaction() as connection:
            connection.exec_driver_sql(
                "UPDATE entries SET body = event "
                "WHERE timeline IN (SELECT key FROM timelines WHERE subject = 'role/odd')"
            )
            advance_watermark(connection, START + 27 * HOUR)
            timers = recompute_due(connection, rulebook, START + 27 * HOUR)
            assert not recompute_due(connection, rulebook, START + 27 * HOUR).has_worked
            sweep = sweep_timelines(connection, rulebook, START + 20 * DAY)
        assert [each.after.subject for each in timers.changes] == ["role/plain"]
        assert [each.item.subject for each in timers.failures + sweep.failures] == ["role/odd"] * 2
        assert store.rows("entries") == 3


def every_medium(endpoint):
    endpoints = {name: endpoint() for name in ("webhook", "slack", "pagerduty", "alertmanager")}
    return endpoints.values(), [
        {"type": "webhook", "url": endpoints["webhook"].url},
        {"type": "slack", "webhook_url": endpoints["slack"].url},
        {"type": "pagerduty", "routing_key": "k" * 32, "url": endpoints["pagerduty"].url},
        {"type": "alertmanager", "urls": [endpoints["alertmanager"].url]},
    ]


def shown_everywhere(running, endpoints, count):
    """The incidents, once each has reached every receiver and its pages have been served."""
    running.until(lambda: all(len(each.accepted) >= count for each in endpoints))
    incidents = running.incidents()
    paths = ["/"] + [
        path
        for each in incidents
        for path in (
            f"/incidents/{each['id']}",
            f"/alerts/{each['alert_id']}",
            f"/api/v1/alerts/{each['alert_id']}",
            f"/api/v1/history?subject={each['subject']}",
            f"/history/{each['subject']}",
        )
    ]
    assert [path for path in paths if running.get(path)[0] != 200] == []
    return incidents


def test_a_document_that_is_no_valid_unicode_or_number_is_shown_whole(service, endpoint):
    half, huge = policy("s3:Get\ud83d"), policy("s3:*").replace('"*"', "1" + "0" * 30)
    in_key = json.dumps({"Statement": [{"Effect": "\udc00", "\ud83d": 1, "Sid": "\ud83d"}]})
    story = []
    for number, document in enumerate((half, huge, in_key)):
        own = {"role": f"odd-{number}", "by": f"deployer-{number}"}
        story += [put(-900, document=document, **own), delete(0, **own)]
        story += [refused(1, document=document.replace("Allow", "allow"), **own)]
    endpoints, receivers = every_medium(endpoint)
    running = service(receivers=receivers).start()
    running.feed(story)
    incidents = shown_everywhere(running, endpoints, 3)
    assert incidents[0]["recovery"][0]["document"] == half
    assert running.metric("detector_isolated_total") == 0
    for form in ("json", "html", "text"):
        assert detector("scan", "-", "--format", form, stdin=lines(story)).stderr == ""


def test_an_incident_whose_rendering_raises_is_shown_in_brief(service, endpoint, tmp_path):
    """No known input does that, so a defect is planted."""
    (tmp_path / "sitecustomize.py").write_text(
        "import shlex\n"
        "quote = shlex.quote\n"
        "shlex.quote = lambda text: 1 / 0 if 's3:odd' in text else quote(text)\n"
    )
    endpoints, receivers = every_medium(endpoint)
    running = service(receivers=receivers, env={"PYTHONPATH": str(tmp_path)}).start()
    good = [put(-900, role=role, document=policy(f"s3:{role}")) for role in ("odd", "plain")]
    running.feed([*good, *loss(role="odd", by="one"), *loss(role="plain", by="two")])
    odd, plain = shown_everywhere(running, endpoints, 2)
    assert (odd["missing"], NOTE in odd["runbook"]) == (["app"], True)
    assert plain["recovery"][0]["diff"]
    assert running.metric("detector_isolated_total", stage="render") > 0
    assert f"incident {odd['id']} is shown in brief: ZeroDivisionError" in running.log


def test_a_fold_that_failed_counts_the_new_denials_when_it_is_tried_again(tmp_path):
    with driven(f"sqlite:///{tmp_path}/store.db") as store:
        store.file([put(-900), delete(0), denied(9)], fold_later=True)
        with store.store.transaction() as connection:
            bodies = connection.exec_driver_sql("SELECT body, event FROM entries").all()
            connection.exec_driver_sql("UPDATE entries SET body = event")
            assert recompute_stale(connection, Rulebook(RULES), START).failures
            mend = "UPDATE entries SET body = ? WHERE event = ?"
            connection.exec_driver_sql(mend, list(map(tuple, bodies)))
        store.catch_up(20)
        assert [each.impact.denied for each in store.incidents().values()] == [1]
