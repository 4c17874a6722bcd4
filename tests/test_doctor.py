"""Each test breaks one thing in a sound set-up on moto, and expects doctor to name only that."""

import json
import sqlite3
import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from moto.events.models import EventPattern

from detector.doctor.matching import matches
from detector.rules.loading import load_rules
from detector.rules.pattern import SUCCESSFUL_READS, forwarding_for
from detector.util.durations import format_time
from tests.support.account import WITH_READ_ONLY_CALLS
from tests.support.aws import Queue
from tests.support.command import detector
from tests.support.records import loss, record, seconds_until_now
from tests.support.servers import free_port

PATTERN, _ = forwarding_for(load_rules().values())
ORG = "o-a1b2c3d4e5"
NOBODY = {"type": "webhook", "url": "http://127.0.0.1:9"}
OWN_RULE = """
id: my-rule
severity: warning
title: "{subject} again"
shape: repeat
match: {action: "ACTION"}
count: 2
quiet: 10m
runbook: Find out why.
"""


class Wired:
    def __init__(self, account, service):
        self.account, self.queue = account, Queue(account.url)
        self.service = service(env=account.env, sources=[self.queue.source], receivers=[NOBODY])
        account.start_trail()
        self.rule()
        self.rule("heartbeat", ScheduleExpression="rate(5 minutes)", pattern=None, State="ENABLED")
        self.admit({"Service": "events.amazonaws.com"}, "arn:aws:events:*")

    def rule(self, name="calls", region="us-east-1", pattern=PATTERN, target=None, **options):
        events, bus = self.account.client("events", region), options.get("EventBusName", "default")
        options = {"State": WITH_READ_ONLY_CALLS} | options
        events.put_rule(
            Name=name, **options, **({"EventPattern": json.dumps(pattern)} if pattern else {})
        )
        targets = [{"Id": "target", "Arn": target or self.queue.arn}]
        events.put_targets(Rule=name, EventBusName=bus, Targets=targets)

    def unplug(self, *names):
        for name in names:
            self.account.client("events").remove_targets(Rule=name, Ids=["target"])

    def admit(self, principal, source_arn):
        statement = {
            "Effect": "Allow",
            "Principal": principal,
            "Action": "sqs:SendMessage",
            "Condition": {"ArnLike": {"aws:SourceArn": source_arn}},
        }
        self.set_attribute("Policy", {"Statement": [statement]})

    def set_attribute(self, name, value):
        attributes = {name: json.dumps(value)}
        self.queue.client.set_queue_attributes(QueueUrl=self.queue.url, Attributes=attributes)


@pytest.fixture
def wired(account, service):
    return Wired(account, service)


def troubles(service, *args):
    """What did not pass, as `status check`, with all that was said about it."""
    result = service.command("doctor", "--format", "json", *args, expect=None)
    checks = json.loads(result.stdout)["checks"]
    assert result.returncode == any(each["status"] == "fail" for each in checks)
    return {
        f"{each['status']} {each['check']}": f"{each['detail']} {each['fix']}"
        for each in checks
        if each["status"] != "ok"
    }


def only(expected, service, *args):
    found = troubles(service, *args)
    assert list(found) == [expected], found
    return found[expected]


def test_a_sound_set_up_passes_and_is_left_untouched(wired):
    wired.queue.send(loss())
    report = wired.service.command("doctor").stdout
    for check in (
        "config",
        "store",
        "source sqs",
        "trail",
        "rule region",
        "rule state",
        "rule pattern",
    ):
        assert f"OK       {check}: " in report
    assert "but successful reads do not" in report
    assert report.endswith("\n9 ok\n")
    assert not list(wired.service.folder.glob("*.db*"))
    untouched = wired.queue.client.receive_message(
        QueueUrl=wired.queue.url, MaxNumberOfMessages=10, MessageSystemAttributeNames=["All"]
    )["Messages"]
    assert [each["Attributes"]["ApproximateReceiveCount"] for each in untouched] == ["1", "1"]


