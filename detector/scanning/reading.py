"""Reads past events into timelines, and says what could not be read."""

import time
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain

from detector.cloudtrail.call import Call
from detector.correlation.timelines import Timelines
from detector.decoding.outcomes import (
    ReadStats,
    ReadWarning,
    Reason,
    Rejection,
    S3Notification,
    Wants,
)
from detector.decoding.period import Period
from detector.decoding.prefilter import Known, Shortcut
from detector.decoding.reader import Reader
from detector.rules.schema import Rule
from detector.rules.selector import Selector
from detector.scanning.inputs import Input, find_inputs
from detector.scanning.progress import Progress, Reporter, Transcript
from detector.scanning.workers import in_processes, shares_of
from detector.usage.counter import UsageCounter
from detector.usage.coverage import Coverage
from detector.util.durations import DAY
from detector.util.errors import UserError

# A refusal or denial is no sign if it was already coming in the day before the change.
_FAILURES_MATTER_FOR = 2 * DAY
_SHOWN_FOR_EACH_INPUT = 10


@dataclass(slots=True)
class History:
    """All that the inputs held."""

    stats: ReadStats
    timelines: Timelines = field(default_factory=Timelines)
    now: int = 0
    """The end of the period asked for, or else the newest event's time. Never past the clock."""
    since: int = 0
    """The start of the period asked for. No incident may open on an entry from before it."""
    notices: int = 0
    recognised: int = 0
    """How many inputs held CloudTrail, or something that travels with it."""
    unserved: dict[str, str] = field(default_factory=dict)
    """By rule, why the way of fetching may have left out its events."""
    usage_coverage: Coverage | None = None
    """The days and accounts that usage covers, or None if usage is not kept."""

    @property
    def complete(self) -> bool:
        return self.recognised > 0 and not self.stats.rejected

    def merge(self, other: "History") -> None:
        self.stats.merge(other.stats)
        self.timelines.merge(other.timelines)
        self.notices += other.notices
        self.recognised += other.recognised


def read_calls(
    names: list[str],
    since: str | None,
    wants: Wants,
    add: Callable[[Call], None],
    shortcut: Shortcut,
) -> History:
    """Hands each wanted call to `shortcut` or else to `add`, and keeps none."""
    period = Period.parse(since, None, clock := time.time())
    reader = Reader(wants, clock=clock, since=period.since, shortcut=shortcut)
    history, inputs = History(reader.stats), _find(names, period)
    with _progress_of(inputs) as progress:
        for source in inputs:
            _read(source, reader, add, history, progress)
        _sum_up(history, progress)
    return history


@dataclass
class _Loader:
    """Reads inputs into timelines. It can be sent to another process until it is first used."""

    rules: list[Rule]
    period: Period
    clock: float
    usage: bool
    with_earlier: bool = False
    """Keeps the events from before the period too, for the documents that they hold."""
    known: Known = field(default_factory=Known)

    @cached_property
    def selector(self) -> Selector:
        return Selector(self.rules)

    def read(self, inputs: Iterable[Input], jobs: int = 1) -> History:
        """The history in the inputs, which may be lazy. Problems go to standard error at once.

        Up to `jobs` processes share the files. That changes neither the result nor the messages.
        """
        with _progress_of(inputs) as progress:
            if jobs > 1 and len(shares := shares_of(inputs)) > 1:
                history = History(ReadStats())
                for part, transcript in in_processes(self.load_quietly, shares, jobs):
                    history.merge(part)
                    transcript.replay(progress)
            else:
                history = self.load(inputs, progress)
            _sum_up(history, progress)
        end = history.stats.newest if self.period.until is None else self.period.until
        history.now, history.since = min(end or 0, int(self.clock)), self.period.since or 0
        history.usage_coverage = Coverage.of(history.timelines.all_usage) if self.usage else None
        return history

    def load(self, inputs: Iterable[Input], progress: Reporter) -> History:
        period, select = self.period, self.selector.select
        counter = UsageCounter() if self.usage else None
        reader = Reader(
            self.selector.wants,
            clock=self.clock,
            since=period.since,
            until=period.until,
            known=self.known,
            with_earlier=self.with_earlier,
            counter=counter,
        )
        history = History(reader.stats, Timelines(keeps_usage=self.usage))
        failures_from = (period.since or 0) - _FAILURES_MATTER_FOR

        def add(call: Call) -> None:
            if call.time >= failures_from or not call.failed:
                history.timelines.add(select(call))

        for source in inputs:
            _read(source, reader, add, history, progress)
        if counter:  # The denials are far fewer, so it is they that are merged.
            denials, history.timelines.all_usage = history.timelines.all_usage, counter.take()
            history.timelines.all_usage.merge(denials)
        return history

    def load_quietly(self, inputs: list[Input]) -> tuple[History, Transcript]:
        transcript = Transcript(sum(source.size or 0 for source in inputs))
        return self.load(inputs, transcript), transcript


