"""When the real process tells a receiver, and when it must not."""

import sqlite3
import time
from contextlib import closing
from threading import Event

import pytest

from tests.support.records import CROSSPLANE, delete, loss, put, record, refused, seconds_until_now
from tests.support.store import driven

SANDBOX = "444455556666"


def slack_config(endpoint):
    return {"type": "slack", "webhook_url": endpoint.url}


def wait_for_marker(running, pagerduty):
    """Pages for an unrelated loss. Once that has arrived, anything owed before it would have."""
    running.feed(loss(role="marker", by="marker"))
    [marker] = [each["id"] for each in running.incidents() if each["subject"] == "role/marker"]
    running.until(lambda: marker in pagerduty.firing)
    return ("trigger", marker)


def test_retries_never_notify_again_and_the_repair_resolves(service, pagerduty, endpoint):
    slack = endpoint()
    running = service(receivers=[pagerduty.config, slack_config(slack)]).start()
    running.feed(loss())
    [key] = running.until(lambda: pagerduty.firing)
    running.until(lambda: slack.accepted)
    for at in range(2, 6):
        running.feed([refused(at)])
    running.feed([put(600)])
    running.until(lambda: not pagerduty.firing and len(slack.accepted) > 1)
    running.stop()
    assert pagerduty.actions == [("trigger", key), ("resolve", key)]
    assert len(slack.accepted) == 2


def test_a_loss_healed_within_hold_tells_no_one(service, pagerduty):
    running = service(hold="4s", receivers=[pagerduty.config]).start()
    running.feed(loss())
    running.feed([put(5)])
    marker = wait_for_marker(running, pagerduty)
    assert pagerduty.actions == [marker]


def test_with_no_receiver_the_alert_is_a_log_line(service):
    running = service().start()
    running.feed(loss())
    [line] = running.until(lambda: running.logged("alert"))
    assert (line["kind"], line["subject"]) == ("trigger", "role/orders-api")


def test_a_rollout_that_breaks_200_roles_is_one_page_and_one_message(service, pagerduty, endpoint):
    slack = endpoint()
    running = service(hold="5s", receivers=[pagerduty.config, slack_config(slack)]).start()
    roles = [f"team-{number:03}" for number in range(200)]
    for wave in (roles[:100], roles[100:]):
        running.feed([each for role in wave for each in loss(role=role)])
    running.until(lambda: pagerduty.firing and slack.accepted)
    assert [role for role in roles if role not in slack.requests[0].body.decode()] == []

    running.feed([put(60, role=role) for role in roles[1:]])
    marker = wait_for_marker(running, pagerduty)
    assert [action for action, _ in pagerduty.actions] == ["trigger", "trigger"]
    running.feed([put(61, role=roles[0])])
    running.until(lambda: pagerduty.firing == {marker[1]})


def test_a_role_that_joins_a_sent_alert_is_told_under_the_same_key(service, pagerduty):
    running = service(receivers=[pagerduty.config]).start()
    running.feed(loss(role="first"))
    running.until(lambda: pagerduty.firing)
    running.feed(loss(role="second"))
    running.until(lambda: b"role/second" in pagerduty.endpoint.requests[-1].body)
    assert len(pagerduty.firing) == 1


def test_a_restore_that_the_controller_undoes_is_not_a_second_page(service, pagerduty):
    running = service(receivers=[pagerduty.config]).start()
    running.feed(loss(agent=CROSSPLANE))
    [key] = running.until(lambda: pagerduty.firing)
    running.feed([put(100, by="on-call", agent="aws-cli/2")])
    marker = wait_for_marker(running, pagerduty)
    running.feed(loss(130, agent=CROSSPLANE))
    running.feed([put(200, agent=CROSSPLANE)])
    # The restore by hand is still within its 15 minutes, but the controller's own put is proof.
    running.until(lambda: key not in pagerduty.firing)
    assert pagerduty.actions == [("trigger", key), marker, ("resolve", key)]


