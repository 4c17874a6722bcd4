"""An alert of several incidents, and who is sent which of them."""

import json
import re

import msgspec
import pytest

from detector.receivers.settings import ReceiverSettings
from tests.access.stories import FAILS, holders_of
from tests.correlation.folding import only
from tests.receivers.alerts import alert, lost, rollout, shown
from tests.support import iam
from tests.support.drills import DRILL_ROLE, drill_loss
from tests.support.records import GOOD, delete, denied, loss, put, refused, seconds_until_now

URL = "https://d.example"


def test_every_receiver_leads_with_the_worst_and_teams_hear_of_their_own(
    service, pagerduty, slack, endpoint
):
    alertmanager, everything, payments, rest = (endpoint() for _ in range(4))
    running = service(
        hold="2s",
        external_url=URL,
        run_links=[{"session": r"session-(?P<run>\d+)", "url": "https://ci.example/runs/{run}"}],
        receivers=[
            pagerduty.config,
            slack.webhook,
            {"type": "alertmanager", "urls": [alertmanager.url]},
            {"type": "log"},
            {"type": "webhook", "url": everything.url},
            {"type": "webhook", "name": "pay", "url": payments.url, "tags": {"team": "payments"}},
            {"type": "webhook", "name": "rest", "url": rest.url, "subjects": ["role/web-*"]},
        ],
    ).start()
    at, teams = seconds_until_now() - 250, {"pay": "payments", "web-a": "web", "web-b": "web"}
    records = [denied(at + 10, by="web-a"), *(denied(at + 10 + n, by="web-b") for n in range(2))]
    for number, (name, team) in enumerate(teams.items()):
        records += [iam.create(at - 900, f"role/{name}", tags={"Team": team})]
        records += [
            put(at - 800, role=name),
            *loss(at + number, role=name, session=f"session-{at + number}"),
        ]
    running.feed(records)
    servers = (pagerduty.endpoint, slack.endpoint, alertmanager, everything, payments, rest)
    running.until(lambda: all(e.accepted for e in servers) and running.logged("alert")[2:])

    [whole], [paid], [web] = everything.accepted, payments.accepted, rest.accepted
    key = whole["alert_id"]
    assert pagerduty.actions == [("trigger", key)]
    assert [e["subject"] for e in whole["incidents"]] == ["role/web-b", "role/web-a", "role/pay"]
    assert whole["impact"] == {"denied": 3, "actions": ["s3:GetObject"]}
    told = [
        json.dumps(pagerduty.endpoint.accepted[0]),
        shown(slack.messages[0]),
        json.dumps(alertmanager.accepted[0]),
        json.dumps(running.logged("alert")[0]),
    ]
    for text in (*told, json.dumps(whole)):
        assert re.search(r"role/web-b in account \d+ lost inline policy `app` \d minutes ago", text)
        assert "and 2 more like it; 3 calls denied" in text
        assert f"{URL}/alerts/{key}" in text
        assert f"detector restore --alert {key} --url {URL}" in text
        assert f"https://ci.example/runs/{at + 2}" in text
        assert "ec2.amazonaws.com" in text
    for text in told:
        assert "to 2 of the 3: role/web-b (2) and role/web-a (1)" in text
        assert "No denial" not in text

    [own] = paid["incidents"]
    assert (own["tags"], paid["url"]) == ({"Team": "payments"}, f"{URL}/alerts/{key}")
    assert own["url"] == f"{URL}/incidents/{own['id']}"
    assert paid["restore_command"] == f"detector restore {own['id']} --url {URL}"
    assert [each["subject"] for each in web["subjects"]] == ["role/web-b", "role/web-a"]
    printed = running.command("incidents", "show", own["id"]).stdout
    assert f"detector restore {own['id']} --config {running.config_file}" in printed
    assert f"https://ci.example/runs/{at}" in printed


def wants(incident, **routes):
    return msgspec.convert({"type": "log", **routes}, ReceiverSettings).wants(incident, None, {})


