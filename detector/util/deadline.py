"""A timeout that says what hung."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


@asynccontextmanager
async def deadline(seconds: float, what: str) -> AsyncIterator[None]:
    """An `asyncio.timeout` with an error that says what did not answer."""
    try:
        async with asyncio.timeout(seconds) as timeout:
            yield
    except TimeoutError:
        if not timeout.expired():
            raise
        raise TimeoutError(f"{what}: no answer within {seconds:.0f} s") from None
