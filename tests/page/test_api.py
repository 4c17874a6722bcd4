"""Alerts, filters, resolves and silences: through the API, and through the command line."""

import json
import time
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from urllib.parse import urlencode

import pytest

from detector.client.service import ServiceClient
from detector.sources.position import Position
from detector.store.database import Store
from detector.store.positions import load_positions, register_shards, save_positions
from detector.util.durations import HOUR, MINUTE, format_time
from tests.page.client import bearer, send
from tests.support.command import detector, scan
from tests.support.records import (
    ACCOUNT,
    START,
    denied,
    lines,
    loss,
    policy,
    put,
    seconds_until_now,
)
from tests.support.service import Service

ROLES = [f"worker-{number}" for number in range(220)]
STAGING = "444455556666"
NOW = seconds_until_now()
WRITER = bearer("write")


@pytest.fixture(scope="module")
def rollout(tmp_path_factory):
    """One caller broke 220 roles, of which one is mended. Another broke one, hours before."""
    running = Service(
        tmp_path_factory.mktemp("rollout"), accounts={STAGING: "staging"}, write_token="write"
    )
    earlier = loss(NOW - 3 * 3600, role="worker-1", account=STAGING, by="release-bot")
    try:
        running.start().feed([each for role in ROLES for each in loss(NOW - 60, role=role)])
        running.feed(earlier)
        running.until(lambda: all(each["alert_id"] for each in running.incidents()))
        running.feed([put(NOW - 10, role=ROLES[0])])
        yield running
    finally:
        running.kill()


def get(running, route):
    answer = send(running, "GET", f"/api/v1/{route}")
    assert answer.status == 200, answer.text
    return answer.json


def remotely(running, *args, token="write", **options):
    return detector(*args, "--url", running.url, env={"DETECTOR_TOKEN": token}, **options)


def test_a_large_alert_comes_in_pages_that_give_every_member_whole(rollout):
    alert_id = rollout.incidents()[-1]["alert_id"]
    alert = get(rollout, f"alerts/{alert_id}")
    assert (alert["id"], alert["status"]) == (alert_id, "open")
    assert (alert["total"], alert["open"], len(alert["incidents"])) == (220, 219, 25)
    whole = ServiceClient(rollout.url, "").alert(alert_id)["incidents"]  # It follows `next`.
    assert sorted(member["subject"] for member in whole) == sorted(f"role/{role}" for role in ROLES)
    member, unsent = alert["incidents"][-1], {"notifications": []}  # More may be sent meanwhile.
    assert member | unsent == get(rollout, f"incidents/{member['id']}") | unsent
    page = rollout.get(f"/alerts/{alert_id}")[1]
    assert page.count('<tr id="row-') == 50
    assert "219 of 220 incidents are open" in page
    small = rollout.incidents()[0]["alert_id"]
    assert get(rollout, f"alerts/{small}")["restore"] is None  # No good document was seen.
    assert "No command is known to undo this" in rollout.get(f"/alerts/{small}")[1]
    assert {rollout.get(f"/api/v1/alerts/{each}")[0] for each in ("0a", "%00")} == {404}


def test_a_scan_knows_no_alert_and_a_backfill_does(service):
    assert [each["alert_id"] for each in scan("-", stdin=lines(loss()))["incidents"]] == [None]
    loaded = service().command("backfill", "-", "--format", "json", stdin=lines(loss(NOW - 60)))
    (incident,) = json.loads(loaded.stdout)["incidents"]
    assert incident["alert_id"] == incident["id"]


@pytest.mark.parametrize(
    ("query", "total", "still_open"),
    [
        ({}, 221, 220),
        ({"status": "resolved"}, 1, 0),
        ({"subject": " Worker-11\u00a0"}, 11, 11),
        ({"subject": f"arn:aws:iam::{ACCOUNT}:role/teams/worker-1 "}, 1, 1),
        ({"subject": f"`arn:aws:sts::{ACCOUNT}:assumed-role/worker-0/i-123`"}, 1, 0),
        ({"subject": "arn:aws:iam::999999999999:role/worker-1"}, 0, 0),
        ({"subject": "%"}, 0, 0),
        ({"account": "staging"}, 1, 1),
        ({"caller": "RELEASE"}, 1, 1),
        ({"caller": f"arn:aws:sts::{ACCOUNT}:assumed-role/deployer/run-7"}, 220, 219),
        ({"since": "2h"}, 220, 219),
        ({"until": format_time(START + NOW - 61)}, 1, 1),
    ],
)
def test_the_list_counts_what_its_filter_matches(rollout, query, total, still_open):
    found = get(rollout, f"incidents?limit=5&{urlencode(query)}")
    assert (found["total"], found["open"]) == (total, still_open)
    assert len(found["incidents"]) == min(total, 5)