def _progress_of(inputs: Iterable[Input]) -> Progress:
    sizes = [source.size for source in inputs] if isinstance(inputs, Sequence) else [None]
    return Progress(None if None in sizes else sum(filter(None, sizes)))


def _sum_up(history: History, progress: Progress) -> None:
    if history.notices:
        progress.say(
            f"warning: {history.notices:,} notices of files in S3 were not followed; "
            "scan the files themselves"
        )
    if not history.recognised:
        progress.say("error: no CloudTrail events were recognised in the input")


def _read(
    source: Input, reader: Reader, add: Callable[[Call], None], history: History, progress: Reporter
) -> None:
    stats = history.stats
    known_before, rejected_before = stats.recognised, stats.rejected
    shown: list[Rejection] = []
    try:
        with source.open() as stream:
            for outcome in reader.read_file(progress.watch(stream), source.name):
                if isinstance(outcome, Call):
                    add(outcome)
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
    elif source.incidental and all(rejection.reason == Reason.UNRECOGNISED for rejection in shown):
        stats.rejected = rejected_before
        progress.say(f"warning: {source.name}: passed over, as it is not CloudTrail")
        return
    for rejection in shown:
        progress.say(f"error: {rejection.place}: {rejection.detail}")
    if rejected > len(shown):
        progress.say(f"error: {source.name}: {rejected - len(shown):,} more could not be read")


def read_history(
    names: list[str] | None,
    rules: Collection[Rule],
    *,
    since: str | None,
    until: str | None,
    lookup: str | None,
    jobs: int = 1,
    with_earlier: bool = False,
    usage: bool = True,
) -> History:
    """The history in the named files, folders and `s3://` prefixes, and in any `--lookup`."""
    clock = time.time()
    if lookup is None:
        if not names:
            raise UserError("name an INPUT, such as a file, a folder or -, or use --lookup 24h")
        period = Period.parse(since, until, clock)
        loader = _Loader(list(rules), period, clock, usage, with_earlier)
        return loader.read(_find(names, period), jobs)

    # botocore is slow to import.
    from detector.scanning.lookup import KEPT_SECONDS, lookup_inputs, plan_for

    if since is not None:
        raise UserError("--lookup already says since when; leave out --since")
    asked = Period.parse(lookup, until or "now", clock, since_option="--lookup")
    start, end = asked.since or 0, min(asked.until or 0, int(clock))
    if start < int(clock) - KEPT_SECONDS:
        raise UserError(f"--lookup {lookup}: CloudTrail keeps 90 days; scan the trail's bucket")
    plan = plan_for(rules)
    # The period bounds the lookup alone: older files beside it may hold the last good documents.
    period = Period(None, end)
    inputs = chain(_find(names or [], period), lookup_inputs(plan.queries, start, end))
    history = _Loader(list(rules), period, clock, usage).read(inputs)
    history.unserved = {} if names else plan.unserved
    return history


def _find(names: list[str], period: Period) -> list[Input]:
    urls = [name for name in dict.fromkeys(names) if name.startswith("s3://")]
    inputs = find_inputs(name for name in names if name not in urls)
    for url in urls:
        from detector.scanning.bucket import bucket_inputs

        inputs += bucket_inputs(url, period)
    return inputs
