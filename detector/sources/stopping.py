"""Finishing work when a source is stopped, which is done by cancelling it."""

import asyncio
import contextlib
from collections.abc import Awaitable, Coroutine
from typing import Any

GRACE_SECONDS = 2


async def despite_stop(work: Coroutine[Any, Any, object]) -> None:
    """Awaits `work`, and gives it a moment more if the source is stopped meanwhile."""
    task = asyncio.create_task(work)
    try:
        await asyncio.shield(task)
    except asyncio.CancelledError:
        await briefly(task)
        raise


async def briefly(work: Awaitable[object]) -> None:
    """Awaits `work` for a moment, and ignores its failure."""
    with contextlib.suppress(Exception):
        await asyncio.wait_for(work, GRACE_SECONDS)