def test_the_command_line_reads_the_same_from_the_store_and_the_service(rollout):
    earlier = rollout.incidents()[0]
    wanted = (
        "incidents",
        "list",
        "--alert",
        earlier["alert_id"],
        "--caller",
        "bot",
        "--since",
        "1d",
    )
    local, remote = rollout.command(*wanted), remotely(rollout, *wanted)
    assert (local.stdout, local.stderr) == (remote.stdout, "1 incident, 1 open.\n")
    assert local.stdout.splitlines()[1].split()[4:6] == ["staging", earlier["alert_id"]]
    shown = remotely(rollout, "incidents", "show", earlier["id"]).stdout
    assert "staging" in shown
    assert f"In alert {earlier['alert_id']}" in shown


@pytest.mark.parametrize(
    ("path", "status", "text"),
    [
        ("/no/such/page", 404, "There is nothing at this address."),
        ("/alerts/0a", 404, "No alert has the id 0a"),
        ("/?status=broken", 400, "expected open, resolved or all"),
        ("/?since=lately", 400, "since: Expected a time"),
        ("/?sort=colour", 400, "sort: expected subject, account"),
        ("/silences?subject=a&for=soon", 400, ">for: Expected a duration"),
        ("/history/role/worker-1", 400, "give its type, account or region"),
        ("/history/role/worker-2?at=then", 400, ">at: Expected a time"),
        ("/history/role/worker-2?since=1h&at=2h", 400, "The period ends before it begins."),
        ("/changes?until=then", 400, ">until: Expected a time"),
        ("/can?subject=worker-2&action=s3:GetObject&context=a", 400, ">context: Expected KEY="),
        ("/who-can?action=read&resource=*", 400, "Expected one action"),
        ("/history/role/nobody", 404, "The ledger knows nothing of role/nobody"),
    ],
)
def test_a_mistake_gets_a_page_that_names_it(rollout, path, status, text):
    answer = send(rollout, "GET", path)
    assert (answer.status, answer.headers.get_content_type()) == (status, "text/html")
    assert text in answer.text


def test_a_script_s_mistake_gets_json(rollout):
    assert "nothing" in send(rollout, "GET", "/api/v1/nothing").json["error"]
    answer = send(rollout, "PUT", "/api/v1/silences")
    assert (answer.status, answer.headers["Allow"]) == (405, "GET,HEAD,POST")


def test_a_crowd_of_readers_keeps_no_probe_waiting(rollout):
    path = f"/alerts/{rollout.incidents('resolved')[0]['alert_id']}"
    with ThreadPoolExecutor(12) as crowd:
        views = [crowd.submit(rollout.get, path) for _ in range(12)]
        wait(views, return_when=FIRST_COMPLETED)
        assert rollout.get("/readyz")[0] == 200
        assert sum(view.done() for view in views) < 6
    assert {view.result()[0] for view in views} == {200}


def test_a_large_alert_is_resolved_in_parts_and_its_post_mortem_says_by_whom(rollout):
    """It ends the alert, so it is the last test of `rollout`."""
    alert_id = rollout.incidents("resolved")[0]["alert_id"]
    rollout.until(lambda: rollout.logged("notified"))
    body = {"reason": "meant", "by": "first"}
    part = send(rollout, "POST", f"/api/v1/alerts/{alert_id}/resolve", WRITER, json=body).json
    assert (len(part["resolved"]), part["remaining"], part["status"]) == (50, 169, "open")
    rest = ("incidents", "resolve", "--alert", alert_id, "--reason", "retired", "--by", "second")
    assert len(remotely(rollout, *rest).stdout.splitlines()) == 1 + 169

    asked = ("incidents", "post-mortem", "--alert", alert_id)
    for page in (rollout.command(*asked).stdout, remotely(rollout, *asked).stdout):
        assert "220 incidents have ended" in page
        assert "log was alerted" in page
        assert "50 incidents resolved by hand, by first" in page
        assert "169 incidents resolved by hand, by second" in page
        assert (page.count('<article id="incident-'), "50 worst of 220" in page) == (20, True)
    assert "no incident has" in remotely(rollout, "incidents", "post-mortem", "0a", expect=2).stderr


