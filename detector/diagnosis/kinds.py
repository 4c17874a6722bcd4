"""The kinds of policy, whose grammars differ, and how to tell which one a document is."""

from enum import StrEnum
from typing import Any

from detector.diagnosis.syntax import statements
from detector.events.documents import as_list


class Kind(StrEnum):
    IDENTITY = "identity"
    TRUST = "trust"
    BUCKET = "bucket"
    KEY = "key"
    RESOURCE = "resource"
    """Any other service's. Each has its own rules, so little is certain to be refused."""

    @property
    def is_iam(self) -> bool:
        return self in (Kind.IDENTITY, Kind.TRUST)


KIND_OF_ACTION = {
    "iam:PutRolePolicy": Kind.IDENTITY,
    "iam:PutUserPolicy": Kind.IDENTITY,
    "iam:PutGroupPolicy": Kind.IDENTITY,
    "iam:CreatePolicy": Kind.IDENTITY,
    "iam:CreatePolicyVersion": Kind.IDENTITY,
    "iam:CreateRole": Kind.TRUST,
    "iam:UpdateAssumeRolePolicy": Kind.TRUST,
    "kms:CreateKey": Kind.KEY,
    "kms:PutKeyPolicy": Kind.KEY,
    "s3:PutBucketPolicy": Kind.BUCKET,
}


def guess_kind(document: Any) -> Kind:
    found = [statement for _, statement in statements(document)]
    if not any(key.lower() in ("principal", "notprincipal") for each in found for key in each):
        return Kind.IDENTITY
    actions = [str(action).lower() for each in found for action in as_list(each.get("Action"))]
    services = {action.partition(":")[0] for action in actions}
    if services == {"s3"}:
        return Kind.BUCKET
    # A resource control policy also has a principal and STS or KMS actions, but it only denies.
    if not any(statement.get("Effect") == "Allow" for statement in found):
        return Kind.RESOURCE
    if services == {"sts"}:
        return Kind.TRUST
    return Kind.KEY if services == {"kms"} else Kind.RESOURCE
