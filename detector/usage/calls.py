"""The calls of each holder, with the minutes in which each succeeded or was denied.

A call is filed under its caller, if that is a role or user. It is also filed under the resource
whose own policy has a say in it, where it names its principal. So `role/api` reading a secret is
one call of the role, and one of the secret.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Literal, NamedTuple, TypeVar

from msgspec import Struct, field

from detector.cloudtrail.arn import Arn
from detector.cloudtrail.subjects import CALLER_KINDS, SubjectKey, subject_of_arn
from detector.policy.resources import may_be_same_secret
from detector.usage.minutes import Minutes
from detector.util.durations import DAY

REMEMBERED_FOR = 35 * DAY
"""For how long a success shows that a call used to work."""
IN_USE_WITHIN, IN_USE_HOURS = 7 * DAY, 3
"""A call is in use if it succeeded in so many different hours of that time."""
ANY = "*"
MOST_RESOURCES, MOST_CALLS = 100, 5000
COVERAGE = "coverage"
"""The action under which an account's successes of each `Category` are filed, and those of each
service that a trail may leave out."""
LOGGED = "logged"
"""The action under which an account's data events of each bucket are filed. A trail may log only
some buckets. They are kept apart from `COVERAGE`, which must never overflow."""
_LONGEST_ARN = 1000
_OVERFLOWED = MOST_RESOURCES + 1
"""What an action on ANY counts toward `MOST_CALLS`: the number of calls that made it so."""
_Action = TypeVar("_Action")

Category = Literal["read", "write", "data"]


class Use(NamedTuple):
    """One call of a holder. Stored by position."""

    action: str
    """The action as IAM names it, or `SERVICE:*` for what the last-accessed report says."""
    region: str | None = None
    resource: str | None = None
    """An ARN, cut to the bucket or log group. None if the record does not say, or else ANY."""
    principal: str | None = None
    """On a resource: a role or user of its account, another account, a service or a provider."""
    sub: str | None = None
    """The subject of a web identity."""
    by_person: bool = False
    via: str | None = None
    """The service that used a KMS key for the caller. The key's policy alone may admit that."""

    @property
    def claims(self) -> tuple[tuple[str, str], ...]:
        """The condition key that a web identity's subject sets, with its value."""
        issuer = (self.principal or "").rpartition(":oidc-provider/")[2].lower()
        return ((f"{issuer}:sub", self.sub),) if self.sub else ()

    @property
    def is_whole_service(self) -> bool:
        return self.action.endswith(":*")

    @property
    def on_any(self) -> "Use":
        """The call that stands for this one, once its action has overflowed."""
        return Use(self.action, self.region, ANY, self.principal, None, self.by_person, self.via)

    @property
    def weight(self) -> int:
        """What the call counts toward the limits. See `overflowing`."""
        return _OVERFLOWED if self.resource == ANY else 1

    def is_same_call(self, other: "Use") -> bool:
        """Whether two records may be of one call. Denials often name no resource."""
        pairs = ((self.region, other.region), (self.sub, other.sub))
        return (
            self.principal == other.principal
            and all(mine == theirs or None in (mine, theirs) for mine, theirs in pairs)
            and _may_be_same(self.resource, other.resource)
        )


class Outcomes(Struct, gc=False):
    succeeded: Minutes = field(default_factory=Minutes)
    denied: Minutes = field(default_factory=Minutes)

    def merge(self, other: "Outcomes") -> None:
        self.succeeded.merge(other.succeeded)
        self.denied.merge(other.denied)


Calls = dict[Use, Outcomes]
KnownCalls = Mapping[Use, Outcomes]
"""Calls to be read. A store unpacks a call's outcomes only when they are asked for."""


def overflowing(weights: Mapping[_Action, int]) -> set[_Action]:
    """The actions of a holder that are kept on ANY, given the summed weight of each one's calls.

    That is an action with over `MOST_RESOURCES` calls, or all of them past `MOST_CALLS`. An action
    on ANY still counts as full, so the result does not depend on the order of events.
    """
    if sum(min(weight, _OVERFLOWED) for weight in weights.values()) > MOST_CALLS:
        return set(weights)
    return {action for action, weight in weights.items() if weight > MOST_RESOURCES}


