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
from detector.policy.patterns import Patterns, any_pattern, matches
from detector.policy.permissions import Permissions, Statements, lost_between
from detector.util.text import listed

FrozenContext = tuple[tuple[str, tuple[str, ...]], ...]


class Verdict(NamedTuple):
    level: Level
    doubt: str = ""
    """Why it is only a warning."""


BROKEN = Verdict("error")
_CONDITIONAL = Verdict("warning", "a condition, or a resource that the record does not name")
_UNSEEN = Verdict("warning", "which grant allowed it, as the new boundary does not")
_DELEGATED = Verdict("warning", "whether the caller's own policies allow it")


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
            [each for each in policies if not is_unknown(each)],
            set(filter(is_unknown, policies)),
            boundary.policies[0] if boundary else None,
            holdings.permissions(admitting=admitting),
        )

    def decide(self, request: Request) -> Decision:
        """By the documents that are known."""
        boundary = None if self.boundary is None or is_unknown(self.boundary) else self.boundary
        return evaluate(request, self.known, boundary)


class ActionJudge:
    """Judges one holder's requests for one action: what it does, or else whom it admits."""

    def __init__(self, before: Holdings, after: Holdings, action: str, *, admitting: bool = False):
        self._action, self._admitting = action, admitting
        self._before, self._after = (_Grants.of(e, admitting=admitting) for e in (before, after))
        had, has = (_for_action(e.permissions, action) for e in (self._before, self._after))
        earlier = {*had.statements, *(had.boundary or ())}
        later = {*has.statements, *(has.boundary or ())}
        self._has = has.statements
        self.lost = lost_between(had, has, had.statements)
        self._new_denies = [each for each in later - earlier if not each.allows]
        self._went = self._before.unknown - self._after.unknown
        self._new_boundary = self._after.boundary not in (None, self._before.boundary)
        self.is_unaffected = not (self.lost or self._new_denies or self._went or self._new_boundary)

        resources = {value for each in earlier | later for value in each.resources.values}
        self.patterns = sorted(resources - {"*"})
        """The resources that its statements name. Without any, the resource does not matter."""
        tests = (test for each in earlier | later for test in each.conditions)
        texts = chain(self.patterns, *((test.key, *test.values) for test in tests))
        self.text = " ".join(texts).lower()
        """All that can name a condition key, as itself or as a variable."""
        self._plain = [any_pattern((e,)).fullmatch for e in self.patterns if "${" not in e]
        self._variable = [each for each in self.patterns if "${" in each]
        self._by_class: dict[object, Verdict | None] = {}

    def verdict(
        self, resource: str | None, context: FrozenContext = (), principal: str | None = None
    ) -> Verdict | None:
        """None if the request still succeeds. Resources that match alike are evaluated once."""
        matching: list[bool | None] = []
        if resource and resource.endswith(SECRET_SUFFIX):  # A policy may have the rest of it.
            whole = (each for each in self.patterns if each[-6:].isalnum())
            resource = next(filter(partial(matches, resource), whole), resource)
        if resource:
            matching = [not fullmatch(resource) for fullmatch in self._plain]
            if self._variable:
                matching += [is_like(each, resource, dict(context)) for each in self._variable]
        key = (context, principal, *matching)
        if key not in self._by_class:
            request = Request(self._action, resource, dict(context), principal)
            self._by_class[key] = self._judge(request)
        return self._by_class[key]

    def _judge(self, request: Request) -> Verdict | None:
        after, before = self._after.decide(request), self._before.decide(request)
        if any(applies(each, request) for each in self._new_denies):
            # What a Deny already covered did not succeed under these grants.
            was_denied = any(each.is_certain and not each.allows for each in before.statements)
            return None if was_denied else BROKEN
        if after.outcome == "allowed":
            return self._doubt_of_boundary() or self._doubt_of_trust(request)
        unknown = self._after.unknown
        if after.outcome == "denied" and before.outcome == "allowed" and not unknown:
            return BROKEN
        may_go = any(applies(e, request) is not False for e in (*self.lost, *self._new_denies))
        may_go |= before.outcome == "allowed"
        if self._new_boundary and not may_go and self._is_outside_boundary(request):
            return _unknown(unknown) if unknown else _UNSEEN
        if may_go:
            return _unknown(unknown) if unknown and after.outcome == "denied" else _CONDITIONAL
        if self._went and before.outcome != "allowed":
            return _unknown(self._went)
        return self._doubt_of_boundary()

    def _doubt_of_boundary(self) -> Verdict | None:
        new = self._after.boundary if self._new_boundary else None
        return _unknown([new]) if new and is_unknown(new) else None

    def _doubt_of_trust(self, request: Request) -> Verdict | None:
        """A trust policy that names only the account leaves it to the caller's own policies."""
        is_delegated = self._admitting and not any(applies(each, request) for each in self._has)
        return _DELEGATED if is_delegated and any(applies(e, request) for e in self.lost) else None

    def _is_outside_boundary(self, request: Request) -> bool:
        """Whether the new boundary refuses what the old one, if any, may have let through."""
        old, new = (
            evaluate(request, [each]).outcome if each else "allowed"
            for each in (self._before.boundary, self._after.boundary)
        )
        return new == "denied" and old != "denied"


def _for_action(permissions: Permissions, action: str) -> Permissions:
    one = Patterns((action,))

    def cut(statements: Statements) -> Statements:
        covering = (each for each in statements if each.actions.covers(one, cased=False))
        return tuple(replace(each, actions=one) for each in covering)

    boundary = permissions.boundary
    return Permissions(cut(permissions.statements), None if boundary is None else cut(boundary))


def _unknown(policies: Iterable[NamedPolicy]) -> Verdict:
    names = listed(sorted(each.name for each in policies))
    return Verdict("warning", f"a document that is not known: {names}")
