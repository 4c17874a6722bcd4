"""AWS clients, on the standard credential chain and `AWS_ENDPOINT_URL`."""

import asyncio
import os
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from functools import cache
from typing import Any, TypeVar

from aiobotocore.config import AioConfig
from aiobotocore.session import AioSession
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError, ParamValidationError
from botocore.session import Session

from detector.util.backoff import backoff
from detector.util.deadline import deadline
from detector.util.errors import UserError

Client = Any
T = TypeVar("T")

# IAM's events are recorded here, so it is the likeliest home of whatever carries them.
DEFAULT_REGION = "us-east-1"

CALL_SECONDS = 10
"""The deadline of a call that the service makes, with its retries."""

AWS_ERRORS = (BotoCoreError, ClientError)

_ATTEMPTS = 3
# About three minutes in all.
_PATIENT_RETRIES, _LONGEST_PAUSE = 15, 15


def aws_client(
    service: str, region: str | None = None, *, connections: int = 10, **credentials: str
) -> AbstractAsyncContextManager[Client]:
    config = AioConfig(**_options(connections, _ATTEMPTS))
    client: AbstractAsyncContextManager[Client] = _session().create_client(
        service, region_name=region or default_region(), config=config, **credentials
    )
    return client


def blocking_client(
    service: str, region: str | None = None, *, connections: int = 10, attempts: int = _ATTEMPTS
) -> Client:
    config = Config(**_options(connections, attempts))
    return Session().create_client(service, region_name=region or default_region(), config=config)


def default_region() -> str:
    """The configured region. botocore overlooks AWS_REGION, which ECS and EKS set."""
    configured = os.environ.get("AWS_REGION") or _session().get_config_variable("region")
    return str(configured or DEFAULT_REGION)


def error_code(error: BaseException) -> str:
    """The error's code, or an empty string unless AWS itself answered."""
    details = error.response.get("Error", {}) if isinstance(error, ClientError) else {}
    return str(details.get("QueryErrorCode") or details.get("Code") or "")


def is_denial(error: BaseException) -> bool:
    return "AccessDenied" in error_code(error)


def is_not_found(error: BaseException) -> bool:
    return bool(re.search("NotFound|NoSuch|NonExistent|DoesNotExist", error_code(error)))


def is_overloaded(error: BaseException) -> bool:
    """Whether AWS throttled the call, or failed by a fault of its own."""
    answer = error.response if isinstance(error, ClientError) else {}
    status = answer.get("ResponseMetadata", {}).get("HTTPStatusCode")
    is_throttled = bool(re.search("Throttl|TooManyRequests", error_code(error)))
    return is_throttled or status in (429, 500, 502, 503, 504)


async def patiently(call: Callable[[], Awaitable[T]]) -> T:
    """The call's answer, after waiting out minutes of overload. botocore gives up in seconds."""
    for failures in range(1, _PATIENT_RETRIES + 1):
        try:
            return await call()
        except ClientError as error:
            if not is_overloaded(error):
                raise
        await asyncio.sleep(backoff(failures, _LONGEST_PAUSE))
    return await call()


async def list_all(call: Callable[..., Awaitable[Any]], key: str, **request: str) -> list[Any]:
    """The items under `key` in every page of a call that pages by `NextToken`."""
    found = []
    while True:
        page = await call(**request)
        found += page[key]
        if not page.get("NextToken"):
            return found
        request["NextToken"] = page["NextToken"]


async def unless_missing(call: Awaitable[Any]) -> Any:
    """The call's answer, or None if what it asks about does not exist."""
    try:
        return await call
    except ClientError as error:
        if is_not_found(error):
            return None
        raise


def advice(error: Exception, permission: str) -> str:
    """What went wrong with a call, and what to do about it."""
    code = error_code(error)
    if isinstance(error, NoCredentialsError):
        return "no AWS credentials were found; set AWS_PROFILE, or run under a role"
    if is_denial(error):
        return f"access is denied; allow {permission} ({error})"
    if is_not_found(error):
        return f"it does not exist; check the name, the account and the region ({code})"
    if re.search("Token|Signature|AccessKey|UnrecognizedClient", code):
        return f"AWS refuses these credentials; renew them ({code})"
    if isinstance(error, ParamValidationError):
        return "the name is not valid"
    return str(error) or type(error).__name__


@contextmanager
def explained(what: str, permission: str) -> Iterator[None]:
    """Turns a failed call into a UserError."""
    try:
        yield
    except AWS_ERRORS as error:
        raise UserError(f"{what}: {advice(error, permission)}") from None


@asynccontextmanager
async def calling(what: str, permission: str, seconds: float = CALL_SECONDS) -> AsyncIterator[None]:
    """Turns a call that fails, or that outlasts its deadline, into a UserError."""
    try:
        with explained(what, permission):
            async with deadline(seconds, what):
                yield
    except TimeoutError as error:
        raise UserError(str(error)) from None


@contextmanager
def as_os_error(permission: str) -> Iterator[None]:
    """Turns a failed call into an OSError, for input that is read like a file."""
    try:
        yield
    except AWS_ERRORS as error:
        raise OSError(advice(error, permission)) from None


def _options(connections: int, attempts: int) -> dict[str, Any]:
    return {
        "connect_timeout": 5,
        "read_timeout": 40,
        "max_pool_connections": connections,
        "retries": {"mode": "standard", "total_max_attempts": attempts},
        # botocore would build its own for each call, which is a fifth of the call's cost.
        "user_agent": "cloudtrail-detector",
    }


@cache
def _session() -> AioSession:
    """The process's one session, which holds the service models and refreshes the credentials."""
    return AioSession()
