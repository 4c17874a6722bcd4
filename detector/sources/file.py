"""A file of JSON lines, followed as it grows."""

import asyncio
import time
from pathlib import Path

from detector.position import Position
from detector.sources.base import Intake, Message
from detector.sources.settings import FileSettings

SHARD = "file"


class FileSource:
    def __init__(self, settings: FileSettings) -> None:
        self._path = Path(settings.path)

    async def run(self, intake: Intake) -> None:
        offset = int((await intake.register({SHARD: "0"}))[SHARD].cursor or 0)
        while True:
            read_at = time.time()
            data = (await asyncio.to_thread(self._path.read_bytes))[offset:]
            data = data[: data.rfind(b"\n") + 1]
            messages = [Message(line, f"{self._path}") for line in data.splitlines() if line]
            offset += len(data)
            await intake.deliver(messages, [Position(SHARD, str(offset), caught_up_at=read_at)])
            await asyncio.sleep(0.2)

    async def probe(self) -> str:
        return str(self._path)
