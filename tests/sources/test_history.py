"""`scan` of a bucket and of CloudTrail's event history."""

import json
import os
import time
from datetime import datetime
from urllib.parse import unquote

from tests.rules.examples import repeat_rule, save
from tests.sources.watching import noise, scanned
from tests.support.command import detector, scan
from tests.support.proxy import answer, refusal, s3_refusal
from tests.support.records import (
    ACCOUNT,
    delete,
    lines,
    loss,
    record,
    refused,
    seconds_until_now,
    shifted,
)
from tests.support.service import without_ids
from tests.support.store import RULES

DAY = 86400
OTHER = "444455556666"


def test_a_bucket_is_listed_only_for_the_days_needed(bucket, proxy, moto):
    root = "audit/AWSLogs/o-abcdefghij"
    own, other = loss(), loss(account=OTHER)
    bucket.put_trail_file(own[:1], root=root)
    bucket.put_trail_file(own[1:], "2025/03/05", root=root)  # Delivered after midnight.
    bucket.put_trail_file(other, root=root, account=OTHER)
    for day, by in (("2025/03/03", -1), ("2025/03/06", 2), ("2024/03/04", -365)):
        bucket.put_trail_file(shifted(loss(role=f"day{by}"), by * DAY), day, root=root)
    for neighbour in ("CloudTrail-Digest", "Config"):
        bucket.put(f"{root}/{ACCOUNT}/{neighbour}/us-east-1/2025/03/04/a.json.gz", b"junk")
    bucket.put(f"{root}/{ACCOUNT}/CloudTrail/", b"")
    bucket.put("audit-old/a.json", b"junk")
    s3 = proxy(moto)
    url, env = f"s3://{bucket.name}/audit", {"AWS_ENDPOINT_URL_S3": s3.url}

    found = scan(url, "--since", "2025-03-04", "--until", "2025-03-04", env=env)
    assert without_ids(found["incidents"]) == scanned([*own, *other])
    asked = unquote(" ".join(call.path for call in s3.calls))
    assert not [each for each in ("03/03", "03/06", "2024/", "Digest", "Config") if each in asked]
    assert len(scan(url, env=env)["incidents"]) == 5
    nothing = detector("scan", url, "--since", "2025-06-01", env=env, expect=2)
    assert "no files for this period" in nothing.stderr


def test_what_cannot_be_fetched_is_named_and_the_rest_is_read(bucket, proxy, moto):
    forbidden = bucket.put_trail_file(loss(role="forbidden"))
    large = [each | {"padding": os.urandom(500_000).hex()} for each in noise(5)]
    key = bucket.put("large file.jsonl", lines([*large, *loss()]).encode())
    s3 = proxy(moto)
    s3.faults["GET"] = lambda call: forbidden in call.path and s3_refusal("AccessDenied", 403)
    urls = [f"s3://{bucket.name}", "s3://no-such-bucket/x", "s3://"]

    result = detector("scan", *urls, env={"AWS_ENDPOINT_URL_S3": s3.url}, expect=2)
    assert "role/orders-api" in result.stdout
    assert f"{forbidden}: access is denied; allow s3:GetObject" in result.stderr
    assert "s3://no-such-bucket/x: it does not exist" in result.stderr
    assert "the name is not valid" in result.stderr
    assert scan(f"s3://{bucket.name}/{key}", env=bucket.env)["events"]["read"] == 7


