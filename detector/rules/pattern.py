"""The EventBridge pattern that forwards what the rules need, widened if it is over the quota."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import orjson

from detector.rules.needs import ANY, Need, Text, ledger_needs, needs_of
from detector.rules.schema import Rule
from detector.util.errors import UserError

QUOTA = 2048
# The Terraform module adds a test of `source`, and EventBridge counts that too.
MAX_CHARACTERS = QUOTA - len(',"source":[{"prefix":"aws."}]')

_SHORTER_NAMES = (16, 12, 9, 6, 3, 1, 0)
# These two share their longest names. In one branch, those are written once.
_TWIN_SOURCES = (Text("sns."), Text("sqs."))
_ABSENT = {"exists": False}

Pattern = dict[str, Any]


class Forwarding(NamedTuple):
    pattern: Pattern
    warning: str | None
    """Set if the pattern forwards much more than the rules need."""


def forwarding_for(rules: Iterable[Rule]) -> Forwarding:
    by_rule = {rule.id: set(map(_as_recorded, needs_of(rule))) for rule in rules}
    needs = {need for each in by_rule.values() for need in each}
    if not needs:
        raise UserError("no rule is enabled, so there is nothing to forward")
    ledger = ledger_needs()
    twinned = (need for need in ledger if need.source in _TWIN_SOURCES)
    needs |= ledger | {need._replace(source=each) for need in twinned for each in _TWIN_SOURCES}
    warning = next(
        (
            f"{rule_id} can match any call, so the pattern forwards every event"
            for rule_id, each in by_rule.items()
            if Need() in each
        ),
        None,
    )
    pattern = _render(needs)
    for coarser in _ever_coarser(needs):
        if len(compact(pattern)) <= MAX_CHARACTERS:
            break
        pattern = _render(coarser)
        warning = f"the pattern was widened to fit EventBridge's {QUOTA:,} characters"
    return Forwarding(pattern, warning)


def compact(pattern: Pattern) -> str:
    return orjson.dumps(pattern).decode()


def _as_recorded(need: Need) -> Need:
    name = need.name._replace(whole=False) if need.versioned else need.name
    return need._replace(name=name, versioned=False)


def _ever_coarser(needs: set[Need]) -> Iterator[set[Need]]:
    """The last of these has no names left, and always fits."""
    # Few services share an event name, so little is lost with the sources of the named ones.
    needs = {need._replace(source=ANY, code=ANY) if need.name.start else need for need in needs}
    yield needs
    for length in _SHORTER_NAMES:
        yield {
            need._replace(
                source=need.source.cut(length),
                name=need.name.cut(length),
                code=need.code.cut(length * 4),
            )
            for need in needs
        }
    yield {Need()}


def _render(needs: set[Need]) -> Pattern:
    # Sorted, so that of two needs that cover each other the same one always stays.
    essential: list[Need] = []
    for need in sorted(needs):
        if not any(each.covers(need) for each in essential):
            essential = [*(each for each in essential if not need.covers(each)), need]
    branches = [_branch(need) for need in essential]
    for field in ("eventName", "errorCode", "eventSource"):
        branches = _joined(branches, field)
    pattern: Pattern = {"detail-type": [{"suffix": "via CloudTrail"}]}
    if branches != [{}]:
        pattern["detail"] = branches[0] if len(branches) == 1 else {"$or": branches}
    return pattern


def _branch(need: Need) -> Pattern:
    texts = {"eventSource": need.source, "eventName": need.name, "errorCode": need.code}
    branch: Pattern = {field: [text.as_filter()] for field, text in texts.items() if text.start}
    if need.failed:
        branch.setdefault("errorCode", [{"exists": True}])
    if need.write:
        branch["readOnly"] = [False, _ABSENT]
    if need.by_principal:
        branch["userIdentity"] = {"type": [{"anything-but": "Root"}, _ABSENT]}
    return branch


def _joined(branches: list[Pattern], field: str) -> list[Pattern]:
    """Branches that differ only in `field` become one."""
    joined: dict[tuple[bool, str], Pattern] = {}
    for branch in branches:
        key = (field in branch, compact({k: v for k, v in branch.items() if k != field}))
        if key in joined:
            joined[key][field] += branch[field]
        else:
            joined[key] = branch
    return list(joined.values())
