"""Counts every record from a few of its fields, and picks those worth parsing in full."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import compress
from typing import Annotated, Any, cast

import msgspec

from detector.cloudtrail.call import CallSignature
from detector.decoding.outcomes import ReadStats, Wants
from detector.decoding.records import LONGEST_ERROR_CODE, LONGEST_NAME, account_id
from detector.util.durations import DAY

_NO_TIME = datetime.min.replace(tzinfo=UTC)
_MOST_REMEMBERED = 50_000
_RUN = 1000  # Few enough skims to stay in the processor's cache.


class _Skim(msgspec.Struct, gc=False, rename="camel"):
    """A record, or an EventBridge envelope. Any other type in a field fails the skim."""

    event_time: Annotated[datetime, msgspec.Meta(tz=True)] = _NO_TIME
    event_source: str = ""
    event_name: str = ""
    error_code: str | None = None
    read_only: bool | None = None
    recipient_account_id: str = ""
    aws_region: str = ""
    account: str = ""
    detail: "_Skim | None" = None
    insight_details: None = None
    records: None = msgspec.field(default=None, name="Records")


class Identity(msgspec.Struct, frozen=True, gc=False, rename="camel"):
    arn: str | None = None
    invoked_by: str | None = None


class CallSkim(_Skim, gc=False, rename="camel"):
    """A skim that also says who called, and on what."""

    event_id: str = msgspec.field(default="", name="eventID")
    event_type: str | None = None
    user_identity: Identity | None = None
    request_parameters: msgspec.Raw = msgspec.Raw(b"null")
    resources: msgspec.Raw = msgspec.Raw(b"null")
    detail: "CallSkim | None" = None


Shortcut = Callable[[list[CallSkim]], bool]
"""Is offered wanted records that share a caller, a signature, a place and a type.

