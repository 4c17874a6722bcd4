"""AWS clients, on the standard credential chain and `AWS_ENDPOINT_URL`."""

import re
from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager, contextmanager
from functools import cache
from typing import Any

from aiobotocore.config import AioConfig
from aiobotocore.session import AioSession
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError

from detector.errors import UserError

Client = Any

# IAM's events are recorded here, so it is the likeliest home of whatever carries them.
DEFAULT_REGION = "us-east-1"


def aws_client(
    service: str, region: str | None = None, *, connections: int = 10, **credentials: str
) -> AbstractAsyncContextManager[Client]:
    session = _session()
    config = AioConfig(
        connect_timeout=5,
        read_timeout=40,
        max_pool_connections=connections,
        retries={"mode": "standard", "total_max_attempts": 3},
        user_agent_extra="cloudtrail-detector",
    )
    region = region or session.get_config_variable("region") or DEFAULT_REGION
    client: AbstractAsyncContextManager[Client] = session.create_client(
        service, region_name=region, config=config, **credentials
    )
    return client


def error_code(error: BaseException) -> str:
    """Empty unless AWS itself answered."""
    details = error.response.get("Error", {}) if isinstance(error, ClientError) else {}
    return str(details.get("QueryErrorCode") or details.get("Code") or "")


def is_denial(error: BaseException) -> bool:
    return "AccessDenied" in error_code(error)


def advice(error: Exception, permission: str) -> str:
    """What went wrong with a call, and what to do about it."""
    code = error_code(error)
    if isinstance(error, NoCredentialsError):
        return "no AWS credentials were found; set AWS_PROFILE, or run under a role"
    if is_denial(error):
        return f"access is denied; allow {permission} ({error})"
    if re.search("NotFound|NoSuch|NonExistent|DoesNotExist", code):
        return f"it does not exist; check the name, the account and the region ({code})"
    if re.search("Token|Signature|AccessKey|UnrecognizedClient", code):
        return f"AWS refuses these credentials; renew them ({code})"
    return str(error) or type(error).__name__


@contextmanager
def explained(what: str, permission: str) -> Iterator[None]:
    """Turns a failed call into a UserError."""
    try:
        yield
    except (BotoCoreError, ClientError) as error:
        raise UserError(f"{what}: {advice(error, permission)}") from None


@cache
def _session() -> AioSession:
    """One for the process: it holds the service models and refreshes the credentials."""
    return AioSession()
