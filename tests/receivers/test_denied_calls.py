"""What every medium says of a call that worked and is denied."""

import io
import json

import pytest
from rich.console import Console
from structlog.testing import capture_logs

from detector.receivers.base import Notification
from detector.receivers.content import AlertContent
from detector.report.alert import summarize_alert
from detector.report.page.render import render_report
from detector.report.story import build_story
from detector.report.text import print_incident
from detector.report.view import describe
from tests.correlation.folding import call_of, incidents, only, timelines_of
from tests.receivers.alerts import HOSTILE, alert, shown
from tests.support import iam
from tests.support.records import ACCOUNT, START, denied, policy, put, record

READ = "secretsmanager:GetSecretValue"
BY_SCP = "with an explicit deny in a service control policy"
BY_DENY = "with an explicit deny in an identity-based policy"
ROLE = f"arn:aws:iam::{ACCOUNT}:role/api"
HOUR, DAY = 3600, 86400
LEAD = "40 seconds before the first denial, platform-ci changed app on role/orders-api."


def worked(*times, **options):
    return [record(at, READ, by="orders-api", agent="Boto3", **options) for at in times]


def refusals(*times, because=BY_DENY, **options):
    return [denied(at, READ, because=because, agent="Boto3", **options) for at in times]


def with_deny(action=READ, **more):
    statements = json.loads(policy(READ))["Statement"]
    deny = {"Effect": "Deny", "Action": action, "Resource": "*", **more}
    return json.dumps({"Version": "2012-10-17", "Statement": [*statements, deny]})


def outage(document=None, last_worked=-290, **options):
    return [
        put(-40 * DAY, document=policy(READ)),
        *worked(last_worked),
        put(0, document=document or with_deny(), by="platform-ci"),
        *refusals(40, 200, **options),
    ]


def control_policy(at, verb):
    request = {"policyId": "p-lock", "targetId": "ou-prod"}
    return record(at, f"organizations:{verb}Policy", request, by="platform-ci", account="9" * 12)


def facts(*records, now):
    return build_story(only(*records, now=now), now=START + now).facts()


@pytest.fixture
def media(receiver, endpoint, slack):
    """Sends the records' alert to every kind of receiver, and returns what each was told."""

    async def send(records, documents=True):
        listed, told = alert(*records), {}
        for kind, config in {
            "pagerduty": lambda url: {"routing_key": "k" * 32, "url": url},
            "alertmanager": lambda url: {"urls": [url]},
            "webhook": lambda url: {"url": url},
        }.items():
            server = endpoint()
            await receiver(type=kind, documents=documents, **config(server.url))(listed)
            told[kind] = server.requests[0].body.decode()
        await receiver(**slack.webhook, documents=documents)(listed)
        with capture_logs() as lines:
            await receiver(type="log", documents=documents)(listed)
        return told | {"slack": shown(slack.messages[-1]), "log": json.dumps(lines)}

    return send


def test_the_alert_leads_with_the_denial_the_last_success_and_the_change():
    content = AlertContent(Notification("trigger", "a", alert(*outage()), START + 290, {}), True)
    assert content.opening(1024) == (
        f"role/orders-api in account production ({ACCOUNT}) has been denied {READ} for 4 minutes "
        f"(since 09:00 UTC). It last worked at 08:55 UTC. {LEAD}"
    )
    assert "is proven" in content.facts()["Suspect"]
    assert content.facts()["Denied"].endswith("an explicit deny in an identity-based policy.")


async def test_every_medium_has_the_lead_and_then_the_diff(media):
    records = outage(with_deny(Sid="TheNewDeny"))
    incident, screen = only(*records), io.StringIO()
    print_incident(Console(file=screen), incident, way_back=None)
    ledger = timelines_of(map(call_of, records))
    page = render_report([incident], ledger, [], whole=True, as_of=None, account_names={})
    told = await media(records) | {"terminal": screen.getvalue(), "page": page}
    for medium, text in told.items():
        assert -1 < text.find(LEAD) < text.find("TheNewDeny"), medium


@pytest.mark.parametrize(
    ("condition", "documents"),
    [({"sts:ExternalId": "Hush"}, True), ({"aws:SourceVpce": "Hush"}, False)],
)
async def test_a_document_that_may_not_be_quoted_has_no_diff(media, condition, documents):
    records = outage(with_deny(Condition={"StringNotEquals": condition}))
    assert "Hush" in describe(only(*records))["change"]["diff"]
    for medium, text in (await media(records, documents)).items():
        assert (LEAD in text, "Hush" in text) == (True, False), medium


async def test_a_long_and_hostile_diff_is_cut_and_stays_text(receiver, slack):
    actions = [READ, HOSTILE, *(f"s3:Action{number}" for number in range(400))]
    await receiver(**slack.webhook)(alert(*outage(with_deny(actions))))
    [message] = slack.messages
    assert "more lines" in shown(message)
    assert "<!channel>" not in json.dumps(message)


