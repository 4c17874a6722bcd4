"""Whether a change breaks a request that succeeded: surely, perhaps, or not at all."""

from collections.abc import Iterable
from functools import partial
from itertools import chain
from typing import NamedTuple

from msgspec.structs import replace

from detector.access.grants import ADMITTING
from detector.access.holdings import BOUNDARY, Holdings
from detector.check.review.differences import is_unknown
from detector.cloudtrail.resources import SECRET_SUFFIX
from detector.policy.evaluation import Decision, NamedPolicy, Request, applies, evaluate
from detector.policy.finding import Level
from detector.policy.operators import is_like
from detector.policy.patterns import AnyOf, Patterns, any_pattern, matches
from detector.policy.permissions import Permissions, Statements, lost_between, unproven
from detector.policy.statements import Statement
from detector.util.text import listed

FrozenContext = tuple[tuple[str, tuple[str, ...]], ...]


class Verdict(NamedTuple):
    """How surely a change breaks a request."""

    level: Level
    doubt: str = ""
    """Why it is only a warning."""
    by_deny: bool = False
    """A Deny refuses the request, so no other policy can make up for it."""


BROKEN = Verdict("error")
WITHIN = Verdict("warning", "which object or stream was meant: only its bucket or group is known")
DELEGATED = Verdict("warning", "whether the caller's own policies allow it")
_DENIED = Verdict("error", by_deny=True)
_CONDITIONAL = Verdict("warning", "a condition, or a resource or principal that is not known")
_UNSEEN = Verdict("warning", "which grant allowed it, as the new boundary does not")


class _Grants(NamedTuple):
    """Whom a holder admits, or else what it may do, at one end of the change."""

    known: list[NamedPolicy]
    unknown: set[NamedPolicy]
    boundary: NamedPolicy | None
    permissions: Permissions

    @classmethod
    def of(cls, holdings: Holdings, *, admitting: bool) -> "_Grants":
        side = [s for s in holdings.grants if s != BOUNDARY and (s[0] in ADMITTING) == admitting]
        policies = [policy for slot in side for policy in holdings.grants[slot].policies]
        boundary = None if admitting else holdings.grants.get(BOUNDARY)
        return cls(
            [policy for policy in policies if not is_unknown(policy)],
            set(filter(is_unknown, policies)),
            boundary.policies[0] if boundary else None,
            holdings.permissions(admitting=admitting),
        )

    def decide(self, request: Request) -> Decision:
        """The decision of the documents that are known."""
        boundary = None if self.boundary is None or is_unknown(self.boundary) else self.boundary
        return evaluate(request, self.known, boundary)


