"""Checks the topics, and joins the consumer group or describes it."""

import asyncio
from collections.abc import Collection

from aiokafka import TopicPartition
from aiokafka.errors import KafkaError

from detector.decoding.limits import MIB
from detector.sources.base import Sink
from detector.sources.kafka.connection import (
    Consumer,
    connection_options,
    open_consumer,
    partitions_of,
    quieten_aiokafka,
)
from detector.sources.kafka.reading import FETCH_WAIT_MS, PATIENCE_SECONDS, Reading
from detector.sources.settings import KafkaSettings
from detector.util.deadline import deadline
from detector.util.errors import UserError

FETCH_BYTES = 8 * MIB


class KafkaSource:
    def __init__(self, settings: KafkaSettings) -> None:
        self._settings = settings
        connection_options(settings)  # A mistake in them stops the start.
        quieten_aiokafka()

    async def run(self, sink: Sink) -> None:
        # A broker may create a topic that is asked for by name, which would then look healthy.
        async with (
            open_consumer(self._settings) as consumer,
            deadline(2 * PATIENCE_SECONDS, "the brokers"),
        ):
            await consumer.start()
            await _require_topics(consumer, self._settings.topics)
        session_ms = int(self._settings.session_timeout * 1000)
        async with open_consumer(
            self._settings,
            group_id=self._settings.group,
            session_timeout_ms=session_ms,
            heartbeat_interval_ms=session_ms // 5,
            fetch_max_bytes=FETCH_BYTES,
            fetch_max_wait_ms=FETCH_WAIT_MS,
            metadata_max_age_ms=30_000,
            # A request to join is answered only when the group is complete.
            request_timeout_ms=session_ms + 2 * PATIENCE_SECONDS * 1000,
        ) as consumer:
            await Reading(consumer, self._settings, sink).run()

    async def probe(self) -> str:
        """Describes the topics without joining the group, which would take partitions."""
        settings = self._settings
        try:
            async with (
                open_consumer(settings, group_id=settings.group) as consumer,
                asyncio.timeout(2 * PATIENCE_SECONDS),
            ):
                await consumer.start()
                return await _survey(consumer, settings)
        except (KafkaError, OSError) as error:
            raise UserError(
                f"brokers {', '.join(settings.brokers)}: {str(error) or 'no answer'}; check the "
                "addresses, `tls` and `sasl`, and that the topics and the group may be read"
            ) from None


async def _require_topics(consumer: Consumer, topics: Collection[str]) -> None:
    if missing := set(topics) - await consumer.topics():
        raise UserError(
            f"topic {min(missing)}: it does not exist, or may not be described; check the name"
        )


async def _survey(consumer: Consumer, settings: KafkaSettings) -> str:
    await _require_topics(consumer, settings.topics)
    first = [TopicPartition(topic, 0) for topic in settings.topics]
    await consumer.end_offsets(first)
    partitions = partitions_of(consumer, settings.topics)
    ends = await consumer.end_offsets(partitions)
    starts = await consumer.beginning_offsets(partitions)
    offsets = await asyncio.gather(*map(consumer.committed, partitions))
    waiting = sum(
        max(0, ends[key] - max(starts[key], offset or 0))
        for key, offset in zip(partitions, offsets, strict=True)
    )
    return f"{len(partitions)} partitions, with {waiting:,} waiting for group {settings.group}"
