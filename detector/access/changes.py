"""The table of the other calls that can take access away, whose effect the ledger cannot work out.

Of each, only who made it, when, and what it names are kept. They are rows of the ledger, on the
subject `changes` of their account, or of no account if they can reach any.
"""

import re
from collections.abc import Callable, Iterator
from enum import Enum, auto
from functools import lru_cache
from typing import Any, NamedTuple

from detector.access.denials import principal_key
from detector.access.grants import CALLS_BY_ACTION, GrantChange, GrantKind
from detector.access.ledger import Ledger
from detector.access.service_accounts import association_rows
from detector.cloudtrail.call import Call, document_text
from detector.cloudtrail.subjects import SubjectKey
from detector.util.nested import text_at, value_at

_NAMING = re.compile(
    r"(Arn|ARN|Id|ID|Name|Identifier)$|^(arn|id|name|domain|identity|granteePrincipal)$"
)
_MOST_NAMES, _LONGEST_NAME, _DEEPEST = 12, 300, 3
NO_NAME = "-"


class Reach(Enum):
    """Whose calls a change can stop."""

    NAMED = auto()
    """The calls of the caller or instance that it names, or on the resource that it names."""
    ORGANIZATION = auto()
    ENDPOINT = auto()
    PERMISSION_SET = auto()


class ChangeCall(NamedTuple):
    action: str
    """A regular expression."""
    reach: Reach
    words: str
    """What the call did. `{0}` is the thing that it names."""
    undoes: str | None = None
    """The action that it takes back, where both name the same things."""
    gives: bool = False
    """The call only gives access, and is kept to show that another change was undone."""
    when: Callable[[Call], bool] | None = None


def _sets_policy(call: Call) -> bool:
    return "olic" in str(call.parameters)  # As in `PolicyDocument` and `accessPolicies`.


def _grants_to_workload(call: Call) -> bool:
    """Whether a KMS grant is for a role or user. EBS and RDS make grants for themselves all day."""
    grantee = text_at(call.parameters, "granteePrincipal")
    return principal_key(grantee) is not None and "/aws:" not in grantee


def _is_not_by_service(call: Call) -> bool:
    return not text_at(call.record, "userIdentity", "invokedBy")


_ORG, _SSO, _NAMED = Reach.ORGANIZATION, Reach.PERMISSION_SET, Reach.NAMED
# fmt: off
CHANGE_CALLS = (
    ChangeCall("organizations:AttachPolicy", _ORG, "attached {0}", "organizations:DetachPolicy"),
    ChangeCall("organizations:DetachPolicy", _ORG, "detached {0}", "organizations:AttachPolicy"),
    ChangeCall("organizations:UpdatePolicy", _ORG, "edited {0}"),
    ChangeCall("organizations:CreatePolicy", _ORG, "created {0}", gives=True),
    ChangeCall("organizations:MoveAccount", _ORG, "moved the account {0}",
               "organizations:MoveAccount"),
    ChangeCall(r"sso:(Put|Delete|Attach|Detach|Provision)\w*PermissionSet", _SSO,
               "changed a permission set"),
    ChangeCall("sso:DeleteAccountAssignment", _SSO, "deleted an account assignment"),
    ChangeCall("sso:CreateAccountAssignment", _SSO, "created an account assignment",
               "sso:DeleteAccountAssignment", gives=True),
    ChangeCall("ec2:(Create|Modify)VpcEndpoint", Reach.ENDPOINT,
               "set the policy of a VPC endpoint", when=_sets_policy),
    ChangeCall("ec2:(Associate|Disassociate|Replace)IamInstanceProfile(Association)?", _NAMED,
               "changed an instance's profile"),
    ChangeCall("eks:(Create|Update|Delete)PodIdentityAssociation", _NAMED,
               "changed a pod identity association"),
    ChangeCall("iam:(Update|Delete)AccessKey", _NAMED, "changed an access key"),
    ChangeCall("iam:RemoveClientIDFromOpenIDConnectProvider", _NAMED,
               "removed an audience from the OIDC provider {0}"),
    ChangeCall("iam:AddClientIDToOpenIDConnectProvider", _NAMED, "added an audience",
               "iam:RemoveClientIDFromOpenIDConnectProvider", gives=True),
    ChangeCall("iam:UpdateOpenIDConnectProviderThumbprint", _NAMED,
               "changed the thumbprints of the OIDC provider {0}"),
    ChangeCall("kms:RevokeGrant", _NAMED, "revoked a KMS grant"),
    ChangeCall("kms:RetireGrant", _NAMED, "retired a KMS grant", when=_is_not_by_service),
    ChangeCall("kms:CreateGrant", _NAMED, "created a KMS grant", gives=True,
               when=_grants_to_workload),
    ChangeCall("kms:DisableKey", _NAMED, "disabled the key {0}"),
    ChangeCall("kms:EnableKey", _NAMED, "enabled the key {0}", "kms:DisableKey", gives=True),
    ChangeCall("lambda:AddPermission", _NAMED, "added a permission", "lambda:RemovePermission",
               gives=True),
    ChangeCall("es:Update(Elasticsearch)?DomainConfig", _NAMED, "changed the access policy of {0}",
               when=_sets_policy),
    ChangeCall(r"(?!iam:|organizations:)[\w-]+:((Put|Set|Delete|Update)\w*"
               r"(Resource|Access|Permissions?|Registry|FileSystem|Vault|Point|Container|Identity"
               r"|Auth)Policy|(Put|Remove)\w*Permission)|acm-pca:(Put|Delete)Policy", _NAMED,
               "changed the resource policy of {0}"),
)
# fmt: on


