"""`explain` on a pasted denial, with the usage and the changes of a store."""

import json

import pytest

from detector.util.durations import DAY, format_time
from tests.page.client import send
from tests.support import iam
from tests.support.command import detector, detector_json
from tests.support.records import ACCOUNT, START, lines, policy, record, seconds_until_now, shifted
from tests.support.workload import (
    BY_SCP,
    PARAMETER,
    READ,
    attach_scp,
    create_scp,
    detach_scp,
    fails,
    works,
)

ROLE = f"arn:aws:iam::{ACCOUNT}:role"
QUEUE = f"arn:aws:sqs:us-east-1:{ACCOUNT}:jobs"
OUTAGE = [create_scp(-DAY, "ssm:*"), works(-300), attach_scp(0), fails(40, BY_SCP)]


def pasted(action=READ, resource=PARAMETER, reason=BY_SCP):
    return (
        f"AccessDeniedException: User: arn:aws:sts::{ACCOUNT}:assumed-role/api/pod-7 is not "
        f"authorized to perform: {action} on resource: {resource} {reason}\n"
    )


def at(seconds):
    return format_time(START + seconds)


@pytest.fixture
def explain(tmp_path):
    def run(records, text, *, as_text=False):
        (trail := tmp_path / "trail.jsonl").write_text(lines(records))
        if as_text:
            return " ".join(detector("explain", "--from", trail, stdin=text).stdout.split())
        return detector_json("explain", "--from", trail, stdin=text)["findings"]

    return run


def test_it_says_when_the_call_last_worked_and_names_the_suspect(explain):
    other = fails(900, BY_SCP, resource=f"{PARAMETER}-2")
    records = [*OUTAGE, fails(95, BY_SCP), attach_scp(600, policy_id="p-later"), other]
    [call] = (finding["call"] for finding in explain(records, pasted()))
    assert (call["last_succeeded_at"], call["as_of"], call["denial_seen"]) == (
        at(-300),
        at(95),
        True,
    )
    assert [(suspect["event_id"], suspect["proven"]) for suspect in call["suspects"]] == [
        (OUTAGE[2]["eventID"], True)
    ]
    assert (call["coverage"]["data"], call["caller"]) == (None, f"{ROLE}/api")
    text = explain(records, pasted(), as_text=True)
    assert f"It last worked at {at(-300)}, before its latest denial at {at(95)}." in text
    assert "platform-ci attached SCP region-lock to ou-prod (proven)" in text
    assert "but no writes or data events; a call that was not seen may still be in use" in text


def test_a_denial_that_the_trail_lacks_is_judged_at_its_end(explain):
    [finding] = explain(OUTAGE[:-1], pasted())
    call = finding["call"]
    assert (call["denial_seen"], call["last_succeeded_at"]) == (False, at(-300))
    assert [suspect["action"] for suspect in call["suspects"]] == ["organizations:AttachPolicy"]


def test_a_call_that_has_worked_again_is_not_said_to_be_broken(explain):
    text = explain([*OUTAGE, detach_scp(100), works(200), works(600)], pasted(), as_text=True)
    assert f"and last worked at {at(600)}." in text


def test_what_the_store_does_not_know_it_does_not_claim(explain):
    text = explain([works(0, by="web")], pasted(), as_text=True)
    assert "No success is known" in text
    assert "None that could explain it was seen" in text
    bare = "An error occurred (AccessDenied) when calling the GetObject operation: Access Denied"
    assert "It says nothing of this call" in explain(OUTAGE, bare, as_text=True)


def test_an_action_in_lower_case_and_a_text_with_no_caller_find_their_call(explain):
    sends = {"action": "sqs:SendMessage", "resource": QUEUE}
    records = [
        iam.put(-DAY, document=policy("sqs:SendMessage")),
        works(-120, **sends),
        iam.delete(0),
    ]
    lower = pasted("sqs:sendmessage", QUEUE, "")
    denial = record(30, "sqs:SendMessage", by="api", error=("AccessDenied", lower))
    bare = (
        "An error occurred (AccessDenied) when calling the SendMessage operation: Access to the "
        f"resource https://sqs.us-east-1.amazonaws.com/{ACCOUNT}/jobs is denied."
    )
    for text, named in ((lower, True), (bare, False)):
        [finding] = explain([*records, denial], text)
        call = finding["call"]
        assert (call["caller"], call["caller_in_text"]) == (f"{ROLE}/api", named)
        assert (call["last_succeeded_at"], call["as_of"]) == (at(-120), at(30))
        assert call["suspects"][0]["event_id"] == finding["lost_by"]["event_id"]


def test_only_the_first_denials_of_a_long_log_are_looked_up(explain):
    log = "".join(pasted(resource=f"{PARAMETER}-{number}") for number in range(202))
    assert [bool(finding["call"]) for finding in explain(OUTAGE, log)] == [True] * 10 + [
        False
    ] * 192
    assert explain(OUTAGE, log, as_text=True).endswith("2 more errors: see --format json.")


@pytest.mark.slow
def test_a_store_a_service_and_its_route_give_the_answer_of_the_files(service, store_url, explain):
    records = shifted(OUTAGE, seconds_until_now() - 600)
    expected = explain(records, pasted())
    running = service(store=store_url, token="open-sesame").start()
    running.feed(records)
    signed_in = {"Authorization": "Bearer open-sesame"}

    def post(headers=signed_in, **body):
        return send(running, "POST", "/api/v1/explain", headers, **body)

    running.until(lambda: post(json={"text": pasted()}).json["findings"] == expected)
    log = "a line of a log that is too long for the route\n" * 2000 + pasted()
    token = {"DETECTOR_TOKEN": "open-sesame"}
    for store in (["--url", running.url], ["--config", running.config_file]):
        assert detector_json("explain", *store, stdin=log, env=token)["findings"] == expected
    assert post({}, json={"text": pasted()}).status == 401
    assert "65536" in post(json={"text": log}).json["error"]
    assert {post(body=body).status for body in ("", "[1", json.dumps({"text": 1}))} == {400}
