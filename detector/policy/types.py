"""The kinds of policy, whose grammars differ, and how to tell which one a document is."""

from enum import StrEnum
from typing import Any

from detector.policy.documents import as_list
from detector.policy.syntax import statements


class PolicyType(StrEnum):
    IDENTITY = "identity"
    TRUST = "trust"
    BUCKET = "bucket"
    KEY = "key"
    RESOURCE = "resource"
    """Any other service's. Each has its own rules, so little is certain to be refused."""

    @property
    def is_iam(self) -> bool:
        return self in (PolicyType.IDENTITY, PolicyType.TRUST)


POLICY_TYPE_OF_ACTION = {
    "iam:PutRolePolicy": PolicyType.IDENTITY,
    "iam:PutUserPolicy": PolicyType.IDENTITY,
    "iam:PutGroupPolicy": PolicyType.IDENTITY,
    "iam:CreatePolicy": PolicyType.IDENTITY,
    "iam:CreatePolicyVersion": PolicyType.IDENTITY,
    "iam:CreateRole": PolicyType.TRUST,
    "iam:UpdateAssumeRolePolicy": PolicyType.TRUST,
    "kms:CreateKey": PolicyType.KEY,
    "kms:PutKeyPolicy": PolicyType.KEY,
    "s3:PutBucketPolicy": PolicyType.BUCKET,
}


def guess_type(document: Any) -> PolicyType:
    found = [statement for _, statement in statements(document)]
    if not any(key.lower() in ("principal", "notprincipal") for each in found for key in each):
        return PolicyType.IDENTITY
    actions = [str(action).lower() for each in found for action in as_list(each.get("Action"))]
    services = {action.partition(":")[0] for action in actions}
    if services == {"s3"}:
        return PolicyType.BUCKET
    # A resource control policy also has a principal and STS or KMS actions, but it only denies.
    if not any(statement.get("Effect") == "Allow" for statement in found):
        return PolicyType.RESOURCE
    if services == {"sts"}:
        return PolicyType.TRUST
    return PolicyType.KEY if services == {"kms"} else PolicyType.RESOURCE
