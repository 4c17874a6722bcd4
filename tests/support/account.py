"""A whole AWS account on a moto of its own, for tests that look at everything in it."""

import contextlib
import json
import sys
import time
import urllib.request
from pathlib import Path

import botocore.session
import pytest

from tests.support.servers import free_port, serving

WITH_READ_ONLY_CALLS = "ENABLED_WITH_ALL_CLOUDTRAIL_MANAGEMENT_EVENTS"


class Account:
    id = "123456789012"

    def __init__(self, url):
        self.url, self.env = url, {"AWS_ENDPOINT_URL": url}
        self._session = botocore.session.Session()

    def client(self, service, region="us-east-1"):
        return self._session.create_client(service, region, endpoint_url=self.url)

    def reset(self):
        self._tell_moto("reset")

    def start_trail(self, region="us-east-1", **options):
        self.client("s3").create_bucket(Bucket="trail-files")
        cloudtrail = self.client("cloudtrail", region)
        options = {"IsMultiRegionTrail": True, "IncludeGlobalServiceEvents": True} | options
        cloudtrail.create_trail(Name="main", S3BucketName="trail-files", **options)
        cloudtrail.start_logging(Name="main")

    def trail_key(self, root="AWSLogs"):
        """Of a file that the trail delivers today."""
        today = time.strftime("%Y/%m/%d", time.gmtime())
        return f"{root}/{self.id}/CloudTrail/us-east-1/{today}/file.json.gz"

    def put_calls(self, records, region="us-east-1", bus="default", source=None):
        """Puts each on a bus, as CloudTrail would. Unlike AWS, moto takes an `aws.` source."""
        events = self.client("events", region)
        for each in records:
            entry = {
                "Source": source or f"aws.{each['eventSource'].partition('.')[0]}",
                "DetailType": "AWS API Call via CloudTrail",
                "Detail": json.dumps(each),
                "EventBusName": bus,
            }
            assert not events.put_events(Entries=[entry]).get("FailedEntryCount")

    @contextlib.contextmanager
    def without_schedules(self, region="us-east-1"):
        """moto sends every event to a scheduled rule's targets, which would hide a bad pattern."""
        events = self.client("events", region)
        names = [r["Name"] for r in events.list_rules()["Rules"] if r.get("ScheduleExpression")]
        targets = {name: events.list_targets_by_rule(Rule=name)["Targets"] for name in names}
        for name in names:
            events.remove_targets(Rule=name, Ids=[each["Id"] for each in targets[name]])
        try:
            yield
        finally:
            for name in names:
                events.put_targets(Rule=name, Targets=targets[name])

    @contextlib.contextmanager
    def limited_to(self, policy):
        """The environment of a user who has only `policy`, while moto enforces IAM."""
        iam, user = self.client("iam"), {"UserName": "limited"}
        iam.create_user(**user)
        iam.put_user_policy(**user, PolicyName="only", PolicyDocument=json.dumps(policy))
        key = iam.create_access_key(**user)["AccessKey"]
        self._tell_moto("reset-auth", b"0")
        try:
            yield self.env | {
                "AWS_ACCESS_KEY_ID": key["AccessKeyId"],
                "AWS_SECRET_ACCESS_KEY": key["SecretAccessKey"],
            }
        finally:
            self._tell_moto("reset-auth", b"inf")

    def _tell_moto(self, path, data=b""):
        headers = {"Content-Type": "text/plain"}
        request = urllib.request.Request(f"{self.url}/moto-api/{path}", data, headers)
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).close()


@pytest.fixture(scope="session")
def private_moto():
    port = free_port()
    command = [Path(sys.executable).with_name("moto_server"), "-H", "127.0.0.1", "-p", port]
    with serving(command, port):
        yield Account(f"http://127.0.0.1:{port}")


@pytest.fixture
def account(private_moto):
    """An empty one."""
    private_moto.reset()
    return private_moto
