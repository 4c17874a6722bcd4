"""What the usage of one call says about it at a given time."""

from detector.usage.calls import (
    IN_USE_HOURS,
    IN_USE_WITHIN,
    REMEMBERED_FOR,
    KnownCalls,
    Outcomes,
    Use,
)
from detector.usage.minutes import start_of_minute
from detector.util.durations import DAY, MINUTE

_FLAKY_HOURS = 3


class CallHistory(Outcomes):
    """The outcomes of all the records that may be of one call."""

    @classmethod
    def of(cls, use: Use, calls: KnownCalls) -> "CallHistory":
        history = cls()
        for other in filter(use.is_same_call, calls):
            history.merge(calls[other])
        return history

    @classmethod
    def of_service(cls, service: Use, calls: KnownCalls) -> "CallHistory":
        """The successes that the trail shows of `s3:*`. Last-accessed has only attempts."""
        history, prefix = cls(), service.action.removesuffix("*")
        for use in calls:
            if use.action.startswith(prefix) and not (use.is_whole_service or use.principal):
                history.succeeded.merge(calls[use].succeeded)
        return history

    def last_success(self, time: int) -> int | None:
        """The last minute up to `time` in which the call worked, if that is remembered."""
        return self.succeeded.last(time - REMEMBERED_FOR, time)

    def is_in_use(self, time: int) -> bool:
        return len(self.succeeded.hours(time - IN_USE_WITHIN, time)) >= IN_USE_HOURS

    def is_usual(self, before: int, time: int) -> bool:
        """Whether a denial at `time` is like those of the day up to `before`.

        It is if the call was denied then and has not worked since, or if it both failed and worked
        in each of three hours.
        """
        start, end = before - DAY, start_of_minute(before) - 1
        if (denied_at := self.denied.last(start, end)) is None:
            return False
        mixed = self.denied.hours(start, end) & self.succeeded.hours(start, end)
        return self.succeeded.first(denied_at + MINUTE, time) is None or len(mixed) >= _FLAKY_HOURS

    def works_again_at(self, denied_at: int, end: int) -> int | None:
        """The first minute after the denial's in which the call worked and was not denied."""
        return self.succeeded.without(self.denied).first(start_of_minute(denied_at) + MINUTE, end)
