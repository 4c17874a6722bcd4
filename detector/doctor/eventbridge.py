"""Judges the routes from one region: their rules' states and patterns, and their heartbeat."""

from collections.abc import Iterable, Iterator
from itertools import chain

from detector.doctor.matching import matches
from detector.doctor.result import Result, Status
from detector.doctor.routes import WITH_READ_ONLY_CALLS, BusRule, Route
from detector.doctor.samples import SUCCESSFUL_READ, SUCCESSFUL_WRITE, SampleCall
from detector.util.text import listed

Needed = dict[SampleCall, list[str]]


def carrying_calls(routes: Iterable[Route]) -> list[Route]:
    return [route for route in routes if route[0].pattern is not None]


def judge_routes(region: str, routes: list[Route], needed: Needed) -> Iterator[Result]:
    """Checks the routes together, of which at least one carries calls."""
    carrying = carrying_calls(routes)
    by_call = {
        call: [route for route in carrying if all(rule.matches(call, region) for rule in route)]
        for call in needed
    }
    yield _state(carrying, by_call)
    yield _pattern(region, carrying, {call: needed[call] for call in needed if not by_call[call]})
    yield _heartbeat(region, routes)


def _state(routes: list[Route], by_call: dict[SampleCall, list[Route]]) -> Result:
    blind: list[BusRule] = []
    for call, matching in by_call.items():
        # If no pattern takes the call, the state must be right for when one does.
        obstacles = [
            [rule for rule in route if not rule.sees(call)] for route in matching or routes
        ]
        if all(obstacles):
            blind += chain(*obstacles)
    if not blind:
        return Result("rule state", Status.OK, _states(rule for route in routes for rule in route))
    effect = (
        "so it forwards nothing"
        if any(rule.state == "DISABLED" for rule in blind)
        else "a state that hides read-only calls, which most denials are"
    )
    return Result(
        "rule state",
        Status.FAIL,
        f"{_states(blind)}, {effect}",
        f"Set its state to {WITH_READ_ONLY_CALLS}, as the module and the template in deploy/ do. "
        "`aws events enable-rule` sets only ENABLED.",
    )


def _pattern(region: str, routes: list[Route], dropped: Needed) -> Result:
    rules = [rule for route in routes for rule in route]
    if not dropped:
        has_reads = any(
            all(
                rule.matches(SUCCESSFUL_READ, region) and rule.sees(SUCCESSFUL_READ)
                for rule in route
            )
            for route in routes
        )
        reads = "and so do successful reads" if has_reads else "but successful reads do not"
        detail = f"what the rules need passes {_names(rules)}, {reads}"
        return Result("rule pattern", Status.OK, detail)
    dropping = [rule for rule in rules if not all(rule.matches(call, region) for call in dropped)]
    stale = [rule for rule in dropping if not _is_for_reads(rule, region)] or dropping
    iam_first = sorted(dropped, key=lambda call: (not call.is_iam, call.error_code is not None))
    calls = list(dict.fromkeys(map(str, iam_first)))
    rule_ids = sorted({rule_id for needing in dropped.values() for rule_id in needing})
    return Result(
        "rule pattern",
        Status.FAIL,
        f"the pattern of {_names(stale)} is stale: it drops {listed(calls)}, "
        f"needed by {listed(rule_ids)}",
        "In every account and region, deploy this release's module or forwarder template. If you "
        "give it a pattern, print that anew with `detector rules pattern --config FILE`.",
    )


def _is_for_reads(rule: BusRule, region: str) -> bool:
    """Whether the rule is like the one that `forward_reads` adds, which is meant to drop writes."""
    return rule.matches(SUCCESSFUL_READ, region) and not rule.matches(SUCCESSFUL_WRITE, region)


def _heartbeat(region: str, routes: list[Route]) -> Result:
    for first, *rest in routes:
        beat = {
            "detail-type": "Scheduled Event",
            "source": "aws.events",
            "account": first.arn.account,
            "region": region,
        }
        is_enabled = all(rule.state != "DISABLED" for rule in (first, *rest))
        gets_through = all(matches(rule.pattern or {}, beat) for rule in rest)
        if first.pattern is None and is_enabled and gets_through:
            return Result("heartbeat rule", Status.OK, f"{first} sends one")
    return Result(
        "heartbeat rule",
        Status.WARN,
        f"no heartbeat comes from {region}, so a broken rule there would pass for a quiet account",
        "Add a rule with the schedule rate(5 minutes) and the same target.",
    )


def _names(rules: Iterable[BusRule]) -> str:
    return listed(sorted(set(map(str, rules))))


def _states(rules: Iterable[BusRule]) -> str:
    return listed(sorted({f"{rule} is {rule.state}" for rule in rules}))
