"""What a call acts on: `role/NAME`, `bucket/NAME` and so on."""

import re
from functools import lru_cache
from typing import Any, NamedTuple

from detector.cloudtrail.arn import Arn
from detector.cloudtrail.resources import RESOURCE_TYPES, TYPES_OF_SERVICE

CALLER_KINDS = ("role/", "user/")
PRINCIPAL_KINDS = (*CALLER_KINDS, "group/")
MUST_ADMIT = ("role/", "key/")
"""The resources that admit no one unless they say so, whatever the caller's own policies allow."""
_IAM_KINDS = tuple(f"{row.name}/" for row in TYPES_OF_SERVICE["iam"])
_GLOBAL_KINDS = tuple(
    f"{row.name}/" for row in RESOURCE_TYPES.values() if "{region}" not in row.arn_start
)
_IDENTIFYING_NAMES = tuple(
    re.compile(f"^{word.lower()}$|{word}$|{word.upper()}$")
    for word in ("Identifier", "Arn", "Id", "Name")
)
_DENIED_RESOURCE = re.compile(
    r'on resource: "?(?:(role|user|group|policy|instance profile) )?([^\s"]+)'
)
_OVERSIZED = re.compile(r"bytes exceeded for (role|user|group):? ([\w+=,.@-]*\w)")


def subject_key(subject: str) -> str:
    """The subject in the form that compares: IAM names ignore case."""
    return subject.lower() if subject.startswith(_IAM_KINDS) else subject


def subject_name(subject: str) -> str:
    """The part after the last slash: `api` from `role/api`, or from that role's ARN."""
    return subject.rpartition("/")[2]


def resource_name(subject: str, subject_type: str | None = None) -> str:
    """The name that AWS's API takes: `team/api` from `repository/team/api`."""
    kind, _, name = subject.partition("/")
    return name if name and (kind in RESOURCE_TYPES or kind == subject_type) else subject


def short_name(item: str) -> str:
    """The last part of an ARN. Any other name is returned whole."""
    return subject_name(item) if item.startswith("arn:") else item


@lru_cache(maxsize=4096)
def subject_of_arn(text: str, service: str | None = None) -> str | None:
    """`role/ci` for that role or a session of it. None if no type, or none of `service`, fits."""
    arn = Arn.parse(text)
    if role := arn.assumed_role:
        arn, text = role, str(role)
    for row in TYPES_OF_SERVICE.get(service or arn.service, ()):
        if subject := row.subject_of_arn(text):
            return subject
    return None


def target_in_request(service: str, parameters: dict[str, Any]) -> str | None:
    for row in TYPES_OF_SERVICE.get(service, ()):
        for name in row.named_by:
            if (value := parameters.get(name)) and isinstance(value, str):
                return row.subject(value)
    return (value := identifier_in(parameters)) and (subject_of_arn(value, service) or value)


def identifier_in(parameters: dict[str, Any]) -> str | None:
    """The value that most likely names a request's target, such as its `dBInstanceIdentifier`."""
    for name in _identifying(tuple(parameters)):
        if (value := parameters[name]) and isinstance(value, str):
            return value
    return None


@lru_cache(maxsize=1024)
def _identifying(names: tuple[str, ...]) -> list[str]:
    """The parameters that may name the target, likeliest first."""
    in_order = sorted(names, key=str.lower)
    return [name for pattern in _IDENTIFYING_NAMES for name in filter(pattern.search, in_order)]


@lru_cache(maxsize=256)  # A flood repeats a few messages.
def target_in_message(service: str, message: str) -> str | None:
    """The target that an error names. Denied and oversized calls have no request."""
    match = _DENIED_RESOURCE.search(message) or _OVERSIZED.search(message)
    if match is None or service not in TYPES_OF_SERVICE:
        return None
    row, named = RESOURCE_TYPES.get((match[1] or "").replace(" ", "-")), match[2]
    return row.subject(named) if row else subject_of_arn(named.rstrip(",."), service)


def resource_in_message(message: str) -> str | None:
    """The ARN that a denial names."""
    match = _DENIED_RESOURCE.search(message)
    return match[2].rstrip(",.") if match and match[2].startswith("arn:") else None


def is_global(subject: str) -> bool:
    """Whether the subject's name means the same thing in every region."""
    return not arn.region if (arn := Arn.parse(subject)) else subject.startswith(_GLOBAL_KINDS)


class SubjectKey(NamedTuple):
    """A subject in the form that compares, which keys timelines and the ledger."""

    account: str | None
    subject: str
    region: str | None = None

    @staticmethod
    @lru_cache(maxsize=16384)
    def of(account: str | None, subject: str, region: str | None = None) -> "SubjectKey":
        return SubjectKey(account, subject_key(subject), None if is_global(subject) else region)

    @staticmethod
    def parse(text: str) -> "SubjectKey":
        """The key that `str` gave this text for."""
        account, subject, *region = text.split(" ")
        return SubjectKey(account or None, subject, *region[:1])

    def __str__(self) -> str:
        return f"{self.account or ''} {self.subject}" + (f" {self.region}" if self.region else "")
