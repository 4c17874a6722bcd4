"""Times and their lengths, as people write them (`30s`, `1h30m`) and read them."""

import re
from bisect import bisect_left, bisect_right
from datetime import UTC, datetime

from detector.util.errors import UserError
from detector.util.text import counted

MINUTE = 60
HOUR = 60 * MINUTE
DAY = 24 * HOUR

_UNITS = {"w": 7 * DAY, "d": DAY, "h": HOUR, "m": MINUTE, "s": 1, "ms": 0.001}
_PART = re.compile(r"(\d+(?:\.\d+)?) ?(ms|[wdhms]) ?")
_LONGEST = 3650 * DAY


class Duration(float):
    """Seconds, in a config file."""


class Seconds(int):
    """Whole seconds, in a rule: CloudTrail's times are no finer."""


def parse_duration(value: object) -> float:
    """Seconds from text with units, or from a bare number of seconds."""
    text = str(value).strip().lower()
    if re.fullmatch(r"\d+(\.\d+)?", text):
        text += "s"
    if not text or _PART.sub("", text):
        raise ValueError(f"Expected a duration such as 30s, 15m or 1h, got {value!r}")
    seconds = sum(float(amount) * _UNITS[unit] for amount, unit in _PART.findall(text))
    if seconds > _LONGEST:
        raise ValueError(f"Expected a duration of at most ten years, got {value!r}")
    return seconds


def duration_option(option: str, value: object) -> float:
    """An option's duration in seconds. Raises a UserError that names the option."""
    try:
        return parse_duration(value)
    except ValueError as error:
        raise UserError(f"{option}: {error}") from None


def format_duration(seconds: float) -> str:
    """The two largest units, as in `3m 44s` or `2d 1h`."""
    rest = max(0, int(seconds))
    parts: list[str] = []
    for unit in "dhms":
        amount, rest = divmod(rest, int(_UNITS[unit]))
        if amount or parts:
            parts.append(f"{amount}{unit}" if amount else "")
    return " ".join(parts[:2]).strip() or "0s"


def format_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def any_between(times: list[int], start: int, end: int) -> bool:
    """Whether any of the sorted times is in the period, both ends included."""
    return bisect_left(times, start) < bisect_right(times, end)


def period(seconds: float) -> str:
    """A length of time in words, such as `4 minutes`, rounded down."""
    for unit, length, least in (("day", DAY, 2), ("hour", HOUR, 2), ("minute", MINUTE, 1)):
        if seconds >= least * length:
            return counted(int(seconds // length), unit)
    return counted(int(seconds), "second")


def when(time: float, now: float | None) -> str:
    """`4 minutes ago (14:15 UTC)`, which stays true on a screen; without `now`, the full time."""
    if now is None or now < time:
        return f"at {format_time(time)}"
    return f"{period(now - time)} ago ({format_minute(time, now)})"


def format_minute(time: float, now: float | None) -> str:
    """`14:15 UTC`, with the date unless that is `now`'s."""
    full = format_time(time)
    day = "" if now is not None and time // DAY == now // DAY else f"{full[:10]} "
    return f"{day}{full[11:16]} UTC"
