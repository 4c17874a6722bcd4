"""The SQS calls that are made."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

import structlog
from botocore.exceptions import ClientError

from detector.sources.aws import AWS_ERRORS, CALL_SECONDS, Client, aws_client, calling, is_denial
from detector.sources.base import Message
from detector.sources.settings import SqsSettings
from detector.util.backoff import backoff
from detector.util.deadline import deadline

BATCH = 10
POLLS_AT_ONCE = 8

_ATTEMPTS = 3
_REGION = re.compile(r"[/.]([a-z]{2,4}(?:-[a-z]+)+-\d+)\.[^/]*amazonaws\.")

log = structlog.get_logger()


class Receipt(NamedTuple):
    id: str
    handle: str
    sent_at: float
    """When the message was sent, on the monotonic clock."""
    message: Message


class Counts(NamedTuple):
    """A queue's counts of messages, which may be a minute old, and its visibility timeout."""

    waiting: int
    hidden: int
    visibility: int


class Queue:
    def __init__(self, client: Client, url: str) -> None:
        self._client, self._url = client, url
        self.name = url.rstrip("/").rpartition("/")[2]

    async def counts(self) -> Counts:
        names = [
            "ApproximateNumberOfMessages",
            "ApproximateNumberOfMessagesNotVisible",
            "VisibilityTimeout",
        ]
        async with calling(f"queue {self.name}", "sqs:GetQueueAttributes"):
            reply = await self._client.get_queue_attributes(
                QueueUrl=self._url, AttributeNames=names
            )
        return Counts(*(int(reply["Attributes"].get(name, 0)) for name in names))

    async def receive(self, wait: int, visibility: int) -> list[Receipt]:
        async with calling(
            f"queue {self.name}", "sqs:ReceiveMessage and kms:Decrypt", wait + CALL_SECONDS
        ):
            reply = await self._client.receive_message(
                QueueUrl=self._url,
                MaxNumberOfMessages=BATCH,
                WaitTimeSeconds=wait,
                VisibilityTimeout=visibility,
                MessageSystemAttributeNames=["SentTimestamp"],
            )
        return [self._receipt(received) for received in reply.get("Messages", ())]

    async def delete(self, receipts: Sequence[Receipt]) -> None:
        """Deletes messages. One that is left comes again, and is known by its event ids."""
        await self._batched("delete", self._client.delete_message_batch, receipts)

    async def hide(self, receipts: Sequence[Receipt], seconds: int) -> None:
        call = self._client.change_message_visibility_batch
        await self._batched("change the visibility of", call, receipts, VisibilityTimeout=seconds)

    async def check_permissions(self) -> None:
        """Tests each permission with an invalid request, which touches no message."""
        client, handle = self._client, {"ReceiptHandle": "probe"}
        at_once = {"VisibilityTimeout": 0}
        too_many = {"MaxNumberOfMessages": BATCH + 1, "WaitTimeSeconds": 0}
        for action, call, request in (
            ("ReceiveMessage", client.receive_message, too_many | at_once),
            ("DeleteMessage", client.delete_message, handle),
            ("ChangeMessageVisibility", client.change_message_visibility, handle | at_once),
        ):
            async with calling(f"queue {self.name}", f"sqs:{action}"):
                try:
                    await call(QueueUrl=self._url, **request)
                except ClientError as error:
                    if is_denial(error):
                        raise

    def _receipt(self, received: dict[str, Any]) -> Receipt:
        message_id = received["MessageId"]
        sent = received.get("Attributes", {}).get("SentTimestamp")
        body = received.get("Body", "").encode(errors="replace")
        message = Message(body, f"{self.name}, message {message_id}")
        age = max(0, time.time() - int(sent) / 1000) if sent else 0
        return Receipt(message_id, received["ReceiptHandle"], time.monotonic() - age, message)

    async def _batched(
        self, verb: str, call: Callable[..., Any], receipts: Sequence[Receipt], **fields: int
    ) -> None:
        for start in range(0, len(receipts), BATCH):
            entries = [
                {"Id": str(number), "ReceiptHandle": receipt.handle, **fields}
                for number, receipt in enumerate(receipts[start : start + BATCH])
            ]
            try:
                async with deadline(CALL_SECONDS, "SQS"):
                    problems = await self._send_batch(call, entries)
            except (*AWS_ERRORS, TimeoutError) as error:
                problems = [str(error)]
            if problems:
                log.warning(f"cannot {verb} some messages", queue=self.name, error=problems[0])

    async def _send_batch(
        self, call: Callable[..., Any], entries: list[dict[str, Any]]
    ) -> list[str]:
        """The codes of the entries that failed for good. A reply of 200 can hide them."""
        problems: list[str] = []
        for attempt in range(1, _ATTEMPTS + 1):
            again = set()
            for failure in (await call(QueueUrl=self._url, Entries=entries)).get("Failed", ()):
                if failure.get("SenderFault") or attempt == _ATTEMPTS:
                    problems.append(failure.get("Code", ""))
                else:
                    again.add(failure["Id"])
            if not (entries := [entry for entry in entries if entry["Id"] in again]):
                break
            await asyncio.sleep(backoff(attempt, 1, first=0.1))
        return problems


def region_of(settings: SqsSettings) -> str | None:
    in_url = _REGION.search(settings.queue_url)
    return settings.region or (in_url[1] if in_url else None)


@asynccontextmanager
async def open_queue(settings: SqsSettings) -> AsyncIterator[Queue]:
    async with aws_client("sqs", region_of(settings), connections=2 * POLLS_AT_ONCE) as client:
        yield Queue(client, settings.queue_url)
