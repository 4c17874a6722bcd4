"""Reads what IAM holds now."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

import orjson
from botocore.exceptions import ClientError

from detector.sources.aws import Client, aws_client, error_code

_KINDS = ("Role", "User", "Group")


class PrincipalPolicies(NamedTuple):
    """The policies of one role, user or group."""

    subject: str
    inline: dict[str, str]
    attached: list[str]


class Identity(NamedTuple):
    partition: str
    account: str


class NoAccessError(Exception):
    pass


async def own_identity() -> Identity:
    async with aws_client("sts") as sts:
        caller = await sts.get_caller_identity()
    return Identity(caller["Arn"].split(":")[1], caller["Account"])


@asynccontextmanager
async def iam_in(
    account: str, own: Identity, role: str | None, external_id: str | None
) -> AsyncIterator[Client]:
    """An IAM client for exactly this account, since role names repeat across accounts."""
    credentials = {}
    reached = own.account
    if role:
        arn = (
            role if role.startswith("arn:") else f"arn:{own.partition}:iam::{{account}}:role/{role}"
        )
        arn = arn.replace("{account}", account)
        reached = arn.split(":")[4]
    if reached != account:
        raise NoAccessError(f"the credentials are for account {reached}; set `iam.role`")
    if role:
        credentials = await _assume(arn, external_id)
    async with aws_client("iam", connections=1, **credentials) as iam:
        yield iam


async def all_principals(iam: Client) -> AsyncIterator[list[PrincipalPolicies]]:
    """The policies of every role, user and group, a page at a time."""
    pages = iam.get_paginator("get_account_authorization_details").paginate(Filter=list(_KINDS))
    async for page in pages:
        yield [
            PrincipalPolicies(
                f"{kind.lower()}/{detail[f'{kind}Name']}",
                {
                    policy["PolicyName"]: _as_text(policy["PolicyDocument"])
                    for policy in detail.get(f"{kind}PolicyList", ())
                },
                [policy["PolicyArn"] for policy in detail.get("AttachedManagedPolicies", ())],
            )
            for kind in _KINDS
            for detail in page.get(f"{kind}DetailList", ())
        ]


async def principal_policies(iam: Client, subject: str) -> PrincipalPolicies | None:
    """None if there is no such role, user or group."""
    kind, _, name = subject.partition("/")
    named = {f"{kind.title()}Name": name}

    async def listed(operation: str, key: str) -> list[Any]:
        pages = iam.get_paginator(operation).paginate(**named)
        return [each async for page in pages for each in page[key]]

    try:
        names = await listed(f"list_{kind}_policies", "PolicyNames")
    except ClientError as error:
        if error_code(error) == "NoSuchEntity":
            return None
        raise
    inline = {}
    for policy in names:
        answer = await getattr(iam, f"get_{kind}_policy")(PolicyName=policy, **named)
        inline[policy] = _as_text(answer["PolicyDocument"])
    attached = await listed(f"list_attached_{kind}_policies", "AttachedPolicies")
    return PrincipalPolicies(subject, inline, [policy["PolicyArn"] for policy in attached])


async def _assume(arn: str, external_id: str | None) -> dict[str, str]:
    request = {"ExternalId": external_id} if external_id else {}
    async with aws_client("sts") as sts:
        answer = await sts.assume_role(
            RoleArn=arn, RoleSessionName="cloudtrail-detector", **request
        )
    granted = answer["Credentials"]
    return {
        "aws_access_key_id": granted["AccessKeyId"],
        "aws_secret_access_key": granted["SecretAccessKey"],
        "aws_session_token": granted["SessionToken"],
    }


def _as_text(document: Any) -> str:
    """botocore has already decoded it."""
    return document if isinstance(document, str) else orjson.dumps(document).decode()
