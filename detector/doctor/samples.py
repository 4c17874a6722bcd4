"""One event of each kind that the rules need.

A deployed pattern is judged by which of these it lets through, so one that is written differently,
or is wider, is as good as ours.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import product
from typing import Any, NamedTuple

from detector.cloudtrail.call import READ_VERB
from detector.cloudtrail.error_codes import RECORDED_DENIAL_CODES
from detector.rules.needs import Need, ledger_needs, needs_of
from detector.rules.schema import Rule
from detector.util.grouping import grouped

_OTHER = "Other"
_DATA_EVENT = re.compile(r"(Object|Item|Message|Record)s?$|^(Invoke|Publish)")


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
            if self.error_code in RECORDED_DENIAL_CODES:
                return f"denied {calls}"
            return f"failed {calls}" if self.error_code else f"other management {calls}"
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
                "eventCategory": "Data" if _DATA_EVENT.search(self.name) else "Management",
                "managementEvent": not _DATA_EVENT.search(self.name),
                "readOnly": self.read_only,
                "awsRegion": region,
                "recipientAccountId": account,
                "userIdentity": {"type": "AssumedRole", "accountId": account},
                **({"errorCode": self.error_code} if self.error_code else {}),
            },
        }


SUCCESSFUL_READ = SampleCall("other.amazonaws.com", _OTHER, None, read_only=True)
"""A call that no rule needs, and from which usage gains."""
SUCCESSFUL_WRITE = SUCCESSFUL_READ._replace(read_only=False)


def calls_needed(rules: Iterable[Rule]) -> dict[SampleCall, list[str]]:
    """A sample of each kind of call that the rules need, with the ids of the rules that need it."""
    by_reader = {rule.id: needs_of(rule) for rule in rules}
    by_reader["the ledger"] = {*ledger_needs(), Need(write=True)}
    calls = (
        (call, reader)
        for reader, needs in by_reader.items()
        for need in sorted(needs)
        for call in _calls(need)
    )
    return grouped(dict.fromkeys(calls))


def _calls(need: Need) -> Iterator[SampleCall]:
    source = f"{need.source.rstrip('*').partition('.')[0] or 'other'}.amazonaws.com"
    name = need.name.rstrip("*") or _OTHER
    read_only = [bool(READ_VERB.match(name))]
    if name == _OTHER and not need.write:
        read_only.append(True)
    codes = RECORDED_DENIAL_CODES if need.denied else [_OTHER] if need.failed else [None, _OTHER]
    return (SampleCall(source, name, *outcome) for outcome in product(codes, read_only))
