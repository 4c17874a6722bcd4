"""Builds a ledger in memory, from events and from `aws iam get-account-authorization-details`."""

import re
from pathlib import Path

import orjson

from detector.access.observed import in_authorization_details
from detector.cloudtrail.arn import Arn
from detector.correlation.timelines import Timelines
from detector.decoding.times import exact_time
from detector.incidents.iam_snapshots import snapshot_entries
from detector.scanning.reading import read_history
from detector.util.encoding import to_text
from detector.util.errors import UserError
from detector.util.terminal import complain
from detector.util.textfile import read_text

_MOST_MEBIBYTES = 512
_DETAILS = re.compile(r'\s*\{\s*"(?:(?:User|Group|Role)DetailList|Policies|IsTruncated)"')
_DATE = re.compile(r'"(?:Create|Update|LastUsed)Date":\s*"([^"]+)"')


def read_ledger(names: list[str]) -> Timelines:
    """The inputs' ledger. Raises UserError unless all is read: a grant may be in the rest."""
    details = [name for name in names if _is_authorization_details(name)]
    timelines = Timelines()
    if events := [name for name in names if name not in details]:
        history = read_history(events, [], since=None, until=None, lookup=None)
        if not history.complete:
            raise UserError("not all of the input could be read, so there is no answer")
        timelines = history.timelines
    for name in details:
        _add_details(timelines, name)
    return timelines


def _is_authorization_details(name: str) -> bool:
    if not Path(name).is_file():
        return False
    with Path(name).open("rb") as file:
        return bool(_DETAILS.match(to_text(file.read(512))))


def _add_details(timelines: Timelines, name: str) -> None:
    text = read_text(Path(name), _MOST_MEBIBYTES)
    try:
        details = orjson.loads(text)
    except orjson.JSONDecodeError as error:
        raise UserError(f"{name}, line {error.lineno}: not valid JSON: {error.msg}") from None
    if details.get("IsTruncated") or details.get("NextToken"):
        complain(f"warning: {name}: this is one page of several, so some holders are missing")
    found = list(in_authorization_details(details))
    # The file does not say when it was made. Dated by the last thing that it shows, it is right
    # whether the events are from before or after that.
    dated = max(filter(None, map(exact_time, _DATE.findall(text))), default=0)
    accounts = (Arn.parse(holder.arn).account for holder in found)
    account = next(filter(str.isdigit, accounts), None)
    snapshots = [snapshot_entries(timelines, account, holder, dated, dated) for holder in found]
    timelines.add([entry for entries in snapshots for entry in entries])
