"""Counts every record from its skim, and parses only those that are wanted."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import compress
from typing import Any, Protocol, cast

from detector.cloudtrail.call import Call, CallSignature
from detector.decoding.outcomes import ReadStats, UnreadableError, Wants
from detector.decoding.records import LONGEST_NAME, account_id
from detector.decoding.skims import CallSkim, Skim, UseSkim, skimmer_for
from detector.decoding.values import parse_json
from detector.util.durations import DAY

_MOST_REMEMBERED = 50_000
_EPOCH = datetime.fromtimestamp(0, UTC)
_RUN = 250  # Few enough skims to stay in the processor's cache.
_SKIMMER, _CALL_SKIMMER = skimmer_for(Skim), skimmer_for(CallSkim)
_USE_SKIMMER = skimmer_for(UseSkim)

Shortcut = Callable[[list[CallSkim]], bool]
"""Is offered wanted records that share a caller, a signature, a place and a type.

Returns whether it took them. If not, they are parsed in full.
"""

Remaining = list[tuple[int, Call | None]]
"""The index of each value that is left, with its wanted call, or None if it needs full checks."""


class Counter(Protocol):
    """Is shown every record of the period, wanted or not, and may be shown one twice."""

    def add(self, records: list[UseSkim]) -> None: ...

    def add_call(self, call: Call) -> None: ...


@dataclass(slots=True)
class Known:
    """What a prefilter has checked and decided, and need not again."""

    wanted: dict[tuple[Any, ...], bool] = field(default_factory=dict)
    """Whether each signature is wanted."""
    unwanted_names: dict[str, set[str]] = field(default_factory=dict)
    """Each event source's calls that are not wanted when they succeed."""
    accounts: set[str] = field(default_factory=set)
    regions: set[str] = field(default_factory=set)

    def forget_if_full(self) -> None:
        if len(self.wanted) + len(self.accounts) + len(self.regions) > _MOST_REMEMBERED:
            self.wanted, self.unwanted_names, self.accounts, self.regions = {}, {}, set(), set()


