"""Reads what a source delivers into batches to commit. It blocks, so it is run in a thread."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from detector.access.denials import count_denials
from detector.cloudtrail.call import Call
from detector.decoding.outcomes import (
    FutureCall,
    Heartbeat,
    Outcome,
    ReadWarning,
    Reason,
    Rejection,
    S3Notification,
)
from detector.decoding.prefilter import Known
from detector.decoding.reader import Readable, Reader
from detector.decoding.scrubbing import excerpt_of
from detector.rules.entry import TimelineEntry, denials_among
from detector.rules.selector import Selector
from detector.sources.base import Message
from detector.usage.calls import Usage
from detector.usage.counter import UsageCounter

OUTCOMES_PER_COMMIT = 4000
# A backlog is gathered up to this. Larger commits would be cheaper still, and take more memory.
ENTRIES_GATHERED = 8000


@dataclass(slots=True)
class Batch:
    """What one transaction saves."""

    entries: list[TimelineEntry] = field(default_factory=list)
    future: list[TimelineEntry] = field(default_factory=list)
    rejections: list[Rejection] = field(default_factory=list)
    warnings: list[ReadWarning] = field(default_factory=list)
    heartbeats: list[Heartbeat] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)
    outcomes: int = 0
    is_last: bool = True
    fold_later: bool = False


class Intake:
    """The reading of one delivery. It stops when `batch` is full, and `read_on` starts the next."""

    def __init__(self, selector: Selector, known: Known, clock: float, *, usage: bool) -> None:
        self._selector = selector
        self._counter = UsageCounter() if usage else None
        self._reader = Reader(selector.wants, clock=clock, known=known, counter=self._counter)
        self._unread: Iterator[Outcome] = iter(())
        self.stats = self._reader.stats
        self.batch = Batch()
        self.notices: list[tuple[Message, S3Notification]] = []
        self.has_read = False

    @property
    def has_room(self) -> bool:
        """Whether more messages may be read into the batch."""
        batch = self.batch
        return batch.is_last and max(batch.outcomes, len(batch.entries)) < ENTRIES_GATHERED

    @property
    def successes(self) -> int:
        """How many successful calls have been read for usage."""
        return self._counter.successes if self._counter else 0

    def read_messages(self, bodies: Sequence[bytes], message_at: Callable[[int], Message]) -> None:
        assert self.batch.is_last
        self._fill(self._outcomes(bodies, message_at))

    def read_file(self, stream: Readable, name: str) -> None:
        self._fill(self._reader.read_file(stream, name))

    def count_usage(self) -> None:
        """Gives the batch the usage of all that has been read for it."""
        if self._counter:
            self.batch.usage = usage = self._counter.take()
            for key, entry in self.batch.entries:
                count_denials(usage, denials_among(key, [entry]) if entry.denial else ())

    def read_on(self) -> None:
        self.batch = Batch()
        self._fill(self._unread)

    def _fill(self, outcomes: Iterator[Outcome]) -> None:
        batch, self._unread, self.has_read = self.batch, outcomes, True
        full_at = batch.outcomes + OUTCOMES_PER_COMMIT
        for outcome in outcomes:
            match outcome:
                case Call():
                    batch.entries += self._select(outcome)
                case FutureCall():
                    batch.future += self._select(outcome.call)
                case Rejection():
                    batch.rejections.append(outcome)
                case ReadWarning():
                    batch.warnings.append(outcome)
                case Heartbeat():
                    batch.heartbeats.append(outcome)
            batch.outcomes += 1
            if batch.outcomes == full_at:
                batch.is_last = False
                return

    def _select(self, call: Call) -> list[TimelineEntry]:
        try:
            return self._selector.select(call)
        except Exception as error:
            record = repr(call.record).encode(errors="replace")
            self.batch.rejections.append(_internal_error(f"event {call.id}", error, record))
            return []

    def _outcomes(
        self, bodies: Sequence[bytes], message_at: Callable[[int], Message]
    ) -> Iterator[Outcome]:
        """The outcomes of the messages. One on which the reader itself fails is a rejection."""
        try:
            for index, outcome in self._reader.read_messages(
                bodies, lambda at: message_at(at).place
            ):
                if isinstance(outcome, S3Notification):
                    self.notices.append((message_at(index), outcome))
                yield outcome
        except Exception as error:
            if len(bodies) == 1:
                yield _internal_error(message_at(0).place, error, bodies[0])
                return
            for message in map(message_at, range(len(bodies))):  # A repeat is known by its id.
                yield from self._outcomes([message.data], [message].__getitem__)


def _internal_error(place: str, error: Exception, data: bytes) -> Rejection:
    detail = f"reading it failed with {type(error).__name__}"
    return Rejection(place, Reason.INTERNAL_ERROR.value, detail, excerpt_of(data))
