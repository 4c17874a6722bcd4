"""Counts every record from a few of its fields, and picks those worth parsing in full."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import compress
from typing import Annotated, Any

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


_skim = msgspec.json.Decoder(_Skim).decode


Buffer = bytes | msgspec.Raw


class Prechecked(msgspec.Struct, gc=False):
    """What the prefilter has already checked of a wanted record."""

    time: int
    account: str | None
    enveloped: bool


Remaining = list[tuple[int, Prechecked | None]]


class Prefilter:
    """Counts unwanted records without parsing them, and hands back the rest."""

    def __init__(self, wants: Wants, clock: float, since: int | None, until: int | None) -> None:
        self.stats = ReadStats()
        self.wants = wants
        self.horizon = int(clock) + DAY
        self._since = since
        self._until = until
        last = self.horizon if until is None else min(until, self.horizon)
        self._start = datetime.fromtimestamp(max(since or 0, 0), UTC)
        self._end = datetime.fromtimestamp(max(last + 1, 0), UTC)
        self._wanted: dict[tuple[Any, ...], bool] = {}
        self._origins: dict[tuple[str, str], str | None] = {}

    def filter(self, values: Iterable[Buffer]) -> tuple[int, Remaining]:
        """Counts the unwanted values, up to the first that cannot be skimmed, such as broken JSON.

        Returns how many values came before that one, and the indexes of those left uncounted.
        A scan spends most of its time here.
        """
        skims: list[_Skim] = []
        with suppress(ValueError, RecursionError):
            skims.extend(map(_skim, values))
        if not skims:
            return 0, []
        records = [_enclosed(skim) if skim.detail else skim for skim in skims]
        times = [record.event_time for record in records]
        signatures = [(r.event_source, r.event_name, r.error_code, r.read_only) for r in records]
        origins = [(record.recipient_account_id, record.aws_region) for record in records]
        oldest, newest = min(times), max(times)
        in_period = self._start <= oldest and newest < self._end
        if not (in_period and (wanted := self._wanted_among(records, signatures, origins))):
            return len(skims), list(self._one_by_one(skims, records))
        chosen = compress(range(len(records)), wanted)
        remaining: Remaining = [
            (index, self._precheck(skims[index], records[index])) for index in chosen
        ]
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
        stats = self.stats
        stats.read += records
        if stats.oldest is None or oldest < stats.oldest:
            stats.oldest = oldest
        if stats.newest is None or newest > stats.newest:
            stats.newest = newest

    def note(self, signature: CallSignature, account: str | None, region: Any) -> None:
        stats = self.stats
        stats.signatures.add(signature)
        if account:
            stats.accounts.add(account)
        if region and isinstance(region, str):
            stats.regions.add(region)

    def _wanted_among(
        self, records: list[_Skim], signatures: list[Any], origins: list[tuple[str, str]]
    ) -> list[bool | None] | None:
        """Whether each is wanted, or None if there is one that its skim does not settle."""
        if len(self._wanted) + len(self._origins) > _MOST_REMEMBERED:
            self._wanted.clear()
            self._origins.clear()
        wanted = list(map(self._wanted.get, signatures))
        if None not in wanted and self._origins.keys() >= set(origins):
            return wanted
        one_of_each = dict(zip(signatures + origins, records * 2, strict=True)).values()
        if None in map(self._is_wanted, one_of_each):
            return None
        return list(map(self._wanted.get, signatures))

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
                yield index, self._precheck(skims[index], record) if wanted else None
        if times:
            self.count(int(min(times).timestamp()), int(max(times).timestamp()), len(times))

    def _is_wanted(self, skim: _Skim) -> bool | None:
        """Whether the record is wanted, or None if it must be parsed in full to tell."""
        fields = (skim.event_source, skim.event_name, skim.error_code, skim.read_only)
        origin = (skim.recipient_account_id, skim.aws_region)
        if fields not in self._wanted or origin not in self._origins:
            if not _is_plain(skim) or "\0" in "".join(map(str, fields + origin)):
                return None
            signature = CallSignature(
                skim.event_source, skim.event_name, skim.error_code or None, skim.read_only
            )
            self._wanted[fields] = self.wants(signature)
            self._origins[origin] = account = account_id(skim.recipient_account_id)
            self.note(signature, account, skim.aws_region)
        return self._wanted[fields]

    def _precheck(self, skim: _Skim, record: _Skim) -> Prechecked:
        account = self._origins[record.recipient_account_id, record.aws_region]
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
