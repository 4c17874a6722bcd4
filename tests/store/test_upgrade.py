"""Takes over a store that format 0001's release left in mid-incident.

`in_mid_incident.sql` was written by that release, with GROUP_RULE loaded. It has paged for
`orders-api`, and in one alert for `sg-1` in eu-west-1 and `sg-2` in us-west-2. `sg-1` in us-west-2
has only been revoked, and the loss of `muted` is under a silence.
"""

import json
from pathlib import Path

from tests.rules.examples import save
from tests.support.dumps import load_dump
from tests.support.records import GOOD, denied, loss, policy, put, record, refused

GROUP_RULE = {
    "id": "my-group-rules-lost",
    "severity": "critical",
    "title": "{subject} lost ingress rules",
    "shape": "replace",
    "subject": "requestParameters.groupId",
    "remove": "ec2:RevokeSecurityGroupIngress",
    "apply": "ec2:AuthorizeSecurityGroupIngress",
}
FULL = ("Client.RulesPerSecurityGroupLimitExceeded", "The maximum number of rules was reached.")


def authorize(at, group, region, **options):
    return record(at, GROUP_RULE["apply"], {"groupId": group}, region=region, **options)


def load_mid_incident(url):
    # The dump ages, and would in time be cleaned up as the service starts.
    kept = "UPDATE timelines SET sweep_at = 1e12; UPDATE silences SET expires_at = 4e9"
    load_dump(url, Path(__file__).with_name("in_mid_incident.sql"), kept)


def test_nothing_is_repeated_or_lost(service, pagerduty, store_url, tmp_path):
    load_mid_incident(store_url)
    rules = str(save(tmp_path, GROUP_RULE))
    running = service(store=store_url, rules=rules, receivers=[pagerduty.config]).start()
    running.feed([refused(300), authorize(300, "sg-1", "eu-west-1", error=FULL)])
    running.feed(loss(400, role="after-the-upgrade", by="another"))
    running.until(lambda: pagerduty.actions)

    found = {each["subject"]: each for each in running.incidents("open")}
    assert {subject: (each["failures"], each["region"]) for subject, each in found.items()} == {
        "role/orders-api": (21, None),
        "role/muted": (1, None),
        "role/after-the-upgrade": (1, None),
        "sg-1": (2, "eu-west-1"),
        "sg-2": (1, "us-west-2"),
    }
    [recovery] = found["role/orders-api"]["recovery"]
    assert recovery["document"] == json.loads(GOOD)
    assert "aws iam put-role-policy" in recovery["command"]

    running.feed([put(500), authorize(500, "sg-1", "eu-west-1")])
    running.command("incidents", "resolve", found["sg-2"]["id"])
    running.until(lambda: len(pagerduty.actions) == 3)
    assert sorted(pagerduty.actions) == sorted(
        [
            ("trigger", found["role/after-the-upgrade"]["id"]),
            ("resolve", found["role/orders-api"]["id"]),
            ("resolve", found["sg-1"]["id"]),
        ]
    )

    running.feed([authorize(600, "sg-1", "us-west-2", error=FULL)])
    [silence] = json.loads(running.command("silence", "list", "--format", "json").stdout)[
        "silences"
    ]
    running.command("silence", "expire", silence["id"])
    running.until(lambda: ("trigger", found["role/muted"]["id"]) in pagerduty.actions)
    assert [e["region"] for e in running.incidents("open") if e["subject"] == "sg-1"] == [
        "us-west-2"
    ]


def test_the_ledger_begins_with_the_documents_that_the_store_knew(service, store_url):
    load_mid_incident(store_url)
    running = service(store=store_url).start()
    logs = policy("logs:PutLogEvents")
    told = json.loads(running.get("/api/v1/history?subject=role/quiet")[1])
    assert [(e["name"], e["document"]) for e in told["holds"]] == [("logs", json.loads(logs))]

    running.feed([put(300, "logs", role="quiet"), denied(310, "logs:PutLogEvents", by="quiet")])
    [incident] = (each for each in running.incidents() if each["subject"] == "role/quiet")
    assert incident["lost"]["actions"] == ["logs:PutLogEvents"]
