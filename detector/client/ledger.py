"""A running service's ledger, as far as a way back reads it."""

from collections.abc import Callable, Collection, Iterable

from detector.access.attempt_log import AttemptLog
from detector.access.denials import DeniedCall
from detector.access.ledger import History, Ledger, LedgerRow
from detector.cloudtrail.subjects import SubjectKey
from detector.queries.ledger_parts import MOST_KEYS, Part, PartWanted
from detector.usage.calls import KnownCalls
from detector.util.durations import HOUR

# Readers look a little further back each time they ask, and each holder would be a request.
_MARGIN = HOUR


class RemoteLedger(Ledger):
    def __init__(self, fetch: Callable[[PartWanted], Part]) -> None:
        super().__init__()
        self._fetch = fetch

    def prefetch(self, keys: Collection[SubjectKey], since: int) -> None:
        left, start = self._unloaded(keys, since), since - _MARGIN
        while left:
            found = self._fetch(PartWanted(rows=left[:MOST_KEYS], since=start)).rows
            for key, rows in zip(left, found, strict=False):
                self._histories[key] = History(rows, start)
            left = left[len(found) :]

    def load_history(self, key: SubjectKey, since: int) -> History:
        self.prefetch([key], since)
        return self._histories[key]

    def load_holders(self, key: SubjectKey, since: int) -> Iterable[tuple[LedgerRow, int]]:
        return self._fetch(PartWanted(holders=key, since=since)).holders

    def load_attempts(self, topic: str, start: int, end: int) -> AttemptLog:
        return AttemptLog(self._fetch(PartWanted(attempts=topic, since=start, until=end)).attempts)

    def load_usage(self, key: SubjectKey, action: str | None) -> KnownCalls:
        raise NotImplementedError("a way back rests on no calls")

    def load_denials(self, key: SubjectKey, start: int, end: int) -> Iterable[DeniedCall]:
        raise NotImplementedError("a way back rests on no calls")