def test_a_backlog_pages_only_for_what_is_still_broken(service, pagerduty):
    running = service(receivers=[pagerduty.config])
    noise = [record(2, "s3:ListBuckets")] * 30_000
    running.feed([*loss(role="healed", by="a"), *loss(role="broken"), *noise])
    running.feed([put(9, role="healed", by="a")])
    running.start()
    running.until(lambda: pagerduty.firing and len(running.incidents("resolved")) == 1)
    running.stop()
    assert pagerduty.actions == [("trigger", running.logged("notified")[0]["alert"])]
    assert b"healed" not in pagerduty.endpoint.requests[0].body


@pytest.mark.parametrize("how_it_ends", ["by command", "by itself"])
def test_a_silenced_incident_is_shown_and_alerts_at_expiry(service, pagerduty, how_it_ends):
    running = service(receivers=[pagerduty.config]).start()
    added_after = time.time()
    length = "1h" if how_it_ends == "by command" else "8s"
    added = running.command(
        "silence", "add", "--subject", "ORDERS-*", "--for", length, "--reason", "migration"
    )
    running.feed(loss())
    [incident] = running.incidents("open")
    if how_it_ends == "by command":
        marker = wait_for_marker(running, pagerduty)
        assert pagerduty.actions == [marker]
        assert "migration" in running.command("silence", "list").stdout
        running.command("silence", "expire", added.stdout.strip())
    running.until(lambda: incident["id"] in pagerduty.firing)
    if how_it_ends == "by itself":
        assert pagerduty.endpoint.requests[0].at > added_after + 8
    assert running.command("silence", "list").stdout == "No silences.\n"


def test_a_silence_takes_an_account_s_name_and_refuses_an_unknown_one(service, pagerduty):
    running = service(accounts={SANDBOX: "playground"}, receivers=[pagerduty.config]).start()
    add = ("silence", "add", "--for", "1h", "--reason", "test", "--account")
    unknown = running.command(*add, "plaground", expect=2)
    assert "no account is named plaground" in unknown.stderr
    assert "a known name (playground)" in unknown.stderr
    running.command(*add, "Play*")
    running.feed(loss(account=SANDBOX))
    running.incidents("open")
    marker = wait_for_marker(running, pagerduty)
    assert pagerduty.actions == [marker]


def test_routes_keep_a_sandbox_and_warnings_from_paging(service, pagerduty, endpoint):
    slack = endpoint()
    running = service(
        accounts={SANDBOX: {"name": "playground", "labels": {"env": "sandbox"}}},
        receivers=[pagerduty.config | {"labels": {"env": "!sandbox"}}, slack_config(slack)],
    ).start()
    now = seconds_until_now()
    running.feed([*loss(account=SANDBOX), *(refused(now - 20 * n, role="noisy") for n in range(5))])
    running.until(lambda: len(slack.accepted) == 2)
    assert b"playground" in b"".join(each.body for each in slack.requests)
    marker = wait_for_marker(running, pagerduty)
    assert pagerduty.actions == [marker]


def test_a_dead_receiver_delays_neither_ingestion_nor_another(service, pagerduty, endpoint):
    silent = endpoint()
    silent.answer = lambda request: None
    running = service(receivers=[slack_config(silent), pagerduty.config]).start()
    running.feed(loss())
    running.until(lambda: silent.requests)
    wait_for_marker(running, pagerduty)
    assert len(pagerduty.firing) == 2
    assert running.metric("detector_notifications_pending", receiver="slack") == 2


def test_what_is_owed_survives_a_kill_and_a_maybe_told_receiver_gets_the_resolve(
    service, pagerduty
):
    accept = pagerduty.endpoint.answer
    pagerduty.endpoint.answer = lambda request: None
    running = service(receivers=[pagerduty.config]).start()
    running.feed(loss())
    [unanswered] = running.until(lambda: pagerduty.endpoint.requests)
    running.kill()

    pagerduty.endpoint.answer = accept
    running.feed([put(60)])
    running.start()
    running.until(lambda: ("resolve", unanswered.json["dedup_key"]) in pagerduty.actions)
    assert not pagerduty.firing


