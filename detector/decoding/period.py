"""The period that `--since` and `--until` ask for."""

import re
from dataclasses import dataclass
from datetime import UTC, date, datetime

from detector.decoding.times import parse_time
from detector.util.durations import DAY, parse_duration
from detector.util.errors import UserError


@dataclass(frozen=True, slots=True)
class Period:
    """A span of time in seconds. Both ends are inclusive, and either may be open."""

    since: int | None = None
    until: int | None = None

    @classmethod
    def parse(
        cls, since: str | None, until: str | None, clock: float, since_option: str = "--since"
    ) -> "Period":
        start = None if since is None else parse_when(since_option, since, clock, 0)
        end = None if until is None else parse_when("--until", until, clock, DAY - 1)
        if start is not None and end is not None and start > end:
            raise UserError(f"{since_option} {since} is after --until {until}")
        return cls(start, end)


def parse_when(option: str, text: str, clock: float, time_of_day: int) -> int:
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
