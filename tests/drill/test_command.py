"""Whole drills: IAM is moto, behind a proxy that turns its calls into the service's events."""

import json
import os
import signal
import subprocess

import pytest

from detector.access.drill import POLICY_NAME
from tests.support.command import DETECTOR, detector, detector_json
from tests.support.drills import drill_loss, drill_put
from tests.support.records import GOOD
from tests.support.trail import recording

ROLE = "cloudtrail-detector-drill"
SUCCESS = "detector_drill_last_success_timestamp_seconds"
STAGES = "check prepare read lose detect alert restore recover resolve cleanup"


@pytest.fixture
def watched(account, service, pagerduty):
    """Starts a service whose PagerDuty asks for drills. Its `aws` is the environment for one."""
    running = service(receivers=[pagerduty.config | {"drills": True}])
    with recording(account, running.trail) as url:
        running.aws = {"AWS_ENDPOINT_URL": url}
        yield running


def drill(running, *args, expect=0):
    return detector_json("drill", "--url", running.url, *args, env=running.aws, expect=expect)


def roles_in(account):
    return [each["RoleName"] for each in account.client("iam").list_roles()["Roles"]]


def create_role(account, name, effect):
    trust = {"Effect": effect, "Principal": {"AWS": "*"}, "Action": "sts:AssumeRole"}
    document = json.dumps({"Version": "2012-10-17", "Statement": [trust]})
    account.client("iam").create_role(RoleName=name, AssumeRolePolicyDocument=document)


def failure_of(report):
    (failed,) = (each for each in report["stages"] if each["status"] == "failed")
    assert (report["passed"], report["failed_stage"]) == (False, failed["name"])
    return f"{failed['name']}: {failed['detail']}"


def start_drill(running, *args):
    command = [DETECTOR, "drill", "--url", running.url, "--format", "json", *args]
    return subprocess.Popen(command, env=os.environ | running.aws, stdout=subprocess.PIPE)


def test_it_passes_twice_tells_only_who_asked_and_leaves_nothing(
    watched, account, pagerduty, endpoint
):
    unasked = endpoint()
    receivers = [*watched.config["receivers"], {"type": "webhook", "url": unasked.url}]
    watched.configure(receivers=receivers, token="read-only")
    watched.aws["DETECTOR_TOKEN"] = "read-only"
    watched.start()

    first = drill(watched)
    assert [each["name"] for each in first["stages"]] == STAGES.split()
    assert (first["passed"], first["account"]) == (True, account.id)
    assert (succeeded_at := watched.metric(SUCCESS, account=account.id)) > 0
    text = detector("drill", "--config", watched.config_file, env=watched.aws).stdout
    assert "The drill passed" in text
    assert watched.metric(SUCCESS, account=account.id) > succeeded_at

    assert roles_in(account) == []
    incidents = watched.incidents()
    assert [(each["drill"], each["resolution"]) for each in incidents] == [(True, "restored")] * 2
    assert incidents[0]["id"] == first["incident"]
    assert pagerduty.actions == [(a, e["id"]) for e in incidents for a in ("trigger", "resolve")]
    assert pagerduty.endpoint.accepted[0]["payload"]["summary"].startswith("Drill: role/")
    assert incidents[0]["runbook"].startswith("Do nothing")
    assert unasked.requests == []
    assert watched.metric("detector_incidents_opened_total") == 0
    assert watched.metric("detector_incident_duration_seconds_count") == 0


def test_one_that_would_reach_only_the_log_says_so_and_touches_nothing(watched, pagerduty):
    watched.configure(receivers=[pagerduty.config, {"type": "log", "drills": True}])
    failure = failure_of(drill(watched.start(), expect=1))
    assert failure.startswith("check: only the log would hear of it, which proves nothing")
    assert watched.trail.read_text() == ""

    # Nor does one count that was begun under another config.
    watched.feed(drill_loss())
    watched.until(lambda: watched.logged("notified"))
    watched.feed([drill_put(30)])
    watched.until(lambda: watched.logged("notified")[1:])
    assert watched.metric(SUCCESS) == 0


def test_with_the_rule_off_it_fails_at_detect(watched, account):
    watched.configure(overrides={"iam-inline-policy-lost": {"enabled": False}})
    report = drill(watched.start(), "--timeout", "10s", expect=1)
    assert failure_of(report).startswith("detect: timed out: the removal was read")
    assert roles_in(account) == []
    assert watched.metric(SUCCESS) == 0


def test_it_touches_no_role_in_use_and_with_its_events_unread_fails_at_read(
    watched, account, tmp_path
):
    (tmp_path / "other.jsonl").touch()
    watched.configure(sources=[{"type": "file", "path": str(tmp_path / "other.jsonl")}])
    watched.start()
    create_role(account, "assumable", "Allow")
    create_role(account, "granted", "Deny")
    real = {"RoleName": "granted", "PolicyName": POLICY_NAME, "PolicyDocument": GOOD}
    account.client("iam").put_role_policy(**real)
    for role in ("assumable", "granted"):
        failure = failure_of(drill(watched, "--role", role, expect=1))
        assert failure.startswith(f"prepare: role/{role} is not kept for drills")
    assert all(json.loads(line)["readOnly"] for line in watched.trail.read_text().splitlines())

    failure = failure_of(drill(watched, "--timeout", "0", expect=1))
    assert failure.startswith("read: timed out: the service has not read")
    assert sorted(roles_in(account)) == ["assumable", "granted"]


def test_with_the_receiver_refusing_it_fails_at_alert_and_cleans_up_when_stopped_too(
    watched, account, pagerduty
):
    pagerduty.endpoint.answer = lambda request: (400, "no such key", {})
    watched.start()
    failure = failure_of(drill(watched, "--timeout", "10s", expect=1))
    assert failure.startswith("alert: timed out: the alert was not accepted by pagerduty")
    assert roles_in(account) == []

    create_role(account, "kept", "Deny")
    for number, role in ((signal.SIGINT, ROLE), (signal.SIGTERM, "kept")):
        keys = {each.json["dedup_key"] for each in pagerduty.endpoint.requests}
        with start_drill(watched, "--role", role) as process:
            try:
                watched.until(
                    lambda keys=keys: (
                        {e.json["dedup_key"] for e in pagerduty.endpoint.requests} - keys
                    )
                )
                assert "detector_incidents_open{" not in watched.get("/metrics")[1]
            finally:
                process.send_signal(number)
            report = json.loads(process.communicate(timeout=60)[0])
        assert process.returncode == 1
        assert f"interrupted by {number.name}" in failure_of(report)
        assert roles_in(account) == ["kept"]
    assert account.client("iam").list_role_policies(RoleName="kept")["PolicyNames"] == [POLICY_NAME]
    watched.until(lambda: not watched.incidents("open"))
    assert watched.metric(SUCCESS) == 0