def test_a_long_history_comes_in_pages(service):
    running = service().start()
    running.feed([put(NOW - 1000 + each, f"part-{each % 3}") for each in range(60)])
    counts, query = [], "?"
    while query:
        page = running.get(f"/history/role/orders-api{query}")[1]
        counts.append(page.count('<li id="change-'))
        query = page.partition('rel="next" href="')[2].partition("#")[0]
    assert (sum(counts), max(counts)) == (60, 20)


def test_resolving_and_silencing_through_the_service(service, pagerduty):
    running = service(write_token="write", user_header="X-User", receivers=[pagerduty.config])
    running.start().feed([each for role in ("a", "b[1]") for each in loss(NOW - 60, role=role)])
    running.until(lambda: all(each["alert_id"] for each in running.incidents()))
    first, second = running.incidents()
    alert_id = first["alert_id"]
    running.until(lambda: pagerduty.firing)

    def post(route, headers=WRITER, **body):
        return send(running, "POST", f"/api/v1/{route}", headers, json=body)

    resolve = f"incidents/{first['id']}/resolve"
    for answer, status, text in [
        (post(resolve), 400, "reason"),
        (post(resolve, reason=" "), 400, "reason"),
        (post(resolve, reason="x" * 1001), 400, "reason"),
        (post(resolve, raeson="x"), 400, "raeson"),
        (send(running, "POST", f"/api/v1/{resolve}", WRITER, body="[1"), 400, "JSON object"),
        (post("incidents/0a/resolve", reason="x"), 404, "no incident"),
        (post("silences", reason="x", duration="1h"), 400, "--subject"),
        (post("silences", reason="x", duration="soon", rule="*"), 400, "soon"),
        (post("silences", reason="x", duration="1h", alert="0a"), 404, "no alert"),
    ]:
        assert (answer.status, text in answer.json["error"]) == (status, True), answer.text

    # A silence of one incident mutes no other, and one of an alert mutes no other alert.
    add = ("silence", "add", "--for", "1h", "--reason", "a <move>")
    silence_id = remotely(running, *add, "--incident", second["id"]).stdout.strip()
    pages = [running.get(f"/incidents/{each['id']}")[1] for each in (first, second)]
    assert ["a &lt;move&gt;" in each for each in pages] == [False, True]
    assert silence_id in remotely(running, "silence", "list").stdout
    remotely(running, "silence", "expire", silence_id)
    assert post("silences", reason="known", alert=alert_id, **{"for": 3600}).status == 201
    assert [each["alert"] for each in get(running, "silences")["silences"]] == [alert_id]
    running.feed([*loss(NOW - 50, role="joins"), *loss(NOW - 40, role="apart", by="other")])
    running.until(lambda: len(pagerduty.firing) == 2)
    assert running.get("/")[1].count(">Silenced<") == 3

    resolved = post(
        resolve, WRITER | {"X-User": "on-call@example.com"}, reason="meant", by="x"
    ).json
    assert (resolved["resolved_by"], resolved["reason"]) == ("on-call@example.com", "meant")
    assert post(resolve, reason="again").status == 409
    whole = ("incidents", "resolve", "--alert", alert_id, "--reason", "retired", "--by", "ops")
    assert "write_token" in remotely(running, *whole, token="", expect=2).stderr
    ended = remotely(running, *whole).stdout.splitlines()[1:]
    assert [line.split()[1] for line in ended] == ["role/b[1]", "role/joins"]
    alert = get(running, f"alerts/{alert_id}")
    assert {each["resolved_by"] for each in alert["incidents"]} == {"on-call@example.com", "ops"}
    running.until(lambda: alert_id not in pagerduty.firing)


