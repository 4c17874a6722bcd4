"""What a policy is used as, which settles its grammar and its size limit."""

from collections.abc import Iterator
from dataclasses import replace
from enum import StrEnum
from typing import NamedTuple

from detector.policy import size
from detector.policy.documents import document_size
from detector.policy.finding import Cause, Diagnosis, Level
from detector.policy.grammar import check_policy
from detector.policy.patterns import Patterns
from detector.policy.statements import statements_of
from detector.policy.syntax import plain_document
from detector.policy.types import PolicyType, possible_types

MAX_POLICY_CHARACTERS = 1 << 20


class Use(StrEnum):
    kind: PolicyType

    def __new__(cls, value: str, kind: PolicyType) -> "Use":
        use = str.__new__(cls, value)
        use._value_, use.kind = value, kind
        return use

    INLINE = "inline", PolicyType.IDENTITY
    MANAGED = "managed", PolicyType.IDENTITY
    PERMISSION_SET = "permission-set", PolicyType.IDENTITY
    TRUST = "trust", PolicyType.TRUST
    SCP = "scp", PolicyType.SCP
    RCP = "rcp", PolicyType.RCP
    BUCKET = "bucket", PolicyType.BUCKET
    KEY = "key", PolicyType.KEY
    TOPIC = "topic", PolicyType.TOPIC
    QUEUE = "queue", PolicyType.QUEUE
    REPOSITORY = "repository", PolicyType.REPOSITORY
    SECRET = "secret", PolicyType.RESOURCE
    TABLE = "table", PolicyType.RESOURCE
    LOGS = "logs", PolicyType.RESOURCE
    ENDPOINT = "endpoint", PolicyType.RESOURCE
    RESOURCE = "resource", PolicyType.RESOURCE
    ANY = "any", PolicyType.ANY


class _Limit(NamedTuple):
    characters: int
    of: str
    fix: str = size.RESOURCE_FIX
    level: Level = "error"


_INLINE = size.INLINE_LIMITS["role"]
_SPLIT = "Merge statements, or split it into several policies."
# For each use, the highest limit first. Without a use, it is a permissions policy of either sort.
_LIMITS: dict[Use | None, tuple[_Limit, ...]] = {
    None: (
        _Limit(_INLINE, "a role's inline policies, or a managed policy", size.MANAGED_FIX),
        _Limit(
            size.MANAGED_LIMIT,
            "a managed policy, though it fits inline",
            size.MANAGED_FIX,
            "warning",
        ),
    ),
    Use.INLINE: (_Limit(_INLINE, "a role's inline policies", size.INLINE_FIX),),
    Use.MANAGED: (_Limit(size.MANAGED_LIMIT, "a managed policy", size.MANAGED_FIX),),
    Use.PERMISSION_SET: (_Limit(_INLINE, "a permission set's inline policy", size.INLINE_FIX),),
    Use.TRUST: (
        _Limit(8_192, "any trust policy", "Merge or drop statements."),
        _Limit(2_048, "a trust policy by default", size.TRUST_FIX, "warning"),
    ),
    Use.SCP: (
        _Limit(10_240, "a service control policy", _SPLIT),
        _Limit(5_120, "a service control policy under the earlier quota", _SPLIT, "warning"),
    ),
    Use.RCP: (_Limit(5_120, "a resource control policy", _SPLIT),),
    Use.BUCKET: (_Limit(20_480, "a bucket policy"),),
    Use.KEY: (_Limit(32_768, "a key policy"),),
    Use.TOPIC: (_Limit(30_720, "a topic policy"),),
    Use.QUEUE: (
        _Limit(20_480, "any queue policy"),
        _Limit(8_192, "a queue policy, by SQS's documented quota", level="warning"),
    ),
    Use.REPOSITORY: (_Limit(10_240, "a repository policy"),),
    Use.SECRET: (_Limit(20_480, "a secret's policy"),),
    Use.TABLE: (_Limit(20_480, "a table's policy"),),
    Use.LOGS: (
        _Limit(51_200, "any policy of CloudWatch Logs"),
        _Limit(5_120, "an account's policy of CloudWatch Logs", level="warning"),
    ),
    Use.ENDPOINT: (_Limit(20_480, "an endpoint policy"),),
}
# Organizations is sent the text as it stands. For the others, a tool may minify it first.
_WHITESPACE_COUNTS: dict[Use | None, Level] = {
    Use.SCP: "error",
    Use.RCP: "error",
    **dict.fromkeys((Use.REPOSITORY, Use.SECRET, Use.TABLE, Use.ENDPOINT), "warning"),
}


def check_as(text: str, use: Use | None, bucket: str | None = None) -> list[Diagnosis]:
    """Every fault of a document for this use, size included. Without a use, its content decides."""
    faults = list(check_policy(text, use.kind if use else None, bucket))
    document = plain_document(text)
    if use is Use.MANAGED and isinstance(document, dict):
        faults += _check_managed_version(document)
    if use is Use.BUCKET or (use is None and possible_types(document)[0] is PolicyType.BUCKET):
        faults += _check_bucket_lockout(text)
    if use or (kind := possible_types(document)[0]) is PolicyType.IDENTITY:
        return faults + check_size(text, use)
    guessed = next(other for other in reversed(Use) if other.kind is kind)
    return faults + [replace(fault, level="warning") for fault in check_size(text, guessed)]


def check_size(text: str, use: Use | None) -> list[Diagnosis]:
    for limit in _LIMITS.get(use, ()):
        if document_size(text) > limit.characters:
            detail = f"Too large for {limit.of}. {size.describe_size(text, limit.characters)}"
            return [Diagnosis(Cause.TOO_LARGE, detail, limit.fix, level=limit.level)]
        if use in _WHITESPACE_COUNTS and len(text) > limit.characters:
            detail = (
                f"Too large for {limit.of}, where whitespace counts: {len(text):,} of "
                f"{limit.characters:,} characters."
            )
            level = _WHITESPACE_COUNTS[use] if limit.level == "error" else "warning"
            return [Diagnosis(Cause.TOO_LARGE, detail, "Minify the document.", level=level)]
    return []


def _check_bucket_lockout(text: str) -> Iterator[Diagnosis]:
    """A Deny of s3:PutBucketPolicy that covers the bucket, spares nobody and has no condition."""
    for statement in statements_of(text) or ():
        # A resource with a slash is an object's, and any other is taken to be this bucket.
        names_bucket = any("/" not in resource for resource in statement.resources.values)
        if (
            not (statement.allows or statement.conditions)
            and statement.principals == Patterns()
            and statement.actions.covers(Patterns(("s3:PutBucketPolicy",)), cased=False)
            and names_bucket != statement.resources.negated
        ):
            detail = (
                "A statement denies s3:PutBucketPolicy to everyone, under no condition. While it "
                "is in place, only the account's root user can put another policy."
            )
            fix = "Spare the role that applies it, with ArnNotLike on aws:PrincipalArn."
            yield Diagnosis(Cause.BUCKET_LOCKOUT, detail, fix, "Statement", level="warning")
            return


def _check_managed_version(document: dict[str, object]) -> list[Diagnosis]:
    is_misspelt = "Version" not in document and any(key.lower() == "version" for key in document)
    if is_misspelt or document.get("Version", "2008-10-17") != "2008-10-17":
        return []
    detail = "A managed policy must have Version 2012-10-17."
    return [Diagnosis(Cause.SYNTAX, detail, 'Write "Version": "2012-10-17".', "Version")]
