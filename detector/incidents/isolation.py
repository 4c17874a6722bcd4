"""Keeps one entry, timeline or alert that makes a transaction fail from stopping all the others."""

import time
from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

from sqlalchemy import Connection

from detector.store.database import is_data_fault
from detector.util.durations import HOUR
from detector.util.errors import describe_error

T = TypeVar("T")
R = TypeVar("R")

RETRY_AFTER = HOUR


class Failure(NamedTuple, Generic[T]):
    """An item whose work failed, and why."""

    item: T
    error: str


class LeftOut:
    """The ids that this process passes over for a while.

    They are kept in memory, since a row whose save is refused cannot be marked in the store.
    """

    def __init__(self) -> None:
        self._until: dict[str, float] = {}

    def add(self, key: str, seconds: float) -> None:
        self._until[key] = time.monotonic() + seconds

    def ids(self) -> list[str]:
        now = time.monotonic()
        self._until = {key: until for key, until in self._until.items() if until > now}
        return list(self._until)


def isolating(
    connection: Connection, items: Sequence[T], work: Callable[[Sequence[T]], R]
) -> tuple[list[R], list[Failure[T]]]:
    """Does `work` on the items, halving a group that fails until the items at fault stand alone.

    Returns the result of each group that succeeded, and the failures. Nothing of a group that
    failed is left in the transaction. A fault of the store itself is raised.
    """
    if not items:
        return [], []
    try:
        with connection.begin_nested():
            return [work(items)], []
    except Exception as error:
        if not is_data_fault(error):
            raise
        if len(items) == 1:
            # SQLAlchemy's own message quotes the statement's parameters.
            cause = describe_error(getattr(error, "orig", None) or error)
            return [], [Failure(items[0], cause.splitlines()[0][:300])]
    middle = len(items) // 2
    results, failures = isolating(connection, items[:middle], work)
    more_results, more_failures = isolating(connection, items[middle:], work)
    return results + more_results, failures + more_failures
