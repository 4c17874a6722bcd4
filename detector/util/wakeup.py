"""A pause that another task can end."""

import asyncio
import contextlib


class Wakeup:
    """Ends a task's pause early. A wake while the task is busy ends its next pause."""

    def __init__(self) -> None:
        self._woken = asyncio.Event()

    def wake(self) -> None:
        self._woken.set()

    async def pause(self, seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._woken.wait()
        self._woken.clear()
