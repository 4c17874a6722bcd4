"""What a call acts on: `role/NAME`, `bucket/NAME` and so on."""

import re
from functools import lru_cache
from typing import Any, NamedTuple

PRINCIPAL_KINDS = ("role/", "user/", "group/")
_IAM_KINDS = (*PRINCIPAL_KINDS, "policy/", "aws-policy/", "instance-profile/")

_TARGET_PARAMETERS = {
    "iam": (
        ("roleName", "role"),
        ("userName", "user"),
        ("groupName", "group"),
        ("policyArn", "policy"),
        ("policyName", "policy"),
    ),
    "s3": (("bucketName", "bucket"),),
    "kms": (("keyId", "key"),),
}
_IDENTIFYING_NAMES = tuple(
    re.compile(f"^{word.lower()}$|{word}$|{word.upper()}$")
    for word in ("Identifier", "Arn", "Id", "Name")
)
_GLOBAL_ARN = re.compile(r"arn:[^:]*:[^:]*::")
_DENIED_RESOURCE = re.compile(r'on resource: "?(?:(role|user|group|policy) )?([^\s"]+)')
_OVERSIZED = re.compile(r"bytes exceeded for (role|user|group):? ([\w+=,.@-]*\w)")
_ARN_SUBJECT = re.compile(
    r"arn:[^:]*:(?:"
    r"iam::[^:]*:(?P<kind>role|user|group|policy)/(?:.*/)?(?P<name>[^/]+)"
    r"|s3:::(?P<bucket>[^/]+).*"
    r"|kms:[^:]*:[^:]*:key/(?P<key>.+))"
)


def subject_key(subject: str) -> str:
    """The subject in the form that compares: IAM names ignore case."""
    return subject.lower() if subject.startswith(_IAM_KINDS) else subject


def subject_name(subject: str) -> str:
    """`orders-api` from `role/orders-api`; also the last part of an ARN."""
    return subject.rpartition("/")[2]


@lru_cache(maxsize=4096)
def subject_of_arn(arn: str) -> str | None:
    match = _ARN_SUBJECT.fullmatch(arn)
    if match is None:
        return None
    if match["kind"]:
        return f"{match['kind']}/{match['name']}"
    return f"bucket/{match['bucket']}" if match["bucket"] else f"key/{match['key']}"


def target_in_request(service: str, parameters: dict[str, Any]) -> str | None:
    for parameter, kind in _TARGET_PARAMETERS.get(service, ()):
        value = parameters.get(parameter)
        if value and isinstance(value, str):
            return f"{kind}/{subject_name(value)}"
    for name in _identifying(tuple(parameters)):
        value = parameters[name]
        if value and isinstance(value, str):
            return value
    return None


@lru_cache(maxsize=1024)
def _identifying(names: tuple[str, ...]) -> list[str]:
    """The parameters that may name the target, likeliest first."""
    in_order = sorted(names, key=str.lower)
    return [name for pattern in _IDENTIFYING_NAMES for name in filter(pattern.search, in_order)]


def target_in_message(service: str, message: str) -> str | None:
    """The target that an error names. Denied and oversized calls have no request."""
    match = _DENIED_RESOURCE.search(message) or _OVERSIZED.search(message)
    if match is None or service not in _TARGET_PARAMETERS:
        return None
    kind, resource = match.groups()
    return f"{kind}/{subject_name(resource)}" if kind else subject_of_arn(resource)


def resource_name(subject: str, subject_type: str | None = None) -> str:
    """The name that AWS's API takes: the subject without its type."""
    is_typed = subject.startswith((*_IAM_KINDS, "bucket/", "key/", f"{subject_type}/"))
    return subject.partition("/")[2] if is_typed else subject


def short_name(item: str) -> str:
    """The last part of an ARN. Any other name is returned whole."""
    return subject_name(item) if item.startswith("arn:") else item


def is_global(subject: str) -> bool:
    """Whether the subject's name means the same thing in every region."""
    return subject.startswith((*_IAM_KINDS, "bucket/")) or bool(_GLOBAL_ARN.match(subject))


class SubjectKey(NamedTuple):
    """A subject in the form that compares. It keys timelines and the ledger."""

    account: str | None
    subject: str
    region: str | None = None

    @staticmethod
    @lru_cache(maxsize=16384)
    def of(account: str | None, subject: str, region: str | None = None) -> "SubjectKey":
        return SubjectKey(account, subject_key(subject), None if is_global(subject) else region)

    def __str__(self) -> str:
        return f"{self.account or ''} {self.subject}" + (f" {self.region}" if self.region else "")


def resource_in_message(message: str) -> str | None:
    """The ARN that a denial names."""
    match = _DENIED_RESOURCE.search(message)
    return match[2].rstrip(",.") if match and match[2].startswith("arn:") else None
