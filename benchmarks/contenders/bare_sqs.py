"""Nothing but aiobotocore and orjson. Empties the queue, and prints how many events it held."""

import asyncio
import sys

import orjson
from aiobotocore.session import AioSession

POLLS_AT_ONCE = 8


async def poll(sqs, url):
    count = 0
    while True:
        reply = await sqs.receive_message(QueueUrl=url, MaxNumberOfMessages=10)
        if not (messages := reply.get("Messages")):
            return count
        for message in messages:
            orjson.loads(message["Body"])
        entries = [
            {"Id": str(number), "ReceiptHandle": each["ReceiptHandle"]}
            for number, each in enumerate(messages)
        ]
        await sqs.delete_message_batch(QueueUrl=url, Entries=entries)
        count += len(messages)


async def consume(url):
    async with AioSession().create_client("sqs", endpoint_url=url) as sqs:
        print(sum(await asyncio.gather(*(poll(sqs, url) for _ in range(POLLS_AT_ONCE)))))


asyncio.run(consume(sys.argv[1]))