def test_no_trail(wired):
    wired.account.client("cloudtrail").delete_trail(Name="main")
    wired.account.start_trail("eu-west-1", IsMultiRegionTrail=False)
    said = only("fail trail", wired.service)
    assert "no trail covers us-east-1" in said
    assert "create-trail" in said


def test_a_trail_that_is_stopped(wired):
    wired.account.client("cloudtrail").stop_logging(Name="main")
    assert "start-logging" in only("fail trail", wired.service)


def test_a_trail_without_global_services(wired):
    wired.account.client("cloudtrail").delete_trail(Name="main")
    wired.account.start_trail(IsMultiRegionTrail=False, IncludeGlobalServiceEvents=False)
    assert "--include-global-service-events" in only("fail trail", wired.service)


@pytest.mark.parametrize(
    ("selectors", "expected"),
    [
        ({"EventSelectors": [{"ReadWriteType": "WriteOnly"}]}, "warn trail"),
        (
            {
                "AdvancedEventSelectors": [
                    {"FieldSelectors": [{"Field": "eventCategory", "Equals": ["Data"]}]}
                ]
            },
            "fail trail",
        ),
    ],
)
def test_a_trail_that_leaves_out_management_events(wired, selectors, expected):
    wired.account.client("cloudtrail").put_event_selectors(TrailName="main", **selectors)
    assert "both read and write" in only(expected, wired.service)


KMS = ["kms.amazonaws.com"]
MANAGEMENT = {"Field": "eventCategory", "Equals": ["Management"]}


@pytest.mark.parametrize(
    "selectors",
    [
        {"EventSelectors": [{"ExcludeManagementEventSources": KMS}]},
        {
            "AdvancedEventSelectors": [
                {"FieldSelectors": [MANAGEMENT, {"Field": "eventSource", "NotEquals": KMS}]}
            ]
        },
    ],
)
def test_a_trail_that_leaves_out_kms(wired, selectors):
    wired.account.client("cloudtrail").put_event_selectors(TrailName="main", **selectors)
    assert "leaves out KMS" in only("warn trail", wired.service)


def as_control_tower(wired, **options):
    """Leaves the queue to trail files, which lie under the organisation's id."""
    wired.unplug("calls", "heartbeat")
    wired.account.client("cloudtrail").update_trail(Name="main", S3KeyPrefix=ORG, **options)
    key = wired.account.trail_key(f"{ORG}/AWSLogs/{ORG}")
    wired.account.client("s3").put_object(Bucket="trail-files", Key=key, Body=b"{}")


def test_a_trail_queue_whose_notification_and_role_miss_the_trails_prefix(wired):
    as_control_tower(wired)
    wired.admit({"Service": "s3.amazonaws.com"}, "arn:aws:s3:::trail-files")
    notification = {
        "QueueArn": wired.queue.arn,
        "Events": ["s3:ObjectCreated:*"],
        "Filter": {"Key": {"FilterRules": [{"Name": "prefix", "Value": "AWSLogs/"}]}},
    }
    wired.account.client("s3").put_bucket_notification_configuration(
        Bucket="trail-files", NotificationConfiguration={"QueueConfigurations": [notification]}
    )
    statements = [
        {"Effect": "Allow", "Action": "*", "Resource": "*"},
        {"Effect": "Deny", "Action": "s3:GetObject", "Resource": "*"},
    ]
    with wired.account.limited_to({"Version": "2012-10-17", "Statement": statements}) as env:
        wired.service.env = env
        found = troubles(wired.service)
    assert list(found) == ["fail trail files", "fail trail notices"]
    assert f"under {ORG}/AWSLogs/" in found["fail trail notices"]


def test_a_trail_queue_that_is_not_subscribed_to_the_trails_topic(wired):
    sns = wired.account.client("sns")
    topic = sns.create_topic(Name="trail")["TopicArn"]
    as_control_tower(wired, SnsTopicName="trail")
    wired.admit({"Service": "sns.amazonaws.com"}, topic)
    assert "no confirmed subscription" in only("fail trail notices", wired.service)
    sns.subscribe(TopicArn=topic, Protocol="sqs", Endpoint=wired.queue.arn)
    assert troubles(wired.service) == {}


