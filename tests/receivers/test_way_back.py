"""What a message says of its way back, and which documents it keeps to itself."""

import json

import pytest

from tests.receivers.alerts import alert, lost, shown
from tests.support import iam
from tests.support.records import MALFORMED, delete, loss, put, refused

SECRET = "VENDOR-7f3a"


def guarded_by(key, effect="Allow"):
    condition = {"StringEquals": {key: SECRET}}
    statement = {
        "Effect": effect,
        "Action": "s3:GetObject",
        "Resource": "*",
        "Condition": condition,
    }
    return json.dumps({"Version": "2012-10-17", "Statement": [statement]})


def deleted_vendor_role():
    trust = json.loads(iam.TRUST)
    trust["Statement"][0]["Condition"] = {"StringEquals": {"sts:ExternalId": SECRET}}
    created = iam.create(iam.LONG_AGO, trust=json.dumps(trust))
    return [created, iam.destroy(0), iam.create(1, trust=json.dumps(trust), error=MALFORMED)]


@pytest.mark.parametrize(
    "records",
    [
        lost(guarded_by("aws:Referer")),
        lost(guarded_by("AWS:useragent")),
        lost(guarded_by("aws:Referer").replace("Referer", "\\u0052eferer")),
        [put(-60), delete(0), refused(1, document=guarded_by("aws:Referer", "allow"))],
        [put(-60), delete(0), refused(1, document=guarded_by("aws:Referer")[:-3])],
        deleted_vendor_role(),
    ],
)
async def test_no_receiver_is_sent_a_shared_secret(
    records, receiver, endpoint, slack, pagerduty, capsys
):
    hook, alertmanager, incidents = endpoint(), endpoint(), alert(*records)
    for config in (
        slack.webhook,
        pagerduty.config,
        {"type": "webhook", "url": hook.url},
        {"type": "alertmanager", "urls": [alertmanager.url]},
        {"type": "log"},
    ):
        await receiver(**config)(incidents)
    requests = (each.requests for each in (slack.endpoint, pagerduty.endpoint, hook, alertmanager))
    said = [*(request.body.decode() for [request] in requests), "".join(capsys.readouterr())]
    assert [("detector restore" in each, SECRET in each) for each in said] == [(True, False)] * 5


async def test_an_alert_says_for_how_many_it_has_a_way_back_and_marks_the_rest(receiver, slack):
    unseen = [each for number in range(4) for each in loss(role=f"old-{number}")]
    await receiver(**slack.webhook)(alert(*lost(role="known"), *unseen))
    text = shown(slack.messages[0])
    assert "the way back for 1 of 5" in text
    assert (text.count("(no way back known)"), "role/known (" in text) == (4, False)


async def test_so_does_one_incident_of_its_policies(receiver, slack):
    await receiver(**slack.webhook)(alert(*lost(), delete(0, "logs"), refused(1, "logs")))
    assert "the way back for 1 of 2 inline policies" in shown(slack.messages[0])