@pytest.mark.parametrize(
    ("routes", "passes"),
    [
        ({"tags": {"TEAM": "pay*"}}, True),
        ({"tags": {"team": ["web", "data"]}}, False),
        ({"tags": {"team": "payments", "env": "prod"}}, False),
        ({"tags": {"env": "!sandbox"}}, True),
        ({"tags": {"team": "!*"}}, False),
        ({"subjects": ["role/api"], "tags": {"team": "payments"}}, True),
        ({"subjects": ["role/web"], "tags": {"team": "payments"}}, False),
        ({"subjects": ["!api"]}, False),
    ],
)
def test_routes_on_tags_and_subjects(routes, passes):
    incident = only(iam.tag(-9, {"team": "payments"}), iam.delete(0), iam.put(1, **FAILS))
    assert wants(incident, **routes) == passes


def test_a_lost_managed_policy_reaches_the_teams_of_its_holders():
    incident = only(
        *holders_of(GOOD, "role/api", "role/web"),
        iam.tag(-9, {"team": "payments"}),
        *(iam.detach(0, holder=each) for each in ("role/api", "role/web")),
        iam.delete_policy(1),
        iam.create_policy(2, **FAILS),
    )
    assert wants(incident, tags={"team": "payments"})
    assert wants(incident, subjects=["role/web"])
    assert not wants(incident, subjects=["role/web"], tags={"team": "payments"})
    assert not wants(incident, subjects=["!policy/*"])


async def test_a_team_is_told_that_the_command_covers_more_than_its_own(receiver, slack):
    await receiver(**slack.webhook)(alert(*rollout(["a", "b"])), unrouted=38)
    assert "for all 2, and 38 routed elsewhere" in shown(slack.messages[0])


async def test_no_restore_is_offered_when_no_document_is_known(receiver, slack):
    await receiver(**slack.webhook)(alert(*loss()))
    assert "detector restore" not in shown(slack.messages[0])


async def test_two_lost_policies_keep_their_own_causes_in_one_field(receiver, pagerduty):
    too_large = ("LimitExceeded", "Maximum policy size of 10240 bytes exceeded for role x")
    other = [delete(600, "logs", by="admin"), refused(601, "logs", error=too_large, by="admin")]
    await receiver(**pagerduty.config)(alert(*lost(), *other))
    details = pagerduty.endpoint.accepted[0]["payload"]["custom_details"]
    for key, words in {
        "cause": ("[policy-syntax]", "[policy-too-large]"),
        "who": ("role/deployer", "role/admin"),
    }.items():
        app, logs = details[key].splitlines()
        assert (app[:7], logs[:8]) == ("`app`: ", "`logs`: ")
        assert (words[0] in app, words[1] in logs) == (True, True)


async def test_alertmanager_s_alert_is_replaced_when_a_graver_incident_joins(receiver, endpoint):
    server = endpoint()
    send = receiver(type="alertmanager", urls=[server.url])
    members = alert(put(-90, "same", role="a"), *rollout(["a", "b"]))
    harmless = [each for each in members if each.incident.severity == "warning"]
    memo = await send(members, "update", await send(harmless))
    await send(members, "update", memo)
    [first], [ended, graver], [again] = server.accepted
    assert (ended["labels"], again["labels"]) == (first["labels"], graver["labels"])
    assert (first["labels"]["severity"], graver["labels"]["severity"]) == ("warning", "critical")
    assert ended["endsAt"] < first["endsAt"] <= graver["endsAt"]


async def test_alertmanager_s_alert_loses_the_drill_label_with_a_real_loss(receiver, endpoint):
    server = endpoint()
    send = receiver(type="alertmanager", urls=[server.url])
    memo = await send(alert(*drill_loss()))
    await send(alert(*drill_loss(), *loss(5, role=DRILL_ROLE)), "update", memo)
    [drill], [ended, real] = server.accepted
    assert [each["labels"].get("drill") for each in (drill, ended, real)] == ["true", "true", None]
    assert drill["labels"]["alertname"] != real["labels"]["alertname"]
