"""Reads what IAM holds now."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

from botocore.exceptions import ClientError

from detector.access.grants import GrantKind
from detector.access.observed import Observed, in_authorization_details, policy_in, principal_in
from detector.cloudtrail.arn import Arn
from detector.sources.aws import Client, aws_client, is_denial, unless_missing

# Pod Identity's session tags pass on to each role that its session assumes.
ASSUME_PERMISSIONS = (
    "sts:AssumeRole, and under EKS Pod Identity sts:TagSession, both in the caller's policy and "
    "in the role's trust policy"
)


class NoAccessError(Exception):
    """The credentials do not lead into the account."""


async def own_identity() -> Arn:
    async with aws_client("sts") as sts:
        return Arn.parse((await sts.get_caller_identity())["Arn"])


@asynccontextmanager
async def iam_in(
    account: str, own: Arn, role: str | None, external_id: str | None
) -> AsyncIterator[Client]:
    """An IAM client for exactly this account, since role names repeat across accounts."""
    arn = role and role_arn(role, own.partition, account)
    if (reached := Arn.parse(arn).account if arn else own.account) != account:
        raise NoAccessError(f"the credentials are for account {reached}; set `iam.role`")
    credentials = await assume(arn, "cloudtrail-detector", external_id) if arn else {}
    async with aws_client("iam", connections=1, **credentials) as iam:
        yield iam


class SnapshotCursor(NamedTuple):
    """A place in a snapshot. Unlike botocore's paginator, it outlives a failed call."""

    filters: tuple[list[str], ...] = (
        ["Role", "User", "Group"],
        ["LocalManagedPolicy", "AWSManagedPolicy"],
    )
    """The listings that are left to read. The snapshot is complete when there is none."""
    marker: str | None = None
    linked: frozenset[str] = frozenset()
    """What the principals so far link to. Of AWS's own policies, only these are kept."""


async def read_page(iam: Client, at: SnapshotCursor) -> tuple[list[Observed], SnapshotCursor]:
    """One page of a snapshot, and the place after it."""
    place = {"Marker": at.marker} if at.marker else {}
    page = await iam.get_account_authorization_details(Filter=at.filters[0], **place)
    found = list(in_authorization_details(page))
    linked = at.linked | {grant.name for holder in found for grant in holder.grants if grant.link}
    kept = [
        holder
        for holder in found
        if holder.arn in linked or not holder.subject.startswith("aws-policy/")
    ]
    if page.get("IsTruncated"):
        return kept, SnapshotCursor(at.filters, page["Marker"], linked)
    return kept, SnapshotCursor(at.filters[1:], None, linked)


async def read_principal(iam: Client, subject: str) -> Observed | None:
    """What a role, user or group holds now, or None if there is no such principal."""
    kind, _, name = subject.partition("/")
    of, named = kind.title(), {f"{kind.title()}Name": name}

    async def listed(operation: str, key: str) -> list[Any]:
        pages = iam.get_paginator(operation).paginate(**named)
        return [item async for page in pages for item in page[key]]

    if (names := await unless_missing(listed(f"list_{kind}_policies", "PolicyNames"))) is None:
        return None
    get_policy = getattr(iam, f"get_{kind}_policy")
    detail: dict[str, Any] = named | {
        f"{of}PolicyList": [await get_policy(PolicyName=policy, **named) for policy in names],
        "AttachedManagedPolicies": await listed(
            f"list_attached_{kind}_policies", "AttachedPolicies"
        ),
    }
    try:
        if kind != "group":
            detail |= (await getattr(iam, f"get_{kind}")(**named))[of]
        if kind == "user":
            groups = await listed("list_groups_for_user", "Groups")
            detail["GroupList"] = [group["GroupName"] for group in groups]
    except ClientError as error:
        # A role from an earlier release may not make these calls, and the rest still shows repairs.
        if not is_denial(error):
            raise
        unread = frozenset(
            {GrantKind.BOUNDARY, GrantKind.TRUST, GrantKind.MEMBERSHIP, GrantKind.TAG}
        )
        return principal_in(of, detail)._replace(unread=unread)
    return principal_in(of, detail)


async def read_policy(iam: Client, arn: str) -> Observed | None:
    """A managed policy's default version, or None if there is no such policy."""
    if (found := await unless_missing(iam.get_policy(PolicyArn=arn))) is None:
        return None
    default = found["Policy"]["DefaultVersionId"]
    version = (await iam.get_policy_version(PolicyArn=arn, VersionId=default))["PolicyVersion"]
    return policy_in({"Arn": arn, "PolicyVersionList": [version | {"IsDefaultVersion": True}]})


def role_arn(role: str, partition: str, account: str) -> str:
    """The role's ARN in the account. `role` is a name, or an ARN with `{account}` in it."""
    arn = role if role.startswith("arn:") else f"arn:{partition}:iam::{{account}}:role/{role}"
    return arn.replace("{account}", account)


async def assume(arn: str, session: str, external_id: str | None = None) -> dict[str, str]:
    """The role's credentials, as `aws_client` takes them."""
    request = {"ExternalId": external_id} if external_id else {}
    async with aws_client("sts") as sts:
        answer = await sts.assume_role(RoleArn=arn, RoleSessionName=session, **request)
    granted = answer["Credentials"]
    return {
        "aws_access_key_id": granted["AccessKeyId"],
        "aws_secret_access_key": granted["SecretAccessKey"],
        "aws_session_token": granted["SessionToken"],
    }