class EventHistory:
    """LookupEvents as AWS documents it: one filter, newest first, in pages, and throttled."""

    def __init__(self, records):
        self._records = sorted(records, key=lambda each: each["eventTime"], reverse=True)
        self._tokens, self._throttle_next = {}, True
        self.asked = []

    def __call__(self, call):
        request = call.json
        (attribute,) = request["LookupAttributes"]
        region = call.headers["Authorization"].split("/")[2]
        self.asked.append((time.monotonic(), region, attribute["AttributeValue"]))
        token = request.pop("NextToken", None)
        if token and self._throttle_next:
            self._throttle_next = False
            return refusal("ThrottlingException")
        start, first_request = self._tokens[token] if token else (0, request)
        if request != first_request or attribute["AttributeKey"] != "EventName":
            return refusal("InvalidNextTokenException")
        matching = [
            {"CloudTrailEvent": json.dumps(each)}
            for each in self._records
            if (each["eventName"], each["awsRegion"]) == (attribute["AttributeValue"], region)
            and request["StartTime"]
            <= datetime.fromisoformat(each["eventTime"]).timestamp()
            <= request["EndTime"]
        ]
        page = {"Events": matching[start : start + 50]}
        if start + 50 < len(matching):
            page["NextToken"] = f"token-{len(self._tokens)}"
            self._tokens[page["NextToken"]] = (start + 50, request)
        return answer(page)


def test_lookup_asks_for_the_calls_needed_within_the_rate_limit(proxy):
    at = seconds_until_now() - 600
    story = [delete(at), *(refused(at + 1 + number) for number in range(110))]
    history = EventHistory([*story, *loss(at - 2 * DAY, role="too-old"), *noise(3)])
    api = proxy()
    api.faults["LookupEvents"] = history
    env = {"AWS_ENDPOINT_URL_CLOUDTRAIL": api.url, "AWS_REGION": "eu-west-1"}

    began = time.monotonic()
    found = scan("--lookup", "24h", env=env)
    assert without_ids(found["incidents"]) == scanned(story)
    queries = {(region, name) for _, region, name in history.asked}
    assert {("us-east-1", "DetachRolePolicy"), ("eu-west-1", "PutBucketPolicy")} <= queries
    assert not [name for _, name in queries if name.startswith(("Get", "List", "Describe"))]
    in_iam_region = [when for when, region, _ in history.asked if region == "us-east-1"]
    assert all(when - began >= number / 2 for number, when in enumerate(in_iam_region))
    unserved = {each["rule"] for each in found["coverage"]["unserved_rules"]}
    assert {"iam-removal-caused-denials", "write-retry-stuck"} <= unserved
    assert {"working-call-denied", "access-in-use-removed"} <= unserved
    assert "iam-inline-policy-lost" not in unserved


def test_a_lookup_that_cannot_be_made_is_no_all_clear(proxy):
    api = proxy()
    api.faults["LookupEvents"] = lambda _: refusal("AccessDeniedException")
    env = {"AWS_ENDPOINT_URL_CLOUDTRAIL": api.url}
    result = detector("scan", "--lookup", "1h", env=env, expect=2)
    assert "allow cloudtrail:LookupEvents" in result.stderr
    assert "No incidents" not in result.stdout
    assert len(api.calls) == 1
    assert "keeps 90 days" in detector("scan", "--lookup", "100d", env=env, expect=2).stderr
    assert "--lookup: Expected" in detector("scan", "--lookup", "soon", env=env, expect=2).stderr


def test_lookup_knows_versioned_names_and_the_region_of_a_global_service(proxy, tmp_path):
    at, request = seconds_until_now() - 600, {"name": "x"}
    calls = {
        "lambda:DeleteFunction20150331": "eu-west-1",
        "lambda:RemovePermission20150331v2": "eu-west-1",
        "route53:DeleteHostedZone": "us-east-1",
    }
    api = proxy()
    api.faults["LookupEvents"] = EventHistory(
        [record(at, action, request, region=region) for action, region in calls.items()]
    )
    match = ["lambda:DeleteFunction", "lambda:RemovePermission", "route53:DeleteHostedZone"]
    rule = repeat_rule(match, count=1, per=["action"])
    off = {rule_id: {"enabled": False} for rule_id in RULES}
    config = save(tmp_path, {"rules": str(save(tmp_path, rule)), "overrides": off}, "config.yaml")
    env = {"AWS_ENDPOINT_URL_CLOUDTRAIL": api.url, "AWS_REGION": "eu-west-1"}
    assert len(scan("--lookup", "1h", "--config", config, env=env)["incidents"]) == 3
