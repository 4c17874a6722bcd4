"""Fetches the trail files that notices announce."""

import asyncio
import time
from typing import Any

from botocore.exceptions import ParamValidationError

from detector.decoding.outcomes import Reason, Rejection, S3Notification
from detector.sources.aws import CALL_SECONDS, Client, error_code
from detector.sources.base import Sink
from detector.util.deadline import deadline

FILES_AT_ONCE = 4
SLOWEST_BYTES_A_SECOND = 10_000

_NEVER_THERE = {"NoSuchKey", "NoSuchBucket", "InvalidBucketName", "KeyTooLongError"}


class TrailFiles:
    def __init__(self, s3: Client, sink: Sink) -> None:
        self._s3, self._sink = s3, sink
        self._turn = asyncio.Semaphore(FILES_AT_ONCE)

    async def take_in(self, notice: S3Notification) -> None:
        """Returns once the file is committed, or is known not to exist."""
        name = f"s3://{notice.bucket}/{notice.key}"
        async with self._turn:
            try:
                async with deadline(CALL_SECONDS, "S3"):
                    reply = await self._s3.get_object(Bucket=notice.bucket, Key=notice.key)
            except Exception as error:
                if error_code(error) in _NEVER_THERE or isinstance(error, ParamValidationError):
                    detail = "a notice names this object, which does not exist"
                    await self._sink.reject(Rejection(name, Reason.BAD_FIELD.value, detail))
                    return
                raise
            async with reply["Body"]:
                await self._sink.deliver_file(_Blocking(reply["Body"]), name)


class _Blocking:
    """Lets the reader's thread pull a download, so that no file is held whole."""

    def __init__(self, body: Any) -> None:
        self._body, self._loop = body, asyncio.get_running_loop()
        self._patience: float = CALL_SECONDS

    def read(self, size: int, /) -> bytes:
        return asyncio.run_coroutine_threadsafe(self._read(size), self._loop).result()

    async def _read(self, size: int) -> bytes:
        """Reads a chunk. Waiting uses patience up and bytes restore it, so a trickle fails."""
        began = time.monotonic()
        try:
            async with asyncio.timeout(self._patience):
                data: bytes = await self._body.read(size)
        except TimeoutError:
            raise TimeoutError("the download has stalled") from None
        earned = len(data) / SLOWEST_BYTES_A_SECOND - (time.monotonic() - began)
        self._patience = min(self._patience + earned, CALL_SECONDS)
        return data
