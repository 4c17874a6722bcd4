"""Nothing but aiokafka and orjson. Reads the given number of events, and prints that number."""

import asyncio
import sys

import orjson
from aiokafka import AIOKafkaConsumer


async def consume(broker, topic, wanted):
    count = 0
    options = {
        "bootstrap_servers": broker,
        "group_id": sys.argv[4],
        "auto_offset_reset": "earliest",
    }
    async with AIOKafkaConsumer(topic, **options) as consumer:
        while count < wanted:
            for messages in (await consumer.getmany(timeout_ms=1000, max_records=5000)).values():
                for message in messages:
                    orjson.loads(message.value)
                count += len(messages)
    print(count)


asyncio.run(consume(sys.argv[1], sys.argv[2], int(sys.argv[3])))
