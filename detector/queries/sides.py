"""Weighs both sides of a request: the caller's own policies, and the resource's.

| The caller is                     | It needs                                               |
|-----------------------------------|--------------------------------------------------------|
| of the resource's account         | its own Allow, or to be named by the resource          |
| the same, for a key or for a role | to be named, or its own Allow and its account admitted |
| of another account                | its own Allow, and to be admitted by the resource      |
| a service or a web identity       | to be admitted by the resource                         |

A Deny on either side wins. The logic has three values, and None is unknown.
"""

import dataclasses
import re
from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import replace

from detector.access.grants import ADMITTING
from detector.access.holdings import BOUNDARY, SNAPSHOT, Holdings
from detector.access.ledger import EXISTENCE, LedgerRow
from detector.access.named import names_old_role
from detector.cloudtrail.arn import Arn
from detector.cloudtrail.resources import RESOURCE_TYPES
from detector.cloudtrail.subjects import MUST_ADMIT, SubjectKey, resource_name
from detector.policy.evaluation import Decision, NamedPolicy, Outcome, Request, applies, evaluate
from detector.policy.operators import all_of, any_of, negate
from detector.policy.permissions import Statements
from detector.policy.statements import principal_pattern, statements_of
from detector.queries.ledger import held_at, holders_named, is_deleted
from detector.store.ledger import StoredLedger
from detector.store.ledger_queries import has_rows
from detector.usage.calls import resource_holder

OUTCOMES: dict[bool | None, Outcome] = {True: "allowed", False: "denied", None: "unknown"}
KUBERNETES = "kubernetes:"
ONLY_ACCESS_ENTRIES = "Only access entries are known. The cluster's aws-auth and RBAC are not."
_TRUTHS = {outcome: truth for truth, outcome in OUTCOMES.items()}


@dataclass(frozen=True)
class Side:
    """One holder's say in a request."""

    key: SubjectKey
    holdings: Holdings
    request: Request
    admitting: bool

    @cached_property
    def decision(self) -> Decision:
        return self.holdings.decide(self.request, admitting=self.admitting)

    @property
    def allows(self) -> bool | None:
        return _TRUTHS[self.decision.outcome]

    @property
    def denies(self) -> bool | None:
        """Whether a Deny applies. One may, in a grant that was never seen."""
        found = (match.is_certain or None for match in self.decision.statements if not match.allows)
        may_have_more = self.unseen or not (self.holdings.is_complete or self.admitting)
        return any_of([*found, None if may_have_more else False])

    @property
    def name(self) -> str:
        return "resource" if self.admitting else "identity"

    @property
    def policies(self) -> list[NamedPolicy]:
        grants = sorted(self.holdings.grants.items())
        own = (held for slot, held in grants if (slot[0] in ADMITTING) == self.admitting)
        return [policy for held in own for policy in held.policies]

    @property
    def unseen(self) -> list[str]:
        """The names of the policies whose documents were never seen."""
        return sorted(name for name, text in self.policies if not statements_of(text or ""))

    def names_principal(self) -> bool | None:
        """Whether an Allow is for the principal itself, and not only for its whole account."""
        found: list[bool | None] = [None] if self.unseen else []
        for policy, position, allows, _ in self.decision.statements:
            statement = (statements_of(policy.document or "") or ())[position]
            named = tuple(name for name in statement.principals.values if not name.endswith("/*"))
            only_named = replace(statement, principals=replace(statement.principals, values=named))
            # The evaluator reads a session as its role, but the role's other sessions are not in.
            is_sure = ":assumed-role/" not in (policy.document or "") or None
            found.append(allows and all_of([applies(only_named, self.request), is_sure]))
        return any_of(found)


@dataclass(frozen=True)
class Resource:
    """What is known of the resource of a request."""

    account: str | None = None
    key: SubjectKey | None = None
    holdings: Holdings | None = None
    """The resource's policy. None if that was never seen."""

    @property
    def name(self) -> str:
        return self.key.subject if self.key else "the resource"

    @property
    def statements(self) -> Statements:
        return self.holdings.permissions(admitting=True).statements if self.holdings else ()


@dataclass(frozen=True)
class Weighing:
    """A request with both its sides. A side is None if it was never seen."""

    request: Request
    resource: Resource
    own: Side | None
    admitting: Side | None
    caller_is_deleted: bool = False
    recreated: LedgerRow | None = None
    """The caller's creation, if the resource's policy names the deleted role of that name."""

    @property
    def sides(self) -> list[Side]:
        return list(filter(None, (self.own, self.admitting)))

    @property
    def caller_account(self) -> str | None:
        return caller_account(self.request.principal)

    @property
    def has_own_policies(self) -> bool:
        return self.caller_account is not None and not self.request.action.startswith(KUBERNETES)

    @property
    def is_in_one_account(self) -> bool:
        """Whether the caller and the resource share an account, as far as that is known."""
        return self.resource.account in (None, self.caller_account)

    @property
    def must_be_admitted(self) -> bool:
        is_guarded = self.resource.name.startswith(MUST_ADMIT)
        return is_guarded or not (self.is_in_one_account and self.has_own_policies)

    @cached_property
    def allows(self) -> bool | None:
        own, other = self.own, self.admitting
        admits = other.allows if other else None
        if self.caller_is_deleted:
            return False
        if self.request.action.startswith(KUBERNETES):
            return admits or None  # The cluster's `aws-auth` may admit whom no entry does.
        if not self.has_own_policies:
            return admits
        lets_in = admits if self.must_be_admitted else negate(other.denies) if other else True
        by_own = all_of([own.allows if own else None, lets_in])
        if other is None or self.resource.account != self.caller_account:
            return by_own
        return any_of([by_own, all_of([admits, other.names_principal(), self._is_let_out(other)])])

    def _is_let_out(self, other: Side) -> bool | None:
        """Whether the caller's own policies leave a call that only the resource's allows."""
        if (own := self.own) is None:
            return True
        within: bool | None = True
        # A boundary limits what is given to a role's ARN, but not to a user's or to anyone.
        if own.key.subject.startswith("role/") and (boundary := own.holdings.grants.get(BOUNDARY)):
            within = _TRUTHS[evaluate(own.request, boundary.policies).outcome]
            anyone = dataclasses.replace(other.request, principal="anyone")
            if not within and dataclasses.replace(other, request=anyone).allows is not False:
                within = None
        return all_of([negate(own.denies), within])


