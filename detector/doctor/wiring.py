"""Follows the way from CloudTrail to the queues and streams, in the account of the credentials."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from functools import partial
from typing import TypeVar

from botocore.session import Session

from detector.cloudtrail.services import IAM_REGIONS
from detector.correlation.fold import Rules
from detector.doctor.eventbridge import Needed, carrying_calls, judge_routes
from detector.doctor.result import Result, Status, not_checked
from detector.doctor.routes import PERMISSIONS, BusRule, Route, routes_from, rules_sending_to
from detector.doctor.samples import calls_needed
from detector.doctor.trail import check_trail, trails_in
from detector.doctor.trail_queue import check_trail_queue
from detector.doctor.transport import Transport, check_dead_letters, check_queue_policy
from detector.sources.aws import AWS_ERRORS
from detector.sources.iam import own_identity
from detector.util.text import listed

_SEARCH_SECONDS = 30

T = TypeVar("T")


async def check_wiring(
    transports: Sequence[Transport], rules: Rules, more_regions: Sequence[str]
) -> AsyncIterator[Result]:
    dead_letters = {transport.dead_letters for transport in transports if transport.dead_letters}
    for arn in sorted(dead_letters):
        yield await check_dead_letters(arn)
    first = transports[0].arn
    iam_region = IAM_REGIONS.get(first.partition, first.region)
    try:
        feeding = [
            (transport, await rules_sending_to(transport.arn, transport.arn.region))
            for transport in transports
        ]
    except AWS_ERRORS as error:
        yield await check_trail(iam_region, for_iam=True)
        yield not_checked("rule", first.region, error, PERMISSIONS)
        return
    for transport, its_rules in feeding:
        if its_rules and transport.arn.service == "sqs":
            yield check_queue_policy(transport, its_rules)
        elif not its_rules and transport.takes_notices:
            async for result in check_trail_queue(transport, iam_region):
                yield result
        elif not its_rules and transport.arn not in dead_letters:
            yield await _without_rules(transport, iam_region)

    last_rules = [rule for _, its_rules in feeding for rule in its_rules]
    needed = calls_needed(rules.values())
    for region in dict.fromkeys([iam_region, *more_regions]):
        for_iam = region == iam_region
        yield await check_trail(region, for_iam=for_iam)
        if last_rules:
            here = {call: ids for call, ids in needed.items() if for_iam or not call.is_iam}
            for result in await _check_region(region, last_rules, here, for_iam):
                yield result


async def _check_region(
    region: str, last_rules: list[BusRule], needed: Needed, for_iam: bool
) -> list[Result]:
    try:
        routes = await routes_from(region, last_rules)
    except AWS_ERRORS as error:
        return [not_checked("rule", region, error, PERMISSIONS)]
    if carrying := carrying_calls(routes):
        found = Result("rule region", Status.OK, f"{_starts(carrying)} leads to the service")
        return [found, *judge_routes(region, routes, needed)]
    detail = f"no rule on the default bus of {region} leads to the service"
    if for_iam:
        detail += ", and IAM's events exist only there"
        search = partial(routes_from, last_rules=last_rules)
        if elsewhere := carrying_calls(await _in_any_region(last_rules[0].arn.partition, search)):
            detail = f"{_starts(elsewhere)} is in the wrong region: {detail}"
    fix = f"Deploy the module or the forwarder template of deploy/ in {region}."
    return [Result("rule region", Status.FAIL, detail, fix)]


async def _in_any_region(partition: str, search: Callable[[str], Awaitable[list[T]]]) -> list[T]:
    """What `search` finds in any region. Regions that refuse us are passed over."""
    regions = Session().get_available_regions("events", partition)
    searches = (asyncio.wait_for(search(region), _SEARCH_SECONDS) for region in regions)
    answers = await asyncio.gather(*searches, return_exceptions=True)
    return [item for found in answers if isinstance(found, list) for item in found]


async def _without_rules(transport: Transport, iam_region: str) -> Result:
    arn = transport.arn
    detail = f"no EventBridge rule in {arn.region} of this account sends to {transport}"
    with contextlib.suppress(*AWS_ERRORS):
        if (await own_identity()).account != arn.account:
            fix = f"Run doctor with credentials of account {arn.account}."
            return Result("rule", Status.UNKNOWN, f"{transport} is another account's", fix)
    if arn.service == "kinesis" and await _has_log_group(iam_region):
        detail += ", but a subscription to the trail's log group may"
        return Result("rule", Status.UNKNOWN, detail, "See that detector_events_total grows.")
    fix = f"Deploy the module of deploy/ in {iam_region}, or make {arn} a rule's target."
    if elsewhere := await _in_any_region(arn.partition, partial(rules_sending_to, arn)):
        detail = f"{elsewhere[0]} is in the wrong region: {detail}"
        return Result("rule region", Status.FAIL, detail, fix)
    return Result("rule", Status.FAIL, detail, fix)


async def _has_log_group(region: str) -> bool:
    try:
        return any(trail.get("CloudWatchLogsLogGroupArn") for trail in await trails_in(region))
    except AWS_ERRORS:
        return True  # It cannot be ruled out.


def _starts(routes: list[Route]) -> str:
    return listed(sorted({str(route[0]) for route in routes}))
