"""Counts every record, and decides which are worth parsing in full."""

from datetime import UTC, datetime
from typing import Annotated, Any

import msgspec

from detector.durations import DAY
from detector.events.outcomes import Kind, Tally, Wants
from detector.events.records import LONGEST_NAME, account_id

_NO_TIME = datetime.min.replace(tzinfo=UTC)
_MOST_REMEMBERED = 50_000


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


class Census:
    """Most records are plain and unwanted. Those are *dismissed*: counted from a few fields."""

    def __init__(self, wants: Wants, clock: float, since: int | None, until: int | None) -> None:
        self.tally = Tally()
        self.wants = wants
        self.horizon = int(clock) + DAY
        self._since = since
        self._until = until
        last = self.horizon if until is None else min(until, self.horizon)
        self._start = datetime.fromtimestamp(max(since or 0, 0), UTC)
        self._end = datetime.fromtimestamp(max(last + 1, 0), UTC)
        self._unwanted: set[tuple[Any, ...]] = set()

    def sift(self, values: list[bytes]) -> tuple[int, list[int]]:
        """Dismisses what it can, up to the first value that fails the skim, as broken JSON does.

        Returns how many values came before that one, and the indexes of those left uncounted.
        A scan spends most of its time in this loop.
        """
        start, end, unwanted = self._start, self._end, self._unwanted
        times: list[datetime] = []
        left: list[int] = []
        outside = 0
        for value in values:
            try:
                skim = _skim(value)
            except (ValueError, RecursionError):
                break
            detail = skim.detail
            if detail and not skim.event_name and skim.account == detail.recipient_account_id:
                skim = detail
            time = skim.event_time
            key = (
                skim.event_source,
                skim.event_name,
                skim.error_code,
                skim.read_only,
                skim.recipient_account_id,
                skim.aws_region,
            )
            in_period = start <= time < end
            if in_period and (key in unwanted or self._learn(key, skim)):
                times.append(time)
            elif not in_period and _is_plain(skim) and self.leaves_out(int(time.timestamp())):
                outside += 1
            else:
                left.append(len(times) + len(left) + outside)
        if times:
            self.tally.read += len(times)
            self._cover(int(min(times).timestamp()), int(max(times).timestamp()))
        return len(times) + len(left) + outside, left

    def dismiss(self, value: bytes) -> bool:
        return self.sift([value]) == (1, [])

    def leaves_out(self, time: int) -> bool:
        outside = (self._since is not None and time < self._since) or (
            self._until is not None and time > self._until
        )
        self.tally.outside += outside
        return outside

    def count(self, kind: Kind, time: int, account: str | None, region: Any) -> None:
        """For a record that was parsed in full."""
        self.tally.read += 1
        self._note(kind, account, region)
        self._cover(time, time)

    def _learn(self, key: tuple[Any, ...], skim: _Skim) -> bool:
        """Whether records like this one can be dismissed."""
        kind = Kind(skim.event_source, skim.event_name, skim.error_code or None, skim.read_only)
        if not _is_plain(skim) or self.wants(kind):
            return False
        if len(self._unwanted) == _MOST_REMEMBERED:
            self._unwanted.clear()
        self._unwanted.add(key)
        self._note(kind, account_id(skim.recipient_account_id), skim.aws_region)
        return True

    def _note(self, kind: Kind, account: str | None, region: Any) -> None:
        tally = self.tally
        tally.kinds.add(kind)
        if account:
            tally.accounts.add(account)
        if region and isinstance(region, str):
            tally.regions.add(region)

    def _cover(self, oldest: int, newest: int) -> None:
        tally = self.tally
        if tally.oldest is None or oldest < tally.oldest:
            tally.oldest = oldest
        if tally.newest is None or newest > tally.newest:
            tally.newest = newest


def _is_plain(skim: _Skim) -> bool:
    return (
        skim.event_time is not _NO_TIME
        and "." in skim.event_source
        and 0 < len(skim.event_name) <= LONGEST_NAME
        and skim.recipient_account_id.isdigit()
    )
