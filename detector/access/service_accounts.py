"""Kubernetes service accounts, as trust policies, web identities and EKS name them.

A service account is the subject `serviceaccount/NAMESPACE/NAME`. It holds no grants: it has a role.
Each pod identity association is kept as a holder of its own, with that role and service account.
"""

from collections.abc import Iterator

from detector.access.grants import GrantChange, GrantKind
from detector.cloudtrail.call import Call
from detector.cloudtrail.subjects import SubjectKey
from detector.policy.statements import statements_of
from detector.util.nested import text_at, value_at

SERVICE_ACCOUNT, ASSOCIATION = "serviceaccount/", "pod-identity/"
ROLE_FACT, ACCOUNT_FACT = "role", "serviceaccount"
"""The names of an association's two slots."""
_SUB = "system:serviceaccount:"
_LONGEST_SUB = len(_SUB) + 63 + 1 + 253  # Kubernetes' limits on a namespace and a name.


def service_account_of(sub: str | None) -> str | None:
    """`serviceaccount/shop/api` from `system:serviceaccount:shop:api`, or from such a pattern."""
    if not (sub and sub.startswith(_SUB)) or len(sub) > _LONGEST_SUB:
        return None
    return SERVICE_ACCOUNT + sub.removeprefix(_SUB).replace(":", "/")


def sub_of(service_account: str) -> str:
    """The `sub` claim in a service account's token."""
    return _SUB + service_account.removeprefix(SERVICE_ACCOUNT).replace("/", ":")


def trusted_service_accounts(trust: str) -> set[str]:
    """The service accounts that a trust policy names. They may have wildcards."""
    allows = (statement for statement in statements_of(trust) or () if statement.allows)
    tests = (test for statement in allows for test in statement.conditions)
    wanting = (test for test in tests if test.key.endswith(":sub") and "Not" not in test.operator)
    return set(filter(None, (service_account_of(sub) for test in wanting for sub in test.values)))


def association_rows(call: Call) -> Iterator[tuple[SubjectKey, tuple[GrantChange, ...]]]:
    """The ledger's rows for a call that creates, updates or deletes a pod identity association."""
    answer = value_at(call.record, "responseElements", "association")

    def field(name: str) -> str:
        return text_at(answer, name) or text_at(call.parameters, name)

    if not call.action.endswith("PodIdentityAssociation"):
        return
    account = service_account_of(f"{_SUB}{field('namespace')}:{field('serviceAccount')}")
    facts = {
        ROLE_FACT: field("targetRoleArn") or field("roleArn"),
        ACCOUNT_FACT: field("serviceAccount") and account,
    }
    if call.action.startswith("eks:Delete"):
        rows = [GrantChange(GrantKind.CHANGE, False, name) for name in facts]
    else:
        rows = [GrantChange(GrantKind.CHANGE, True, *fact) for fact in facts.items() if fact[1]]
    # An export may lack the answer, in which a new association gets its id.
    yield SubjectKey(call.account, ASSOCIATION + (field("associationId") or call.id)), tuple(rows)
