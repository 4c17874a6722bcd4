"""Times and periods in words, for a reader who should not have to do sums."""

from detector.util.durations import DAY, HOUR, MINUTE, format_time
from detector.util.text import counted


def period(seconds: float) -> str:
    """Such as `4 minutes`, rounded down."""
    for unit, length, least in (("day", DAY, 2), ("hour", HOUR, 2), ("minute", MINUTE, 1)):
        if seconds >= least * length:
            return counted(int(seconds // length), unit)
    return counted(int(seconds), "second")


def when(time: float, now: float | None) -> str:
    """`4 minutes ago (14:15 UTC)`, which stays true on a screen; without `now`, the full time."""
    full = format_time(time)
    if now is None or now < time:
        return f"at {full}"
    day = "" if time // DAY == now // DAY else f"{full[:10]} "
    return f"{period(now - time)} ago ({day}{full[11:16]} UTC)"
