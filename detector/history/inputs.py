"""Reads what a command was pointed at into timelines, and says what could not be read."""

# Paths are strings here: pathlib costs more than reading a small trail file does.
# ruff: noqa: PTH110, PTH112, PTH116, PTH122

import os
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from io import BytesIO, FileIO

from detector.cloudtrail.call import Call
from detector.correlation.timelines import Timelines
from detector.decoding.outcomes import ReadStats, ReadWarning, Reason, Rejection, S3Notification
from detector.decoding.reader import Readable, Reader
from detector.decoding.times import parse_time
from detector.history.progress import Progress
from detector.rules.selector import Selector
from detector.util.durations import DAY, parse_duration
from detector.util.errors import UserError
from detector.util.terminal import complain

_DATA_SUFFIXES = frozenset({".json", ".jsonl", ".ndjson", ".gz", ".csv", ".tsv"})
_SHOWN_FOR_EACH_INPUT = 10


@dataclass(frozen=True, slots=True)
class Input:
    """An OSError from `open` or from its stream is reported, and the other inputs are read."""

    name: str
    open: Callable[[], AbstractContextManager[Readable]]
    size: int | None = None
    incidental: bool = False
    """It lay in a folder, under a name that does not promise data, and may be something else."""


@dataclass(frozen=True, slots=True)
class Period:
    """Both ends are inclusive, and either may be open."""

    since: int | None = None
    until: int | None = None

    @classmethod
    def parse(
        cls, since: str | None, until: str | None, clock: float, since_option: str = "--since"
    ) -> "Period":
        start = None if since is None else _parse_moment(since_option, since, clock, 0)
        end = None if until is None else _parse_moment("--until", until, clock, DAY - 1)
        if start is not None and end is not None and start > end:
            raise UserError(f"{since_option} {since} is after --until {until}")
        return cls(start, end)


@dataclass(slots=True)
class History:
    """All that the inputs held."""

    stats: ReadStats
    timelines: Timelines = field(default_factory=Timelines)
    now: int = 0
    """The end of the period asked for, or else the newest event's time. Never past the clock."""
    notices: int = 0
    recognised: int = 0
    """How many inputs held CloudTrail, or something that travels with it."""
    unserved: dict[str, str] = field(default_factory=dict)
    """By rule, why the way of fetching may have left out its events."""

    @property
    def complete(self) -> bool:
        return self.recognised > 0 and not self.stats.rejected


def find_inputs(names: Iterable[str]) -> list[Input]:
    """Files, folders, and `-` for standard input."""
    inputs: list[Input] = []
    for name in dict.fromkeys(names):
        if name == "-":
            inputs.append(Input("standard input", _standard_input))
        elif name and os.path.isdir(name):
            inputs += _folder(name) or [failing(name, OSError("the folder has no files"))]
        else:
            inputs.append(_file(name))
    return inputs


def read_inputs(
    inputs: Iterable[Input], selector: Selector, period: Period, clock: float | None = None
) -> History:
    """Problems go to standard error as they are found. `inputs` may be produced lazily."""
    clock = time.time() if clock is None else clock
    reader = Reader(selector.wants, clock=clock, since=period.since, until=period.until)
    history = History(reader.stats)
    sizes = [each.size for each in inputs] if isinstance(inputs, Sequence) else [None]
    with Progress(None if None in sizes else sum(filter(None, sizes))) as progress:
        for each in inputs:
            _read(each, reader, selector, history, progress)
        if history.notices:
            progress.say(
                f"warning: {history.notices:,} notices of files in S3 were not followed; "
                "scan the files themselves"
            )
        if not history.recognised:
            progress.say("error: no CloudTrail events were recognised in the input")
    end = reader.stats.newest if period.until is None else period.until
    history.now = min(end or 0, int(clock))
    return history


