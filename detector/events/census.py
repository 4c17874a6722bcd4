"""Counts every record, and decides which are worth parsing in full."""

from typing import Any

import msgspec

from detector.durations import DAY
from detector.events.outcomes import Kind, Tally, Wants
from detector.events.records import account_id
from detector.events.times import exact_time


class _Skim(msgspec.Struct, gc=False, rename="camel"):
    """A record, or an EventBridge envelope. Any other type in a field fails the skim."""

    event_time: str = ""
    event_source: str = ""
    event_name: str = ""
    aws_region: str = ""
    error_code: str | None = None
    read_only: bool | None = None
    recipient_account_id: str = ""
    insight_details: None = None
    account: str = ""
    detail: "_Skim | None" = None


_skim = msgspec.json.Decoder(_Skim).decode


class Census:
    def __init__(self, wants: Wants, clock: float, since: int | None, until: int | None) -> None:
        self.tally = Tally()
        self.horizon = int(clock) + DAY
        self._wants = wants
        self._since = since
        self._until = until
        self._wanted: dict[tuple[Any, ...], bool] = {}
        # The span of the events counted so far. A time inside it needs no further thought.
        self._oldest, self._newest = 1, 0

    def dismiss(self, data: bytes) -> bool:
        """Counts `data` and returns True if it is a plain record that no rule wants.

        This is the fate of most records. Anything unusual is left, uncounted, for a full parse.
        """
        try:
            skim = _skim(data)
        except (ValueError, RecursionError):
            return False
        if skim.detail is not None:
            if skim.event_name or skim.account != skim.detail.recipient_account_id:
                return False
            skim = skim.detail
        kind = (skim.event_source, skim.event_name, skim.error_code, skim.read_only)
        time, tally, account = exact_time(skim.event_time), self.tally, skim.recipient_account_id
        wanted = self._wanted.get(kind)
        if wanted or time is None:
            return False
        if (
            wanted is None
            or account not in tally.accounts
            or skim.aws_region not in tally.regions
            or not self._oldest <= time <= self._newest
        ):
            return self._dismiss_novel(skim, time)
        tally.read += 1
        return True

    def leaves_out(self, time: int) -> bool:
        outside = (self._since is not None and time < self._since) or (
            self._until is not None and time > self._until
        )
        self.tally.outside += outside
        return outside

    def count(self, kind: Kind, time: int, account: str | None, region: Any) -> None:
        tally = self.tally
        tally.read += 1
        if kind not in self._wanted:
            self._wanted[kind] = self._wants(kind)
            tally.kinds.add(kind)
        if account:
            tally.accounts.add(account)
        if region and isinstance(region, str):
            tally.regions.add(region)
        if tally.oldest is None or time < tally.oldest:
            tally.oldest = self._oldest = time
        if tally.newest is None or time > tally.newest:
            tally.newest = self._newest = time

    def _dismiss_novel(self, skim: _Skim, time: int) -> bool:
        account = account_id(skim.recipient_account_id)
        if not (account and skim.event_name and "." in skim.event_source) or time > self.horizon:
            return False
        if self.leaves_out(time):
            return True
        kind = Kind(skim.event_source, skim.event_name, skim.error_code or None, skim.read_only)
        if self._wants(kind):
            return False
        self.count(kind, time, account, skim.aws_region)
        return True

    def wants(self, kind: Kind) -> bool:
        """For a kind that has been counted."""
        return self._wanted[kind]
