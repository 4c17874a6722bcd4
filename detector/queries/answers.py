"""Hands each question to the module that answers it."""

from collections.abc import Callable, Mapping
from typing import Any

from msgspec.structs import replace

from detector.queries.activity import describe_activity
from detector.queries.can import describe_decision
from detector.queries.history import describe_changes, describe_history
from detector.queries.questions import Asked, route_of
from detector.queries.search import describe_search
from detector.queries.usage import describe_usage
from detector.queries.who_can import describe_principals
from detector.report.access import Json
from detector.store.ledger import StoredLedger

_BY_ROUTE: dict[str, Callable[[StoredLedger, Any, float], Json]] = {
    "activity": describe_activity,
    "can": describe_decision,
    "changes": describe_changes,
    "history": describe_history,
    "search": describe_search,
    "usage": describe_usage,
    "who-can": describe_principals,
}


def answer(
    ledger: StoredLedger, question: Asked, clock: float, account_ids: Mapping[str, str] = {}
) -> Json:
    """One page of the answer, with `next_cursor` if there is more. Give it a fresh ledger."""
    account = (question.account or "").strip()
    question = replace(question, account=account_ids.get(account, account) or None)
    return {"next_cursor": None} | _BY_ROUTE[route_of(question)](ledger, question, clock)
