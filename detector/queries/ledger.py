"""Finds what a question means: its holder, its period and its request."""

import re
from difflib import SequenceMatcher

from sqlalchemy import Connection

from detector.access.directory import Listing
from detector.access.holdings import Holdings, holdings_at
from detector.access.ledger import EXISTENCE, FOREVER, Ledger
from detector.cloudtrail.arn import Arn
from detector.cloudtrail.resources import RESOURCE_TYPES
from detector.cloudtrail.subjects import SubjectKey, subject_key, subject_name, subject_of_arn
from detector.decoding.period import parse_when
from detector.policy.evaluation import Request
from detector.store.ledger_directory import find_subjects, subjects_resembling
from detector.util.durations import DAY
from detector.util.errors import NotFoundError, UserError
from detector.util.text import listed

_MOST_NEAR, _NEAR_ENOUGH = 5, 0.7


class UnknownHolderError(NotFoundError):
    """No change, IAM snapshot or call has named this subject."""


def find_holder(
    connection: Connection,
    text: str,
    account: str | None,
    region: str | None,
    *,
    prefers_ledger: bool = True,
) -> SubjectKey:
    """The holder that a subject, an ARN or a bare name means.

    With `prefers_ledger`, one whose grants were seen wins a tie with one that was only named.
    """
    text = text.strip()
    found = holders_named(connection, text, account, region)
    keys = [key for key in found if found[key] and prefers_ledger] or list(found)
    if not keys:
        raise unknown_holder(connection, text, account)
    if len(keys) > 1:
        choices = listed(sorted(str(key).strip() for key in keys))
        raise UserError(f"{text} could be {choices}; give its type, --account or --region")
    return keys[0]


def holders_named(
    connection: Connection, text: str, account: str | None = None, region: str | None = None
) -> dict[SubjectKey, bool]:
    """Every holder that the text may mean, and whether the ledger has rows of it."""
    kind, _, name = text.partition("/")
    subjects = [f"{type_name}/{text}" for type_name in RESOURCE_TYPES]
    if arn := Arn.parse(text):
        account = arn.account if arn.account.isdigit() else account
        region, subjects = arn.region or region, [subject_of_arn(text) or text]
    elif name and (resource := RESOURCE_TYPES.get(kind.lower())):
        subjects = [resource.subject(name)]
    return {
        key: has_rows
        for key, has_rows in find_subjects(connection, list(map(subject_key, subjects))).items()
        if account in (None, key.account) and (region is None or key.region in (None, region))
    }


def unknown_holder(connection: Connection, text: str, account: str | None) -> UnknownHolderError:
    where = f" in account {account}" if account else ""
    near = dict.fromkeys(listing.name or "" for listing in near_names(connection, text))
    others = [name for name in near if name.lower() != text.lower()]
    hint = (
        f"did you mean {listed(others, joiner='or')}?" if others else "expected role/NAME or an ARN"
    )
    return UnknownHolderError(f"the ledger knows nothing of {text}{where}; {hint}")


def near_names(connection: Connection, text: str) -> list[Listing]:
    """The subjects whose names are a slip or two away, the nearest first."""
    name = subject_name(subject_of_arn(text) or text).lower()[:100]

    def likeness(listing: Listing) -> float:
        return SequenceMatcher(None, name, subject_name(listing.key.subject).lower()).ratio()

    ranked = sorted(subjects_resembling(connection, name, 100), key=likeness, reverse=True)
    return [listing for listing in ranked[:_MOST_NEAR] if likeness(listing) >= _NEAR_ENOUGH]


def held_at(ledger: Ledger, key: SubjectKey, time: int) -> Holdings:
    """The holder's grants at a time. A deleted holder is known to have none."""
    return Holdings({}, True) if is_deleted(ledger, key, time) else holdings_at(ledger, key, time)


def is_deleted(ledger: Ledger, key: SubjectKey, time: int) -> bool:
    latest = ledger.slots(key, time).get(EXISTENCE)
    return bool(latest and latest.is_deletion and not holdings_at(ledger, key, time).grants)


def start_time(since: str | None, clock: float) -> int:
    return max(0, parse_when("--since", since, clock, 0)) if since else 0


def end_time(option: str, text: str | None, clock: float) -> int:
    return parse_when(option, text, clock, DAY - 1) if text else FOREVER


def read_request(action: str, resource: str | None, pairs: list[str]) -> Request:
    if not re.fullmatch(r"[\w-]{1,64}:\w{1,128}|kubernetes:\w+/\S{1,300}", action):
        raise UserError(f"Expected one action, such as s3:GetObject, got {action!r}")
    context: dict[str, list[str]] = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not (key and equals):
            raise UserError(f"--context: Expected KEY=VALUE, got {pair!r}")
        context.setdefault(key.strip().lower(), []).extend([value] if value else [])
    return Request(action, resource and resource.strip(), context)