def test_a_rule_and_its_queue_in_the_wrong_region(wired):
    sqs = wired.account.client("sqs", "eu-west-1")
    url = sqs.create_queue(QueueName="irish")["QueueUrl"]
    wired.rule(region="eu-west-1", target=f"arn:aws:sqs:eu-west-1:{wired.account.id}:irish")
    wired.service.configure(sources=[{"type": "sqs", "queue_url": url, "region": "eu-west-1"}])
    said = troubles(wired.service)["fail rule region"]
    assert "rule calls in eu-west-1 is in the wrong region" in said
    assert "template of deploy/ in us-east-1" in said


def test_a_rule_in_the_wrong_region_that_aims_at_the_right_queue(wired):
    wired.unplug("calls", "heartbeat")
    wired.rule(region="eu-west-1")
    assert "rule calls in eu-west-1 is in the wrong region" in only(
        "fail rule region", wired.service
    )


def test_a_forwarder_is_followed_through_a_bus(wired):
    wired.unplug("calls")
    bus = wired.account.client("events").create_event_bus(Name="central")["EventBusArn"]
    wired.rule("forwarded", pattern={"account": ["111122223333"]}, EventBusName="central")
    wired.rule(region="eu-west-1", target=bus)
    assert "eu-west-1 is in the wrong region" in only("fail rule region", wired.service)
    wired.rule(target=bus)
    assert "from eu-west-1" in only("warn heartbeat rule", wired.service, "--region", "eu-west-1")


def test_a_queue_that_nothing_feeds(wired):
    wired.unplug("calls", "heartbeat")
    assert wired.queue.arn in only("fail rule", wired.service)


@pytest.mark.parametrize(("state", "effect"), [("ENABLED", "read-only"), ("DISABLED", "nothing")])
def test_a_rule_in_the_wrong_state(wired, state, effect):
    wired.rule(State=state)
    said = only("fail rule state", wired.service)
    assert f"rule calls in us-east-1 is {state}," in said
    assert effect in said
    assert WITH_READ_ONLY_CALLS in said


def test_a_stale_pattern_is_not_blamed_on_the_rule_for_reads(wired):
    wired.rule("reads", pattern=SUCCESSFUL_READS)
    wired.rule(pattern=json.loads(json.dumps(PATTERN).replace("CreateTags", "DeleteRolePolicy")))
    said = only("fail rule pattern", wired.service)
    assert "of rule calls in us-east-1 is stale: it drops iam:DeleteRolePolicy, needed by " in said
    assert "detector rules pattern" in said


def test_the_pattern_from_before_the_ledger(wired):
    wired.rule(pattern=json.loads(Path(__file__).with_name("pattern_0001.json").read_text()))
    said = only("fail rule pattern", wired.service)
    assert "is stale: it drops iam:AddRoleToInstanceProfile, iam:AddUserToGroup" in said


def test_the_pattern_that_named_each_write(wired):
    wired.rule(pattern=json.loads(Path(__file__).with_name("pattern_0002.json").read_text()))
    said = only("fail rule pattern", wired.service)
    assert "is stale: it drops " in said
    assert "deploy this release's module or forwarder template" in said


@pytest.mark.parametrize("action", ["sts:AssumeRole", "ec2:CreateTags", "s3:PutObject"])
def test_a_pattern_that_predates_a_rule_of_ones_own(wired, tmp_path, action):
    rule = tmp_path / "own.yaml"
    rule.write_text(OWN_RULE.replace("ACTION", "dynamodb:DeleteTable"))
    wired.service.configure(rules=str(rule))
    assert troubles(wired.service) == {}

    rule.write_text(OWN_RULE.replace("ACTION", action))
    said = only("fail rule pattern", wired.service)
    assert f"it drops {action}" in said
    assert "needed by my-rule" in said
    wired.rule(pattern=json.loads(detector("rules", "pattern", "--rules", rule).stdout))
    assert troubles(wired.service) == {}


