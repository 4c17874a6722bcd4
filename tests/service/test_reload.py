"""SIGHUP, sent to the real process."""

import io
import json
import signal
import threading
import time
from collections import Counter
from pathlib import Path

import pytest

from detector.decoding.prefilter import Known
from detector.incidents.rulebook import Rulebook
from detector.service.intake import Intake
from tests.sources.watching import subjects, until_read, until_same_as_scan
from tests.support.dumps import select
from tests.support.records import ACCOUNT, lines, loss, put, record, seconds_until_now
from tests.support.service import Service
from tests.support.store import RULES, driven

RELOADED = "detector_config_last_reload_successful"
ON_HOLD = "SELECT id FROM incidents WHERE review_at > opened_at + 3000"
OWN_RULE = {
    "id": "database-busy",
    "severity": "critical",
    "title": "{subject} is busy",
    "shape": "repeat",
    "match": {"action": "rds:ModifyDBInstance", "failed": True},
    "count": 1,
    "quiet": "1h",
}


def webhook(endpoint, name="hook", **keys):
    return {"type": "webhook", "name": name, "url": endpoint.url, **keys}


def busy(at):
    request = {"dBInstanceIdentifier": "orders"}
    return record(at, "rds:ModifyDBInstance", request, error=("Busy", ""))


def selected(rulebook, event):
    """The ids of the rules that want the event."""
    intake = Intake(rulebook.selector, Known(), time.time(), usage=False)
    intake.read_file(io.BytesIO(lines([event]).encode()), "event")
    return [match.rule for _, entry in intake.batch.entries for match in entry.matches]


def test_rules_receivers_accounts_and_tokens_change_and_the_log_names_what_needs_a_restart(
    service, pagerduty, endpoint, tmp_path
):
    now, late = seconds_until_now() - 60, endpoint()
    running = service(receivers=[pagerduty.config, {"type": "log"}]).start()
    running.feed(loss(now))
    running.until(lambda: pagerduty.actions)

    (tmp_path / "own.yaml").write_text(json.dumps(OWN_RULE))
    outcome = running.reload(
        rules=str(tmp_path / "own.yaml"),
        overrides={"iam-inline-policy-lost": {"enabled": False}},
        receivers=[pagerduty.config, webhook(late)],
        accounts={ACCOUNT: "shop"},
        token="a-new-token",
        listen="127.0.0.1:1",
        store="sqlite:///other.db",
    )
    assert outcome["event"] == "reloaded"
    [warning] = running.logged("these keys have changed, and need a restart")
    assert warning["keys"] == ["listen", "store"]
    assert not (running.folder / "other.db").exists()
    assert running.get("/api/v1/incidents")[0] == 401
    metrics = running.get("/metrics")[1]
    assert 'detector_incidents_opened_total{rule="database-busy"} 0' in metrics
    assert 'loop="receiver log"' not in metrics  # Or /healthz would fail in a minute.
    [told] = running.until(lambda: late.accepted)
    assert "shop" in json.dumps(told)

    # The open incident is followed to its end, though its rule is off.
    running.feed([busy(now + 5), put(now + 5)])
    found = {incident["rule"]: incident["resolution"] for incident in running.incidents()}
    assert found == {"iam-inline-policy-lost": "restored", "database-busy": None}
    running.until(lambda: len(pagerduty.actions) == 3)
    assert Counter(action for action, _ in pagerduty.actions) == {"trigger": 2, "resolve": 1}
    running.stop()


def test_a_bad_file_changes_nothing_and_a_mended_key_delivers_at_once(service, endpoint, tmp_path):
    refusing, mended = endpoint(), endpoint()
    refusing.answer = lambda request: (403, "no", {})
    running = service(receivers=[webhook(refusing)]).start()
    assert running.metric(RELOADED) == 1

    (tmp_path / "own.yaml").write_text(json.dumps(OWN_RULE | {"shape": "circle"}))
    good = running.config | {"receivers": [webhook(mended)], "token": "a-new-token"}
    for text, cause in [
        ("sources: [", "config.yaml, line"),
        ("", "nothing would be watched"),
        (json.dumps(good | {"hodl": 5}), "hodl"),
        (json.dumps(good | {"token": "${NOT_SET}"}), "NOT_SET"),
        (json.dumps(good | {"rules": str(tmp_path / "own.yaml")}), "own.yaml"),
    ]:
        running.config_file.write_text(text)
        assert cause in running.reload()["error"]
    running.config_file.unlink()
    assert "No such file" in running.reload()["error"]
    assert running.metric(RELOADED) == 0
    assert running.get("/api/v1/incidents")[0] == 200
    running.feed(loss())
    running.until(lambda: running.logged("notification refused"))
    assert mended.requests == []

    running.reload(**good)
    assert running.metric(RELOADED) == 1
    running.until(lambda: mended.accepted)  # A refusal is otherwise retried in 5 minutes.