def caller_account(principal: str | None) -> str | None:
    """The account of a role, user or account. A service or a web identity has none."""
    found = re.match(r"(\d+)/", principal_pattern(principal or ""))
    return found[1] if found else None


def find_resource(
    ledger: StoredLedger, action: str, arn: str | None, likely_account: str | None, at: int
) -> Resource:
    """The resource of a request. A bucket's ARN has no account, so its name is looked up."""
    account = Arn.parse(arn).account
    holder = resource_holder(action, arn, None)
    if holder and holder.account:
        return resource_at(ledger, holder, at)
    has_say = holder or action.startswith(KUBERNETES)
    found = holders_named(ledger.connection, arn or "") if has_say else {}
    keys = [key for key in found if found[key]] or list(found)
    keys = [key for key in keys if key.account == likely_account] or keys
    if len(keys) == 1:
        return resource_at(ledger, keys[0], at)
    return Resource(account if account.isdigit() else None)


def resource_at(ledger: StoredLedger, key: SubjectKey, at: int) -> Resource:
    holdings, latest = held_at(ledger, key, at), ledger.slots(key, at).get(EXISTENCE)
    policies = [held for slot, held in holdings.grants.items() if slot[0] in ADMITTING]
    if policies or (latest and latest.is_deletion):
        is_seen = not any(held.is_opaque for held in policies)
        return Resource(key.account, key, holdings if is_seen else None)
    # Any other row of a bucket, say, was the removal of its policy.
    has_none = not (latest or key.subject.startswith(MUST_ADMIT))
    is_known = has_none and has_rows(ledger.connection, key, at)
    return Resource(key.account, key, Holdings({}, True) if is_known else None)


def weigh(
    ledger: StoredLedger, request: Request, caller: SubjectKey | None, resource: Resource, at: int
) -> Weighing:
    """Both sides of the request. `caller` is the role or user, if the ledger has rows of it."""
    arn = arn_of(ledger, caller, request, at) if caller else None
    if caller:
        principal = request.principal or arn or f"arn:aws:iam::{caller.account}:{caller.subject}"
        request = dataclasses.replace(request, principal=principal)
    facts = {
        "aws:principalarn": arn,
        "aws:principalaccount": caller_account(request.principal),
        "aws:resourceaccount": resource.account,
    }
    context = {name: [value] for name, value in facts.items() if value} | dict(request.context)
    request = dataclasses.replace(request, context=context)
    own = admitting = recreated = None
    if caller and not request.action.startswith(KUBERNETES):
        own = Side(caller, held_at(ledger, caller, at), request, admitting=False)
    if resource.key and resource.holdings:
        recreated = _recreation(ledger, caller, resource.key, at) if caller else None
        as_named = request
        if recreated and caller:
            as_named = dataclasses.replace(request, principal=f"{caller.account}/role/(recreated)")
        admitting = Side(resource.key, resource.holdings, as_named, admitting=True)
    is_gone = own is not None and is_deleted(ledger, own.key, at)
    return Weighing(request, resource, own, admitting, is_gone, recreated)


def _recreation(
    ledger: StoredLedger, role: SubjectKey, resource: SubjectKey, at: int
) -> LedgerRow | None:
    created = ledger.slots(role, at).get(EXISTENCE)
    if not (created and created.is_creation):
        return None
    if not names_old_role(ledger, resource, role, created.time, at):
        return None
    earlier = ledger.slots_once(role, created.time - 1).get(EXISTENCE)
    return created if earlier else None


def arn_of(ledger: StoredLedger, key: SubjectKey, near: Request, at: int) -> str | None:
    """The subject's ARN, in the partition of a request. None if its IAM path was never seen."""
    row_type = RESOURCE_TYPES[key.subject.partition("/")[0]]
    name = resource_name(key.subject)
    if row_type.service == "iam":
        slots = ledger.slots(key, at)
        if not (row := slots.get(EXISTENCE) or slots.get(SNAPSHOT)):
            return None
        name = row.grant.name.removeprefix("/") + resource_name(row.subject)
    partition = Arn.parse(near.resource or near.principal).partition or "aws"
    return row_type.arn(name, partition, key.region or "", key.account or "")
