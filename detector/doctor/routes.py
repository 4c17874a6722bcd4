"""Finds the EventBridge rules that lead to a queue or a stream."""

from typing import NamedTuple

import orjson

from detector.cloudtrail.arn import Arn
from detector.doctor.matching import matches
from detector.doctor.samples import SampleCall
from detector.rules.pattern import Pattern
from detector.sources.aws import Client, aws_client, list_all

PERMISSIONS = "events:ListEventBuses, events:ListRuleNamesByTarget and events:DescribeRule"
WITH_READ_ONLY_CALLS = "ENABLED_WITH_ALL_CLOUDTRAIL_MANAGEMENT_EVENTS"


class BusRule(NamedTuple):
    arn: Arn
    bus: Arn
    state: str
    pattern: Pattern | None
    """The event pattern, or None if the rule runs on a schedule."""

    @property
    def is_on_default_bus(self) -> bool:
        return self.bus.resource == "event-bus/default"

    def matches(self, call: SampleCall, region: str) -> bool:
        pattern = self.pattern or {}
        if not self.is_on_default_bus:  # Which accounts it takes is not ours to judge.
            pattern = {key: test for key, test in pattern.items() if key != "account"}
        return self.pattern is not None and matches(
            pattern, call.as_event(self.arn.account, region)
        )

    def sees(self, call: SampleCall) -> bool:
        """Whether its state lets the call reach its pattern."""
        return self.state == WITH_READ_ONLY_CALLS or (
            self.state == "ENABLED" and not call.read_only
        )

    def __str__(self) -> str:
        return f"rule {self.arn.resource.removeprefix('rule/')} in {self.arn.region}"


Route = tuple[BusRule, ...]
"""The rules that lead from a default bus, where CloudTrail's events appear, to the target."""


async def rules_sending_to(target: Arn, region: str) -> list[BusRule]:
    """The rules on any bus of the region that have this target."""
    async with aws_client("events", region) as events:
        buses = await list_all(events.list_event_buses, "EventBuses")
        return [rule for bus in buses for rule in await _rules_on(events, bus["Name"], target)]


async def routes_from(region: str, last_rules: list[BusRule]) -> list[Route]:
    """The routes that start in `region`, directly or by way of one more bus."""
    routes: list[Route] = []
    async with aws_client("events", region) as events:
        for last in last_rules:
            if last.is_on_default_bus and last.arn.region == region:
                routes.append((last,))
            elif last.pattern is not None:
                routes += [(first, last) for first in await _rules_on(events, "default", last.bus)]
    return routes


async def _rules_on(events: Client, bus: str, target: Arn) -> list[BusRule]:
    pages = events.get_paginator("list_rule_names_by_target")
    found = []
    async for page in pages.paginate(TargetArn=str(target), EventBusName=bus):
        for name in page["RuleNames"]:
            rule = await events.describe_rule(Name=name, EventBusName=bus)
            arn, pattern = Arn.parse(rule["Arn"]), rule.get("EventPattern")
            bus_arn = arn._replace(resource=f"event-bus/{bus}")
            found.append(
                BusRule(arn, bus_arn, rule["State"], orjson.loads(pattern) if pattern else None)
            )
    return found