@lru_cache(maxsize=8192)
def change_call(action: str) -> ChangeCall | None:
    """The row of an action, unless the ledger understands that action."""
    rows = () if action in CALLS_BY_ACTION else CHANGE_CALLS
    return next((row for row in rows if re.fullmatch(row.action, action)), None)


def changes_key(account: str | None) -> SubjectKey:
    return SubjectKey(account, "changes")


def control_policy_key(policy_id: str) -> SubjectKey:
    """The holder of the name, type and content of a policy of Organizations."""
    return SubjectKey(None, f"control-policy/{policy_id}")


class ControlPolicyFacts(NamedTuple):
    """What the trail has shown of a policy of Organizations."""

    name: str | None = None
    type: str | None = None
    content: str | None = None


def control_policy_at(ledger: Ledger, policy_id: str, time: int) -> ControlPolicyFacts:
    facts = ledger.slots(control_policy_key(policy_id), time).values()
    return ControlPolicyFacts(**{fact.grant.name: fact.grant.document for fact in facts})


def changes_by(call: Call, row: ChangeCall) -> Iterator[tuple[SubjectKey, tuple[GrantChange, ...]]]:
    """The ledger's rows for a successful call."""
    if row.when and not row.when(call):
        return
    yield from association_rows(call)
    response = call.record.get("responseElements")
    summary = value_at(response, "policy", "policySummary")
    # An answer can name what the request does not, such as the role of a pod identity association.
    named = [*_names_in(call.parameters), *(_names_in(response) if row.reach is _NAMED else ())]
    if call.service == "kms":  # A grant that is retired by its token names no key in its request.
        named += filter(None, call.listed("ARN"))
    if row.reach is _ORG:
        policy_id = text_at(call.parameters, "policyId") or text_at(summary, "id")
        facts = {
            "name": text_at(summary, "name") or text_at(call.parameters, "name"),
            "type": text_at(summary, "type") or text_at(call.parameters, "type"),
            "content": document_text(call.parameters.get("content")),
        }
        puts = tuple(
            GrantChange(GrantKind.CHANGE, True, *fact) for fact in facts.items() if fact[1]
        )
        if policy_id and puts:
            yield control_policy_key(policy_id), puts
        if row.gives:  # A policy that is not yet attached binds no one.
            return
        order = ("accountId", "targetId", "sourceParentId", "destinationParentId")
        named = [*filter(None, (policy_id, *(text_at(call.parameters, key) for key in order)))]
    name = " ".join(list(dict.fromkeys(named))[:_MOST_NAMES]) or NO_NAME
    account = call.account if row.reach is _NAMED else None
    yield changes_key(account), (GrantChange(GrantKind.CHANGE, False, name),)


def _names_in(value: Any, depth: int = 0) -> Iterator[str]:
    """The values of the keys that end in `Arn`, `Id` or `Name`."""
    for key, inner in value.items() if isinstance(value, dict) and depth < _DEEPEST else ():
        if not isinstance(inner, str):
            yield from _names_in(inner, depth + 1)
        elif _NAMING.search(key) and 0 < len(inner) <= _LONGEST_NAME and " " not in inner:
            yield inner