Returns whether it took them. If not, they are parsed in full.
"""

_skim = msgspec.json.Decoder(_Skim).decode
_skim_call = msgspec.json.Decoder(CallSkim).decode


Buffer = bytes | msgspec.Raw


class Prechecked(msgspec.Struct, gc=False):
    """What the prefilter has already checked of a wanted record."""

    time: int
    account: str | None
    enveloped: bool


Remaining = list[tuple[int, Prechecked | None]]


@dataclass(slots=True)
class Known:
    """What a prefilter has checked and decided, and need not again."""

    wanted: dict[tuple[Any, ...], bool] = field(default_factory=dict)
    """By signature."""
    unwanted_names: dict[str, set[str]] = field(default_factory=dict)
    """By event source, the calls of which no successful one is wanted."""
    accounts: set[str] = field(default_factory=set)
    regions: set[str] = field(default_factory=set)

    def forget_if_full(self) -> None:
        if len(self.wanted) + len(self.accounts) + len(self.regions) > _MOST_REMEMBERED:
            self.wanted, self.unwanted_names, self.accounts, self.regions = {}, {}, set(), set()


class Prefilter:
    """Counts unwanted records without parsing them, and hands back the rest."""

    def __init__(
        self,
        wants: Wants,
        known: Known,
        clock: float,
        since: int | None,
        until: int | None,
        shortcut: Shortcut | None = None,
    ) -> None:
        self.stats = ReadStats()
        self.wants = wants
        self.horizon = int(clock) + DAY
        self._known = known
        self._shortcut = shortcut
        self._since = since
        self._until = until
        last = self.horizon if until is None else min(until, self.horizon)
        self._start = datetime.fromtimestamp(max(since or 0, 0), UTC)
        self._end = datetime.fromtimestamp(max(last + 1, 0), UTC)

    def filter(self, values: Iterable[Buffer]) -> tuple[int, Remaining]:
        """Counts the unwanted values, up to the first that cannot be skimmed, such as broken JSON.

        Returns how many values came before that one, and the indexes of those left uncounted.
        A scan spends most of its time here.
        """
        skims: list[_Skim] = []
        try:  # noqa: SIM105  # `suppress` costs as much as a record.
            skims.extend(map(_skim_call if self._shortcut else _skim, values))
        except (ValueError, RecursionError):
            pass
        if not skims:
            return 0, []
        records = [skim if skim.detail is None else _enclosed(skim) for skim in skims]
        times = [record.event_time for record in records]
        oldest, newest = min(times), max(times)
        if oldest < self._start or newest >= self._end:
            chosen = None
        elif self._shortcut:
            chosen = self._offer(cast("list[CallSkim]", records), self._shortcut)
        else:
            chosen = self._choose(records)
        if chosen is None:
            return len(skims), list(self._one_by_one(skims, records))
        remaining: Remaining = [(each, _precheck(skims[each], records[each])) for each in chosen]
        self.count(int(oldest.timestamp()), int(newest.timestamp()), len(skims) - len(remaining))
        return len(skims), remaining

    def filter_all(self, values: Sequence[Buffer]) -> Iterator[tuple[int, Prechecked | None]]:
        """The indexes of the values to parse in full. Broken ones do not stop the filtering."""
        start = 0
        while run := values[start : start + _RUN]:
            taken, remaining = self.filter(run)
            if taken < len(run):
                remaining.append((taken, None))
            yield from ((start + index, prechecked) for index, prechecked in remaining)
            start += min(taken + 1, len(run))

    def passes_over(self, value: bytes) -> bool:
        return self.filter([value]) == (1, [])

    def leaves_out(self, time: int) -> bool:
        outside = (self._since is not None and time < self._since) or (
            self._until is not None and time > self._until
        )
        self.stats.outside += outside
        return outside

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

    def _choose(self, records: list[_Skim]) -> list[int] | None:
        """The indexes of the wanted records, or None if one is unusual."""
        known = self._known
        if not (
            known.accounts >= {record.recipient_account_id for record in records}
            and known.regions >= {record.aws_region for record in records}
        ):
            return None
        unwanted = known.unwanted_names
        chosen = []
        for index, record in enumerate(records):
            if record.error_code or record.event_name not in unwanted.get(record.event_source, ()):
                if (wanted := self._is_wanted(record)) is None:
                    return None
                if wanted:
                    chosen.append(index)
        return chosen

    def _offer(self, records: list[CallSkim], shortcut: Shortcut) -> list[int] | None:
        """As `_choose`, without the records that the shortcut takes."""
        by_kind = defaultdict(list)
        for each in records:
            by_kind[
                each.user_identity,
                each.event_source,
                each.event_name,
                each.error_code,
                each.read_only,
                each.recipient_account_id,
                each.aws_region,
                each.event_type,
            ].append(each)
        answers = [self._is_wanted(alike[0]) for alike in by_kind.values()]
        if None in answers:
            return None
        wanted = compress(by_kind.values(), answers)
        left = {id(each) for alike in wanted if not shortcut(alike) for each in alike}
        return [index for index, each in enumerate(records) if id(each) in left] if left else []

    def _one_by_one(
        self, skims: list[_Skim], records: list[_Skim]
    ) -> Iterator[tuple[int, Prechecked | None]]:
        """Filters a run record by record, when one is out of the period or unusual."""
        times = []
        for index, record in enumerate(records):
            time = record.event_time
            if not self._start <= time < self._end:
                seconds = time.timestamp()
                if not (seconds >= 0 and _is_plain(record) and self.leaves_out(int(seconds))):
                    yield index, None
            elif (wanted := self._is_wanted(record)) is False:
                times.append(time)
            else:
                yield index, _precheck(skims[index], record) if wanted else None
        if times:
            self.count(int(min(times).timestamp()), int(max(times).timestamp()), len(times))

    def _is_wanted(self, skim: _Skim) -> bool | None:
        """Whether the record is wanted, or None if it must be parsed in full to tell."""
        known = self._known
        if skim.recipient_account_id in known.accounts and skim.aws_region in known.regions:
            fields = (skim.event_source, skim.event_name, skim.error_code, skim.read_only)
            if (wanted := known.wanted.get(fields)) is not None:
                return wanted
        return self._learn(skim)

    def _learn(self, skim: _Skim) -> bool | None:
        source, name, code = skim.event_source, skim.event_name, skim.error_code
        account, region, known = skim.recipient_account_id, skim.aws_region, self._known
        if not _is_plain(skim) or "\0" in f"{source}{name}{code}{region}":
            return None
        known.forget_if_full()
        wanted = self.wants(CallSignature(source, name, code or None, skim.read_only))
        known.wanted[source, name, code, skim.read_only] = wanted
        successes = (CallSignature(source, name, None, each) for each in (True, False, None))
        if not (code or any(map(self.wants, successes))):
            known.unwanted_names.setdefault(source, set()).add(name)
        known.accounts.add(account)
        known.regions.add(region)
        self.note(source, account_id(account), region)
        return wanted


def _precheck(skim: _Skim, record: _Skim) -> Prechecked:
    account = account_id(record.recipient_account_id)
    return Prechecked(int(record.event_time.timestamp()), account, record is not skim)


def _enclosed(skim: _Skim) -> _Skim:
    """The record in an EventBridge envelope, if the two agree on the account."""
    detail = skim.detail
    agrees = detail and not skim.event_name and skim.account == detail.recipient_account_id
    return detail if detail and agrees else skim


def _is_plain(skim: _Skim) -> bool:
    return (
        skim.event_time is not _NO_TIME
        and "." in skim.event_source
        and not skim.event_source.startswith("aws:")
        and len(skim.event_source) <= LONGEST_NAME
        and len(skim.error_code or "") <= LONGEST_ERROR_CODE
        and 0 < len(skim.event_name) <= LONGEST_NAME
        and skim.recipient_account_id.isdigit()
        and account_id(skim.recipient_account_id) is not None
    )