class HolderUsage:
    """The calls of one holder, by action. It applies `overflowing` as each call is added."""

    __slots__ = ("_size", "by_action", "caller", "overflowed")

    def __init__(self) -> None:
        self.by_action: defaultdict[str, Calls] = defaultdict(dict)
        self.overflowed: set[str] = set()
        """The actions that are kept on ANY."""
        self.caller: str | None = None
        """The ARN under which a role or user called. Its key has lost the case of its name."""
        self._size = 0

    def __iter__(self) -> Iterator[tuple[Use, Outcomes]]:
        return (call for calls in self.by_action.values() for call in calls.items())

    def outcomes(self, use: Use) -> Outcomes:
        """The outcomes of a call, which is added if it is new."""
        calls, has_overflowed = self.by_action[use.action], use.action in self.overflowed
        use = use.on_any if has_overflowed else use
        if (found := calls.get(use)) is not None:
            return found
        overflows = self.would_overflow(use)
        calls[use] = added = Outcomes()
        if has_overflowed:
            return added
        was_full, self._size = self._size > MOST_CALLS, self._size + 1
        if not overflows:
            return added
        self._overflow(use.action)
        if self._size > MOST_CALLS and not was_full:
            for action in self.by_action.keys() - self.overflowed:
                self._overflow(action)
        return self.outcomes(use)

    def would_overflow(self, use: Use) -> bool:
        """Whether adding the call would put its action on ANY."""
        calls = self.by_action[use.action]
        is_full = self._size >= MOST_CALLS or len(calls) >= MOST_RESOURCES or use.resource == ANY
        return is_full and use.action not in self.overflowed and use not in calls

    def merge(self, other: "HolderUsage") -> None:
        self.caller = self.caller or other.caller
        for use, outcomes in other:
            self.outcomes(use).merge(outcomes)

    def _overflow(self, action: str) -> None:
        merged: Calls = {}
        for use, outcomes in self.by_action[action].items():
            merged.setdefault(use.on_any, Outcomes()).merge(outcomes)
        self._size += _OVERFLOWED - len(self.by_action[action])
        self.by_action[action] = merged
        self.overflowed.add(action)


class Usage(dict[SubjectKey, HolderUsage]):
    """The calls of many holders."""

    def __missing__(self, key: SubjectKey) -> HolderUsage:
        return self.setdefault(key, HolderUsage())

    def merge(self, other: "Usage") -> None:
        for key, calls in other.items():
            if self.setdefault(key, calls) is not calls:
                self[key].merge(calls)

    def in_parts(self, size: int) -> list["Usage"]:
        """The usage in one or more parts, of whole holders and about `size` calls each."""
        parts, room = [Usage()], size
        for key, calls in self.items():
            if room <= 0:
                parts.append(Usage())
                room = size
            parts[-1][key] = calls
            room -= sum(map(len, calls.by_action.values()))
        return parts


def coverage_key(account: str | None) -> SubjectKey:
    return SubjectKey(account, "account")


def coverage_use(kind: str) -> Use:
    return Use(COVERAGE, resource=kind)


def category_of(read_only: bool | None, event_category: str | None) -> Category:
    if event_category not in (None, "", "Management"):
        return "data"
    return "write" if read_only is False else "read"


@lru_cache(maxsize=4096)
def cut(resource: str | None) -> str | None:
    """The resource as usage keeps it: a bucket for its objects, and a log group for its streams."""
    arn = Arn.parse(resource)
    if not (arn and resource) or len(resource) > _LONGEST_ARN:
        return None
    if arn.service == "s3" and not arn.account:
        return resource.partition("/")[0]
    if arn.service == "logs":
        return str(arn._replace(resource=":".join(arn.resource.split(":")[:2])))
    return resource


def resource_holder(action: str, resource: str | None, owner: str | None) -> SubjectKey | None:
    """The resource whose own policy has a say in the call. A role's has a say only in STS.

    `owner` is the account to assume for a bucket, whose ARN has none.
    """
    arn, subject = Arn.parse(resource), subject_of_arn(resource or "")
    is_assumed = (subject or "").startswith("role/") and action.startswith("sts:")
    # A cluster's access entries admit to Kubernetes, and have no say in a call to AWS.
    if subject is None or not (is_assumed or arn.service not in ("iam", "eks")):
        return None
    return SubjectKey.of(
        arn.account if arn.account.isdigit() else owner, subject, arn.region or None
    )


@lru_cache(maxsize=4096)
def principal_on(key: SubjectKey, principal: str) -> str:
    """The principal as a resource's usage names it. Of another account, only that is known."""
    arn = Arn.parse(principal)
    if not (subject := subject_of_arn(str(arn.assumed_role or principal))):
        return arn.account if arn.resource == "root" else principal
    if not subject.startswith(CALLER_KINDS):
        return principal
    return (
        f"arn:{arn.partition}:iam::{arn.account}:{subject}"
        if arn.account == key.account
        else arn.account
    )


def _may_be_same(one: str | None, other: str | None) -> bool:
    if one == other or one is None or other is None or ANY in (one, other):
        return True
    return may_be_same_secret(one, other)
