"""A failed call, from CloudTrail or from what a tool printed."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from detector.policy.finding import Cause, Diagnosis
from detector.policy.grammar import check_policy
from detector.policy.syntax import plain_document
from detector.policy.types import POLICY_TYPE_OF_ACTION, PolicyType, possible_types

Captured = Mapping[str, str]
"""The named groups of a known message. One that did not match is empty."""

_parsed = lru_cache(maxsize=8)(plain_document)


@dataclass(frozen=True, slots=True)
class Refusal:
    message: str = ""
    code: str | None = None
    """The error code, without `Client.` and `Exception`."""
    action: str | None = None
    subject: str | None = None
    caller: str | None = None
    document: str | None = None
    size_in_place: int = 0
    """Characters of the subject's other known inline policies."""
    named_type: PolicyType | None = None
    """The kind of policy that the message is known to be about."""
    likely_type: PolicyType | None = None
    """The kind of policy to assume when neither the message nor the action says."""
    command: str = ""
    """The AWS CLI's command line, if it was pasted too."""
    context: str = ""
    """What a pasted error says before its message."""

    @property
    def kind(self) -> PolicyType | None:
        return self.named_type or POLICY_TYPE_OF_ACTION.get(self.action or "", self.likely_type)

    @property
    def policy(self) -> Any:
        """The document, parsed if it can be."""
        return _parsed(self.document or "")

    def faults(self) -> tuple[Diagnosis, ...]:
        if not self.document:
            return ()
        subject = self.subject or ""
        bucket = subject.removeprefix("bucket/") if subject.startswith("bucket/") else None
        return check_policy(self.document, self.kind or possible_types(self.policy)[0], bucket)

    def fault(self, cause: Cause, about: str = "") -> Diagnosis | None:
        """The document's first fault of this cause whose path or detail matches `about`."""
        sought = re.compile(about, re.IGNORECASE)
        for fault in self.faults():
            if fault.cause is cause and sought.search(f"{fault.path} {fault.detail}"):
                return replace(fault, level="error")
        return None
