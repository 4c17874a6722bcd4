"""Clients for exactly one account, since the same names are found in many."""

import re
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, NamedTuple

from botocore import xform_name

from detector.sources.aws import Client, aws_client
from detector.sources.iam import NoAccessError, assume, role_arn


class Access(NamedTuple):
    """How to get into each account."""

    role: str | None
    user: str
    command: str = "restore"

    @property
    def session(self) -> str:
        """The role session's name, by which CloudTrail and the incident show who restored."""
        name = f"detector-{self.command}-{self.user}"
        return re.sub(r"[^\w+=,.@-]", "-", name, flags=re.ASCII)[:64]


class Account:
    def __init__(self, credentials: dict[str, str], stack: AsyncExitStack) -> None:
        self._credentials, self._stack = credentials, stack
        self._clients: dict[tuple[str, str | None], Client] = {}

    async def client(self, service: str, region: str | None = None) -> Client:
        if (service, region) not in self._clients:
            opening = aws_client(service, region, connections=1, **self._credentials)
            self._clients[service, region] = await self._stack.enter_async_context(opening)
        return self._clients[service, region]

    async def call(self, call: str, parameters: dict[str, Any], region: str | None = None) -> Any:
        """Makes a call such as `iam:PutRolePolicy`."""
        service, _, operation = call.partition(":")
        client = await self.client(service, region)
        if operation not in client.meta.service_model.operation_names:
            raise NoAccessError(f"AWS has no call named {call}")
        return await getattr(client, xform_name(operation))(**parameters)


@asynccontextmanager
async def entered(account_id: str, access: Access) -> AsyncIterator[Account]:
    """The account's clients. Raises NoAccessError unless AWS says the credentials are for it."""
    async with AsyncExitStack() as stack:
        account = Account({}, stack)
        caller = await account.call("sts:GetCallerIdentity", {})
        if access.role:
            arn = role_arn(access.role, caller["Arn"].split(":")[1], account_id)
            account = Account(await assume(arn, access.session), stack)
            caller = await account.call("sts:GetCallerIdentity", {})
        if caller["Account"] != account_id:
            hint = "" if access.role else "; --role names a role to assume in each account"
            raise NoAccessError(f"these credentials are for account {caller['Account']}{hint}")
        yield account
