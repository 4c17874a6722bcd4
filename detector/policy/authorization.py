"""Which permission a call needs. CloudTrail's event names are not always IAM's action names."""

import re
from functools import lru_cache

from detector.cloudtrail.services import PERMISSION_PREFIXES, action_of
from detector.policy.catalogue import actions_of

NOT_CALLS = ("AwsServiceEvent", "AwsConsoleSignIn")
"""The types of event that no policy was asked about."""
_NEED_NONE = ("sts:GetCallerIdentity", "sts:GetSessionToken")
_NO_PERMISSION_SERVICES = ("signin",)
_S3_SETTINGS = (
    *("Accelerate", "Analytics", "Encryption", "IntelligentTiering"),
    *("Inventory", "Lifecycle", "Metrics", "Replication"),
)

# By service, each permission with the calls of other names that need it.
_CALLS_NEEDING = {
    "s3": {
        "GetObject": "HeadObject SelectObjectContent",
        "PutObject": "CopyObject PostObject CreateMultipartUpload UploadPart UploadPartCopy "
        "CompleteMultipartUpload",
        "DeleteObject": "DeleteObjects",
        "ListBucket": "HeadBucket ListObjects ListObjectsV2",
        "ListBucketVersions": "ListObjectVersions",
        "ListBucketMultipartUploads": "ListMultipartUploads",
        "ListMultipartUploadParts": "ListParts",
        "ListAllMyBuckets": "ListBuckets",
        "GetBucketObjectLockConfiguration": "GetObjectLockConfiguration",
        "PutBucketObjectLockConfiguration": "PutObjectLockConfiguration",
        "PutBucketCORS": "DeleteBucketCors",
        "PutBucketTagging": "DeleteBucketTagging",
        "PutBucketOwnershipControls": "DeleteBucketOwnershipControls",
        "PutBucketPublicAccessBlock": "DeleteBucketPublicAccessBlock",
        "PutAccountPublicAccessBlock": "DeleteAccountPublicAccessBlock",
        **{
            f"Get{setting}Configuration": f"GetBucket{setting} GetBucket{setting}Configuration "
            f"ListBucket{setting}Configurations"
            for setting in _S3_SETTINGS
        },
        **{
            f"Put{setting}Configuration": f"PutBucket{setting} PutBucket{setting}Configuration "
            f"DeleteBucket{setting} DeleteBucket{setting}Configuration"
            for setting in _S3_SETTINGS
        },
    },
    "sqs": {
        call: f"{call}Batch" for call in ("SendMessage", "DeleteMessage", "ChangeMessageVisibility")
    },
    "sns": {"Publish": "PublishBatch"},
    "kms": {"ReEncryptFrom": "ReEncrypt"},
    "lambda": {
        "InvokeFunction": "Invoke InvokeWithResponseStream",
        "GetLayerVersion": "GetLayerVersionByArn",
    },
    "bedrock": {"InvokeModel": "Converse", "InvokeModelWithResponseStream": "ConverseStream"},
    "cloudfront": {"CreateDistribution": "CreateDistributionWithTags"},
}
_PERMISSIONS = {
    f"{service}:{call}": f"{service}:{permission}"
    for service, permissions in _CALLS_NEEDING.items()
    for permission, calls in permissions.items()
    for call in calls.split()
}
VERSIONED_PERMISSIONS = {
    f"s3:{verb}Object{part}": f"s3:{verb}ObjectVersion{part}"
    for verb, parts in {
        "Get": ("", "Acl", "Tagging", "Attributes"),
        "Put": ("Acl", "Tagging"),
        "Delete": ("", "Tagging"),
    }.items()
    for part in parts
}
"""What a call needs instead if it names a version of the object."""
COPYING_CALLS = ("s3:CopyObject", "s3:UploadPartCopy")
"""They need to read their source too, as a GetObject would."""
SECONDARY_PERMISSIONS = {
    "iam:PassRole": None,
    "kms:ReEncryptTo": "kms:ReEncryptFrom",
    "sts:SetSourceIdentity": "sts:AssumeRole",
    "sts:TagSession": "sts:AssumeRole",
}
"""The permissions that no event is named for, each with the one that it goes with, if any."""
# AWS's own keys admit the whole account to these, when a service makes the call.
_KEY_USE = re.compile(
    r"kms:(Encrypt|Decrypt|ReEncrypt.*|GenerateDataKey.*|(Create|List)Grants?|DescribeKey)"
)


def called_action(source: str, name: str, service: str | None) -> str:
    """A record's action. `service` is its `additionalEventData.service`."""
    is_scaling = service == "application-autoscaling"  # It logs under EC2 Auto Scaling's name.
    return f"{service}:{name}" if is_scaling else action_of(source, name)


def key_used_via(permission: str, invoked_by: str | None) -> str | None:
    """The service that used a KMS key for the caller, who may then need no Allow of its own."""
    return invoked_by if invoked_by and _KEY_USE.fullmatch(permission) else None


def permission_name(action: str) -> str:
    """The permission that a call needs, by the table alone. Most are named like the call."""
    service, _, name = _PERMISSIONS.get(action, action).partition(":")
    return f"{PERMISSION_PREFIXES.get(service, service)}:{name}"


@lru_cache(maxsize=8192)
def needed_permission(action: str) -> str | None:
    """A call's permission as the catalogue spells it, or None if any caller may make the call."""
    service, _, name = permission_name(action).partition(":")
    if action in _NEED_NONE or service in _NO_PERMISSION_SERVICES:
        return None
    # API Gateway's permissions are HTTP methods, and only its reads all share one.
    if service == "apigateway" and name.startswith("Get"):
        name = "GET"
    return f"{service}:{actions_of(service).get(name.lower(), name)}"
