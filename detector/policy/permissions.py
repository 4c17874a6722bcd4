"""Compares what two sets of policies allow, for all requests at once.

A *permission* is an Allow statement with one action, one resource and one principal. It is held
if one statement covers it, so what only several cover together reads as not held. It stays
held unless one Deny covers all of it. A wildcard that is partly held stands for the actions in the
catalogue.
"""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain, product

from msgspec import Struct
from msgspec.structs import replace

from detector.policy.catalogue import actions_of
from detector.policy.operators import holds
from detector.policy.patterns import Patterns
from detector.policy.statements import ConditionTest, Statement

Statements = tuple[Statement, ...]
Conditions = tuple[ConditionTest, ...]


class Permissions(Struct, frozen=True, cache_hash=True):
    """All the known statements of one holder."""

    statements: Statements = ()
    boundary: Statements | None = None

    @property
    def denies(self) -> Statements:
        return tuple(
            statement
            for statement in (*self.statements, *(self.boundary or ()))
            if not statement.allows
        )

    def has(self, permission: Statement) -> bool:
        denies, groups = _covering_actions(self, permission.actions)
        return not any(covers(deny, permission) for deny in denies) and all(
            any(covers(allow, permission) for allow in group) for group in groups
        )


@lru_cache(maxsize=4096)
def lost_between(before: Permissions, after: Permissions, among: Statements) -> Statements:
    """The parts of the statements `among` that `before` has and `after` lacks."""
    earlier = set(before.denies)
    new_denies = [deny for deny in after.denies if deny not in earlier]
    if not new_denies and before.boundary == after.boundary:
        among = tuple(statement for statement in among if statement not in after.statements)
    candidates = list(_split(among))
    if before.boundary is not None:
        candidates = _common(candidates, [limit for limit in before.boundary if limit.allows])
    candidates = list(filter(before.has, candidates))
    lacked = {candidate: _lacks(after, candidate) for candidate in candidates}
    # What only a new Deny takes away is the part that the two have in common.
    denied = _common((part for part in candidates if lacked[part] != [part]), new_denies)
    return _joined(filter(before.has, chain(*lacked.values(), denied)))


@lru_cache(maxsize=4096)
def lacking(permissions: Permissions, wanted: Statements) -> Statements:
    """The parts of `wanted` that are not held."""
    return _joined(part for whole in _split(wanted) for part in _lacks(permissions, whole))


def overlap(ones: Iterable[Statement], others: Statements) -> bool:
    """Whether some request may be allowed by both. Conditions are not compared."""
    return any(
        first.actions.overlaps(other.actions, cased=False)
        and first.resources.overlaps(other.resources)
        and first.principals.overlaps(other.principals)
        for first in ones
        for other in others
        if first.allows and other.allows
    )


def action_names(statements: Iterable[Statement]) -> list[str]:
    names: set[str] = set()
    for listed, excepted in (allow.actions.sides() for allow in statements if allow.allows):
        names |= {f"{name} but {', '.join(excepted)}" if excepted else name for name in listed}
    return sorted(names)


def covers(statement: Statement, permission: Statement) -> bool:
    """Whether the statement applies to every request that the permission does."""
    return (
        statement.actions.covers(permission.actions, cased=False)
        and statement.resources.covers(permission.resources)
        and statement.principals.covers(permission.principals)
        and not any(unproven(statement.conditions, permission.conditions))
    )


def unproven(tests: Conditions, given: Conditions) -> Iterator[ConditionTest]:
    """The tests that a request may fail, though it passes all those `given`."""
    return (test for test in tests if not any(implies(passed, test) for passed in given))


@lru_cache(maxsize=16384)
def _covering_actions(
    permissions: Permissions, actions: Patterns
) -> tuple[list[Statement], list[list[Statement]]]:
    """The Denies that cover these actions, and the Allows: of the policies, then any boundary."""
    groups = [
        [statement for statement in group if statement.actions.covers(actions, cased=False)]
        for group in (permissions.statements, permissions.boundary)
        if group is not None
    ]
    denies = [statement for statement in chain(*groups) if not statement.allows]
    return denies, [[statement for statement in group if statement.allows] for group in groups]


