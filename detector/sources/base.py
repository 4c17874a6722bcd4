"""The protocol between a transport and the rest of the service."""

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

import structlog
from msgspec import Struct

from detector.decoding.outcomes import Rejection, S3Notification
from detector.decoding.reader import Readable
from detector.sources.position import Position


class Message(Struct, frozen=True, gc=False):
    data: bytes
    place: str
    """Where the message came from, for the log and the quarantine."""


class Delivery(Protocol):
    """Messages that are read as they come, and committed together."""

    async def add(self, bodies: Sequence[bytes], message_at: Callable[[int], Message]) -> bool:
        """Reads messages, and says whether more fit. `message_at` is asked only of a few."""

    async def commit(self, positions: Sequence[Position]) -> list[tuple[Message, S3Notification]]:
        """Commits what was added, and returns as `Sink.deliver` does."""


class Sink(Protocol):
    """Takes what one source reads. Whatever it raises is a passing fault: acknowledge nothing."""

    def now(self) -> float:
        """The time of day for positions. It can step, so measure a wait by `time.monotonic`."""

    async def positions(self) -> dict[str, Position]:
        """The stored position of each shard. Empty before the first start."""

    async def register(self, cursors: Mapping[str, str | None]) -> dict[str, Position]:
        """Names every shard there is, with the cursor to start from if it is new."""

    async def lease(self) -> dict[str, Position]:
        """The shards that this replica should read. Renew well within `LEASE_SECONDS`."""

    async def deliver(
        self, messages: Sequence[Message], positions: Sequence[Position] = ()
    ) -> list[tuple[Message, S3Notification]]:
        """Commits the messages and the positions, after which the messages may be acknowledged.

        The messages that announce a trail file are returned instead, for the source to fetch.
        """

    def begin(self) -> Delivery:
        """Begins a delivery in steps, so that a large commit need not hold its messages."""

    async def deliver_file(self, stream: Readable, name: str) -> None:
        """Commits a file of any size, which is read in a thread."""

    async def reject(self, rejection: Rejection) -> None:
        """Quarantines what the source itself finds that it can never read."""

    def trouble(self, shard: str, error: Exception) -> None:
        """Marks the source as down, until it next delivers a position for this shard."""

    def gap(self, shard: str, detail: str) -> None:
        """Reports that records have left the transport unread."""


class Source(Protocol):
    async def run(self, sink: Sink) -> None:
        """Reads until cancelled. If it raises, it is run again after a pause.

        It delivers a position for each of its shards every 2 seconds or so, even when idle. One
        that makes no call to the sink for 30 seconds is taken to hang, and is run again.
        """

    async def probe(self) -> str:
        """One line on what is there, found without consuming a message.

        Raises a UserError that says how to mend what is wrong.
        """


def warn_unfollowed(notices: Sequence[tuple[Message, S3Notification]]) -> None:
    """Logs S3 notifications that reached a source that does not fetch trail files."""
    if notices:
        structlog.get_logger().warning(
            "notices of trail files are followed only by an `sqs` source",
            place=notices[0][0].place,
            count=len(notices),
        )
