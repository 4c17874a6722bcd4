"""Hands each question to the module that answers it."""

from collections.abc import Callable, Mapping
from typing import Any

from msgspec.structs import replace

from detector.queries import questions
from detector.queries.activity import describe_activity
from detector.queries.can import describe_decision
from detector.queries.history import describe_changes, describe_history
from detector.queries.questions import Asked
from detector.queries.search import describe_search
from detector.queries.usage import describe_usage
from detector.queries.who_can import describe_principals
from detector.report.access import Json
from detector.store.ledger import StoredLedger

ANSWERS: dict[type[Asked], Callable[[StoredLedger, Any, float], Json]] = {
    questions.ActivityQuestion: describe_activity,
    questions.CanQuestion: describe_decision,
    questions.ChangesQuestion: describe_changes,
    questions.Question: describe_history,
    questions.SearchQuestion: describe_search,
    questions.UsageQuestion: describe_usage,
    questions.WhoCanQuestion: describe_principals,
}


def answer(
    ledger: StoredLedger, question: Asked, clock: float, account_ids: Mapping[str, str] = {}
) -> Json:
    """One page of the answer, with `next_cursor` if there is more. Give it a fresh ledger."""
    account = (question.account or "").strip()
    question = replace(question, account=account_ids.get(account, account) or None)
    return {"next_cursor": None} | ANSWERS[type(question)](ledger, question, clock)