def test_rules_written_by_hand_may_share_the_work(wired):
    wired.rule(pattern={"detail": {"readOnly": [False]}}, State="ENABLED")
    found = troubles(wired.service)
    assert list(found) == ["fail rule state", "fail rule pattern"]
    assert "denied reads" in found["fail rule pattern"]
    wired.rule("failures", pattern={"detail": {"errorCode": [{"exists": True}]}})
    assert troubles(wired.service) == {}


def test_a_missing_queue(wired):
    wired.queue.client.delete_queue(QueueUrl=wired.queue.url)
    found = troubles(wired.service)
    assert list(found) == ["fail source sqs", "unknown wiring"]
    assert "does not exist" in found["fail source sqs"]


def test_a_queue_that_admits_another_rule_and_has_dead_letters(wired):
    dead = Queue(wired.account.url)
    dead.send(loss())
    wired.set_attribute("RedrivePolicy", {"deadLetterTargetArn": dead.arn, "maxReceiveCount": 5})
    wired.admit({"Service": "events.amazonaws.com"}, "arn:aws:events:*:*:rule/heartbeat")
    # As doctor advises. No rule sends to that queue, which is no fault.
    wired.service.configure(sources=[wired.queue.source, dead.source | {"name": "dead"}])
    found = troubles(wired.service)
    assert list(found) == ["warn dead letters", "warn queue policy"]
    assert "2 messages" in found["warn dead letters"]
    assert "admit rule calls in us-east-1," in found["warn queue policy"]


def test_a_stream(wired):
    kinesis = wired.account.client("kinesis")
    kinesis.create_stream(StreamName="events", ShardCount=1)
    wired.service.configure(sources=[{"type": "kinesis", "stream": "events"}])
    assert "stream events" in only("fail rule", wired.service)
    wired.rule(target=f"arn:aws:kinesis:us-east-1:{wired.account.id}:stream/events")
    only("warn heartbeat rule", wired.service)


def test_a_stream_that_is_misspelt_or_is_another_accounts(wired):
    wired.service.configure(sources=[{"type": "kinesis", "stream": "arn:aws:kinesis"}])
    assert list(troubles(wired.service)) == ["fail source kinesis", "unknown wiring"]
    foreign = "arn:aws:kinesis:us-east-1:111122223333:stream/events"
    wired.service.configure(sources=[{"type": "kinesis", "stream": foreign}])
    assert "credentials of account 111122223333" in troubles(wired.service)["unknown rule"]


def test_what_it_may_not_look_at_is_unknown(wired):
    policy = {
        "Version": "2012-10-17",
        "Statement": [{"Effect": "Allow", "Action": "sqs:*", "Resource": "*"}],
    }
    with wired.account.limited_to(policy) as wired.service.env:
        found = troubles(wired.service)
    assert list(found) == ["unknown trail", "unknown rule"]
    assert "cloudtrail:DescribeTrails" in found["unknown trail"]


def test_an_account_whose_iam_is_out_of_reach(wired):
    wired.service.configure(iam={"accounts": [wired.account.id, "111122223333"]})
    assert "cannot be read in 111122223333: " in only("fail iam", wired.service)


def test_it_runs_beside_the_service_and_names_a_silent_account(service, store_url):
    running = service(store=store_url, receivers=[NOBODY]).start()
    timeline_rows = [
        {
            "detail-type": "Scheduled Event",
            "account": account,
            "region": "us-east-1",
            "time": format_time(at),
        }
        for account, at in (("111122223333", time.time()), ("444455556666", time.time() - 3600))
    ]
    running.trail.write_text("".join(json.dumps(each) + "\n" for each in timeline_rows))
    running.until(
        lambda: running.metric("detector_heartbeat_timestamp_seconds", account="444455556666")
    )
    running.feed([record(seconds_until_now(), "ssm:GetParameter")])
    said = only("warn heartbeats", running)
    assert "444455556666" in said
    assert "111122223333" not in said