def test_a_resolve_that_says_what_was_shown_ends_no_further_narrowing(service):
    running = service(write_token="write").start()
    before, once, twice = (policy(*["s3:GetObject", "sqs:*", "sns:*"][n:]) for n in range(3))
    for role in ("a", "b"):
        running.feed([put(NOW - 900, role=role, document=before)])
        running.feed([put(NOW - 300, role=role, document=once), denied(NOW - 290, by=role)])
    running.until(lambda: all(each["alert_id"] for each in running.incidents()))
    a, b = running.incidents()
    running.feed([put(NOW - 200, role="b", document=twice), denied(NOW - 99, by="a")])
    running.feed([denied(NOW - 190, "sqs:SendMessage", by="b")])

    resolve = ("incidents", "resolve", b["id"], "--reason", "meant", "--shown", b["fingerprint"])
    for refused in (remotely(running, *resolve, expect=2), running.command(*resolve, expect=2)):
        assert "role/b has lost more than was shown" in refused.stderr
    body = {"reason": "meant", "shown": {each["id"]: each["fingerprint"] for each in (a, b)}}
    route = f"/api/v1/alerts/{a['alert_id']}/resolve"
    answer = send(running, "POST", route, WRITER, json=body).json
    assert answer["resolved"] == [{"id": a["id"], "title": a["title"]}]
    assert ([each["id"] for each in answer["left_open"]], answer["status"]) == ([b["id"]], "open")
    assert send(running, "POST", route, WRITER, json=body).status == 409


@pytest.fixture
def with_a_loss(service, clock):
    running = service(write_token="write", accounts={ACCOUNT: "prod-eu"}, env=clock.env).start()
    running.feed(loss(seconds_until_now() - 60))
    return running


def test_a_silence_shows_its_whole_reach_and_a_wrong_wall_clock_misleads_no_page(
    with_a_loss, clock
):
    running = with_a_loss
    body = {"account": "prod-*", "for": "1h", "reason": "a migration"}
    silence = send(running, "POST", "/api/v1/silences", WRITER, json=body).json
    clock.set(3 * HOUR)
    (incident,) = get(running, "incidents?since=1h")["incidents"]
    assert get(running, "silences")["silences"] == [silence]
    for path in ("/silences", f"/incidents/{incident['id']}"):
        page = running.get(path)[1]
        assert "account <code>prod-*</code>" in page
        assert "The source" not in page


def test_a_page_warns_while_any_shard_of_a_source_is_behind(with_a_loss):
    """The test stands in for a second replica, which reads a shard of its own."""
    running = with_a_loss
    with Store(f"sqlite:///{running.folder}/detector.db") as store:

        def page_after(change, *args):
            with store.transaction() as connection:
                change(connection, "file", *args)
            return running.get("/")[1]

        with store.transaction(writes=False) as connection:
            shards = dict.fromkeys([*load_positions(connection, "file"), "other"])
        silent = page_after(register_shards, shards, time.time() - 2 * HOUR)
        slow, caught_up = (
            page_after(save_positions, [Position("other", lag=lag)], time.time())
            for lag in (20 * MINUTE, MINUTE)
        )
    assert "The source file is 2h" in silent
    assert "The source file is 20m" in slow
    assert "behind, so this page may lack new incidents and repairs" in slow
    assert "The source" not in caught_up


def test_an_incident_shows_no_alert_from_before_it_joined_or_that_went_elsewhere(service):
    receivers = [{"type": "log"}, {"type": "log", "name": "team", "subjects": ["first"]}]
    running = service(receivers=receivers).start()
    running.feed([*loss(NOW - 60, role="first"), *loss(NOW - 59, role="second")])
    first, _ = running.incidents()
    running.until(lambda: len(get(running, f"incidents/{first['id']}")["notifications"]) == 2)
    running.feed(loss(NOW - 90, role="late"))
    running.until(lambda: all(each["alert_id"] == first["id"] for each in running.incidents()))
    members = get(running, f"alerts/{first['id']}")["incidents"]
    alerted = {
        each["subject"]: {e["receiver"] for e in each["notifications"] if e["kind"] == "trigger"}
        for each in members
    }
    assert alerted == {"role/first": {"log", "team"}, "role/second": {"log"}, "role/late": set()}
    assert "was alerted" not in running.get(f"/incidents/{running.incidents()[0]['id']}")[1]
