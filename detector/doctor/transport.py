"""What a queue or a stream says about itself, and about who may feed it."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import orjson

from detector.cloudtrail.arn import Arn
from detector.doctor.result import Result, Status, not_checked
from detector.doctor.routes import BusRule
from detector.policy.documents import as_list
from detector.sources.aws import AWS_ERRORS, aws_client
from detector.sources.settings import KinesisSettings, SqsSettings
from detector.sources.sqs.queue import region_of as queue_region
from detector.util.text import counted, listed


class Transport(NamedTuple):
    arn: Arn
    allowed: list[dict[str, Any]]
    """The Allow statements of a queue's policy."""
    dead_letters: Arn = Arn()

    @property
    def takes_notices(self) -> bool:
        """Whether S3 or SNS may send to it, as they do to announce trail files."""
        return any(mark in str(self.allowed) for mark in ("s3.", ":s3:", "sns.", ":sns:"))

    @property
    def senders(self) -> list[str]:
        """The ARNs, or globs of them, that its policy names as the source."""
        return [arn for statement in self.allowed for arn in _source_arns(statement)]

    def names(self, sender: str) -> bool:
        return bool(sender) and any(fnmatchcase(sender, glob) for glob in self.senders)

    def __str__(self) -> str:
        is_queue = self.arn.service == "sqs"
        return f"queue {self.arn.resource}" if is_queue else self.arn.resource.replace("/", " ")


async def describe(settings: SqsSettings | KinesisSettings) -> Transport:
    if isinstance(settings, KinesisSettings):
        if arn := Arn.parse(settings.stream):
            return Transport(arn, [])
        async with aws_client("kinesis", settings.region) as kinesis:
            reply = await kinesis.describe_stream_summary(StreamName=settings.stream)
        return Transport(Arn.parse(reply["StreamDescriptionSummary"]["StreamARN"]), [])
    async with aws_client("sqs", queue_region(settings)) as sqs:
        reply = await sqs.get_queue_attributes(QueueUrl=settings.queue_url, AttributeNames=["All"])
    attributes = reply["Attributes"]
    policy, redrive = (
        orjson.loads(attributes.get(key) or "{}") for key in ("Policy", "RedrivePolicy")
    )
    statements = as_list(policy.get("Statement"))
    return Transport(
        Arn.parse(attributes["QueueArn"]),
        [statement for statement in statements if statement.get("Effect") == "Allow"],
        Arn.parse(redrive.get("deadLetterTargetArn")),
    )


def check_queue_policy(queue: Transport, rules: list[BusRule]) -> Result:
    """Warns if the policy does not seem to admit the rules. A target may use a role instead."""
    refused = [
        rule for rule in rules if not any(_admits(statement, rule) for statement in queue.allowed)
    ]
    if not refused:
        return Result("queue policy", Status.OK, f"{queue} admits its rules")
    return Result(
        "queue policy",
        Status.WARN,
        f"the policy of {queue} does not seem to admit {listed([*map(str, refused)])}, "
        "and EventBridge does not retry what is refused",
        "Allow sqs:SendMessage to events.amazonaws.com, with each rule's ARN as aws:SourceArn.",
    )


async def check_dead_letters(arn: Arn) -> Result:
    count = "ApproximateNumberOfMessages"
    try:
        async with aws_client("sqs", arn.region) as sqs:
            url = f"{sqs.meta.endpoint_url}/{arn.account}/{arn.resource}"
            reply = await sqs.get_queue_attributes(QueueUrl=url, AttributeNames=[count])
    except AWS_ERRORS as error:
        return not_checked("dead letters", f"queue {arn.resource}", error, "sqs:GetQueueAttributes")
    if not (waiting := int(reply["Attributes"][count])):
        return Result("dead letters", Status.OK, f"queue {arn.resource} is empty")
    return Result(
        "dead letters",
        Status.WARN,
        f"queue {arn.resource} holds {counted(waiting, 'message')} that the service has not read",
        "Mend the cause, then read them: list that queue under `sources` until it is empty.",
    )


def _admits(statement: dict[str, Any], rule: BusRule) -> bool:
    principal = str(statement.get("Principal"))
    sources = list(_source_arns(statement))
    return ("events." in principal or "*" in principal) and (
        not sources or any(fnmatchcase(str(rule.arn), glob) for glob in sources)
    )


def _source_arns(statement: dict[str, Any]) -> Iterator[str]:
    for tests in statement.get("Condition", {}).values():
        for key, values in tests.items():
            if key.lower() == "aws:sourcearn":
                yield from as_list(values)