def test_mending_the_key_delivers_only_what_is_still_open(service, pagerduty):
    good_key = pagerduty.config["routing_key"]
    pagerduty.endpoint.answer = lambda request: (
        202 if request.json["routing_key"] == good_key else 400,
        {"status": "..."},
        {},
    )
    running = service(receivers=[pagerduty.config | {"routing_key": "w" * 32}]).start()
    running.feed([*loss(role="broken"), *loss(role="healed", by="another")])
    running.until(lambda: running.metric("detector_notifications_total", outcome="refused") == 2)
    running.feed([put(60, role="healed")])
    [still_open] = running.incidents("open")
    running.stop()

    running.configure(receivers=[pagerduty.config])
    running.start()
    running.until(lambda: pagerduty.firing and not running.metric("detector_notifications_pending"))
    assert pagerduty.actions == [("trigger", still_open["id"])]
    assert "w" * 32 not in running.log


def test_a_receiver_added_later_is_told_what_is_open(service, pagerduty):
    running = service().start()
    running.feed(loss())
    running.until(lambda: running.logged("alert"))
    running.stop()
    running.configure(receivers=[pagerduty.config])
    running.start()
    assert running.until(lambda: pagerduty.firing) == {running.incidents()[0]["id"]}


def test_a_manual_resolve_ends_the_page_and_retries_do_not_reopen_it(service, pagerduty):
    running = service(receivers=[pagerduty.config]).start()
    now = seconds_until_now()
    running.feed([delete(now - 30), refused(now - 29)])
    [key] = running.until(lambda: pagerduty.firing)
    running.command("incidents", "resolve", key, "--reason", "moved", "--by", "the-on-call")
    running.until(lambda: not pagerduty.firing)

    running.feed([refused(now - 10), refused(seconds_until_now() + 1)])
    [incident] = running.incidents()
    assert (incident["resolution"], incident["resolved_by"], incident["reason"]) == (
        "manual",
        "the-on-call",
        "moved",
    )
    assert "resolve sent to pagerduty" in running.command("incidents", "show", key).stdout
    assert "already resolved" in running.command("incidents", "resolve", key, expect=2).stderr


@pytest.mark.parametrize("meanwhile", ["routed away", "left out"])
def test_a_receiver_that_was_paged_gets_the_resolve_whatever_the_config_did_since(
    service, pagerduty, meanwhile
):
    running = service(receivers=[pagerduty.config]).start()
    running.feed(loss())
    [key] = running.until(lambda: pagerduty.firing)
    running.stop()
    elsewhere = [pagerduty.config | {"accounts": [SANDBOX]}]
    running.configure(receivers=elsewhere if meanwhile == "routed away" else [])
    running.start()
    running.feed([put(60)])
    if meanwhile == "left out":
        running.stop()
        running.configure(receivers=[pagerduty.config])
        running.start()
    running.until(lambda: not pagerduty.firing)
    assert pagerduty.actions == [("trigger", key), ("resolve", key)]


def test_what_healed_while_the_service_was_down_pages_no_one(service, pagerduty):
    running = service(receivers=[pagerduty.config])
    with driven(f"sqlite:///{running.folder}/detector.db") as store:
        store.clock = seconds_until_now() - 600
        store.file(loss())
    running.feed([*[record(2, "s3:ListBuckets")] * 10_000, put(9)])
    running.start()
    running.until(lambda: running.incidents("resolved"))
    marker = wait_for_marker(running, pagerduty)
    assert pagerduty.actions == [marker]


def test_a_stop_in_mid_send_waits_to_record_it_even_if_the_store_is_locked(service, pagerduty):
    accept, arrived, unlocked = pagerduty.endpoint.answer, Event(), Event()

    def answer_late(request):
        arrived.set()
        unlocked.wait(60)
        return accept(request)

    pagerduty.endpoint.answer = answer_late
    running = service(receivers=[pagerduty.config]).start()
    running.feed(loss())
    running.until(arrived.is_set)
    with closing(sqlite3.connect(running.folder / "detector.db", timeout=30)) as rival:
        rival.execute("BEGIN IMMEDIATE")
        running.process.terminate()
        time.sleep(5.5)  # Longer than the service waits for the lock.
    unlocked.set()
    assert running.process.wait(60) == 0
    assert running.logged("notified") or running.logged("notification failed")
