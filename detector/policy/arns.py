"""Resources in a policy, and values that must be ARNs."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase

from detector.policy.finding import Cause, Diagnosis, Level, quoted
from detector.policy.types import PolicyType

KEY_ID = re.compile(r"mrk-[0-9a-f]{32}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)

_PARTITION = re.compile(r"aws(-[a-z]+)*|[^*?]*+[*?].*", re.DOTALL)
_WILD = re.compile(r"[*?]|\$\{")
_FORM_FIX = "Write it as arn:partition:service:region:account:resource."
KEY_ARN_FIX = (
    "Pass the key's ARN. In Crossplane, patch it from the Key's status.atProvider.arn instead of "
    "using a selector or reference; in Terraform, use the key's arn attribute."
)


def check_resource(
    path: str, resource: str, kind: PolicyType, bucket: str | None
) -> Iterator[Diagnosis]:
    if not resource.strip():
        detail = 'Resource is an empty string, and must be an ARN or "*".'
        fix = "Supply the ARN, or leave the statement out while the value is not set."
        yield Diagnosis(Cause.INVALID_RESOURCE, detail, fix, path)
    elif KEY_ID.fullmatch(resource) and kind is PolicyType.IDENTITY:
        detail = f"{quoted(resource)} looks like a KMS key id, and Resource needs an ARN."
        yield Diagnosis(Cause.INVALID_RESOURCE, detail, KEY_ARN_FIX, path)
    elif resource.startswith("execute-api:/") and kind.rules.invalid_arn == "warning":
        return  # API Gateway's short form.
    elif re.match(r"arn:[^:]*:s3:::arn:", resource):
        detail = f"Resource {quoted(resource)} has a whole ARN where the bucket's name belongs."
        yield Diagnosis(Cause.INVALID_RESOURCE, detail, "Write the ARN's prefix only once.", path)
    elif fault := _arn_fault(resource) or (
        kind is PolicyType.BUCKET and _bucket_fault(resource, bucket)
    ):
        problem, fix, level = fault
        level = kind.rules.invalid_arn if level == "error" else level
        detail = f"Resource {quoted(resource)} {problem}"
        yield Diagnosis(Cause.INVALID_RESOURCE, detail, fix, path, level=level)


def not_an_arn(field: str, value: str) -> Diagnosis:
    multi_region = value.startswith("mrk-") and KEY_ID.fullmatch(value)
    about_keys = re.search("kms|key", field, re.IGNORECASE)
    if multi_region or (about_keys and KEY_ID.fullmatch(value)):
        what = "a multi-Region key id, as mrk- shows" if multi_region else "a key id"
        detail = f"{field} needs the key's ARN, but {quoted(value)} is {what}."
        return Diagnosis(Cause.KEY_ID_NOT_ARN, detail, KEY_ARN_FIX)
    detail = f"{field} needs an ARN, but holds {quoted(value)}."
    fix = "Pass the resource's arn attribute (status.atProvider.arn in Crossplane), not its name."
    return Diagnosis(Cause.INVALID_ARN, detail, _FORM_FIX if value.startswith("arn:") else fix)


def _arn_fault(resource: str) -> tuple[str, str, Level] | None:
    if resource == "*":
        return None
    if not resource.startswith("arn:"):
        return 'is neither an ARN nor "*".', _FORM_FIX, "error"
    # A policy variable has a colon of its own.
    fields = re.sub(r"\$\{[^}$]*\}", "*", resource).split(":", 5)
    if not _PARTITION.fullmatch(fields[1]):
        return "has an unknown partition.", "Use aws, aws-us-gov or aws-cn.", "error"
    if len(fields) < 6:
        if fields[2:3] == ["s3"] and re.search(r"[a-z]", fields[-1]) and len(fields) > 3:
            return "has too few colons.", "Write it as arn:aws:s3:::BUCKET.", "error"
        # IAM fills the missing fields of some short ARNs with wildcards.
        return None if resource.endswith(":*") else ("has too few fields.", _FORM_FIX, "warning")
    _, _, service, region, account, name = fields
    if not service or _WILD.search(service):
        return "does not name one service.", _FORM_FIX, "warning"
    is_global = service == "iam" or (service == "s3" and not account)
    if is_global and region and not _WILD.search(region):
        return "has a region, which such an ARN cannot.", "Leave the region empty.", "error"
    if service == "iam" and "/" not in name and name != "root" and not _WILD.search(name):
        return "has no resource type.", "Put role/, user/ or policy/ before the name.", "error"
    return None


def _bucket_fault(resource: str, bucket: str | None) -> tuple[str, str, Level] | None:
    named = re.match(r"arn:[^:]*:s3:::([^/]*)", resource)
    name = bucket or "BUCKET"
    fix = f"Use arn:aws:s3:::{name} for the bucket, or arn:aws:s3:::{name}/* for its objects."
    if named and (bucket is None or fnmatchcase(bucket, named[1])):
        return None
    return "is not this bucket or its objects.", fix, "error" if named else "warning"
