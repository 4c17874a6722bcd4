"""What a change takes away, and the replay could not have shown to be in use."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from msgspec.structs import replace

from detector.access.holdings import Holdings
from detector.check.review.differences import has_unknown_value, new_denies, unknown_policies
from detector.cloudtrail.call import READ_VERB
from detector.policy.authorization import SECONDARY_PERMISSIONS
from detector.policy.catalogue import actions_of
from detector.policy.patterns import VARIABLE, Patterns, matches
from detector.policy.permissions import lost_between
from detector.policy.statements import Statement
from detector.usage.data_events import DATA_ACTIONS, bucket_kind, data_service
from detector.util.text import listed

_NO_EVENT = "no event is named for it"
_MOST_NAMES = 12


def surely_lost(before: Holdings, after: Holdings) -> list[Statement]:
    """What goes, whatever the values and documents that are not known yet turn out to be.

    A policy that was never seen, such as one of AWS's, is not taken to make up for anything.
    """
    if any(policy.document for policy in unknown_policies(after) - unknown_policies(before)):
        return []
    found = []
    for admitting in (False, True):
        had, has = (side.permissions(admitting=admitting) for side in (before, after))
        new = (one for one in has.statements if one.allows and one not in had.statements)
        unsure = [one.actions for one in new if has_unknown_value(one)]
        for lost in lost_between(had, has, had.statements):
            kept = (a for a in lost.actions.split() if not any(u.covers(a) for u in unsure))
            found += [replace(lost, actions=actions) for actions in kept]
    return found


def surely_denied(before: Holdings, after: Holdings) -> list[Statement]:
    """The new Denies that have no condition. One that has is seldom meant for calls in use."""
    return [deny for deny in new_denies(before, after) if not deny.conditions]


def unseen(
    statements: Iterable[Statement], kinds: Collection[str], unused: Collection[str] = ()
) -> dict[str, list[str]]:
    """By reason, the statements' actions whose calls would not have been seen.

    `kinds` are the kinds and actions that were seen, and `unused` the services that need not be.
    """
    parts = [(actions, one) for one in statements for actions in one.actions.split()]
    every, found = [actions for actions, _ in parts], defaultdict(set)
    for actions, statement in parts:
        [name], excepted = actions.sides()
        for action in _candidates(name):
            if not actions.overlaps(Patterns((action,)), cased=False):
                continue
            if action in SECONDARY_PERMISSIONS:
                why = None if _goes_with_its_call(action, every) else _NO_EVENT
            elif action.partition(":")[0] in unused:
                why = None
            else:
                why = _why_unseen(action, kinds) or _unseen_buckets(action, statement, kinds)
            if why:
                found[why].add(action if excepted and action != name else name)
    return {why: sorted(names) for why, names in sorted(found.items())}


def describe_unseen(found: dict[str, list[str]]) -> str:
    """Such as `s3:GetObject (no data events of its service were seen)`."""
    parts = [f"{listed(names, _MOST_NAMES)} ({why})" for why, names in found.items()]
    return "; ".join(parts)


def unknown_loss(before: Holdings, after: Holdings, kinds: Collection[str]) -> dict[str, list[str]]:
    """As `unseen`, for the policies that go and whose documents were never seen."""
    names = {one.name for one in unknown_policies(before)}
    names -= {one.name for one in unknown_policies(after)}
    if not names or any(kind in DATA_ACTIONS for kind in kinds):
        return {}
    return {"its document is not known, and no data events were seen": sorted(names)}


def _candidates(pattern: str) -> Iterator[str]:
    """Actions that stand for all those that the pattern may match."""
    service = pattern.partition(":")[0].lower()
    if not any(wildcard in pattern for wildcard in "*?"):
        name = pattern.partition(":")[2]
        yield f"{service}:{actions_of(service).get(name.lower(), name)}"
    elif known := actions_of(service):
        yield from (f"{service}:{name}" for name in known.values())
    else:
        yield from (action for actions in DATA_ACTIONS.values() for action in actions)
        yield from (*SECONDARY_PERMISSIONS, "ec2:DescribeInstances", pattern)


def _goes_with_its_call(secondary: str, lost: list[Patterns]) -> bool:
    """Whether the permission that its calls also need is lost, and so speaks for both."""
    main = SECONDARY_PERMISSIONS[secondary]
    return bool(main) and any(one.overlaps(Patterns((f"{main}*",)), cased=False) for one in lost)


def _unseen_buckets(action: str, statement: Statement, kinds: Collection[str]) -> str | None:
    """Names the statement's buckets of which no data event was seen. Trails often log only some."""
    if data_service(action) != "s3" or bucket_kind("") in kinds:
        return None
    arns = (VARIABLE.sub("*", arn) for arn in statement.resources.sides()[0])
    buckets = {bucket_kind(arn.partition(":::")[2].partition("/")[0]) for arn in arns}
    buckets.discard(bucket_kind(""))
    silent = sorted(one for one in buckets if not any(matches(one, kind) for kind in kinds))
    return f"no data events of {listed(silent)} were seen" if silent else None


def _why_unseen(action: str, kinds: Collection[str]) -> str | None:
    if not kinds:
        return "no successful call was seen in the account"
    if action in kinds:
        return None
    if service := data_service(action):
        return None if service in kinds else "no data events of that service were seen"
    # A source that carries anything carries writes, though a quiet account may have made none.
    is_read = READ_VERB.match(action.partition(":")[2])
    return "no successful reads were seen" if is_read and "read" not in kinds else None
