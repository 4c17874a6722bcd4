"""When successes were seen in each account, which belongs beside every answer from usage.

No usage is not no use: a source may carry no reads, and most trails log no data events. Ask a
scan with `Coverage.of(usage)`, and a store with `store.usage.load_coverage`.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from detector.usage.calls import COVERAGE, Category, Usage, coverage_key
from detector.usage.minutes import Minutes
from detector.util.durations import DAY, format_time
from detector.util.text import counted, listed

CATEGORIES: dict[Category, str] = {"read": "reads", "write": "writes", "data": "data events"}
"""Each category, with the noun for its calls."""


class Seen(NamedTuple):
    """When an account's successes of one category were seen. One success marks its day."""

    first_at: int
    last_at: int
    """The starts of the first and the last minute."""
    day_bits: int
    """A bit for each day in UTC, the lowest for that of `first_at`."""

    @classmethod
    def of(cls, minutes: Minutes) -> "Seen":
        """The summary of a set that is not empty."""
        first_day, last_day = min(minutes), max(minutes)
        start, end = first_day * DAY, last_day * DAY + DAY - 1
        first_at, last_at = minutes.first(start, start + DAY), minutes.last(end - DAY, end)
        assert first_at is not None
        assert last_at is not None
        return cls(first_at, last_at, sum(1 << day - first_day for day in minutes))

    @property
    def days(self) -> list[str]:
        """The dates, oldest first."""
        offsets = (n for n in range(self.day_bits.bit_length()) if self.day_bits >> n & 1)
        return [_date(self.first_at + offset * DAY) for offset in offsets]

    def as_json(self) -> dict[str, Any]:
        return {
            "from": format_time(self.first_at),
            "to": format_time(self.last_at),
            "days": self.days,
        }


@dataclass(frozen=True, slots=True)
class AccountCoverage:
    account: str | None
    seen: dict[Category, Seen] = field(default_factory=dict)
    """A category is absent if none of its successes was seen."""
    services: dict[str, int] = field(default_factory=dict)
    """When a success was last seen of each service that a trail may leave out."""

    def kinds(self, since: int) -> set[str]:
        """The categories and the services that were seen at `since` or later."""
        last_at = {category: seen.last_at for category, seen in self.seen.items()}
        return {kind for kind, time in (*last_at.items(), *self.services.items()) if time >= since}

    def sentence(self) -> str:
        """What was seen, and that an unseen call may be in use all the same."""
        where = f"account {self.account}" if self.account else "an unknown account"
        if not self.seen:
            return f"No successful call was seen in {where}, so any call may be in use."
        first = _date(min(seen.first_at for seen in self.seen.values()))
        last = _date(max(seen.last_at for seen in self.seen.values()))
        period = f"On {first}" if first == last else f"From {first} to {last}"
        had = [
            f"{noun} on {counted(self.seen[category].day_bits.bit_count(), 'day')}"
            for category, noun in CATEGORIES.items()
            if category in self.seen
        ]
        lacked = [noun for category, noun in CATEGORIES.items() if category not in self.seen]
        but = f", but no {listed(lacked, joiner='or')}" if lacked else ""
        return (
            f"{period}, {where} showed successful {listed(had)}{but}; "
            "a call that was not seen may still be in use."
        )

    def as_json(self) -> dict[str, Any]:
        return {"account": self.account} | {
            category: self.seen[category].as_json() if category in self.seen else None
            for category in CATEGORIES
        }


class Coverage(dict[str | None, AccountCoverage]):
    """The coverage of each account in which a success was seen. That of any other is empty."""

    def __missing__(self, account: str | None) -> AccountCoverage:
        return AccountCoverage(account)

    @classmethod
    def of(cls, usage: Usage) -> "Coverage":
        coverage = cls()
        for key, holder in usage.items():
            calls = holder.by_action.get(COVERAGE, {}) if key == coverage_key(key.account) else {}
            for use, outcomes in calls.items():
                coverage.add(key.account, use.resource or "", Seen.of(outcomes.succeeded))
        return coverage

    def add(self, account: str | None, kind: str, seen: Seen) -> None:
        own = self.setdefault(account, AccountCoverage(account))
        if kind in CATEGORIES:
            own.seen[kind] = seen
        else:
            own.services[kind] = seen.last_at

    def accounts_with(self, *categories: Category, since: float = 0) -> set[str]:
        """The known accounts with a success of any of these categories, at `since` or later."""
        return {
            account
            for account, own in self.items()
            for category, seen in own.seen.items()
            if account and category in categories and seen.last_at >= since
        }

    def as_json(self) -> list[dict[str, Any]]:
        return [self[account].as_json() for account in sorted(self, key=str)]


def _date(time: int) -> str:
    return format_time(time)[:10]
