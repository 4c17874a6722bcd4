"""What AWS's error codes mean."""

import re
from functools import lru_cache

DENIAL_CODES = (
    "AccessDenied",
    "UnauthorizedOperation",
    "AuthorizationError",
    "Forbidden",
    "Unauthorized",
)
RECORDED_DENIAL_CODES = [start + code for start in ("", "Client.") for code in DENIAL_CODES]
_THROTTLING = re.compile(
    r"Throttl|TooManyRequests|RequestLimitExceeded|ThroughputExceeded|SlowDown|RateExceeded"
)


def normalise_error_code(code: str) -> str:
    """The code without `Client.` and `Exception`, which CloudTrail and the APIs add unevenly."""
    return code.removeprefix("Client.").removesuffix("Exception") or code


@lru_cache(maxsize=1024)
def is_throttling(code: str | None) -> bool:
    return bool(_THROTTLING.search(code or ""))