class Prefilter:
    """Counts plain records and returns the wanted calls. All else is left to the reader.

    `since` and `until` are both inclusive. Filters with the same `wants` can share what is
    `known`, but `stats` then lists only the sources, accounts and regions that were new.
    `with_earlier` also gives the wanted calls from before `since`, which still count as outside.
    """

    def __init__(
        self,
        wants: Wants,
        *,
        clock: float,
        since: int | None = None,
        until: int | None = None,
        known: Known | None = None,
        shortcut: Shortcut | None = None,
        with_earlier: bool = False,
        counter: Counter | None = None,
    ) -> None:
        self.counter = counter
        self.stats = ReadStats()
        self.wants = wants
        self.horizon = int(clock) + DAY
        self.skimmer = _CALL_SKIMMER if shortcut else _USE_SKIMMER if counter else _SKIMMER
        self._known = known or Known()
        self._shortcut = shortcut
        self._since = since
        self._until = until
        self._earlier_than = (since or 0) if with_earlier else 0
        last = self.horizon if until is None else min(until, self.horizon)
        self._start = datetime.fromtimestamp(max(since or 0, 0), UTC)
        self._end = datetime.fromtimestamp(max(last + 1, 0), UTC)

    def filter(self, values: Sequence[bytes]) -> tuple[int, Remaining]:
        """Filters the values up to the first that cannot be skimmed, such as broken JSON.

        Returns how many came before that one, and what remains of them.
        """
        skims: list[Skim] = []
        try:  # noqa: SIM105  # `suppress` costs as much as a record.
            skims.extend(map(self.skimmer.record, values))
        except (ValueError, RecursionError):
            pass
        return len(skims), self.filter_skims(skims, values.__getitem__) if skims else []

    def filter_all(self, values: Sequence[bytes]) -> Iterator[tuple[int, Call | None]]:
        """Yields what remains of all the values, which includes each that cannot be skimmed."""
        start = 0
        while run := values[start : start + _RUN]:
            taken, remaining = self.filter(run)
            if taken < len(run):
                remaining.append((taken, None))
            for index, call in remaining:
                yield start + index, call
            start += min(taken + 1, len(run))

    def filter_skims(self, skims: list[Skim], text_of: Callable[[int], bytes]) -> Remaining:
        """What remains of skimmed values. This is the hot path, so each step is one pass."""
        records = [skim if skim.detail is None else skim.enclosed() for skim in skims]
        times = [record.event_time for record in records]
        oldest, newest = min(times), max(times)
        if oldest < self._start or newest >= self._end:
            chosen = None
        elif self._shortcut:
            chosen = self._offer(cast("list[CallSkim]", records), self._shortcut)
        else:
            chosen = self._choose(records)
        if chosen is None:
            return list(self._one_by_one(skims, records, text_of))
        self._show(records)
        remaining = [(at, _call(text_of(at), skims[at], records[at])) for at in chosen]
        if unchecked := {index for index, call in remaining if call is None}:
            self._count_all([time for index, time in enumerate(times) if index not in unchecked])
        else:
            self.count(int(oldest.timestamp()), int(newest.timestamp()), len(skims))
        return remaining

    def leaves_out(self, time: int) -> bool:
        """Whether the time is outside the period. If so, the record is counted as that."""
        outside = (self._since is not None and time < self._since) or (
            self._until is not None and time > self._until
        )
        self.stats.outside += outside
        return outside

    def show_call(self, call: Call) -> None:
        """Shows the counter a record that was not skimmed, if it is of the period or before."""
        is_within = self._start.timestamp() <= call.time < self._end.timestamp()
        if self.counter and (is_within or call.time < self._earlier_than):
            self.counter.add_call(call)

    def wants_earlier(self, time: float, signature: CallSignature) -> bool:
        """Whether a record from before the period is wanted all the same."""
        return time < self._earlier_than and self.wants(signature)

    def count(self, oldest: int, newest: int, records: int = 1) -> None:
        self.stats.read += records
        self.stats.cover(oldest, newest)

    def note(self, source: str, account: str | None, region: Any) -> None:
        stats = self.stats
        stats.sources.add(source)
        if account:
            stats.accounts.add(account)
        if region and isinstance(region, str):
            stats.regions.add(region)

    def _show(self, records: list[Skim]) -> None:
        if self.counter:
            self.counter.add(cast("list[UseSkim]", records))

    def _choose(self, records: list[Skim]) -> list[int] | None:
        """The indexes of the wanted records, or None if one is of a kind not yet known."""
        known = self._known
        if not (
            known.accounts >= {record.recipient_account_id for record in records}
            and known.regions >= {record.aws_region for record in records}
        ):
            return None
        unwanted, is_wanted = known.unwanted_names, known.wanted
        chosen = []
        for index, skim in enumerate(records):
            if skim.error_code or skim.event_name not in unwanted.get(skim.event_source, ()):
                signature = skim.event_source, skim.event_name, skim.error_code, skim.read_only
                if (wanted := is_wanted.get(signature)) is None:
                    return None
                if wanted:
                    chosen.append(index)
        return chosen

    def _offer(self, records: list[CallSkim], shortcut: Shortcut) -> list[int] | None:
        """The indexes that `_choose` would give, less the records that the shortcut takes."""
        by_kind = defaultdict(list)
        for record in records:
            by_kind[
                record.user_identity,
                record.event_source,
                record.event_name,
                record.error_code,
                record.read_only,
                record.recipient_account_id,
                record.aws_region,
                record.event_type,
                record.additional_event_data,
            ].append(record)
        answers = [self._is_wanted(alike[0]) for alike in by_kind.values()]
        if None in answers:
            return None
        wanted = compress(by_kind.values(), answers)
        left = {id(record) for alike in wanted if not shortcut(alike) for record in alike}
        return [index for index, record in enumerate(records) if id(record) in left] if left else []

    def _one_by_one(
        self, skims: list[Skim], records: list[Skim], text_of: Callable[[int], bytes]
    ) -> Iterator[tuple[int, Call | None]]:
        """Filters a run record by record, when one is out of the period, new or unusual."""
        times = []
        if self.counter:
            start = _EPOCH if self._earlier_than else self._start
            plain = (record for record in records if record.is_plain)
            self._show([record for record in plain if start <= record.event_time < self._end])
        for index, record in enumerate(records):
            time = record.event_time
            if not self._start <= time < self._end:
                seconds = time.timestamp()
                is_plain = seconds >= 0 and record.is_plain
                if is_plain and self.wants_earlier(seconds, _signature(record)):
                    call = _call(text_of(index), skims[index], record)
                    self.stats.outside += call is not None
                    yield index, call
                elif not (is_plain and self.leaves_out(int(seconds))):
                    yield index, None
            elif (wanted := self._is_wanted(record)) is False:
                times.append(time)
            elif wanted and (call := _call(text_of(index), skims[index], record)):
                times.append(time)
                yield index, call
            else:
                yield index, None
        self._count_all(times)

    def _count_all(self, times: list[datetime]) -> None:
        if times:
            self.count(int(min(times).timestamp()), int(max(times).timestamp()), len(times))

    def _is_wanted(self, skim: Skim) -> bool | None:
        """Whether the record is wanted, or None if it must be parsed in full to tell."""
        known = self._known
        if skim.recipient_account_id in known.accounts and skim.aws_region in known.regions:
            fields = (skim.event_source, skim.event_name, skim.error_code, skim.read_only)
            if (wanted := known.wanted.get(fields)) is not None:
                return wanted
        return self._learn(skim)

    def _learn(self, skim: Skim) -> bool | None:
        source, name, code = skim.event_source, skim.event_name, skim.error_code
        account, region, known = skim.recipient_account_id, skim.aws_region, self._known
        if not skim.is_plain or "\0" in f"{source}{name}{code}{region}":
            return None
        known.forget_if_full()
        wanted = self.wants(_signature(skim))
        known.wanted[source, name, code, skim.read_only] = wanted
        successes = (CallSignature(source, name, None, flag) for flag in (True, False, None))
        if not (code or any(map(self.wants, successes))):
            known.unwanted_names.setdefault(source, set()).add(name)
        known.accounts.add(account)
        known.regions.add(region)
        self.note(source, account_id(account), region)
        return wanted


def _signature(skim: Skim) -> CallSignature:
    return CallSignature(
        skim.event_source, skim.event_name, skim.error_code or None, skim.read_only
    )


def _call(text: bytes, skim: Skim, plain: Skim) -> Call | None:
    """The call in `text`, or None if it needs the full checks.

    `plain` is the skim of the record itself, without any envelope.
    """
    try:
        record = parse_json(text)
    except UnreadableError:
        return None
    record = record if plain is skim else record["detail"]
    request, identity = record.get("requestParameters", ""), record.get("userIdentity")
    event_id = record.get("eventID")
    has_id = type(event_id) is str and 0 < len(event_id) <= LONGEST_NAME
    if has_id and type(identity) is dict and (request is None or type(request) is dict):
        time, account = int(plain.event_time.timestamp()), account_id(plain.recipient_account_id)
        return Call(record, event_id, time, account)
    return None
