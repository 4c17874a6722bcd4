"""Each real Terraform run that pages, played onto moto and then undone."""

import json
import os
import re
import sys
from datetime import datetime
from pathlib import Path

import pytest
from botocore.exceptions import ClientError

from tests.restore.emulated import Cloud, save_scan, statements_in
from tests.support.command import detector_json, scan
from tests.support.records import START, lines, record
from tests.support.servers import free_port, serving
from tests.support.shell import MOTO_ACCOUNT
from tests.test_recordings import ANSWERS, BROKEN, records_of

PAGES = [name for name, each in ANSWERS.items() if each["answer"] == "page"]
CHANGE_DAY = "2026-03-03"


@pytest.fixture
def cloud():
    """A moto of its own, with AWS's managed policies, which are slow to load."""
    port = free_port()
    command = [Path(sys.executable).with_name("moto_server"), "-H", "127.0.0.1", "-p", port]
    with serving(command, port, env=os.environ | {"MOTO_IAM_LOAD_MANAGED_POLICIES": "true"}):
        yield Cloud(f"http://127.0.0.1:{port}", MOTO_ACCOUNT)


def set_up(cloud, name):
    """Plays the first day. Returns all the records, with the ids that moto chose."""
    records = records_of(name, BROKEN)
    for group in (each for each in records if each["eventName"] == "CreateSecurityGroup"):
        recorded, made = group["responseElements"]["groupId"], cloud.call(group)["GroupId"]
        records = json.loads(json.dumps(records).replace(recorded, made))
    unneeded = ("CreateSecurityGroup", "RevokeSecurityGroupEgress")
    cloud.play(
        [e for e in records if e["eventTime"] < CHANGE_DAY and e["eventName"] not in unneeded]
    )
    return records


def access(cloud):
    s3, sqs, sns, functions, ec2 = map(cloud.client, ("s3", "sqs", "sns", "lambda", "ec2"))
    policies = {}

    def read(name, get):
        try:
            policies[name] = get()
        except ClientError as error:
            if "NoSuch" not in str(error) and "NotFound" not in str(error):
                raise

    for name in (each["Name"] for each in s3.list_buckets()["Buckets"]):
        read(name, lambda name=name: s3.get_bucket_policy(Bucket=name)["Policy"])
    for name in (each["FunctionName"] for each in functions.list_functions()["Functions"]):
        read(name, lambda name=name: functions.get_policy(FunctionName=name)["Policy"])
    for url in sqs.list_queues()["QueueUrls"]:
        attributes = sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["All"])["Attributes"]
        policies[url.split("/")[-1]] = attributes.get("Policy")
    for arn in (each["TopicArn"] for each in sns.list_topics()["Topics"]):
        policies[arn.split(":")[-1]] = sns.get_topic_attributes(TopicArn=arn)["Attributes"][
            "Policy"
        ]
    found = {(name, e) for name, text in policies.items() if text for e in statements_in(text)}
    for group in ec2.describe_security_groups()["SecurityGroups"]:
        found |= {(group["GroupName"], json.dumps(each)) for each in group["IpPermissions"]}
    return found | cloud.access()


def as_record(step, number):
    """What CloudTrail would write of a step."""
    request = {key[0].lower() + key[1:]: value for key, value in step["parameters"].items()}
    if "bucket" in request:
        request = {"bucketName": request["bucket"], "bucketPolicy": json.loads(request["policy"])}
    if "ipPermissions" in request:
        request = json.loads(re.sub(r'"[A-Z]', lambda first: first[0].lower(), json.dumps(request)))
        for rule in request["ipPermissions"]:
            rule["ipRanges"] = {"items": rule["ipRanges"]}
        request["ipPermissions"] = {"items": request["ipPermissions"]}
    at = int(datetime.fromisoformat(BROKEN).timestamp()) - START + number
    return record(at, step["call"], request, by="on-call", agent="Botocore", account=MOTO_ACCOUNT)


def test_one_command_brings_back_the_access_that_each_lost(cloud, tmp_path):
    records = [each for name in PAGES for each in set_up(cloud, name)]
    before = access(cloud)
    cloud.play([each for each in records if each["eventTime"] > CHANGE_DAY])
    lost = before - access(cloud)
    assert [name for name in PAGES if not any(name in holder for holder, _ in lost)] == []

    # Some signs take minutes to show, and a scan goes by the time of its last event.
    records.append(records[0] | {"eventID": "now", "eventTime": BROKEN, "eventName": "ListRoles"})
    restore = ["restore", "--from", save_scan(records, tmp_path), "--yes"]
    steps = detector_json(*restore, env=cloud.env)["steps"]
    assert sorted(before - access(cloud)) == []
    assert len({each["incident"] for each in steps if each["status"] == "done"}) >= len(PAGES)
    assert len(cloud.attached("quota-split-attachment")) == 10

    repairs = [as_record(step, at) for at, step in enumerate(steps) if step["status"] == "done"]
    after = scan("-", stdin=lines(records + repairs))["incidents"]
    assert [each["subject"] for each in after if each["status"] == "open"] == []

    again = detector_json(*restore, env=cloud.env)["steps"]
    assert {each["status"] for each in again} == {"skipped"}
