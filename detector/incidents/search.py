"""Which incidents to list, as a user types it."""

import re
from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from detector.cloudtrail.arn import Arn
from detector.cloudtrail.subjects import is_global, resource_name, subject_of_arn
from detector.decoding.period import parse_when
from detector.store.incidents import Filter
from detector.util.durations import DAY

_SESSION = re.compile(r"assumed-role/([^/]+)")
# What a name picks up when it is copied out of a chat or a log.
_STRAY = " \t\r\n\u00a0\u200b`'\""


class Search(Struct, frozen=True, kw_only=True):
    """A filter on incidents, from a command's flags or a URL's query."""

    status: Literal["open", "resolved", "all"] = "all"
    rule: str = ""
    severity: str = ""
    account: str = ""
    """An id or a name."""
    subject: str = ""
    """Part of a name, or a whole ARN. So is `caller`."""
    caller: str = ""
    alert: str = ""
    since: str = ""
    until: str = ""

    def to_filter(self, clock: float, account_ids: Mapping[str, str]) -> Filter:
        account, subject, caller, since, until = (
            value.strip(_STRAY)
            for value in (self.account, self.subject, self.caller, self.since, self.until)
        )
        account = account_ids.get(account, account)
        if (arn := Arn.parse(subject)).account.isdigit():
            account = account or arn.account
        if session := _SESSION.search(caller):
            caller = f"/{session[1]}"  # Calls are recorded under the role, whose ARN has a path.
        return Filter(
            status=None if self.status == "all" else self.status,
            rule=self.rule.strip(_STRAY),
            severity=self.severity,
            account=account,
            subject=None if arn else subject,
            name=_name_in(arn) if arn else None,
            caller=caller,
            alert=self.alert.strip(_STRAY),
            since=parse_when("since", since, clock, 0) if since else None,
            until=parse_when("until", until, clock, DAY - 1) if until else None,
        )


def _name_in(arn: Arn) -> str:
    """The ARN's subject if that is global, or else its name: a rule may leave the type out."""
    subject = subject_of_arn(str(arn)) or re.split("[/:]", arn.resource)[-1] or str(arn)
    return subject if is_global(subject) else resource_name(subject)
