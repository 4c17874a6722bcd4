"""Follows trail files to a queue: from the trail to its bucket, and on through a notice."""

import contextlib
import time
from collections.abc import AsyncIterator
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import unquote_plus

from detector.cloudtrail.arn import Arn
from detector.doctor.result import Result, Status, not_checked
from detector.doctor.trail import PERMISSIONS, Trail, judge_trail, trails_in
from detector.doctor.transport import Transport
from detector.sources.aws import AWS_ERRORS, Client, advice, aws_client
from detector.util.durations import DAY, format_time
from detector.util.text import listed

_NOTICES, _FILES = "trail notices", "trail files"
_WATCH_THE_COUNT = "See that detector_events_total grows for this source."
# CloudTrail writes each file with one PutObject.
_WRITE_EVENT = "s3:ObjectCreated:Put"


async def check_trail_queue(queue: Transport, iam_region: str) -> AsyncIterator[Result]:
    """Checks the trail that feeds the queue, that its files are announced, and can be read."""
    try:
        trail = await _trail_behind(queue, iam_region)
    except AWS_ERRORS as error:
        yield not_checked(_NOTICES, iam_region, error, PERMISSIONS)
        return
    if trail is None:
        senders = listed(queue.senders) or "any bucket or topic"
        detail = f"{queue} admits {senders}, but no trail that can be seen from here sends there"
        yield Result(_NOTICES, Status.UNKNOWN, detail, _WATCH_THE_COUNT)
        return
    # Another trail may be the one that passes the general check.
    if (state := await judge_trail(trail, iam_region, for_iam=True)).status is not Status.OK:
        yield state
    async with aws_client("s3") as s3:
        files, key = await _check_files(s3, trail, iam_region)
        yield files
        try:
            yield await _check_notices(s3, queue, trail, key)
        except AWS_ERRORS as error:
            needed = "s3:GetBucketNotification and sns:ListSubscriptionsByTopic"
            yield not_checked(_NOTICES, f"what leads to {queue}", error, needed)


async def _trail_behind(queue: Transport, region: str) -> Trail | None:
    trails = await trails_in(region)
    for trail in trails:
        if queue.names(_bucket_arn(trail)) or queue.names(trail.get("SnsTopicARN", "")):
            return trail
    async with aws_client("s3") as s3:
        for trail in trails:
            with contextlib.suppress(*AWS_ERRORS):  # The role may look at only one trail's bucket.
                found = await s3.get_bucket_notification_configuration(Bucket=trail["S3BucketName"])
                if _notifications_for(queue, found):
                    return trail
    return None


async def _check_files(s3: Client, trail: Trail, region: str) -> tuple[Result, str]:
    """Checks that a recent trail file can be read. Also returns its key, or one like it."""
    bucket, account = trail["S3BucketName"], Arn.parse(trail["TrailARN"]).account
    root = f"{trail.get('S3KeyPrefix', '').strip('/')}/AWSLogs/".removeprefix("/")
    below = f"{account}/CloudTrail/{region}/"
    yesterday = format_time(time.time() - DAY)[:10].replace("-", "/")
    key = f"{root}{below}{yesterday}/file.json.gz"
    try:
        top = await s3.list_objects_v2(Bucket=bucket, Prefix=f"{root}o-", Delimiter="/")
        folders = [*(common["Prefix"] for common in top.get("CommonPrefixes", ())), root]
        for folder in (parent + below for parent in folders):
            recent = await s3.list_objects_v2(
                Bucket=bucket, Prefix=folder, StartAfter=folder + yesterday, MaxKeys=10
            )
            if files := [file["Key"] for file in recent.get("Contents", ()) if file["Size"]]:
                key = files[0]
                break
        else:
            detail = f"s3://{bucket}/{root} has no file of {region} since yesterday"
            return Result(_FILES, Status.WARN, detail, "Check the bucket's policy."), key
    except AWS_ERRORS as error:
        return not_checked(_FILES, f"bucket {bucket}", error, "s3:ListBucket"), key
    try:
        (await s3.get_object(Bucket=bucket, Key=key, Range="bytes=0-0"))["Body"].close()
    except AWS_ERRORS as error:
        return Result(
            _FILES,
            Status.FAIL,
            f"s3://{bucket}/{key} cannot be read: {advice(error, 's3:GetObject and kms:Decrypt')}",
            "Check `prefix` and `kms_key_arn` in the module's `trail`. In another account, the "
            "bucket's and the key's policies must admit the role too.",
        ), key
    return Result(_FILES, Status.OK, f"those in s3://{bucket}/{root} can be read"), key


async def _check_notices(s3: Client, queue: Transport, trail: Trail, key: str) -> Result:
    bucket = trail["S3BucketName"]
    if queue.names(topic := trail.get("SnsTopicARN", "")):
        return await _check_subscription(queue, topic)
    found = await s3.get_bucket_notification_configuration(Bucket=bucket)
    if not (leading := _notifications_for(queue, found)):
        detail = f"no notification of bucket {bucket} leads to {queue}"
        return Result(_NOTICES, Status.FAIL, detail, f"Add one that sends to {queue.arn}.")
    if not (
        matching := [notification for notification in leading if _announces(notification, key)]
    ):
        root = key[: key.index("AWSLogs/")] + "AWSLogs/"
        return Result(
            _NOTICES,
            Status.FAIL,
            f"the notification of bucket {bucket} does not match files such as {key}",
            f"Have it take s3:ObjectCreated:* under {root}, or set `prefix` in the module's "
            "`trail`.",
        )
    if "TopicArn" in matching[0]:
        return await _check_subscription(queue, matching[0]["TopicArn"])
    return Result(_NOTICES, Status.OK, f"bucket {bucket} announces its files to {queue}")


async def _check_subscription(queue: Transport, topic: str) -> Result:
    arn = Arn.parse(topic)
    async with aws_client("sns", arn.region) as sns:
        async for page in sns.get_paginator("list_subscriptions_by_topic").paginate(TopicArn=topic):
            for subscription in page["Subscriptions"]:
                is_confirmed = subscription["SubscriptionArn"].startswith("arn:")
                if subscription["Endpoint"] == str(queue.arn) and is_confirmed:
                    return Result(_NOTICES, Status.OK, f"topic {arn.resource} sends to {queue}")
    detail = f"{queue} has no confirmed subscription to topic {arn.resource}"
    return Result(_NOTICES, Status.FAIL, detail, f"Subscribe {queue.arn} to {topic}.")


def _notifications_for(queue: Transport, found: dict[str, Any]) -> list[dict[str, Any]]:
    """A bucket's notifications that send to the queue, or to a topic that the queue admits."""
    return [
        *(
            entry
            for entry in found.get("QueueConfigurations", ())
            if entry["QueueArn"] == str(queue.arn)
        ),
        *(
            entry
            for entry in found.get("TopicConfigurations", ())
            if queue.names(entry["TopicArn"])
        ),
    ]


def _announces(notification: dict[str, Any], key: str) -> bool:
    rules = notification.get("Filter", {}).get("Key", {}).get("FilterRules", ())
    filters = {rule["Name"].lower(): unquote_plus(rule["Value"]) for rule in rules}
    return (
        any(fnmatchcase(_WRITE_EVENT, event) for event in notification["Events"])
        and key.startswith(filters.get("prefix", ""))
        and key.endswith(filters.get("suffix", ""))
    )


def _bucket_arn(trail: Trail) -> str:
    return f"arn:{Arn.parse(trail['TrailARN']).partition}:s3:::{trail['S3BucketName']}"
