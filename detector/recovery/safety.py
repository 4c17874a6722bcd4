"""The one test of a way back, and what makes a step that passes it risky all the same.

The test: afterwards, a holder can do only what it can do now, or could just before the loss.
A role that has come to trust someone else is not that holder; see `baseline.py`.
"""

from collections.abc import Sequence
from typing import NamedTuple

from detector.access.grants import GrantKind
from detector.policy.access_entries import ACCESS_POLICY
from detector.policy.gains import gains
from detector.policy.patterns import Patterns
from detector.policy.permissions import Permissions, action_names
from detector.policy.statements import Statement, statements_of
from detector.recovery.baseline import Baseline
from detector.recovery.plan import RestoreCall
from detector.recovery.state import POLICIES, Effect, State, is_unseen, statements_given

_IAM = Patterns(("iam:*",))
_IAM_READS = Patterns(("iam:Generate*", "iam:Get*", "iam:List*", "iam:Simulate*"))
_CLUSTER_ADMIN = Patterns((f"{ACCESS_POLICY}*Admin*",))
_UNSEEN = "what a document that was never seen allows"


class Gain(NamedTuple):
    """Requests that a holder could newly make."""

    holder: str
    request: Statement


def excess(
    now: State, after: State, subjects: Sequence[str], before: Sequence[Baseline]
) -> list[Gain]:
    """What the holders of the changed subjects could do afterwards, but neither now nor before."""
    found: list[Gain] = []
    for holder in _holders(after, subjects):
        had = [baseline.permissions(holder, now) for baseline in before]
        admitted = [baseline.admitted(holder, now) for baseline in before]
        requests = gains(after.permissions(holder), [*had, now.permissions(holder)])
        requests += gains(after.admitted(holder), [*admitted, now.admitted(holder)])
        found += (Gain(holder, request) for request in requests)
    return found


def names_of(requests: Sequence[Statement]) -> list[str]:
    """The actions, for a person to read."""
    known = [request for request in requests if not is_unseen(request)]
    return action_names(known) + [_UNSEEN] * (len(known) < len(requests))


def given_by(effect: Effect, start: State, now: State, *, limited: bool = True) -> list[Statement]:
    """What a call gives, whether or not other calls since `start` have given the same.

    Unless `limited`, the Denies and the boundary that it leaves in place are taken to be gone.
    """
    after = now.after(effect)
    policies = (grant for grant in effect.puts if grant.kind in (*POLICIES, GrantKind.POLICY))
    own = [statement for grant in policies for statement in statements_given(after.grants, grant)]
    # The ledger does not follow a resource of a user's own rule, so its document must speak for it.
    unfollowed = (grant.document or "" for grant in effect.puts if grant.kind is None)
    found = [s for text in unfollowed for s in statements_of(text) or () if s.allows]
    for holder in _holders(after, [effect.subject]):
        has, had, had_first = (state.permissions(holder) for state in (after, now, start))
        if not limited:
            has, had, had_first = (_without_limits(p, has, had) for p in (has, had, had_first))
        found += gains(has, [had])
        if had_first != had:
            found += gains(has, [had_first], tuple(s for s in own if s in has.statements))
        found += gains(after.admitted(holder), [now.admitted(holder)])
    return list(dict.fromkeys(found))


def risks_of(
    call: RestoreCall, effect: Effect, start: State, now: State, before: Baseline
) -> list[str]:
    """Why a step needs a person's word, in words that follow "It".

    Most of these doubt that the loss was a mistake, and so do not hold if its grant was replaced.
    """
    after, holders = now.after(effect), _holders(now, [effect.subject])
    role = effect.subject
    admits = call.kind is GrantKind.TRUST and gains(after.admitted(role), [now.admitted(role)])
    certain = list(call.risks)
    if admits and before.has_gained(role, now):
        certain.append("admits someone to a role that has gained access since")
    if call.was_replaced and not call.lifts_deny:
        return certain
    # A Deny or a boundary may go tomorrow, so it does not make an administrator's policy harmless.
    given = given_by(effect, start, now, limited=False)
    known = [request.actions for request in given if not is_unseen(request)]
    is_unreadable = call.kind in (None, GrantKind.INSTANCE_ROLE)
    by_person = any(change.by_person for change in call.taken_by)
    risks = {
        "gives every action": Patterns() in known,
        "gives all but a few actions": any(actions.negated for actions in known),
        "gives IAM's writes": any(map(_has_iam_writes, known)),
        "makes an administrator of a cluster": any(map(_has_cluster_admin, known)),
        "admits someone to a role with every action or IAM's writes": admits
        and _is_administrator(now, role),
        "gives access to someone whom the role has trusted only since": any(
            before.trusts_newcomer(holder, now)
            and gains(after.permissions(holder), [now.permissions(holder)])
            for holder in holders
        ),
        "gives a document that was never seen": len(known) < len(given),
        # An added policy is taken off only for its Deny, though the ledger may not have seen that.
        "removes a Deny": call.lifts_deny
        or any(_denies(now, holder) - _denies(after, holder) for holder in holders),
        "undoes what a person did": by_person and (given or is_unreadable),
    }
    return [risk for risk, applies in risks.items() if applies] + certain


def _holders(state: State, subjects: Sequence[str]) -> list[str]:
    """The subjects and all who hold them, less managed policies, which do nothing themselves."""
    return [holder for holder in state.holders_of(*subjects) if not holder.startswith("policy/")]


def _without_limits(permissions: Permissions, has: Permissions, had: Permissions) -> Permissions:
    """The permissions, less the Denies and the boundary that `has` and `had` share."""
    shared = set(has.statements) & set(had.statements)
    kept = tuple(s for s in permissions.statements if s.allows or s not in shared)
    return Permissions(kept, None if has.boundary == had.boundary else permissions.boundary)


def _denies(state: State, holder: str) -> set[Statement]:
    return {*state.permissions(holder).denies, *state.admitted(holder).denies}


def _is_administrator(state: State, role: str) -> bool:
    """Whether the role has every action or IAM's writes. The ledger never sees AWS's policies."""
    statements = state.permissions(role).statements
    allowed = [allow.actions for allow in statements if allow.allows and not is_unseen(allow)]
    return "aws-policy/administratoraccess" in state.linked_from([role]) or any(
        actions == Patterns() or actions.negated or _has_iam_writes(actions) for actions in allowed
    )


def _has_cluster_admin(actions: Patterns) -> bool:
    return not actions.negated and _CLUSTER_ADMIN.covers(actions, cased=False)


def _has_iam_writes(actions: Patterns) -> bool:
    """Whether the actions name any of IAM's but its reads. `iam:PassRole` is a write."""
    is_named = not actions.negated and actions != Patterns() and actions.overlaps(_IAM, cased=False)
    return is_named and not _IAM_READS.covers(actions, cased=False)
