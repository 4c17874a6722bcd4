"""The quotas on a principal's policies, and what must go to make room under one."""

from collections.abc import Mapping

from detector.access.grants import GrantKind
from detector.policy.documents import document_size


def quota_taken(kind: GrantKind, document: str | None) -> int:
    """Inline policies are limited by their size in all, and attachments by their number."""
    return document_size(document or "") if kind is GrantKind.INLINE else 1


def to_remove(
    kind: GrantKind, excess: int, documents: Mapping[str, str | None]
) -> list[str] | None:
    """The names of the first grants that together free `excess`. None if all of them do not."""
    chosen = []
    for name, document in documents.items():
        if excess > 0:
            chosen.append(name)
            excess -= quota_taken(kind, document)
    return None if excess > 0 else chosen
