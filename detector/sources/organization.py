"""Reads the accounts of an organisation, with their units and tags."""

import asyncio
from collections.abc import AsyncIterator
from itertools import count
from typing import Any

from botocore.exceptions import ClientError

from detector.accounts import Member, OrganizationSettings
from detector.sources.aws import CALL_SECONDS, Client, aws_client, calling, error_code, explained
from detector.sources.iam import ASSUME_PERMISSIONS, assume
from detector.util.backoff import backoff
from detector.util.deadline import deadline

_WHAT = "AWS Organizations"
_PERMISSIONS = (
    "organizations:ListRoots, ListOrganizationalUnitsForParent, ListAccountsForParent and "
    "ListTagsForResource, in the management account or a delegated administrator"
)
_MOST_THROTTLES = 5
_LONGEST_PAUSE = 10


async def read_members(settings: OrganizationSettings) -> list[Member]:
    """Makes one call at a time, as the rate limit is low. Raises UserError or TimeoutError."""
    credentials = {}
    if settings.role:
        async with calling(f"role {settings.role}", ASSUME_PERMISSIONS):
            credentials = await assume(settings.role, "cloudtrail-detector", settings.external_id)
    with explained(_WHAT, _PERMISSIONS):
        async with aws_client("organizations", connections=1, **credentials) as client:
            return [
                member
                for root in await _list(client.list_roots, "Roots")
                async for member in _members_under(client, root["Id"], (root["Name"],))
            ]


async def _members_under(
    client: Client, parent: str, units: tuple[str, ...]
) -> AsyncIterator[Member]:
    for account in await _list(client.list_accounts_for_parent, "Accounts", ParentId=parent):
        # `State` replaces `Status`.
        is_active = account.get("State", account.get("Status")) == "ACTIVE"
        listed = await _list(client.list_tags_for_resource, "Tags", ResourceId=account["Id"])
        tags = {each["Key"]: each["Value"] for each in listed}
        yield Member(account["Id"], account["Name"], units, tags, is_active)
    list_units = client.list_organizational_units_for_parent
    for unit in await _list(list_units, "OrganizationalUnits", ParentId=parent):
        async for member in _members_under(client, unit["Id"], (*units, unit["Name"])):
            yield member


async def _list(operation: Any, key: str, **request: str) -> list[dict[str, Any]]:
    """Pages by hand, so that each page has its own deadline and is retried alone."""
    found, throttles = [], count(1)
    while True:
        try:
            async with deadline(CALL_SECONDS, _WHAT):
                page = await operation(**request)
        except ClientError as error:
            attempt = next(throttles)
            if error_code(error) != "TooManyRequestsException" or attempt > _MOST_THROTTLES:
                raise
            await asyncio.sleep(backoff(attempt, _LONGEST_PAUSE))
            continue
        found += page[key]
        if not page.get("NextToken"):
            return found
        request["NextToken"] = page["NextToken"]
