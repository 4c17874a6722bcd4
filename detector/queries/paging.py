"""Ends a page once it has cost enough, whatever its items are."""

import re
import time
from collections.abc import Callable, Iterable
from typing import Generic, NamedTuple, TypeVar

import orjson

from detector.report.access import Json
from detector.store.ledger_queries import Moment, Place
from detector.util.durations import format_time
from detector.util.errors import UserError

# One change to a large policy can cost as much as a hundred others, so a count is not enough.
CPU_SECONDS, _BYTES = 0.12, 400_000
BAD_CURSOR = "cursor: expected the `next_cursor` of the page before"
T = TypeVar("T")


class Page(NamedTuple, Generic[T]):
    items: list[Json]
    last: T | None = None
    first_left: T | None = None
    """If the page was ended early: the last source that it has, and the first that it lacks."""


def fill_page(sources: Iterable[T], describe: Callable[[T], list[Json]], limit: int) -> Page[T]:
    """The items of the first sources. It takes at least one source, and never a part of one."""
    items, last, size = list[Json](), None, 0
    deadline = 0.0
    for source in sources:
        deadline = deadline or time.thread_time() + CPU_SECONDS  # Finding the first may be slow.
        is_full = len(items) >= limit or size > _BYTES or time.thread_time() > deadline
        if is_full and last is not None and source != last:
            return Page(items, last, source)
        items += (described := describe(source))
        last, size = source, size + len(orjson.dumps(described))
    return Page(items)


def start_place(cursor: str | None, end: int) -> Place:
    """The place before which a page of changes begins."""
    if not cursor:
        return end + 1, b""
    if not (parts := re.fullmatch(r"([0-9]{1,15})-([0-9a-f]{32})", cursor)):
        raise UserError(BAD_CURSOR)
    return int(parts[1]), bytes.fromhex(parts[2])


def what_is_older(page: Page[Moment]) -> Json:
    """The cursor of the next page of changes, and the time from which back they are left out."""
    if not (page.last and page.first_left):
        return {"next_cursor": None, "older_at": None}
    second, holder = page.last.place
    older_at = format_time(page.first_left.place[0])
    return {"next_cursor": f"{second}-{holder.hex()}", "older_at": older_at}
