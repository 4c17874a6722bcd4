"""A failed call, from CloudTrail or from what a tool printed, and how a message is recognised."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from detector.policy.finding import Diagnosis
from detector.policy.grammar import check_policy
from detector.policy.types import POLICY_TYPE_OF_ACTION, PolicyType


@dataclass(frozen=True, slots=True)
class Refusal:
    message: str = ""
    code: str | None = None
    """Without `Client.` and `Exception`."""
    action: str | None = None
    subject: str | None = None
    caller: str | None = None
    document: str | None = None
    size_in_place: int = 0
    """Characters of the subject's other known inline policies."""
    likely_type: PolicyType | None = None
    """For when the action is not known."""

    @property
    def kind(self) -> PolicyType | None:
        return POLICY_TYPE_OF_ACTION.get(self.action or "", self.likely_type)

    def faults(self, kind: PolicyType | None = None) -> tuple[Diagnosis, ...]:
        subject = self.subject or ""
        bucket = subject.removeprefix("bucket/") if subject.startswith("bucket/") else None
        return check_policy(self.document, kind or self.kind, bucket) if self.document else ()


Reading = Callable[[Refusal, re.Match[str]], Diagnosis]


class Message(NamedTuple):
    pattern: re.Pattern[str]
    read: Reading


def message(pattern: str, read: Reading) -> Message:
    """A known message. Case and spaces are ignored, since AWS rewords and terminals wrap."""
    return Message(re.compile(pattern.replace(" ", " ?"), re.IGNORECASE), read)
