"""The Kinesis calls that are made, and the cursors that they resume from."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from detector.cloudtrail.arn import Arn
from detector.sources.aws import CALL_SECONDS, Client, aws_client, calling
from detector.sources.settings import KinesisSettings
from detector.util.deadline import deadline
from detector.util.durations import HOUR

CALLS_AT_ONCE = 16
RECORDS_PER_CALL = 1000

_AT_TIME = "time:"


def shard_id(shard: str) -> str:
    return shard.partition("@")[0]


def cursor_at(moment: float) -> str:
    """The cursor of a moment. Any other is the last sequence number read, or None at first."""
    return f"{_AT_TIME}{int(moment)}"


class Stream:
    def __init__(self, client: Client, name: str) -> None:
        self._client, self.name = client, name
        self._by_arn = {"StreamARN": name} if name.startswith("arn:") else {}
        self._named = self._by_arn or {"StreamName": name}

    async def layout(self) -> tuple[list[str], float]:
        """The shards and the retention. An id has the creation time, as a new stream reuses ids."""
        async with calling(f"stream {self.name}", "kinesis:DescribeStreamSummary"):
            described = await self._client.describe_stream_summary(**self._named)
        summary = described["StreamDescriptionSummary"]
        created = int(summary["StreamCreationTimestamp"].timestamp())
        shards: list[str] = []
        # botocore's paginator sends the name along with the token, which Kinesis refuses.
        request = self._named
        while True:
            async with calling(f"stream {self.name}", "kinesis:ListShards"):
                page = await self._client.list_shards(**request)
            shards += [f"{shard['ShardId']}@{created}" for shard in page["Shards"]]
            if not page.get("NextToken"):
                return shards, summary["RetentionPeriodHours"] * HOUR
            request = {"NextToken": page["NextToken"]}

    async def iterator(self, shard: str, cursor: str | None) -> str | None:
        start: dict[str, Any]
        if cursor is None:
            start = {"ShardIteratorType": "TRIM_HORIZON"}
        elif cursor.startswith(_AT_TIME):
            moment = int(cursor.removeprefix(_AT_TIME))
            start = {"ShardIteratorType": "AT_TIMESTAMP", "Timestamp": moment}
        else:
            start = {"ShardIteratorType": "AFTER_SEQUENCE_NUMBER", "StartingSequenceNumber": cursor}
        async with deadline(CALL_SECONDS, f"stream {self.name}"):
            reply = await self._client.get_shard_iterator(
                **self._named, ShardId=shard_id(shard), **start
            )
        iterator: str | None = reply.get("ShardIterator")
        return iterator

    async def records(self, iterator: str | None, limit: int = RECORDS_PER_CALL) -> dict[str, Any]:
        if iterator is None:  # The shard is closed, and nothing lies after the cursor.
            return {"Records": []}
        async with deadline(2 * CALL_SECONDS, f"stream {self.name}"):  # A reply can be 10 MiB.
            reply: dict[str, Any] = await self._client.get_records(
                **self._by_arn, ShardIterator=iterator, Limit=limit
            )
        return reply


@asynccontextmanager
async def open_stream(settings: KinesisSettings) -> AsyncIterator[Stream]:
    region = settings.region or Arn.parse(settings.stream).region or None
    async with aws_client("kinesis", region, connections=CALLS_AT_ONCE + 1) as client:
        yield Stream(client, settings.stream)
