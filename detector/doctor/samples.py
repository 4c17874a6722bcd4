"""One event of each kind that the rules need.

A deployed pattern is judged by which of these it lets through, so one that is written differently,
or is wider, is as good as ours.
"""

from collections.abc import Iterable, Iterator
from itertools import product
from typing import Any, NamedTuple

from detector.cloudtrail.call import DENIAL_CODES
from detector.rules.pattern import Pattern, forwarding_for
from detector.rules.schema import Rule

_OTHER = "Other"


class SampleCall(NamedTuple):
    source: str
    name: str
    error_code: str | None
    read_only: bool

    @property
    def is_iam(self) -> bool:
        return self.source == "iam.amazonaws.com"

    def __str__(self) -> str:
        if self.name == _OTHER:
            calls = "reads" if self.read_only else "writes"
            if self.error_code and any(code in self.error_code for code in DENIAL_CODES):
                return f"denied {calls}"
            return f"failed {calls}" if self.error_code else f"other {calls}"
        action = f"{self.source.partition('.')[0]}:{self.name}"
        return f"failed {action}" if self.error_code else action

    def as_event(self, account: str, region: str) -> dict[str, Any]:
        return {
            "detail-type": "AWS API Call via CloudTrail",
            "source": f"aws.{self.source.partition('.')[0]}",
            "account": account,
            "region": region,
            "detail": {
                "eventSource": self.source,
                "eventName": self.name,
                "eventType": "AwsApiCall",
                "eventCategory": "Management",
                "managementEvent": True,
                "readOnly": self.read_only,
                "awsRegion": region,
                "recipientAccountId": account,
                "userIdentity": {"type": "AssumedRole", "accountId": account},
                **({"errorCode": self.error_code} if self.error_code else {}),
            },
        }


def calls_needed(rules: Iterable[Rule]) -> dict[SampleCall, list[str]]:
    """With the ids of the rules that need each."""
    needed: dict[SampleCall, list[str]] = {}
    for rule in rules:
        detail = forwarding_for([rule]).pattern.get("detail", {})
        for branch in detail.get("$or", [detail]):
            for call in _calls(branch):
                needed.setdefault(call, []).append(rule.id)
    return needed


def _calls(branch: Pattern) -> Iterator[SampleCall]:
    sources = [_host(_text(each)) for each in branch.get("eventSource", ["other."])]
    names = [_text(each) for each in branch.get("eventName", [_OTHER])]
    codes = (
        [_text(each) for each in branch["errorCode"]] if "errorCode" in branch else [None, _OTHER]
    )
    for source, name, code in product(sources, names, codes):
        if name != _OTHER:
            yield SampleCall(
                source, name, code, name.lower().startswith(("get", "list", "describe"))
            )
            continue
        yield SampleCall(source, name, code, read_only=False)
        if "readOnly" not in branch:
            yield SampleCall(source, name, code, read_only=True)


def _text(test: Any) -> str:
    """A value that passes the test: what it compares with, whatever the operator."""
    while isinstance(test, dict):
        (test,) = test.values()
    return test if isinstance(test, str) else _OTHER


def _host(start: str) -> str:
    return f"{start.removesuffix('.amazonaws.com').rstrip('.')}.amazonaws.com"
