"""Whether policies allow a request: allowed, denied, or unknown.

Service control policies, session policies and, for a principal, the resource's own policy are
outside the answer.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal, NamedTuple

from detector.policy.operators import Context, all_of, any_of, holds, is_like, negate
from detector.policy.patterns import AnyOf, Patterns, matches
from detector.policy.statements import Statement, as_one_principal, principal_pattern, statements_of

Outcome = Literal["allowed", "denied", "unknown"]


class NamedPolicy(NamedTuple):
    name: str
    document: str | None
    """The text, or None if it was never seen. It may then allow or deny anything."""


@dataclass(frozen=True, slots=True)
class Request:
    """What is left as None, or out of `context`, is unknown. An `AnyOf` is known in part."""

    action: str
    resource: str | None = None
    context: Context = field(default_factory=dict)
    principal: str | None = None


class MatchedStatement(NamedTuple):
    policy: NamedPolicy
    position: int
    allows: bool
    is_certain: bool


class Decision(NamedTuple):
    outcome: Outcome
    statements: list[MatchedStatement]
    """The statements that apply to the request, or may."""


def evaluate(
    request: Request, policies: Sequence[NamedPolicy], boundary: NamedPolicy | None = None
) -> Decision:
    """An explicit Deny wins. Otherwise a policy must allow the request, and the boundary too."""
    groups = [policies, [boundary]] if boundary else [policies]
    found: list[MatchedStatement] = []
    conditions: list[bool | None] = []
    for group in groups:
        matched = [match for policy in group for match in _matching(policy, request)]
        unseen = [None for policy in group if statements_of(policy.document or "") is None]
        allows = any_of([*(match.is_certain or None for match in matched if match.allows), *unseen])
        denies = any_of(
            [*(match.is_certain or None for match in matched if not match.allows), *unseen]
        )
        conditions += [allows, negate(denies)]
        found += matched
    outcomes: dict[bool | None, Outcome] = {True: "allowed", False: "denied", None: "unknown"}
    return Decision(outcomes[all_of(conditions)], found)


def applies(statement: Statement, request: Request) -> bool | None:
    """Whether the statement applies to the request, or None if that is unknown."""
    is_listed, is_excepted = (
        any(matches(pattern, request.action, cased=False) for pattern in side)
        for side in statement.actions.sides()
    )
    if is_excepted or not is_listed:
        return False
    if (principal := request.principal) and not isinstance(principal, AnyOf):
        principal = as_one_principal(principal_pattern(principal))
    return all_of(
        [
            _includes(statement.resources, request.resource, request.context),
            _includes(statement.principals, principal, {}),
            *(holds(test, request.context) for test in statement.conditions),
        ]
    )


def _matching(policy: NamedPolicy, request: Request) -> Iterator[MatchedStatement]:
    for position, statement in enumerate(statements_of(policy.document or "") or ()):
        if (result := applies(statement, request)) is not False:
            yield MatchedStatement(policy, position, statement.allows, bool(result))


def _includes(patterns: Patterns, value: str | None, context: Context) -> bool | None:
    def is_among(side: Sequence[str]) -> bool | None:
        if value is None:
            return "*" in side or None
        return any_of(is_like(pattern, value, context) for pattern in side)

    if isinstance(value, AnyOf):
        some = Patterns((value,))
        return patterns.covers(some) or (None if patterns.overlaps(some) else False)
    listed, excepted = patterns.sides()
    return all_of([is_among(listed), negate(is_among(excepted)) if excepted else True])


@lru_cache(maxsize=1024)
def may_allow(document: str, action: str) -> bool:
    """Whether a readable document allows the action on some resource, under some condition."""
    decision = evaluate(Request(action), [NamedPolicy("", document)])
    return decision.outcome != "denied" and any(match.allows for match in decision.statements)