async def test_one_cause_in_twenty_accounts_reads_as_one(receiver, slack):
    records = [control_policy(0, "Attach")]
    for account in (f"{number:012}" for number in range(20)):
        records += [*worked(-290, account=account), *refusals(40, because=BY_SCP, account=account)]
    await receiver(**slack.webhook)(alert(*records))
    [message] = slack.messages
    assert "and 19 more after the same change, in 20 accounts; 20 calls denied." in message["text"]
    assert message["text"].endswith("platform-ci attached the policy p-lock to ou-prod.")
    assert "Other roles and users under ou-prod may be hit too." in shown(message)

    apart = [*outage(), *json.loads(json.dumps(outage()).replace("orders-api", "cart"))]
    assert summarize_alert(incidents(*apart)).and_more == ", and 1 more like it"


def test_with_no_suspect_it_says_where_it_could_not_look():
    others = [record(at, "ssm:GetParameter", by="other") for at in (60, 120, 180)]
    steady = [*worked(-3 * HOUR, -2 * HOUR, -290), *others]
    incident = only(*steady, *refusals(40, 110, 190, because=BY_SCP), now=600)
    story = build_story(incident)
    assert story.lead.endswith("No change that could explain it was seen.")
    assert "management account" in story.facts().get("Suspect")
    assert (story.access, story.facts().get("Calls"), describe(incident)["suspects"]) == (
        None,
        None,
        [],
    )


def test_the_json_has_the_suspects_and_the_last_success_and_only_ids_of_records():
    records = [*outage(), *worked(500)]
    described = describe(only(*records))
    assert described["suspects"] == [
        {
            "time": "2025-03-04T09:00:00Z",
            "action": "iam:PutRolePolicy",
            "subject": "role/orders-api",
            "account": ACCOUNT,
            "caller": f"arn:aws:iam::{ACCOUNT}:role/platform-ci",
            "event_id": records[2]["eventID"],
            "proven": True,
        }
    ]
    assert described["impact"]["last_succeeded_at"] == "2025-03-04T08:55:00Z"
    assert described["event_ids"] == [call["eventID"] for call in records[2:5]]
    assert (described["timeline"][-1]["kind"], described["timeline"][-1]["event_id"]) == (
        "succeeded",
        None,
    )


def test_an_old_success_is_given_only_to_the_hour():
    story = build_story(only(*outage(last_worked=-20 * DAY + 1500)))
    assert story.lead.startswith("It last worked in the hour from 2025-02-12 09:00 UTC.")


def test_a_loss_that_is_too_old_to_be_a_suspect_is_still_what_came_before():
    records = [put(-DAY), put(0, document=policy(READ)), denied(3 * HOUR)]
    story = build_story(only(*records))
    assert story.lead == (
        "No earlier success of it is known. 3 hours before the first denial, "
        "role/orders-api lost access in a change to app."
    )
    assert (story.facts().get("Suspect"), bool(story.change_diff)) == (None, True)


@pytest.mark.parametrize(
    ("records", "words"),
    [
        (outage(with_deny("*")), "containment"),
        ([call | {"sessionCredentialFromConsole": "true"} for call in outage()], "a person"),
    ],
)
def test_it_says_why_it_is_only_a_warning(records, words):
    assert words in facts(*records, now=600)["Warning"]
    assert "Warning" not in facts(*outage(), now=600)


@pytest.mark.parametrize(
    ("later", "words"),
    [
        (worked(530), "The call worked again at 2025-03-04 09:08 UTC."),
        ([control_policy(500, "Detach")], "09:08:20Z undid the suspect"),
        ([control_policy(500, "Update")], "Presumed mended at 2025-03-04T09:18:20Z"),
        ([], "Ended by 26 hours of silence after 2025-03-04T09:00:40Z"),
    ],
)
def test_it_says_how_it_ended(later, words):
    records = [*worked(-290), control_policy(0, "Attach"), *refusals(40, because=BY_SCP), *later]
    assert words in facts(*records, now=2 * DAY)["Ended"]


def test_a_recreated_role_that_is_still_named_is_not_said_to_have_lost_a_policy():
    trust = iam.TRUST.replace('"Service": "ec2.amazonaws.com"', f'"AWS": "{ROLE}"')
    records = [iam.create(-9 * DAY), iam.create(-8 * DAY, "role/target", trust)]
    story = build_story(only(*records, iam.destroy(0), iam.create(5), now=600))
    assert story.title == (
        "role/api was created again and lost its place in the policy of role/target, "
        "which may break a workload"
    )
    assert story.access.startswith("The role has a new id")
    assert story.facts().get("Who").startswith("Created again by")


def test_access_that_is_partly_back_is_not_said_to_be_lost():
    records = [put(-DAY, document=policy(READ, "s3:GetObject")), put(0, document=policy("sqs:*"))]
    partly = put(100, "more", document=policy("s3:GetObject"))
    told = facts(*records, *refusals(40, because=None), partly, now=600)
    assert told["Access"] == f"Access is lost now: {READ}."
