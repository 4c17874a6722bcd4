"""Reads the accounts of an organisation, with their units and tags."""

from collections.abc import AsyncIterator
from functools import partial
from typing import Any

from detector.accounts import Member, OrganizationSettings
from detector.cloudtrail.arn import Arn
from detector.sources import aws
from detector.sources.iam import ASSUME_PERMISSIONS, assume
from detector.util.deadline import deadline

_WHAT = "AWS Organizations"
_PERMISSIONS = (
    "organizations:ListRoots, ListOrganizationalUnitsForParent, ListAccountsForParent and "
    "ListTagsForResource, in the management account or a delegated administrator"
)


async def read_members(settings: OrganizationSettings) -> list[Member]:
    """Every account, read one call at a time. Raises UserError or TimeoutError."""
    credentials = {}
    if settings.role:
        async with aws.calling(f"role {settings.role}", ASSUME_PERMISSIONS):
            credentials = await assume(settings.role, "cloudtrail-detector", settings.external_id)
    with aws.explained(_WHAT, _PERMISSIONS):
        async with aws.aws_client("organizations", connections=1, **credentials) as client:
            return [
                member
                for root in await _list(client.list_roots, "Roots")
                async for member in _members_under(client, (root["Id"],), (root["Name"],))
            ]


async def _members_under(
    client: aws.Client, ids: tuple[str, ...], units: tuple[str, ...]
) -> AsyncIterator[Member]:
    """The accounts in the last of these units, and in the units below it."""
    parent = ids[-1]
    for account in await _list(client.list_accounts_for_parent, "Accounts", ParentId=parent):
        # `State` replaces `Status`.
        is_active = account.get("State", account.get("Status")) == "ACTIVE"
        listed = await _list(client.list_tags_for_resource, "Tags", ResourceId=account["Id"])
        tags = {tag["Key"]: tag["Value"] for tag in listed}
        # Every account's ARN is in the management account.
        is_management = Arn.parse(account.get("Arn")).account == account["Id"]
        yield Member(account["Id"], account["Name"], units, tags, is_active, ids, is_management)
    list_units = client.list_organizational_units_for_parent
    for unit in await _list(list_units, "OrganizationalUnits", ParentId=parent):
        async for member in _members_under(client, (*ids, unit["Id"]), (*units, unit["Name"])):
            yield member


async def _list(operation: Any, key: str, **request: str) -> list[Any]:
    """A whole listing. The rate limit is low, so each page has its own deadline and retries."""

    async def read_page(**request: str) -> Any:
        async with deadline(aws.CALL_SECONDS, _WHAT):
            return await operation(**request)

    return await aws.list_all(
        lambda **page: aws.patiently(partial(read_page, **page)), key, **request
    )
