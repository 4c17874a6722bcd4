"""From an incident that has ended, every way leads to the one that is open now."""

import json
import re

import pytest

from tests.access.stories import FAILS, READ, holders_of, role
from tests.receivers.alerts import Slack, shown
from tests.receivers.test_commands import commands_in, reachable, run
from tests.restore.test_command import happen, lost_inline, new_account
from tests.support import iam
from tests.support.command import detector
from tests.support.records import (
    CROSSPLANE,
    delete,
    loss,
    put,
    refused,
    seconds_until_now,
    shifted,
)
from tests.support.store import driven

BY_A_PERSON = {"agent": "Mozilla/5.0"}


def page_at(running, url):
    status, text = running.get(url.removeprefix(running.url))
    assert status == 200
    return text


def open_now_on(page):
    return re.findall(r'Open now:</b> <a href="\.\./incidents/(\w+)"', page)


def test_a_page_that_was_sent_before_a_relapse_leads_to_it(service, pagerduty, moto):
    cloud, start = new_account(moto), seconds_until_now() - 300
    running = service(receivers=[pagerduty.config], write_token="write", **reachable()).start()
    story = lost_inline("api", agent=CROSSPLANE)
    running.feed(shifted(happen(cloud, *story), start))
    [trigger] = running.until(lambda: pagerduty.endpoint.accepted)
    running.feed(shifted(happen(cloud, iam.put(100, by="on-call", agent="aws-cli/2")), start))
    again = shifted(happen(cloud, *story[2:]), start + 200)
    running.feed([each | {"eventID": f"again-{n}"} for n, each in enumerate(again)])
    running.until(lambda: all(each["alert_id"] for each in running.incidents()))
    old, new = running.incidents()

    links = {each["text"]: each["href"] for each in trigger["links"]}
    assert trigger["client_url"] == links["Alert page"]
    assert '<article id="alert" class="critical">' in page_at(running, links["Alert page"])
    assert open_now_on(page_at(running, links["Incident page"])) == [new["id"]]
    report = detector("incidents", "show", old["id"], "--url", running.url).stdout
    [(show, _)] = commands_in(report)
    assert run(show).stdout.startswith("OPEN CRITICAL")

    resolve, restore = sorted(command for command, _ in commands_in(trigger))
    env = cloud.env | {"DETECTOR_TOKEN": "write"}
    assert f"open now in {new['id']}" in run(resolve, env=env, expect=2).stderr
    assert cloud.inline("api") == {}
    assert f"goes on as {new['id']}" in run(restore, env=env, stdin="y\n").stderr
    assert list(cloud.inline("api")) == ["app"]


def test_an_ended_incident_does_not_lead_to_another_problem(service):
    running = service().start()
    now = seconds_until_now()
    running.feed([*loss(now - 300), put(now - 200), *loss(now - 100, name="logs", by="other")])
    running.feed(loss(now - 100, role="web"))
    ended = running.incidents("resolved")[0]
    assert json.loads(running.get(f"/api/v1/incidents/{ended['id']}")[1])["open_now"] == []


def test_a_withdrawn_warning_leads_to_the_incident_that_took_its_place(service, endpoint):
    slack, webhook, start = Slack(endpoint()), endpoint(), seconds_until_now() - 300
    receivers = [slack.webhook, {"type": "webhook", "url": webhook.url}]
    running = service(receivers=receivers, **reachable()).start()
    running.feed(shifted([*role(), iam.delete(0), iam.denied(60, **BY_A_PERSON)], start))
    [warning] = running.until(lambda: webhook.accepted and slack.messages and running.incidents())
    running.feed(shifted([iam.denied(90)], start))
    running.until(lambda: len(webhook.accepted) == len(slack.messages) == 3)
    [critical] = running.incidents()

    [ended] = [each for each in webhook.accepted if each["kind"] == "resolve"]
    assert [(e["id"], e["replaced_by"]) for e in ended["incidents"]] == [
        (warning["id"], critical["id"])
    ]
    [message] = [shown(each) for each in slack.messages if "Withdrawn" in each["text"]]
    assert f"<{running.url}/incidents/{critical['id']}|The incident that took its place>" in message
    report = running.command("incidents", "show", warning["id"]).stdout
    for text in (message, report):
        assert f"incident {critical['id']} took its place" in text
        [(show, _)] = commands_in(text)
        assert run(show).stdout.startswith("OPEN CRITICAL")
    for kind in ("incidents", "alerts"):
        assert open_now_on(page_at(running, f"/{kind}/{warning['id']}")) == [critical["id"]]

    running.feed(shifted([iam.put(200)], start))
    page = page_at(running, f"/incidents/{warning['id']}")
    assert open_now_on(page) == []
    assert f'incidents/{critical["id"]}">The incident that took its place' in page


@pytest.mark.parametrize(
    ("first", "then", "rules"),
    [
        pytest.param(
            [refused(20 * each) for each in range(5)],
            [delete(200), refused(201)],
            ("policy-rejected", "iam-inline-policy-lost"),
            id="refusals that turn into a loss",
        ),
        pytest.param(
            [*holders_of(READ, "role/api"), iam.detach(0), iam.denied(60, **BY_A_PERSON)],
            [iam.delete_policy(1), iam.create_policy(2, **FAILS)],
            ("iam-access-dropped", "iam-managed-policy-lost"),
            id="a holder's loss that is the policy's",
        ),
        pytest.param(
            [*role(), iam.delete(0), iam.denied(60, **BY_A_PERSON)],
            [iam.put(30), iam.delete(100, "logs"), iam.put(101, "logs", **FAILS)],
            ("iam-access-dropped", None),
            id="a loss that was none, beside another",
        ),
    ],
)
def test_which_incident_takes_the_place_of_a_withdrawn_one(store_url, first, then, rules):
    with driven(store_url) as store:
        store.file(first)
        store.file(then)
        [withdrawn] = store.incidents(withdrawn=True).values()
        other = store.incidents().get(withdrawn.replaced_by)
        assert (withdrawn.rule, other and other.rule) == rules
