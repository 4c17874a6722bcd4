"""Pools what the shards have read, so that hundreds of them need few transactions."""

import asyncio

from detector.sources.base import Message, Sink, warn_unfollowed
from detector.sources.position import Position
from detector.util.wakeup import Wakeup

IDLE_COMMIT_SECONDS = 1


class Pool:
    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._messages: list[Message] = []
        self._positions: dict[str, Position] = {}
        self._awaited = Wakeup()
        self._committed = asyncio.Event()

    def mention(self, position: Position) -> None:
        """Adds an idle shard's position to the next commit."""
        self._positions[position.shard] = position

    async def commit(self, messages: list[Message], position: Position) -> None:
        self._messages += messages
        self.mention(position)
        self._awaited.wake()
        await self._committed.wait()

    async def run(self) -> None:
        """Keeps committing. A failure ends the source's run; the next resumes from the store."""
        while True:
            await self._awaited.pause(IDLE_COMMIT_SECONDS)
            messages, positions, committed = self._messages, self._positions, self._committed
            self._messages, self._positions, self._committed = [], {}, asyncio.Event()
            if positions:
                warn_unfollowed(await self._sink.deliver(messages, [*positions.values()]))
            committed.set()
