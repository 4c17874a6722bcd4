"""The one way in: bytes from any file or transport, to calls."""

import gzip
from collections.abc import Iterator
from datetime import datetime
from io import BytesIO
from typing import IO, Any

import orjson

from detector.events.call import Call
from detector.events.outcomes import Kind, Outcome, Rejection, Tally, Wants


class Reader:
    """Yields the calls that `wants` asks for, and counts everything in `tally`."""

    def __init__(
        self, wants: Wants, *, clock: float, since: int | None = None, until: int | None = None
    ) -> None:
        self.tally = Tally()
        self._wants = wants

    def read_message(self, data: bytes, place: str) -> Iterator[Outcome]:
        return self.read_file(BytesIO(data), place)

    def read_file(self, stream: IO[bytes], name: str) -> Iterator[Outcome]:
        data = stream.read()
        if data.startswith(b"\x1f\x8b"):
            data = gzip.decompress(data)
        for number, line in enumerate(data.splitlines(), 1):
            try:
                yield from self._unwrap(orjson.loads(line))
            except (ValueError, KeyError, TypeError, AttributeError) as error:
                self.tally.rejected += 1
                yield Rejection(f"{name}, line {number}", "invalid", str(error))

    def _unwrap(self, value: dict[str, Any]) -> Iterator[Call]:
        for record in value.get("Records", [value.get("detail", value)]):
            time = int(datetime.fromisoformat(record["eventTime"]).timestamp())
            tally = self.tally
            tally.read += 1
            tally.oldest = min(time, tally.oldest or time)
            tally.newest = max(time, tally.newest or time)
            fields = ("eventSource", "eventName", "errorCode", "readOnly")
            if self._wants(Kind(*map(record.get, fields))):
                yield Call(record, record["eventID"], time, record.get("recipientAccountId"))