def test_a_store_that_cannot_be_used(service, tmp_path):
    with sqlite3.connect(tmp_path / "newer.db") as newer:
        newer.execute("CREATE TABLE alembic_version AS SELECT '9999' AS version_num")
    newer.close()
    for store, reason in {
        f"sqlite:///{tmp_path}/newer.db": "Upgrade",
        f"sqlite:///{tmp_path}/nowhere/store.db": "nowhere is missing",
        f"postgresql://me:hush-hush@127.0.0.1:{free_port()}/db": "refused",
    }.items():
        said = only("fail store", service(store=store, receivers=[NOBODY]))
        assert reason in said
        assert "hush" not in said


def test_a_config_that_watches_nothing_and_tells_no_one(service):
    assert list(troubles(service(sources=[]))) == ["fail config", "warn config"]


def test_a_config_that_cannot_be_read_is_wrong_usage(tmp_path):
    (tmp_path / "config.yaml").write_text("sauces: []")
    assert "sauces" in detector("doctor", "-c", tmp_path / "config.yaml", expect=2).stderr


def test_the_test_alert_reaches_every_receiver_and_is_resolved(service, pagerduty, endpoint):
    others = [endpoint() for _ in range(3)]
    receivers = [
        pagerduty.config,
        {"type": "slack", "webhook_url": others[0].url},
        {"type": "alertmanager", "urls": [others[1].url]},
        {"type": "webhook", "url": others[2].url, "severities": ["warning"]},
    ]
    configured = service(receivers=receivers)
    assert troubles(configured) == {}
    assert pagerduty.actions == []

    assert troubles(configured, "--send-test", "--resolve-after", "0") == {}
    assert [action for action, _ in pagerduty.actions] == ["trigger", "resolve"]
    assert not pagerduty.firing
    assert pagerduty.endpoint.accepted[0]["payload"]["summary"].startswith("TEST")
    for each in others:
        assert ["TEST" in json.dumps(body) for body in each.accepted] == [True, True]


def test_the_test_alert_goes_only_to_a_receiver_that_is_named(service, pagerduty, endpoint):
    chosen = endpoint()
    configured = service(receivers=[pagerduty.config, {"type": "webhook", "url": chosen.url}])
    test = ("--send-test", "--resolve-after", "0", "--receiver")
    assert "pagerduty and webhook" in configured.command("doctor", *test, "hook", expect=2).stderr
    assert troubles(configured, *test, "webhook") == {}
    assert (len(chosen.accepted), pagerduty.actions) == (2, [])


def test_a_receiver_that_refuses_the_test_alert(service, pagerduty):
    key = pagerduty.config["routing_key"]
    pagerduty.endpoint.answer = lambda request: (400, {"errors": [f"bad key {key}"]}, {})
    said = only("fail receiver pagerduty", service(receivers=[pagerduty.config]), "--send-test")
    assert "HTTP 400" in said
    assert key not in said


WORDS = st.sampled_from(["Put", "PutRole", "putrole", "Role"])
TESTS = st.one_of(
    WORDS,
    st.booleans(),
    st.fixed_dictionaries({"exists": st.booleans()}),
    st.fixed_dictionaries({"anything-but": WORDS | st.lists(WORDS, min_size=1)}),
    st.fixed_dictionaries({"anything-but": st.fixed_dictionaries({"prefix": WORDS})}),
    st.fixed_dictionaries({"prefix": st.fixed_dictionaries({"equals-ignore-case": WORDS})}),
    *(st.fixed_dictionaries({each: WORDS}) for each in ("prefix", "suffix", "equals-ignore-case")),
)
FIELDS = st.dictionaries(st.sampled_from("ab"), st.lists(TESTS, min_size=1, max_size=2), min_size=1)


@given(
    FIELDS | st.fixed_dictionaries({"$or": st.lists(FIELDS, min_size=2, max_size=2)}),
    st.dictionaries(st.sampled_from("abc"), WORDS | st.booleans(), min_size=1),
)
def test_patterns_match_as_they_do_in_moto(fields, detail):
    pattern, event = {"detail": fields}, {"detail": detail}
    assert matches(pattern, event) == EventPattern.load(json.dumps(pattern)).matches_event(event)
