"""Which uses of a permission a trail can show. Both `usage` and `check` go by this.

A permission is not always a call, and CloudTrail does not record every call. Only the services
listed here are vouched for: of any other, silence says nothing.
"""

import re
from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import Literal

from detector.cloudtrail.call import READ_VERB
from detector.policy.authorization import SECONDARY_PERMISSIONS
from detector.policy.catalogue import actions_of
from detector.policy.patterns import matches

Visibility = Literal["data", "never", "unsure", "kms", "read", "write"]
"""The kind of event that shows a use; `never` if none does, and `unsure` if that is not known."""
WHY_UNSHOWN: dict[Visibility, str] = {
    "data": "no data events of that service were seen",
    "never": "no event shows every use",
    "unsure": "CloudTrail is not known to record every use",
    "kms": "no events of KMS were seen, and a trail can leave them out",
    "read": "no successful reads were seen in the account",
    "write": "no successful writes were seen in the account",
}

_SERVICES = re.compile(
    "acm|athena|(application-)?autoscaling|backup|batch|cloud(formation|front|trail|watch)|config"
    "|code(build|deploy|pipeline)|dynamodb|ec2|ecr|ecs|eks|elasti(cache|cfilesystem|cloadbalancing)"
    "|events|glue|iam|kinesis|kms|lambda|logs|organizations|rds|route53|s3|secretsmanager|sns|sqs"
    "|ssm|states|sts"
)
_DATA_EVENTS = {
    "backup": r"\w*Search\w*",
    "cloudwatch": r"PutMetricData|GetMetric(Data|Statistics|WidgetImage)|ListMetrics|\w+Records",
    "dynamodb": r"\w*Item|Query|Scan|GetRecords|GetShardIterator|ListStreams|DescribeStream",
    "ecs": "Poll|StartTelemetrySession|PutSystemLogEvents",
    "eks": r"ListDashboard\w*",
    "events": r"Put\w*Events",
    "kinesis": r"\w*Records?|GetShardIterator|SubscribeToShard",
    "lambda": r"Invoke\w*|\w*Microvm\w*",
    "s3": r"(?!\w*ObjectL(ock|ambda))\w*Object\w*|ListBucket\w*|\w*Multipart\w*",
    "sns": "Publish",
    "sqs": r"\w*Message(Visibility)?|GetQueue\w*|List(Queue|DeadLetter)\w*",
    "ssm": r"RequestManagedInstanceRoleToken|\w+ExecutionPreview",
    "states": "StartSyncExecution|GetActivityTask|InvokeHTTPEndpoint",
}
DATA_SERVICES = frozenset(_DATA_EVENTS)
# Data events that may also be logged as management events. An export may not say which one is.
_ALSO_MANAGEMENT = re.compile("List|Describe|GetQueue|GetMetric")
# These are used without any call that a trail has of their service.
_NO_EVENT = re.compile(
    r"iam:PassRole|\w+:(CallWithBearerToken|Link)"
    r"|logs:(\w*LogEvents|GetLogRecord|\w*LogDeliver\w*|\w+With\w+)"
    r"|elasticfilesystem:(Client\w*|Replication\w*|Backup|Restore)|elasticache:Connect"
    r"|eks:\w+KubernetesApi|ecr:(ReplicateImage|BatchImportUpstreamImage)|sts:Get\w*Token"
    r"|codebuild:(BatchPut\w*|(Create|Update)Report)|events:(InvokeApi\w*|Retrieve\w*)"
    r"|backup:Copy\w+Vault|elasticloadbalancing:\w*WebA(CL|cl)\w*|rds:CrossRegionCommunication"
    r"|cloudformation:((Create|Get|Update|Delete|List)Resources?|\w+ResourceRequest\w*)"
    r"|ssm:(GetManifest|PutConfigurePackageResult|(Get|Put)Calendar|ExecuteAPI)"
)
# These are used by calls of other names. One that creates something with tags needs theirs too.
_WITHIN_A_WRITE = re.compile(
    r"\w+:(Tag\w*|Untag\w*|CreateTags|AddTags\w*|Inject\w*|Pause\w*|AllowVendedLog\w*)"
    r"|s3:(PutObject\w+|DeleteObjectVersion|Bypass\w*|ObjectOwner\w*|\w*Replicate\w*)"
    r"|s3:\w*(For|Initiate)Replication|lambda:(\w*ableReplication|InvokeFunctionUrl|Pass\w*)"
    r"|dynamodb:(ConditionCheckItem|\w+TableReplica|\w+Witness|\w*(Replicat|AwsBackup)\w*)"
    r"|glue:(Use|Pass)\w*|kms:Synchronize\w*"
)
_WITHIN_ANY_CALL = re.compile(
    r"athena:GetQueryResultsStream|dynamodb:PartiQL\w*|logs:Unmask|states:RevealSecrets"
    r"|sts:SetContext"
)
_ALSO_READS = re.compile(
    r"Sign|Generate|Derive|Download|Retrieve|Discover|Detect|Export|\w+capsulate|St\w+(Query|Tail)$"
)


