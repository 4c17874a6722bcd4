"""AWS clients, on the standard credential chain and `AWS_ENDPOINT_URL`."""

from contextlib import AbstractAsyncContextManager
from functools import cache
from typing import Any

from aiobotocore.config import AioConfig
from aiobotocore.session import AioSession
from botocore.exceptions import ClientError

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


def error_code(error: ClientError) -> str:
    details = error.response.get("Error", {})
    return str(details.get("QueryErrorCode") or details.get("Code") or "")


@cache
def _session() -> AioSession:
    """One for the process: it holds the service models and refreshes the credentials."""
    return AioSession()
