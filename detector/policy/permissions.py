"""Compares what two sets of policies allow, for all requests at once.

A *permission* is an Allow statement with one action, one resource and one principal. It is held
if one statement covers it, so what only several cover together reads as not held.
"""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import product

from msgspec import Struct
from msgspec.structs import replace

from detector.policy.catalogue import actions_of
from detector.policy.patterns import Patterns
from detector.policy.statements import ConditionTest, Statement

Statements = tuple[Statement, ...]


class Permissions(Struct, frozen=True, cache_hash=True):
    """All the known statements of one holder."""

    statements: Statements = ()
    boundary: Statements | None = None

    def has(self, permission: Statement) -> bool:
        everything = (*self.statements, *(self.boundary or ()))
        return not any(covers(each, permission) for each in everything if not each.allows) and all(
            any(covers(each, permission) for each in group if each.allows)
            for group in (self.statements, self.boundary)
            if group is not None
        )


@lru_cache(maxsize=4096)
def lost_between(before: Permissions, after: Permissions, among: Statements) -> Statements:
    """The parts of the statements `among` that `before` has and `after` lacks."""
    earlier = {*before.statements, *(before.boundary or ())}
    later = (*after.statements, *(after.boundary or ()))
    new_denies = [each for each in later if not each.allows and each not in earlier]
    if not new_denies and before.boundary == after.boundary:
        among = tuple(each for each in among if each not in after.statements)
    candidates = list(_split(each for each in among if each.allows))
    if before.boundary is not None:
        candidates = _common(candidates, (each for each in before.boundary if each.allows))
    # What only a new Deny takes away is the part that the two have in common.
    candidates += _common(filter(after.has, candidates), new_denies) if new_denies else []
    return _joined(part for each in candidates if before.has(each) for part in _lacks(after, each))


@lru_cache(maxsize=4096)
def lacking(permissions: Permissions, wanted: Statements) -> Statements:
    """The parts of `wanted` that are not held."""
    return _joined(part for each in _split(wanted) for part in _lacks(permissions, each))


def overlap(ones: Iterable[Statement], others: Statements) -> bool:
    """Whether some request may be allowed by both. Conditions are not compared."""
    return any(
        one.actions.overlaps(other.actions, cased=False)
        and one.resources.overlaps(other.resources)
        and one.principals.overlaps(other.principals)
        for one in ones
        for other in others
        if one.allows and other.allows
    )


def action_names(statements: Iterable[Statement]) -> list[str]:
    names: set[str] = set()
    for actions in (each.actions for each in statements if each.allows):
        names |= {f"* but {', '.join(actions.values)}"} if actions.negated else {*actions.values}
    return sorted(names)


def covers(statement: Statement, permission: Statement) -> bool:
    """Whether the statement applies to every request that the permission does."""
    return (
        statement.actions.covers(permission.actions, cased=False)
        and statement.resources.covers(permission.resources)
        and statement.principals.covers(permission.principals)
        and all(
            any(_implies(given, test) for given in permission.conditions)
            for test in statement.conditions
        )
    )


def _implies(given: ConditionTest, test: ConditionTest) -> bool:
    if (given.operator, given.key) != (test.operator, test.key):
        return False
    fewer, more = (test, given) if "Not" in test.operator else (given, test)
    if "Like" in test.operator:
        return Patterns(more.values).covers(Patterns(fewer.values))
    return set(fewer.values) <= set(more.values)


def _lacks(permissions: Permissions, wanted: Statement) -> list[Statement]:
    """Nothing if it is held. A wildcard that is partly held gives the actions that are not."""
    if permissions.has(wanted):
        return []
    service, _, name = "".join(wanted.actions.values).lower().partition(":")
    if wanted.actions.negated or not ("*" in name or "?" in name):
        return [wanted]
    if not overlap(permissions.statements, (wanted,)):
        return [wanted]
    known = (Patterns((f"{service}:{each}",)) for each in actions_of(service).values())
    parts = [replace(wanted, actions=e) for e in known if wanted.actions.covers(e, cased=False)]
    lacked = [each for each in parts if not permissions.has(each)]
    return lacked if len(lacked) < len(parts) else [wanted]


def _split(statements: Iterable[Statement]) -> Iterator[Statement]:
    for each in statements:
        for parts in product(each.actions.split(), each.resources.split(), each.principals.split()):
            yield Statement(True, *parts, each.conditions)


def _common(permissions: Iterable[Statement], statements: Iterable[Statement]) -> list[Statement]:
    """The permissions, cut down to what each statement also applies to."""
    found = []
    for one, other in product(permissions, statements):
        actions = _narrower(one.actions, other.actions, cased=False)
        resources = _narrower(one.resources, other.resources) if actions else []
        principals = _narrower(one.principals, other.principals) if resources else []
        conditions = tuple(sorted({*one.conditions, *other.conditions}))
        found += [
            Statement(True, *each, conditions) for each in product(actions, resources, principals)
        ]
    return found


def _narrower(one: Patterns, other: Patterns, *, cased: bool = True) -> list[Patterns]:
    if other.covers(one, cased=cased):
        return [one]
    return [each for each in other.split() if one.covers(each, cased=cased)]


def _joined(permissions: Iterable[Statement]) -> Statements:
    """The same permissions in few statements."""
    statements = list(dict.fromkeys(permissions))
    for element in ("actions", "resources"):
        groups: dict[Statement, list[str]] = {}
        for each in statements:
            patterns: Patterns = getattr(each, element)
            rest = each if patterns.negated else replace(each, **{element: Patterns(())})
            groups.setdefault(rest, []).extend(() if patterns.negated else patterns.values)
        statements = [
            replace(rest, **{element: Patterns(tuple(sorted(values)))}) if values else rest
            for rest, values in groups.items()
        ]
    return tuple(statements)