@lru_cache(maxsize=8192)
def visibilities(pattern: str) -> dict[str, Visibility]:
    """How the uses of each action under a pattern, such as `s3:Get*`, would show.

    An action is left out if the pattern also has the calls that use it: `ec2:*` speaks for
    `ec2:CreateTags`, since an instance that is tagged at its launch shows as `ec2:RunInstances`.
    """
    service, _, name = pattern.lower().partition(":")
    known = actions_of(service) if _SERVICES.fullmatch(service) else {}
    names = [name] if name in known else [lower for lower in known if matches(name, lower)]
    actions = (f"{service}:{known[lower]}" for lower in names)
    found = {
        action: _visibility(action) for action in actions if not spoken_for_by(action, [pattern])
    }
    return found or {pattern: "unsure"}


def unshown(kinds: Collection[Visibility], service: str, seen: Collection[str]) -> list[Visibility]:
    """The `kinds` of a service's events that would not have shown, in the order of `WHY_UNSHOWN`.

    `seen` has the categories of event that arrived from the account, and the optional services.
    """
    # A source that has reads has writes too, though a quiet account may have made none.
    shown = {"data": service in seen, "read": "read" in seen}
    shown["write"] = "write" in seen or "read" in seen
    missed = {kind for kind in kinds if not shown.get(kind)}
    if service == "kms" and service not in seen:
        missed.add("kms")
    return [kind for kind in WHY_UNSHOWN if kind in missed]


def spoken_for_by(action: str, patterns: Iterable[str]) -> str | None:
    """The pattern that has all the calls within which a permission is used, if there is one."""
    calls = _calls_using(action)
    return calls and next(
        (pattern for pattern in patterns if matches(pattern, calls, cased=False)), None
    )


def goes_with_all_writes(action: str, patterns: tuple[str, ...]) -> bool:
    """Whether a permission is used only within writes, and the patterns have all of those.

    So it is when `ec2:*` is narrowed to some reads.
    """
    is_within = _WITHIN_A_WRITE.fullmatch(action) and action not in SECONDARY_PERMISSIONS
    return bool(is_within) and _has_all_writes(action.partition(":")[0], patterns)


def is_in_last_accessed(pattern: str) -> bool:
    """Whether the last-accessed report tracks every action under a pattern."""
    return not matches(pattern, "iam:PassRole", cased=False)


@lru_cache(maxsize=8192)
def is_data_event(action: str) -> bool:
    service, _, name = action.partition(":")
    return service in _DATA_EVENTS and bool(re.fullmatch(_DATA_EVENTS[service], name))


@lru_cache(maxsize=8192)
def optional_service(action: str, event_category: str | None) -> str | None:
    """The service of a call, if that shows a trail to have what it might have left out."""
    service, _, name = action.partition(":")
    is_data = event_category == "Data" if event_category else not _ALSO_MANAGEMENT.match(name)
    return service if service == "kms" or (is_data and is_data_event(action)) else None


@lru_cache(maxsize=64)
def _has_all_writes(service: str, patterns: tuple[str, ...]) -> bool:
    given = {pattern.lower() for pattern in patterns}
    wild = [pattern for pattern in given if "*" in pattern or "?" in pattern]
    known = actions_of(service).items()
    writes = {f"{service}:{lower}" for lower, name in known if not READ_VERB.match(name)}
    return all(any(matches(pattern, write) for pattern in wild) for write in writes - given)


def _calls_using(action: str) -> str | None:
    """A pattern for the calls that use a permission, if they are not named for it."""
    is_within = _WITHIN_A_WRITE.fullmatch(action) or _WITHIN_ANY_CALL.fullmatch(action)
    whole_service = f"{action.partition(':')[0]}:*" if is_within else None
    return SECONDARY_PERMISSIONS.get(action) or whole_service


def _visibility(action: str) -> Visibility:
    if _calls_using(action) or _NO_EVENT.fullmatch(action):
        return "never"
    if is_data_event(action):
        return "data"
    name = action.partition(":")[2]
    return "read" if READ_VERB.match(name) or _ALSO_READS.match(name) else "write"