class ActionJudge:
    """Judges one holder's requests for one action: what it does, or else whom it admits."""

    def __init__(self, before: Holdings, after: Holdings, action: str, *, admitting: bool = False):
        self._action, self._admitting = action, admitting
        self._before, self._after = (
            _Grants.of(side, admitting=admitting) for side in (before, after)
        )
        had, has = (_for_action(side.permissions, action) for side in (self._before, self._after))
        earlier = {*had.statements, *(had.boundary or ())}
        later = {*has.statements, *(has.boundary or ())}
        self._has = has.statements
        self.lost = lost_between(had, has, had.statements)
        self._new_denies = [statement for statement in later - earlier if not statement.allows]
        self._went = self._before.unknown - self._after.unknown
        self._new_boundary = self._after.boundary not in (None, self._before.boundary)
        self.is_unaffected = not (self.lost or self._new_denies or self._went or self._new_boundary)

        resources = {value for statement in earlier | later for value in statement.resources.values}
        self.patterns = sorted(resources - {"*"})
        """The resources that its statements name. Without any, the resource does not matter."""
        self.tests = {test for statement in earlier | later for test in statement.conditions}
        texts = chain(self.patterns, *((test.key, *test.values) for test in self.tests))
        self.text = " ".join(texts).lower()
        """All that can name a condition key, as itself or as a variable."""
        self._plain = [any_pattern((arn,)).fullmatch for arn in self.patterns if "${" not in arn]
        self._variable = [pattern for pattern in self.patterns if "${" in pattern]
        self._by_class: dict[object, Verdict | None] = {}

    def verdict(
        self, resource: str | None, context: FrozenContext = (), principal: str | None = None
    ) -> Verdict | None:
        """The verdict, or None if the request still succeeds. Like resources are evaluated once."""
        matching: list[object] = []
        if resource and resource.endswith(SECRET_SUFFIX):  # A policy may have the rest of it.
            whole = (pattern for pattern in self.patterns if pattern[-6:].isalnum())
            resource = next(filter(partial(matches, resource), whole), resource)
        if isinstance(resource, AnyOf):
            matching = [resource]
        elif resource:
            matching = [not fullmatch(resource) for fullmatch in self._plain]
            if self._variable:
                matching += [is_like(arn, resource, dict(context)) for arn in self._variable]
        key = (context, principal, *matching)
        if key not in self._by_class:
            request = Request(self._action, resource, dict(context), principal)
            self._by_class[key] = self._judge(request)
        return self._by_class[key]

    def _judge(self, request: Request) -> Verdict | None:
        after, before = self._after.decide(request), self._before.decide(request)
        if any(applies(deny, request) for deny in self._new_denies):
            # What a Deny already covered did not succeed under these grants.
            was_denied = any(found.is_certain and not found.allows for found in before.statements)
            return None if was_denied else _DENIED
        if after.outcome == "allowed":
            return self._doubt_of_boundary() or self._doubt_of_trust(request)
        unknown, was_allowed = self._after.unknown, before.outcome == "allowed"
        lost = [part for part in self.lost if applies(part, request) is not False]
        lost = [part for part in lost if self._new_boundary or not self._is_kept(part, request)]
        relied = was_allowed or any(self._surely_allowed(part, request) for part in lost)
        if after.outcome == "denied" and relied and not unknown:
            return BROKEN
        denies = [deny for deny in self._new_denies if applies(deny, request) is not False]
        if was_allowed or lost or denies:
            is_open = unknown and after.outcome == "denied"
            return _unknown(unknown) if is_open else _doubt_of(request, [*lost, *denies])
        if self._new_boundary and self._is_outside_boundary(request):
            return _unknown(unknown) if unknown else _UNSEEN
        return _unknown(self._went) if self._went else self._doubt_of_boundary()

    def _surely_allowed(self, lost: Statement, request: Request) -> bool:
        """Whether the request succeeded by this statement, given that it may apply.

        A holder has one policy to admit by, so there the success shows that its conditions held.
        """
        if isinstance(request.resource, AnyOf):
            lost = replace(lost, resources=Patterns())
        return self._admitting or bool(applies(lost, request))

    def _is_kept(self, lost: Statement, request: Request) -> bool:
        """Whether a statement that stays allows the request wherever the lost one did.

        A trust policy that drops one `sub` keeps the others, whatever their unknown `aud` is.
        """
        for kept in (statement for statement in self._has if statement.allows):
            rest = replace(
                kept,
                resources=Patterns() if kept.resources.covers(lost.resources) else kept.resources,
                conditions=tuple(unproven(kept.conditions, lost.conditions)),
            )
            if applies(rest, request):
                return True
        return False

    def _doubt_of_boundary(self) -> Verdict | None:
        new = self._after.boundary if self._new_boundary else None
        return _unknown([new]) if new and is_unknown(new) else None

    def _doubt_of_trust(self, request: Request) -> Verdict | None:
        """A policy that names only the account leaves it to the caller's own policies."""
        is_delegated = self._admitting and not any(applies(kept, request) for kept in self._has)
        return (
            DELEGATED
            if is_delegated and any(applies(part, request) for part in self.lost)
            else None
        )

    def _is_outside_boundary(self, request: Request) -> bool:
        """Whether the new boundary refuses what the old one, if any, may have let through."""
        old, new = (
            evaluate(request, [boundary]).outcome if boundary else "allowed"
            for boundary in (self._before.boundary, self._after.boundary)
        )
        return new == "denied" and old != "denied"


def _for_action(permissions: Permissions, action: str) -> Permissions:
    one = Patterns((action,))

    def cut(statements: Statements) -> Statements:
        covering = (found for found in statements if found.actions.covers(one, cased=False))
        return tuple(replace(statement, actions=one) for statement in covering)

    boundary = permissions.boundary
    return Permissions(cut(permissions.statements), None if boundary is None else cut(boundary))


def _doubt_of(request: Request, statements: list[Statement]) -> Verdict:
    """Why it is not known whether these statements decide the request."""
    is_plain = not any(statement.conditions for statement in statements)
    is_within = isinstance(request.resource, AnyOf) and not isinstance(request.principal, AnyOf)
    return WITHIN if is_plain and is_within else _CONDITIONAL


def _unknown(policies: Iterable[NamedPolicy]) -> Verdict:
    names = listed(sorted(policy.name for policy in policies))
    return Verdict("warning", f"a document that is not known: {names}")
