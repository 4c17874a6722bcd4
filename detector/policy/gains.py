"""Finds what one set of permissions allows beyond some others, and errs only toward finding more.

`permissions.py` answers the opposite question, what was lost, and there a Deny of part of a
wildcard may be passed over. Here it may not: `s3:*` gains `s3:DeleteBucket` over `s3:*` with a
Deny of that one action.

A request is gained if it matches an Allow, the boundary and no Deny, and each of the others
refuses it. There are three ways to refuse: no Allow matches, the boundary does not, or a Deny does.
So each combination of ways is a *region*: the requests that match all of some statements and
none of some others. Nothing is gained if every region is provably empty.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache, reduce
from itertools import product
from typing import NamedTuple

from detector.policy.patterns import Patterns
from detector.policy.permissions import Permissions, Statements, covers, unproven
from detector.policy.statements import Statement

_Cell = tuple[Patterns, ...]
"""The actions, resources or principals that match all of these patterns."""
_ELEMENTS = (("actions", False), ("resources", True), ("principals", True))


class _Region(NamedTuple):
    inside: Statements
    outside: Statements


def gains(
    permissions: Permissions, others: Sequence[Permissions], among: Statements | None = None
) -> list[Statement]:
    """The requests that `permissions` may allow and none of `others` does, one action each.

    `among` limits the answer to what these Allow statements give.
    """
    return [] if permissions in others else list(_gains(permissions, tuple(others), among))


@lru_cache(maxsize=4096)
def _gains(
    permissions: Permissions, others: tuple[Permissions, ...], among: Statements | None
) -> Statements:
    denies = permissions.denies
    bounds = (
        [()]
        if permissions.boundary is None
        else [(limit,) for limit in _allows(permissions.boundary)]
    )
    regions = [
        _Region((allow, *bound), denies)
        for allow in _allows(permissions.statements if among is None else among)
        for bound in bounds
    ]
    for other in others:
        refused = (part for region in regions for part in _refused_by(other, region))
        regions = [region for region in refused if not _is_plainly_empty(region)]
    return tuple(dict.fromkeys(found for region in regions for found in _requests_in(region)))


def _allows(statements: Iterable[Statement]) -> Statements:
    return tuple(statement for statement in statements if statement.allows)


def _refused_by(permissions: Permissions, region: _Region) -> Iterator[_Region]:
    """The parts of the region that the permissions refuse, one for each way of refusing."""
    inside, outside = region
    yield _Region(inside, outside + _allows(permissions.statements))
    if permissions.boundary is not None:
        yield _Region(inside, outside + _allows(permissions.boundary))
    for deny in permissions.denies:
        if deny not in outside:
            yield _Region((*inside, deny), outside)


def _is_plainly_empty(region: _Region) -> bool:
    """Whether whole statements show it to be empty, which spares splitting most regions."""
    inside, outside = region
    return any(
        statement in outside or any(covers(other, statement) for other in outside)
        for statement in inside
    )


def _requests_in(region: _Region) -> Iterator[Statement]:
    """The cells of the region that no one statement outside it covers."""
    inside, outside = region
    conditions = tuple(sorted({test for statement in inside for test in statement.conditions}))
    applying = [other for other in outside if not any(unproven(other.conditions, conditions))]
    elements = [
        [
            (_narrowest(cell, cased), _covering(applying, element, cell, cased))
            for cell in _cells([getattr(statement, element) for statement in inside], cased)
        ]
        for element, cased in _ELEMENTS
    ]
    for parts in product(*elements):
        (action, resource, principal), covering = zip(*parts, strict=True)
        if not set.intersection(*covering):
            yield Statement(True, action, resource, principal, conditions)


def _cells(lists: list[Patterns], cased: bool) -> list[_Cell]:
    cells: list[_Cell] = [()]
    for patterns in lists:
        cells = [
            (*cell, pattern)
            for cell in cells
            if all(member.overlaps(patterns, cased=cased) for member in cell)
            for pattern in _parts(patterns, cell, cased)
        ]
    return cells


def _parts(patterns: Patterns, cell: _Cell, cased: bool) -> list[Patterns]:
    """The patterns that may meet the cell. A list that holds all of the cell is left whole."""
    if any(patterns.covers(member, cased=cased) for member in cell):
        return [patterns]
    return [
        part for part in patterns.split() if all(part.overlaps(own, cased=cased) for own in cell)
    ]


def _covering(statements: list[Statement], element: str, cell: _Cell, cased: bool) -> set[int]:
    """The positions of the statements whose element covers the cell."""
    return {
        position
        for position, statement in enumerate(statements)
        if any(getattr(statement, element).covers(member, cased=cased) for member in cell)
    }


def _narrowest(cell: _Cell, cased: bool) -> Patterns:
    return reduce(lambda one, other: one if other.covers(one, cased=cased) else other, cell)