def _read(
    source: Input, reader: Reader, selector: Selector, history: History, progress: Progress
) -> None:
    stats = history.stats
    known_before, rejected_before = stats.recognised, stats.rejected
    shown: list[Rejection] = []
    try:
        with source.open() as stream:
            for outcome in reader.read_file(progress.watch(stream), source.name):
                if isinstance(outcome, Call):
                    history.timelines.add(selector.select(outcome))
                elif isinstance(outcome, Rejection) and len(shown) < _SHOWN_FOR_EACH_INPUT:
                    shown.append(outcome)
                elif isinstance(outcome, ReadWarning):
                    progress.say(f"warning: {outcome.place}: {outcome.detail}")
                elif isinstance(outcome, S3Notification):
                    history.notices += 1
    except OSError as error:
        stats.rejected += 1
        shown.append(Rejection(source.name, "", error.strerror or str(error)))
    rejected = stats.rejected - rejected_before
    if stats.recognised > known_before or not rejected:
        history.recognised += 1
    elif source.incidental and all(each.reason == Reason.UNRECOGNISED for each in shown):
        stats.rejected = rejected_before
        progress.say(f"warning: {source.name}: passed over, as it is not CloudTrail")
        return
    for rejection in shown:
        progress.say(f"error: {rejection.place}: {rejection.detail}")
    if rejected > len(shown):
        progress.say(f"error: {source.name}: {rejected - len(shown):,} more could not be read")


def _standard_input() -> AbstractContextManager[Readable]:
    if sys.stdin is None:
        raise OSError("it is closed")
    if sys.stdin.isatty():  # Read in pieces, a paste would need Ctrl-D twice.
        complain("Paste the events, then press Ctrl-D.")
        return BytesIO(sys.stdin.buffer.read())
    return nullcontext(sys.stdin.buffer)


def _file(path: str, *, incidental: bool = False) -> Input:
    try:
        size = os.stat(path).st_size
    except OSError as error:
        return failing(path, error)
    return Input(path, lambda: FileIO(path), size or None, incidental)


def _folder(root: str) -> list[Input]:
    """Every file at any depth, but for hidden ones. Links are followed, to each folder once."""
    seen: set[str] = set()

    def walk(folder: str) -> Iterator[Input]:
        if (real := os.path.realpath(folder)) in seen:
            return
        seen.add(real)
        try:
            with os.scandir(folder) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
            for entry in entries:
                path = entry.path
                if entry.name.startswith("."):
                    continue
                if entry.is_dir():
                    yield from walk(path)
                elif entry.is_file() or not os.path.exists(path):  # A pipe would block for ever.
                    yield _file(path, incidental=is_incidental(entry.name))
        except OSError as error:
            yield failing(folder, error)

    return list(walk(root))


def is_incidental(name: str) -> bool:
    return os.path.splitext(name)[1].lower() not in _DATA_SUFFIXES


def failing(name: str, error: OSError) -> Input:
    def fail() -> AbstractContextManager[Readable]:
        raise error

    return Input(name, fail, 0)


def _parse_moment(option: str, text: str, clock: float, time_of_day: int) -> int:
    """A time, a date at `time_of_day`, or a duration ago."""
    text = text.strip()
    try:
        if re.fullmatch(r"\d{4}-\d\d-\d\d|20\d{6}", text):
            midnight = datetime.combine(date.fromisoformat(text), datetime.min.time(), UTC)
            return max(0, int(midnight.timestamp()) + time_of_day)
        if text.lower() == "now":
            return int(clock)
        if ago := re.fullmatch(r"-?((?:[\d.]+ ?[wdhms] ?)+)(?:ago)?", text.lower()):
            return int(clock - parse_duration(ago[1]))
        return parse_time(text).seconds
    except ValueError:
        raise UserError(
            f"{option}: Expected a time such as 2025-03-04T09:00:00Z, a date such as 2025-03-04 "
            f"or a duration ago such as 24h, got {text!r}"
        ) from None