def test_a_shorter_hold_frees_the_page_that_is_waiting(service, store_url, pagerduty):
    running = service(store=store_url, hold="1h", receivers=[pagerduty.config]).start()
    running.feed(loss())
    running.until(lambda: select(store_url, ON_HOLD))
    running.reload(hold=0)
    running.until(lambda: pagerduty.actions, timeout=20)


@pytest.mark.slow
@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="it needs /proc")
def test_sighup_kills_neither_a_service_that_is_starting_nor_one_that_is_stopping(tmp_path):
    running = Service(tmp_path)  # A new interpreter, which has its imports before it.
    running.launch()
    try:
        running.until(lambda: "msgspec" in Path(f"/proc/{running.process.pid}/maps").read_text())
        running.process.send_signal(signal.SIGHUP)
        running.until(lambda: running.logged("reloaded"))
        running.process.terminate()
        while running.process.poll() is None:
            running.process.send_signal(signal.SIGHUP)
            time.sleep(0.005)
        assert running.process.returncode == 0
    finally:
        running.kill()


def test_the_secrets_of_a_reloaded_config_stay_out_of_the_log(service, endpoint):
    quoting, secret = endpoint(), "opensesame"
    quoting.answer = lambda request: (400, f"no such key {secret}", {})
    running = service().start()
    running.reload(receivers=[webhook(quoting, secret=secret)])
    running.feed(loss())
    [refusal] = running.until(lambda: running.logged("notification refused"))
    assert "no such key ***" in refusal["error"]


def test_a_rule_that_is_taken_out_selects_calls_for_as_long_as_it_may_open_an_incident(tmp_path):
    old = Rulebook(RULES)
    new = Rulebook({key: rule for key, rule in RULES.items() if key != "write-retry-stuck"})
    new.outgoing = old.versions.values()
    with driven(f"sqlite:///{tmp_path}/store.db") as store, store.store.transaction() as connection:
        new.register(connection)
        assert selected(new, busy(0)) == [f"write-retry-stuck@{old.versions['write-retry-stuck']}"]
        new.outgoing = ()
        new.refresh(connection)
        assert selected(new, busy(0)) == []


@pytest.mark.slow
def test_reloads_under_load_lose_no_event_and_repeat_no_page(service, store_url, pagerduty):
    """Each reload changes the rule and replaces the dispatcher, often with a page in flight."""
    accept, done, story = pagerduty.endpoint.answer, threading.Event(), []
    pagerduty.endpoint.answer = lambda request: time.sleep(0.03) or accept(request)
    running = service(store=store_url, receivers=[pagerduty.config]).start()
    # Each reload allows more losses. Unbounded, they would pile up on a slow machine.
    now, allowed = seconds_until_now() - 600, threading.Semaphore(10)

    def lose_policies():
        with running.trail.open("a", buffering=1) as trail:
            while not done.wait(0.04):
                if allowed.acquire(blocking=False):
                    number = len(story) // 2
                    records = loss(now, role=f"role-{number}", by=f"deployer-{number}")
                    story.extend(records)
                    trail.write(lines(records))

    (load := threading.Thread(target=lose_policies)).start()
    try:
        running.until(lambda: pagerduty.actions)
        for turn in range(1, 16):
            allowed.release(10)
            outcome = running.reload(
                receivers=[pagerduty.config | {"accounts": [f"!unused-{turn}"]}],
                overrides={"iam-inline-policy-lost": {"exclude": {"subjects": [f"no-{turn}"]}}},
            )
            assert outcome["event"] == "reloaded"
    finally:
        done.set()
        load.join()

    until_read(running, len(story))
    assert running.metric("detector_events_total") == len(story)
    until_same_as_scan(running, story)
    assert len(subjects(running, "open")) == len(story) // 2
    alerts = {incident["id"] for incident in running.incidents()}
    running.until(lambda: pagerduty.firing == alerts)
    running.stop()
    assert sorted(pagerduty.actions) == sorted(("trigger", alert) for alert in alerts)
