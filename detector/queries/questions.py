"""`history` and `can` as operations, which the command line and the API both call."""

import re
from collections.abc import Mapping

from msgspec import Struct

from detector.access.ledger import FOREVER, Ledger
from detector.cloudtrail.subjects import SubjectKey
from detector.decoding.period import parse_when
from detector.policy.evaluation import Request
from detector.queries.answers import describe_answer, describe_history
from detector.queries.ledger import find_holder
from detector.report.access import Json
from detector.util.durations import DAY
from detector.util.errors import UserError


class Question(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """With an `action` it is `can`, and without one `history`. Times are as a user types them."""

    subject: str
    account: str | None = None
    region: str | None = None
    since: str | None = None
    at: str | None = None
    action: str | None = None
    resource: str | None = None
    principal: str | None = None
    context: list[str] = []
    """Each is KEY=VALUE. A key given twice is a list, and one with no value is absent."""


def answer(
    ledger: Ledger, question: Question, clock: float, account_ids: Mapping[str, str] = {}
) -> Json:
    key, since, at = scope_of(ledger, question, clock, account_ids)
    if question.action is None:
        return describe_history(ledger, key, since, at)
    if not re.fullmatch(r"[\w-]+:\w+", question.action):
        raise UserError(f"Expected one action, such as s3:GetObject, got {question.action!r}")
    request = Request(
        question.action, question.resource, _context(question.context), question.principal
    )
    return describe_answer(ledger, key, request, at)


def scope_of(
    ledger: Ledger, question: Question, clock: float, account_ids: Mapping[str, str]
) -> tuple[SubjectKey, int, int]:
    """The holder that is asked about, since when and as of when. Accounts can be given by name."""
    at = parse_when("--at", question.at, clock, DAY - 1) if question.at else FOREVER
    since = parse_when("--since", question.since, clock, 0) if question.since else 0
    account = account_ids.get(question.account or "", question.account)
    return find_holder(ledger, question.subject, account, question.region), since, at


def _context(pairs: list[str]) -> dict[str, list[str]]:
    context: dict[str, list[str]] = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not (key and equals):
            raise UserError(f"--context: Expected KEY=VALUE, got {pair!r}")
        context.setdefault(key.strip().lower(), []).extend([value] if value else [])
    return context
