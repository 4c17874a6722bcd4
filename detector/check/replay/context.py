"""Who made a call, and the condition keys that a call settles."""

import re
from typing import NamedTuple

from detector.check.review.verdicts import ActionJudge, FrozenContext
from detector.cloudtrail.arn import Arn
from detector.cloudtrail.services import partition_of_region
from detector.cloudtrail.subjects import CALLER_KINDS, subject_of_arn
from detector.usage.calls import Use

_PATH = re.compile(r":(?:role|user)/(.+/)")
# AWS keeps these paths for the roles whose names start so.
_RESERVED_PATHS = {
    "AWSReservedSSO_": "aws-reserved/sso.amazonaws.com/",
    "AWSServiceRoleFor": "aws-service-role/",
}


class Caller(NamedTuple):
    """A role or a user."""

    account: str | None
    subject: str
    is_certain: bool = True

    @classmethod
    def of(cls, arn: str | None) -> "Caller | None":
        """The role or user of an ARN, or None for any other principal."""
        subject = subject_of_arn(arn or "") or ""
        is_caller = subject.startswith(CALLER_KINDS)
        return cls(Arn.parse(arn).account or None, subject) if is_caller else None

    @property
    def is_service_linked(self) -> bool:
        return self.subject.lower().startswith("role/awsservicerolefor")

    def arn(self, region: str | None, path: str = "") -> str:
        kind, _, name = self.subject.partition("/")
        partition = partition_of_region(region or "")
        return f"arn:{partition}:iam::{self.account or ''}:{kind}/{path}{name}"


def context_of(judge: ActionJudge, caller: Caller | None, use: Use) -> FrozenContext:
    """The keys that the call settles, of those that the judge's statements may ask for."""
    if not (judge.tests or "${" in judge.text):
        return ()
    principal = use.principal or ""
    is_service = principal.endswith(".amazonaws.com") and not use.sub
    account = caller.account if caller else principal if principal.isdigit() else None
    known = {
        "aws:requestedregion": use.region,
        "aws:principalaccount": account,
        "aws:principalisawsservice": str(is_service).lower(),
        "aws:principalservicename": principal if is_service else None,
        **dict(use.claims),
    }
    context: dict[str, tuple[str, ...]] = {key: (value,) for key, value in known.items() if value}
    if caller:
        kind, _, name = caller.subject.partition("/")
        context["aws:username"] = (name,) if kind == "user" else ()
        if caller.account:
            paths = _possible_paths(name, judge)
            context["aws:principalarn"] = tuple(caller.arn(use.region, path) for path in paths)
    return tuple((key, values) for key, values in context.items() if key in judge.text)


def _possible_paths(name: str, judge: ActionJudge) -> list[str]:
    """A session's ARN lacks its role's path, so that may be any which a condition names.

    A condition is settled only if it gives the same answer for all of them.
    """
    tests = (test for test in judge.tests if test.key == "aws:principalarn")
    named = sorted({m[1] for test in tests for value in test.values if (m := _PATH.search(value))})
    for start, reserved in _RESERVED_PATHS.items():
        own = [path for path in named if path.startswith(reserved.partition("/")[0])]
        if name.startswith(start):
            return own or [reserved]
        named = [path for path in named if path not in own]
    return ["", *named]
