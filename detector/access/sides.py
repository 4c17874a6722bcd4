"""The sides of a call: the holders whose policies have a say in it.

When `role/api` is denied `kms:Decrypt`, they are the role and the key. When a pod cannot assume a
role, they are that role and the OIDC provider.
"""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from msgspec.structs import replace

from detector.access.denials import DeniedCall, principal_key
from detector.access.grants import ADMITTING, Slot
from detector.access.holdings import BOUNDARY, Grant, Holdings, holdings_at
from detector.access.ledger import Ledger
from detector.access.missed import is_allowed, may_apply
from detector.cloudtrail.subjects import SubjectKey, subject_of_arn
from detector.policy.evaluation import applies
from detector.policy.operators import holds
from detector.policy.statements import ConditionTest, Statement
from detector.usage.calls import ANY, REMEMBERED_FOR, resource_holder

_MOST_RESOURCES = 5


class Side(NamedTuple):
    """One holder's part in a denied call."""

    ledger: Ledger
    denied: DeniedCall
    """The denial as this holder sees it. A resource sees a principal that it did not admit."""
    has_denial: bool = True
    """The holder's own timeline has the denial too, so its losses are judged there."""

    @property
    def key(self) -> SubjectKey:
        return self.denied.key

    @property
    def admitting(self) -> bool:
        return self.denied.denial.principal is not None

    def holdings(self, time: int) -> Holdings:
        return holdings_at(self.ledger, self.key, time)

    def grants(self, time: int) -> dict[Slot, Grant]:
        """The holder's grants that have a say: a role's trust policy, or else its others."""
        grants = self.holdings(time).grants.items()
        return {slot: grant for slot, grant in grants if self.has_say(slot)}

    def has_say(self, slot: Slot) -> bool:
        return (slot[0] in ADMITTING) == self.admitting

    def kind_of(self, slot: Slot) -> str:
        """The grant's kind of policy, as `Denial.blames` names it."""
        return "boundary" if slot == BOUNDARY else "resource" if self.admitting else "identity"

    def applying(self, grant: Grant | None) -> set[Statement]:
        """The grant's statements that may apply to the call."""
        statements = grant.statements if grant else ()
        return {statement for statement in statements if may_apply(statement, self.denied.denial)}

    def allows(self, time: int) -> bool:
        return is_allowed(self.ledger, self.denied, time)

    def may_allow(self, time: int, met: Collection[ConditionTest] = ()) -> bool:
        """Whether a known Allow may cover the call, with each condition in `met` or known to hold.

        Unlike `allows`, it is content with a part of the bucket, or one role of the account.
        """
        denial, has = self.denied.denial, self.holdings(time).permissions(admitting=self.admitting)

        def covers(statement: Statement) -> bool:
            tests = (test for test in statement.conditions if test not in met)
            do_hold = (holds(test, denial.request.context) for test in tests)
            return statement.allows and may_apply(statement, denial) and all(do_hold)

        groups = (group for group in (has.statements, has.boundary) if group is not None)
        return all(any(map(covers, group)) for group in groups)

    def has_deny(self, time: int) -> bool:
        """Whether a Deny is known to apply to the call."""
        statements = (s for grant in self.grants(time).values() for s in grant.statements)
        return any(applies(s, self.denied.denial.request) for s in statements if not s.allows)

    def denies(self, time: int) -> bool:
        """Whether the holder is known not to allow the call, by a Deny or for want of an Allow."""
        grants = self.grants(time)
        boundary = grants.pop(BOUNDARY, None)
        is_known = self.holdings(time).is_complete or (self.admitting and bool(grants))
        return (
            self.has_deny(time)
            or (is_known and self._lack_allow(grants.values()))
            or (boundary is not None and self._lack_allow([boundary]))
        )

    def _lack_allow(self, grants: Iterable[Grant]) -> bool:
        return not any(
            grant.is_opaque or any(statement.allows for statement in self.applying(grant))
            for grant in grants
        )


def resources_of(ledger: Ledger, denied: DeniedCall) -> tuple[str, ...]:
    """The resource that the denial names. If it names none, those on which the call last worked."""
    denial, end = denied.denial, denied.event.time
    if denial.resource:
        return (denial.resource,)
    start, used = end - REMEMBERED_FOR, []
    for use, outcomes in ledger.usage(denied.key, denial.action, start, end).items():
        is_named = use.resource not in (None, ANY) and denied.use.is_same_call(use)
        if is_named and (time := outcomes.succeeded.last(start, end)) is not None:
            used.append((time, DeniedCall.like(denied.key, use, denied.event).denial.resource))
    newest_first = filter(None, (resource for _, resource in sorted(used, reverse=True)))
    return tuple(dict.fromkeys(newest_first))[:_MOST_RESOURCES]


def sides_of(ledger: Ledger, denied: DeniedCall, resources: Iterable[str]) -> list[Side]:
    """The side on whose timeline the denial is, and then the others."""
    denial, caller, sides = denied.denial, denied.event.caller, [Side(ledger, denied)]

    def add(
        key: SubjectKey, principal: str | None, resource: str | None, *, is_filed: bool
    ) -> None:
        seen = replace(denial, principal=principal, resource=resource)
        sides.append(Side(ledger, denied._replace(key=key, denial=seen), is_filed))

    if denial.principal is None:
        for resource in resources if caller else ():
            if key := resource_holder(denial.action, resource, denial.owner or denied.key.account):
                add(key, caller, resource, is_filed=resource == denial.resource)
    elif key := principal_key(denial.principal):
        add(key, None, denial.resource, is_filed=principal_key(caller) == key)
    elif (provider := subject_of_arn(denial.principal) or "").startswith("oidc-provider/"):
        key = SubjectKey.of(denied.key.account, provider)
        add(key, denial.principal, denial.resource, is_filed=False)
    return sides
