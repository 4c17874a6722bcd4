"""Times as CloudTrail, the console, Athena and spreadsheets spell them."""

import re
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import NamedTuple

import msgspec

NO_ZONE = "times have no zone, and are read as UTC"
NO_SECONDS = "times have no seconds, so the order of calls within a minute is unknown"

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_SPELLED = re.compile(
    r"""(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\ )?
        (?P<date>\w+[-/.\ ]\ ?\w+[-/.,\ ]\ ?\d+) (?:t|,?\ (?:at\ |@\ )?|_)
        (?P<hour>\d\d?) : (?P<minute>\d\d) (?: : (?P<second>\d\d) (?:[.,]\d+)? )?
        (?:\ ?(?P<half>[ap])\.?m\.?)?
        \ ?\(? (?P<zone>[a-z]{1,5})? \ ?(?:(?P<sign>[-+])(?P<hours>\d\d?):?(?P<minutes>\d\d)?)? \)?
    """,
    re.VERBOSE | re.ASCII,
)
_EPOCH = re.compile(r"(\d{10})(?:\d{3}|\d{6}|\.\d+)?", re.ASCII)
_SERIAL = re.compile(r"[3-6]\d{4}[.,]\d+", re.ASCII)
_SERIAL_START = datetime(1899, 12, 30, tzinfo=UTC)
_LONGEST = 64


class Time(NamedTuple):
    seconds: int
    doubts: tuple[str, ...] = ()


@lru_cache(maxsize=4096)
def exact_time(text: str) -> int | None:
    """Seconds since 1970, if `text` is in ISO 8601 with seconds and a zone."""
    if not len("2025-03-04T09:00:00Z") <= len(text) <= _LONGEST or text[16] != ":":
        return None
    try:
        moment = _from_iso(text)
    except ValueError:
        return None
    return int(moment.timestamp()) if moment.tzinfo and moment.year >= 1970 else None


def _from_iso(text: str) -> datetime:
    try:
        return msgspec.convert(text, datetime)  # As the skim does, so that both round alike.
    except ValueError:
        return datetime.fromisoformat(text)


def parse_time(text: str) -> Time:
    """Parses a time. A ValueError has words that can follow the name of the field."""
    text = _tidy(text)
    if (seconds := exact_time(text.upper())) is not None:
        return Time(seconds)
    if epoch := _EPOCH.fullmatch(text):
        return Time(int(epoch[1]))
    if _SERIAL.fullmatch(text):
        moment = _SERIAL_START + timedelta(days=float(text.replace(",", ".")))
        return Time(round(moment.timestamp()), (NO_ZONE,))
    if spelled := _SPELLED.fullmatch(text):
        return _from_parts(spelled)
    raise ValueError("is not a date with a time, such as 2025-03-04T09:00:00Z")


def looks_like_time(text: str) -> bool:
    return bool(_SPELLED.fullmatch(_tidy(text)))


def _tidy(text: str) -> str:
    tidy = " ".join(text.lower().split()) if len(text) <= _LONGEST else ""
    return re.sub(r"^(\d{4})(\d\d)(\d\d)t(\d\d)(\d\d)(\d\d)", r"\1-\2-\3t\4:\5:\6", tidy)


def _from_parts(parts: re.Match[str]) -> Time:
    if parts["zone"] not in (None, "z", "utc", "gmt"):
        raise ValueError(f"has the zone {parts['zone'].upper()}; use UTC or an offset like +01:00")
    year, month, day = _date(parts["date"])
    hour = int(parts["hour"])
    if parts["half"] and hour <= 12:
        hour = hour % 12 + (12 if parts["half"] == "p" else 0)
    minute, second = int(parts["minute"]), int(parts["second"] or 0)
    try:
        moment = datetime(year, month, day, hour, minute, second, tzinfo=UTC)
    except (ValueError, OverflowError):
        moment = None
    if moment is None or year < 1970:
        raise ValueError("is no real date and time")
    offset = int(parts["hours"] or 0) * 3600 + int(parts["minutes"] or 0) * 60
    doubts = {NO_ZONE: not (parts["zone"] or parts["sign"]), NO_SECONDS: not parts["second"]}
    return Time(
        int(moment.timestamp()) + (offset if parts["sign"] == "-" else -offset),
        tuple(doubt for doubt, applies in doubts.items() if applies),
    )


def _date(text: str) -> tuple[int, int, int]:
    """Year, month and day."""
    words = re.findall(r"[a-z]+|\d+", re.sub(r"(?<=\d)(st|nd|rd|th)", "", text))
    numbers = [int(word) for word in words if word.isdigit()]
    months = [_MONTHS.index(word[:3]) + 1 for word in words if word[:3] in _MONTHS]
    if len(words) != 3 or len(numbers) + len(months[:1]) != 3:
        raise ValueError("is no real date and time")
    if numbers[0] > 31:
        return numbers[0], months[0] if months else numbers[1], numbers[-1]
    year = numbers[-1] + (2000 if numbers[-1] < 100 else 0)
    if months:
        return year, months[0], numbers[0]
    first, second, last = numbers
    if last < 100 and "-" in text:
        raise ValueError(f"{text} could start or end with the year; save dates as YYYY-MM-DD")
    if first > 12 or first == second or "." in text:  # With dots, the day always comes first.
        return year, second, first
    if second > 12:
        return year, first, second
    raise ValueError(f"{text} could be day/month or month/day; save dates as YYYY-MM-DD")
