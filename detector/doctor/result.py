"""The result of one check."""

from enum import StrEnum
from typing import NamedTuple

from detector.sources.aws import advice


class Status(StrEnum):
    OK = "ok"
    WARN = "warn"
    FAIL = "fail"
    UNKNOWN = "unknown"
    """The check could not be made, which is no pass."""


class Result(NamedTuple):
    check: str
    status: Status
    detail: str
    fix: str | None = None


def not_checked(check: str, where: str, error: Exception, permissions: str) -> Result:
    return Result(check, Status.UNKNOWN, f"cannot look in {where}: {advice(error, permissions)}")
