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
    """Where it came from, for the log and the quarantine."""


class Delivery(Protocol):
    """Messages that are read as they come, and committed together."""

    async def add(self, bodies: Sequence[bytes], message_at: Callable[[int], Message]) -> bool:
        """Returns whether more may be added. `message_at` is asked only of the few that need it."""

    async def commit(self, positions: Sequence[Position]) -> list[tuple[Message, S3Notification]]:
        """As `Sink.deliver`."""


class Sink(Protocol):
    """Takes what one source reads. Whatever it raises is a passing fault: acknowledge nothing."""

    def now(self) -> float:
        """The time of day for positions. It can step, so measure a wait by `time.monotonic`."""

    async def positions(self) -> dict[str, Position]:
        """By shard, as stored. Empty before the first start."""

    async def register(self, cursors: Mapping[str, str | None]) -> dict[str, Position]:
        """Names every shard there is, with the cursor to start from if it is new."""

    async def lease(self) -> dict[str, Position]:
        """The shards that this replica should read. Renew well within `LEASE_SECONDS`."""

    async def deliver(
        self, messages: Sequence[Message], positions: Sequence[Position] = ()
    ) -> list[tuple[Message, S3Notification]]:
        """Returns once all is committed, so the messages may be acknowledged, except those that
        announce a trail file: they are returned, for the source to fetch."""

    def begin(self) -> Delivery:
        """The same in steps, so that a large commit need not keep its messages in memory."""

    async def deliver_file(self, stream: Readable, name: str) -> None:
        """The same for a file of any size, which is read in a thread."""

    async def reject(self, rejection: Rejection) -> None:
        """For what the source itself finds it can never read."""

    def trouble(self, shard: str, error: Exception) -> None:
        """The source is down until it next delivers a position for this shard."""

    def gap(self, shard: str, detail: str) -> None:
        """Records have left the transport unread."""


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