def implies(given: ConditionTest, test: ConditionTest) -> bool:
    """Whether every request that passes `given` surely passes `test`."""
    if given.key != test.key:
        return False
    if _results(given, test) == {True}:
        return True
    if test.operator not in (given.operator, f"{given.operator}IfExists"):
        return False
    fewer, more = (test, given) if "Not" in test.operator else (given, test)
    if "Like" in test.operator:
        return Patterns(more.values).covers(Patterns(fewer.values))
    rest = set(fewer.values) - set(more.values)
    if "Than" in test.operator or "IpAddress" in test.operator:
        within = replace(more, operator=more.operator.replace("Not", ""))
        return all(holds(within, {test.key: [value]}) for value in rest)
    return not rest


def _results(given: ConditionTest, test: ConditionTest) -> set[bool | None]:
    """The results of `test` on each value that passes `given`, or {None} if they have no list."""
    if (given.operator, given.key) != ("StringEquals", test.key) or "${" in "".join(given.values):
        return {None}
    return {holds(test, {test.key: [value]}) for value in given.values}


def _lacks(permissions: Permissions, wanted: Statement) -> list[Statement]:
    """What is not held of one permission. Of a wildcard that is partly held, the other actions."""
    if permissions.has(wanted):
        return []
    if not _is_wildcard(wanted.actions) or not overlap(permissions.statements, (wanted,)):
        return [wanted]
    parts = [replace(wanted, actions=action) for action in _known_actions(wanted.actions)]
    lacked = [part for part in parts if not permissions.has(part)]
    return lacked if len(lacked) < len(parts) else [wanted]


def _is_wildcard(action: Patterns) -> bool:
    return not action.negated and any(wildcard in action.values[0] for wildcard in "*?")


@lru_cache(maxsize=4096)
def _known_actions(wildcard: Patterns) -> list[Patterns]:
    """The catalogue's actions that a wildcard covers, if it names one service."""
    service = wildcard.values[0].lower().partition(":")[0]
    known = (Patterns((f"{service}:{name}",)) for name in actions_of(service).values())
    return [action for action in known if wildcard.covers(action, cased=False)]


def _split(statements: Iterable[Statement]) -> Iterator[Statement]:
    """The permissions that the Allow statements are made of."""
    for allow in (statement for statement in statements if statement.allows):
        elements = allow.actions.split(), allow.resources.split(), allow.principals.split()
        yield from (Statement(True, *parts, allow.conditions) for parts in product(*elements))


def _common(permissions: Iterable[Statement], statements: list[Statement]) -> list[Statement]:
    """The permissions, cut down to what each statement also applies to."""
    found = []
    for permission, other in product(permissions, statements):
        if not (actions := _common_actions(permission.actions, other.actions)):
            continue
        conditions = tuple(sorted({*permission.conditions, *other.conditions}))
        if any(_results(*pair) == {False} for pair in product(conditions, repeat=2)):
            continue
        resources = _common_patterns(permission.resources, other.resources)
        principals = _common_patterns(permission.principals, other.principals)
        found += [
            Statement(True, *parts, conditions) for parts in product(actions, resources, principals)
        ]
    return found


@lru_cache(maxsize=4096)
def _common_actions(one: Patterns, other: Patterns) -> list[Patterns]:
    """What both match. The catalogue gives what `s3:Get*` and `s3:*Policy` share."""
    found = one.common(other, cased=False)
    if found == [one] or not _is_wildcard(one) or not one.overlaps(other, cased=False):
        return found
    shared = (action for action in _known_actions(one) if other.covers(action, cased=False))
    return found + [
        action for action in shared if not any(part.covers(action, cased=False) for part in found)
    ]


_common_patterns = lru_cache(maxsize=4096)(Patterns.common)


def _joined(permissions: Iterable[Statement]) -> Statements:
    """The same permissions in few statements."""
    statements = list(dict.fromkeys(permissions))
    for element in ("actions", "resources"):
        groups: dict[Statement, list[str]] = {}
        for statement in statements:
            patterns: Patterns = getattr(statement, element)
            rest = statement if patterns.negated else _with_values(statement, element, ())
            groups.setdefault(rest, []).extend(() if patterns.negated else patterns.values)
        statements = [
            _with_values(rest, element, tuple(sorted(values))) if values else rest
            for rest, values in groups.items()
        ]
    return tuple(statements)


def _with_values(statement: Statement, element: str, values: tuple[str, ...]) -> Statement:
    return replace(statement, **{element: replace(getattr(statement, element), values=values)})
