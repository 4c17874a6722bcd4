"""Which uses of a permission a trail can show.

A permission is not always a call, and CloudTrail does not record every call. Only the services
listed here are vouched for: of any other, silence says nothing.
"""

import re
from functools import lru_cache
from typing import Literal

from detector.cloudtrail.call import READ_VERB
from detector.policy.authorization import SECONDARY_PERMISSIONS, VERSIONED_PERMISSIONS
from detector.policy.catalogue import actions_of
from detector.policy.patterns import matches
from detector.usage.calls import Category

Visibility = Category | Literal["never", "unsure"]
"""The kind of event that shows a use; `never` if none does, and `unsure` if that is not known."""

_SERVICES = re.compile(
    "acm|athena|autoscaling|backup|batch|cloud(formation|front|trail|watch)|config|dynamodb|ec2|ecr"
    "|code(build|deploy|pipeline)|ecs|eks|elasti(cache|cfilesystem|cloadbalancing)|events|glue|iam"
    "|kinesis|kms|lambda|logs|organizations|rds|route53|s3|secretsmanager|sns|sqs|ssm|states|sts"
)
_DATA_EVENTS = re.compile(
    r"s3:(\w*Object(?!LockConf)\w*|ListBucket\w*|\w*Multipart\w*)|lambda:Invoke\w*|sns:Publish"
    r"|sqs:(\w*Message(Visibility)?|GetQueue\w*|List(Queue|DeadLetter)\w*)|events:Put\w*Events"
    r"|dynamodb:(\w*Item|Query|Scan|PartiQL\w*|GetRecords|GetShardIterator)"
    r"|kinesis:(\w*Records?|GetShardIterator|SubscribeToShard)|cloudtrail:PutAuditEvents"
    r"|cloudwatch:(PutMetricData|GetMetric(Data|Statistics|WidgetImage)|ListMetrics)"
    r"|states:(StartSyncExecution|GetActivityTask|InvokeHTTPEndpoint)"
    r"|ecs:(Poll|StartTelemetrySession|PutSystemLogEvents)"
)
# A call that creates something with tags, an ACL or a lock needs their permissions too.
_NO_EVENT = re.compile(
    r"\w+:(Tag\w*|CreateTags|AddTags\w*)|sts:(Get\w*Token|GetCallerIdentity|SetContext)"
    r"|s3:(PutObject\w+|Bypass\w*|\w*Replicate\w*|ObjectOwner\w*)|dynamodb:ConditionCheckItem"
    r"|logs:(\w*LogEvents|Unmask|Link|\w*LogDeliver\w*)|elasticfilesystem:Client\w*"
    r"|elasticache:Connect|eks:AccessKubernetesApi|lambda:\w*ableReplication"
    r"|ssm:(GetManifest|PutInventory|PutConfigurePackageResult)|kms:ReEncrypt\w*"
)
_ALSO_READS = re.compile(r"Sign|Generate|Derive|Download|Retrieve|Discover")


@lru_cache(maxsize=8192)
def visibilities(pattern: str) -> frozenset[Visibility]:
    """How the uses of each action under a pattern, such as `s3:Get*`, would show."""
    service, _, name = pattern.lower().partition(":")
    known = actions_of(service) if _SERVICES.fullmatch(service) else {}
    names = [name] if name in known else [lower for lower in known if matches(name, lower)]
    return frozenset(_visibility(service, known[lower]) for lower in names) or frozenset(["unsure"])


def _visibility(service: str, name: str) -> Visibility:
    action = f"{service}:{name}"
    is_secondary = action in SECONDARY_PERMISSIONS or action in VERSIONED_PERMISSIONS.values()
    if is_secondary or _NO_EVENT.fullmatch(action):
        return "never"
    if _DATA_EVENTS.fullmatch(action):
        return "data"
    return "read" if READ_VERB.match(name) or _ALSO_READS.match(name) else "write"
