"""The kinds of policy, how their grammars differ, and how to tell which one a document is."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from detector.policy.documents import as_list
from detector.policy.finding import Level
from detector.policy.syntax import statements


class PolicyType(StrEnum):
    IDENTITY = "identity"
    TRUST = "trust"
    SCP = "scp"
    RCP = "rcp"
    BUCKET = "bucket"
    KEY = "key"
    TOPIC = "topic"
    QUEUE = "queue"
    REPOSITORY = "repository"
    RESOURCE = "resource"
    """Any other resource's. Each service has its own rules, so little is certain to be refused."""
    ANY = "any"
    """Of an unknown kind, and so held only to the rules that all kinds share."""

    @property
    def is_iam(self) -> bool:
        return self in (PolicyType.IDENTITY, PolicyType.TRUST)

    @property
    def rules(self) -> "Rules":
        return _RULES[self]


@dataclass(frozen=True, slots=True)
class Rules:
    """What one kind of policy asks of a statement. A warning is a rule that may not be enforced."""

    name: str
    required: Mapping[str, Level]
    prohibited: Mapping[str, str] = field(default_factory=dict)
    """Each element that is refused, and what to do about it."""
    repeated_sid: Level = "warning"
    invalid_arn: Level = "warning"
    """The level of a malformed ARN. Some services take short forms of their own."""
    miscased_effect: Level = "warning"


TRUST_POLICY_FIX = (
    "A trust policy has only Principal and sts: actions. Put permissions in a policy of their own."
)
PRINCIPAL_FIX = (
    "If this is a trust or resource policy, set it as that and keep its principals. A permissions "
    "policy applies to whoever holds it, so there, remove the element."
)
_PRINCIPALS = ("Principal", "NotPrincipal")
_WHO_AND_WHAT: dict[str, Level] = {"Principal": "error", "Action": "error"}
_RULES = {
    PolicyType.IDENTITY: Rules(
        "an identity policy",
        {"Action": "error", "Resource": "error"},
        dict.fromkeys(_PRINCIPALS, PRINCIPAL_FIX),
        repeated_sid="error",
        invalid_arn="error",
        miscased_effect="error",
    ),
    PolicyType.TRUST: Rules(
        "a trust policy",
        _WHO_AND_WHAT,
        dict.fromkeys(("Resource", "NotResource", "NotPrincipal"), TRUST_POLICY_FIX),
        repeated_sid="error",
    ),
    PolicyType.SCP: Rules(
        "a service control policy",
        {"Action": "error", "Resource": "warning"},
        dict.fromkeys(_PRINCIPALS, "Choose principals with a condition on aws:PrincipalArn."),
        invalid_arn="error",
        miscased_effect="error",
    ),
    PolicyType.RCP: Rules(
        "a resource control policy",
        _WHO_AND_WHAT | {"Resource": "warning"},
        {
            "NotPrincipal": 'Write "Principal": "*", and make exceptions with a condition.',
            "NotAction": "List the actions to deny.",
        },
    ),
    PolicyType.BUCKET: Rules(
        "a bucket policy",
        _WHO_AND_WHAT | {"Resource": "error"},
        invalid_arn="error",
        miscased_effect="error",
    ),
    # KMS accepts a statement without Action or Resource, and ignores it.
    PolicyType.KEY: Rules(
        "a key policy", {"Principal": "error", "Action": "warning", "Resource": "warning"}
    ),
    PolicyType.TOPIC: Rules("a topic policy", _WHO_AND_WHAT, repeated_sid="error"),
    # SQS accepts a statement without Principal, which then admits nobody.
    PolicyType.QUEUE: Rules("a queue policy", {"Principal": "warning", "Action": "error"}),
    PolicyType.REPOSITORY: Rules(
        "a repository policy",
        _WHO_AND_WHAT,
        dict.fromkeys(
            ("Resource", "NotResource"), "Remove it: the policy applies to its own repository."
        ),
    ),
    PolicyType.RESOURCE: Rules("a resource policy", _WHO_AND_WHAT),
    PolicyType.ANY: Rules("a policy", {"Action": "warning"}),
}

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
    "sns:SetTopicAttributes": PolicyType.TOPIC,
    "sqs:SetQueueAttributes": PolicyType.QUEUE,
    "ecr:SetRepositoryPolicy": PolicyType.REPOSITORY,
    "sso:PutInlinePolicyToPermissionSet": PolicyType.IDENTITY,
}
_TYPE_OF_SERVICE = {"kms": PolicyType.KEY, "sns": PolicyType.TOPIC, "sts": PolicyType.TRUST}


def possible_types(document: Any) -> tuple[PolicyType, ...]:
    """The kinds that a document could be, by its content, the likeliest first."""
    found = [statement for _, statement in statements(document)]
    elements = {key.lower() for statement in found for key in statement}
    only_denies = all(statement.get("Effect") == "Deny" for statement in found)
    if not elements & {"principal", "notprincipal"}:
        return (PolicyType.IDENTITY, PolicyType.SCP) if only_denies else (PolicyType.IDENTITY,)
    actions = [
        str(action).lower() for statement in found for action in as_list(statement.get("Action"))
    ]
    services = {action.partition(":")[0] for action in actions}
    service = services.pop() if len(services) == 1 else ""
    # Endpoint policies and resource control policies have the actions of any service.
    if service == "s3":
        return PolicyType.BUCKET, PolicyType.RESOURCE
    if service in _TYPE_OF_SERVICE and not only_denies:
        return _TYPE_OF_SERVICE[service], PolicyType.RESOURCE
    return (PolicyType.RESOURCE,)
