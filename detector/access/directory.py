"""What the ledger's rows are looked up by: names, who made a change, and what a policy allows."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import product, takewhile
from typing import NamedTuple

from detector.access.changes import changes_key
from detector.access.grants import BOOKKEEPING, GrantChange, GrantKind
from detector.access.holdings import link_of
from detector.access.ledger import LedgerRow
from detector.access.service_accounts import (
    ACCOUNT_FACT,
    ASSOCIATION,
    service_account_of,
    trusted_service_accounts,
)
from detector.cloudtrail.resources import RESOURCE_TYPES
from detector.cloudtrail.subjects import SubjectKey, subject_of_arn
from detector.policy.statements import statements_of
from detector.usage.calls import Usage
from detector.util.grouping import grouped

LONGEST_START = 200
_MOST_STARTS = 50
_WILD = re.compile(r"[*?$]")
_IDENTITY_POLICIES = (GrantKind.INLINE, GrantKind.POLICY, GrantKind.VERSION)


class Listing(NamedTuple):
    """A subject that people can ask about."""

    key: SubjectKey
    name: str | None = None
    """The subject as an event spelled it, if one did."""
    through: SubjectKey | None = None
    """The role or the pod identity association that names a service account."""


def is_resource(key: SubjectKey) -> bool:
    """Whether the holder is something in AWS, and not one of the ledger's own notes."""
    return key.subject.partition("/")[0] in RESOURCE_TYPES


def listings_of_row(key: SubjectKey, row: LedgerRow) -> Iterator[Listing]:
    grant, document = row.grant, row.grant.document or ""
    if is_resource(key):
        yield Listing(key, row.subject)
    if link := named_link(key, grant):
        yield Listing(link, grant.link)
    if grant.kind is GrantKind.TRUST:
        for subject in trusted_service_accounts(document):
            yield Listing(SubjectKey(key.account, subject), through=key)
    elif key.subject.startswith(ASSOCIATION) and grant.name == ACCOUNT_FACT and document:
        yield Listing(SubjectKey(key.account, document), through=key)


def listings_of_usage(usage: Usage) -> Iterator[Listing]:
    for key in filter(is_resource, usage):
        yield Listing(key, subject_of_arn(usage[key].caller or ""))
        assumed = usage[key].by_action.get("sts:AssumeRoleWithWebIdentity", ())
        for use in assumed if key.subject.startswith("role/") else ():
            if subject := service_account_of(use.sub):
                yield Listing(SubjectKey(key.account, subject), through=key)


def named_link(key: SubjectKey, grant: GrantChange) -> SubjectKey | None:
    """The policy or group that a put or a removal names. A boundary's removal names none."""
    return link_of(key, grant) if grant.name else None


def changed_by(key: SubjectKey, row: LedgerRow) -> str | None:
    """The names behind a change in access, in lower case, each followed by a space.

    None if the row is no such change: a tag, one of the ledger's notes, or from an IAM snapshot.
    """
    event, kind = row.event, row.grant.kind
    is_access = kind not in BOOKKEEPING or kind is GrantKind.EXISTENCE
    if not (is_access or key == changes_key(key.account)) or event.action.startswith("detector:"):
        return None
    names = (event.caller, event.session, event.source_identity, event.on_behalf_of)
    return "".join(f"{name} " for name in names if name).lower()


def allowed_starts(grant: GrantChange) -> set[tuple[bytes, bytes]]:
    """Pairs of an action's and a resource's first characters.

    Every request that an identity policy allows starts like one of its pairs. A policy that allows
    `s3:Get*` on `arn:aws:s3:::logs/*` has `s3:get` and `arn:aws:s3:::logs/`.
    """
    return (
        _starts_in(grant.document) if grant.document and grant.kind in _IDENTITY_POLICIES else set()
    )


def start_of(pattern: str) -> bytes:
    """The text before the first wildcard or variable."""
    return _WILD.split(pattern, maxsplit=1)[0].encode(errors="replace")[:LONGEST_START]


@lru_cache(maxsize=256)
def _starts_in(document: str) -> set[tuple[bytes, bytes]]:
    pairs: set[tuple[bytes, bytes]] = set()
    for statement in filter(lambda statement: statement.allows, statements_of(document) or ()):
        starts = (start_of(action.lower()) for action in statement.actions.sides()[0])
        by_service = grouped((start.partition(b":")[0], start) for start in starts)
        resources = list(map(start_of, statement.resources.sides()[0]))
        if len(by_service) * len(resources) > _MOST_STARTS:
            resources = [_shared_start(resources)]
        pairs.update(product(map(_shared_start, by_service.values()), resources))
    return pairs


def _shared_start(starts: list[bytes]) -> bytes:
    pairs = zip(min(starts), max(starts), strict=False)
    return bytes(byte for byte, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
