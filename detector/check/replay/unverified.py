"""What a change takes away, and the replay could not have shown to be in use."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from msgspec.structs import replace

from detector.access.holdings import Holdings
from detector.check.replay.recorded import bucket_kind
from detector.check.review.differences import has_unknown_value, new_denies, unknown_policies
from detector.policy.patterns import VARIABLE, Patterns, matches
from detector.policy.permissions import lost_between
from detector.policy.statements import Statement
from detector.usage.visibility import (
    DATA_SERVICES,
    WHY_UNSHOWN,
    goes_with_all_writes,
    is_in_last_accessed,
    spoken_for_by,
    unshown,
    visibilities,
)
from detector.util.text import listed

_NO_CALLS = "no successful call was seen in the account"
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
        new = (allow for allow in has.statements if allow.allows and allow not in had.statements)
        unsure = [allow.actions for allow in new if has_unknown_value(allow)]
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
    parts = [
        (actions, statement) for statement in statements for actions in statement.actions.split()
    ]
    names = tuple(actions.sides()[0][0] for actions, _ in parts)
    found = defaultdict(set)
    for name, (actions, statement) in zip(names, parts, strict=True):
        service = name.lower().partition(":")[0]
        is_spoken_for = spoken_for_by(name, names) or goes_with_all_writes(name, names)
        if is_spoken_for or (service in unused and is_in_last_accessed(name)):
            continue
        # An action that was seen would show again, unless only some of its uses are logged.
        lost = {
            kind
            for action, kind in visibilities(name).items()
            if _includes(actions, action)
            and (action not in kinds or kind == "never" or service == "s3")
        }
        if missed := unshown(lost, service, kinds):
            found[WHY_UNSHOWN[missed[0]] if kinds else _NO_CALLS].add(name)
        elif service == "s3" and "data" in lost and (silent := _silent_buckets(statement, kinds)):
            found[f"no data events of {listed(silent)} were seen"].add(name)
    return {why: sorted(names) for why, names in sorted(found.items())}


def describe_unseen(found: dict[str, list[str]]) -> str:
    """The actions in words, as `s3:GetObject (no data events of its service were seen)`."""
    parts = [f"{listed(names, _MOST_NAMES)} ({why})" for why, names in found.items()]
    return "; ".join(parts)


def unknown_loss(before: Holdings, after: Holdings, kinds: Collection[str]) -> dict[str, list[str]]:
    """By reason, the policies that go unread: no document and no data event was seen."""
    names = {policy.name for policy in unknown_policies(before)}
    names -= {policy.name for policy in unknown_policies(after)}
    if not names or not DATA_SERVICES.isdisjoint(kinds):
        return {}
    return {"its document is not known, and no data events were seen": sorted(names)}


def _includes(actions: Patterns, action: str) -> bool:
    """Whether an action under the one pattern of `actions` is not among its exceptions."""
    return not any(matches(gap, action, cased=False) for gap in actions.sides()[1])


def _silent_buckets(statement: Statement, kinds: Collection[str]) -> list[str]:
    """The statement's buckets of which no data event was seen. Trails often log only some."""
    if bucket_kind("") in kinds:
        return []
    arns = (VARIABLE.sub("*", arn) for arn in statement.resources.sides()[0])
    buckets = {bucket_kind(arn.partition(":::")[2].partition("/")[0]) for arn in arns}
    buckets.discard(bucket_kind(""))
    return sorted(bucket for bucket in buckets if not any(matches(bucket, kind) for kind in kinds))
