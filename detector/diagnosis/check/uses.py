"""What a policy is used as, which settles its grammar and its size limit."""

from enum import StrEnum

from detector.policy import size
from detector.policy.documents import document_size
from detector.policy.finding import Cause, Diagnosis, Level
from detector.policy.types import PolicyType


class Use(StrEnum):
    INLINE = "inline"
    MANAGED = "managed"
    TRUST = "trust"
    BUCKET = "bucket"
    KEY = "key"
    RESOURCE = "resource"

    @property
    def kind(self) -> PolicyType:
        return PolicyType.IDENTITY if self in (Use.INLINE, Use.MANAGED) else PolicyType(self.value)


# For each use, the highest limit first. Without a use, it is a permissions policy of either sort.
_INLINE = size.INLINE_LIMITS["role"]
_LIMITS: dict[Use | None, tuple[tuple[int, Level, str, str], ...]] = {
    Use.INLINE: ((_INLINE, "error", "a role's inline policies", size.INLINE_FIX),),
    Use.MANAGED: ((size.MANAGED_LIMIT, "error", "a managed policy", size.MANAGED_FIX),),
    Use.TRUST: (
        (size.TRUST_HIGHEST_LIMIT, "error", "any trust policy", "Merge or drop statements."),
        (size.TRUST_DEFAULT_LIMIT, "warning", "a trust policy by default", size.TRUST_FIX),
    ),
    Use.BUCKET: ((size.BUCKET_LIMIT, "error", "a bucket policy", size.RESOURCE_FIX),),
    Use.KEY: ((size.KEY_LIMIT, "error", "a key policy", size.RESOURCE_FIX),),
    None: (
        (_INLINE, "error", "a role's inline policies, or a managed policy", size.MANAGED_FIX),
        (
            size.MANAGED_LIMIT,
            "warning",
            "a managed policy, though it fits inline",
            size.MANAGED_FIX,
        ),
    ),
}


def check_size(text: str, use: Use | None) -> list[Diagnosis]:
    for limit, level, what, fix in _LIMITS.get(use, ()):
        if document_size(text) > limit:
            detail = f"Too large for {what}. {size.describe_size(text, limit)}"
            return [Diagnosis(Cause.TOO_LARGE, detail, fix, level=level)]
    return []
