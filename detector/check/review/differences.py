"""What each principal gains and loses."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from msgspec import structs

from detector.access.holdings import Holdings
from detector.check.review.outcome import HolderChange, policies_of
from detector.policy.evaluation import NamedPolicy
from detector.policy.patterns import Patterns
from detector.policy.permissions import Statements, lost_between, overlap
from detector.policy.statements import Statement, statements_of
from detector.util.grouping import grouped

_NO_GRANTS = Holdings({}, False)


class Difference(NamedTuple):
    """What one holder gains and loses."""

    holder: HolderChange
    gained: Statements
    lost: Statements
    narrowed: Statements
    """The statements of `lost` of which some part is kept."""
    unknown: list[str]
    """The policies that come, go or change, and are unknown. All of them if any is sensitive."""
    doubtful: Statements
    """The statements of `lost` that may be kept, by something unknown that comes or may stay."""


def difference_of(holder: HolderChange) -> Difference | None:
    """What the holder gains and loses, or None if it keeps the same access by whichever grants."""
    old, new = policies_of(holder.before), policies_of(holder.after)
    if old != new and holder.is_sensitive:
        return Difference(holder, (), (), (), sorted({policy.name for policy in old ^ new}), ())
    gained: Statements = ()
    lost: Statements = ()
    narrowed: Statements = ()
    for admitting in (False, True):
        had, has = (s.permissions(admitting=admitting) for s in (holder.before, holder.after))
        gained += lost_between(has, had, has.statements)
        for gone in lost_between(had, has, had.statements):
            parts = _by_overlap(gone, has.statements)
            lost += tuple(parts.values())
            narrowed += (parts[True],) if True in parts else ()
    unknown = sorted({policy.name for policy in old ^ new if is_unknown(policy)})
    if not (gained or lost or unknown):
        return None
    may_all_stay = holder.at_best or any(map(is_unknown, new - old))
    doubtful = lost if may_all_stay else _beside_unknown_values(narrowed, new - old)
    return Difference(holder, gained, lost, narrowed, unknown, doubtful)


def _by_overlap(lost: Statement, kept: Statements) -> dict[bool, Statement]:
    """The lost statement in two: under True the actions that are partly kept, and the rest."""
    if (overlaps := overlap(kept, (lost,))) is False or lost.actions.negated:
        return {overlaps: lost}
    names = grouped(
        (overlap(kept, (structs.replace(lost, actions=action),)), action.values[0])
        for action in lost.actions.split()
    )
    return {
        side: structs.replace(lost, actions=Patterns(tuple(own), excepted=lost.actions.excepted))
        for side, own in names.items()
    }


def _beside_unknown_values(narrowed: Statements, written: set[NamedPolicy]) -> Statements:
    """The statements that have an unknown value, or that a new one with such a value may cover."""
    new = (
        statement for policy in written for statement in statements_of(policy.document or "") or ()
    )
    unsure = tuple(filter(has_unknown_value, new))
    return tuple(part for part in narrowed if has_unknown_value(part) or overlap(unsure, (part,)))


def has_unknown_value(statement: Statement) -> bool:
    return "${?" in repr(statement)


def for_report(difference: Difference) -> Difference:
    """The difference without the holder's grants, which are most of a large plan's memory."""
    holder = replace(difference.holder, before=_NO_GRANTS, after=_NO_GRANTS, at_best=None)
    return difference._replace(holder=holder)


def may_lose(holder: HolderChange, difference: Difference | None) -> bool:
    """A new Deny or boundary can also take away what a grant that was not seen allows."""
    old, new = holder.before.permissions(), holder.after.permissions()
    adds_deny = any(new_denies(holder.before, holder.after))
    narrows = adds_deny or new.boundary not in (None, old.boundary)
    loses = difference is not None and bool(difference.lost or difference.unknown)
    return (narrows or loses or holder.is_deleted) and not holder.is_new


def new_denies(before: Holdings, after: Holdings) -> Iterator[Statement]:
    for admitting in (False, True):
        had, has = (side.permissions(admitting=admitting).statements for side in (before, after))
        yield from (statement for statement in has if not statement.allows and statement not in had)


def unknown_policies(holdings: Holdings) -> set[NamedPolicy]:
    return set(filter(is_unknown, policies_of(holdings)))


def is_unknown(policy: NamedPolicy) -> bool:
    return statements_of(policy.document or "") is None
