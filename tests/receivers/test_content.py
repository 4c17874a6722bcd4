"""What the receivers of the running service are told."""

import json
import time
from datetime import datetime

from tests.receivers.alerts import shown
from tests.support.records import ACCOUNT, denied, loss, policy, put, seconds_until_now, shifted
from tests.support.scenarios import SCENARIOS


def test_diagnosis_recovery_and_impact_reach_slack_and_pagerduty(service, slack, pagerduty):
    stories = [
        each
        for each in SCENARIOS
        if any(incident.keys() & {"diagnosis", "recovery", "impact"} for incident in each.expected)
        and each.path.parent.name == "other-rules"
    ]
    accounts = {f"{number:012}": story for number, story in enumerate(stories)}
    running = service(
        receivers=[slack.webhook, pagerduty.config | {"severities": ["critical", "warning"]}],
        accounts={key: {"labels": {"story": story.name}} for key, story in accounts.items()},
        external_url="https://detector.example/",
    ).start()
    for account, story in accounts.items():
        newest = max(datetime.fromisoformat(each["eventTime"]) for each in story.records)
        records = json.dumps(shifted(story.records, time.time() - newest.timestamp()))
        running.feed(json.loads(records.replace(ACCOUNT, account)))
    running.until(lambda: len(slack.calls) == len(pagerduty.actions) == len(stories))

    incidents = running.incidents()
    assert any(each["recovery"] and each["impact"]["denied"] for each in incidents)
    for incident in incidents:
        diagnosis, impact = incident["diagnosis"], incident["impact"]
        (message,) = [shown(each) for each in slack.messages if incident["account"] in each["text"]]
        (event,) = [e for e in pagerduty.endpoint.accepted if e["dedup_key"] == incident["id"]]
        page = " ".join(map(str, event["payload"]["custom_details"].values()))
        wanted = [
            diagnosis["cause"],
            diagnosis["path"] or "",
            diagnosis["detail"],
            diagnosis["fix"],
        ]
        wanted += [each[key] for each in incident["recovery"] for key in ("as_of", "command")]
        if impact["denied"]:
            wanted += [f"{impact['denied']} calls denied", *impact["actions"]]
        assert [each for each in wanted if each not in message or each not in page] == []
        links = [f"https://detector.example/{e}/{incident['id']}" for e in ("alerts", "incidents")]
        assert all(link in message for link in links)
        assert [each["href"] for each in event["links"][:2]] == links


def test_documents_false_keeps_policy_text_from_that_receiver_alone(service, endpoint):
    servers = {name: endpoint() for name in ("pagerduty", "slack", "am", "webhook", "trusted")}
    receivers = [
        {"type": "pagerduty", "routing_key": "k" * 32, "url": servers["pagerduty"].url},
        {"type": "slack", "webhook_url": servers["slack"].url},
        {"type": "alertmanager", "urls": [servers["am"].url]},
        {"type": "webhook", "url": servers["webhook"].url},
        {"type": "log"},
    ]
    trusted = {"type": "webhook", "name": "trusted", "url": servers["trusted"].url}
    running = service(receivers=[*(e | {"documents": False} for e in receivers), trusted]).start()
    now = seconds_until_now()
    removal, refusal = loss(now - 30)
    refusal["requestParameters"]["policyDocument"] = policy("s3 HushRefused")
    refusal["errorMessage"] = "Actions/Conditions must be prefaced by a vendor: HushQuoted"
    good = policy("s3:GetObject", "s3:HushGood")
    running.feed([put(now - 60, document=good), removal, refusal, denied(now - 9)])
    running.until(lambda: all(e.requests for e in servers.values()) and running.logged("alert"))

    told = {name: server.requests[0].body.decode() for name, server in servers.items()}
    everything = told.pop("trusted")
    assert all(word in everything for word in ("HushGood", "HushRefused", "HushQuoted"))
    for name, text in (told | {"log": running.log}).items():
        assert "Hush" not in text, name
        assert "lost inline policy `app`" in text
        assert "policy-invalid-action" in text
        assert "detector incidents show" in text


def test_with_no_receiver_the_log_line_is_enough_to_act_on(service):
    running = service(accounts={ACCOUNT: "production"}).start()
    now = seconds_until_now()
    running.feed([put(now - 60), *loss(now - 30)])
    (line,) = running.until(lambda: running.logged("alert"))
    assert line["summary"].startswith(
        "role/orders-api in account production (111122223333) lost inline policy `app`"
    )
    assert line["cause"].startswith("Statement[0].Effect")
    assert running.incidents()[0]["recovery"][0]["command"] in line["way_back"]
