"""Asks the ledger what the holders in a change have now, wherever that ledger is."""

from collections.abc import Callable, Iterator

from detector.access.grants import GrantKind
from detector.check.review.model import Held, PlannedGrant, account_id
from detector.cloudtrail.call import document_text
from detector.queries.ledger import UnknownHolderError
from detector.queries.questions import Question
from detector.report.access import Json

_LINKING = (GrantKind.ATTACHMENT, GrantKind.BOUNDARY)


class HeldLookup:
    """A change that does not name its account is in the one where its first holder is found."""

    def __init__(self, ask: Callable[[Question], Json], account: str | None) -> None:
        self._ask = ask
        self._default = account
        self._found: dict[str | None, str | None] = {}

    def __call__(self, account: str | None, subject: str) -> Held | None:
        asked = account_id(account) or self._found.get(account) or self._default
        try:
            answer = self._ask(Question(subject=subject, account=asked, since="now"))
        except UnknownHolderError:
            return None
        if not answer["in_ledger"]:  # It is known only from its calls, or from being attached.
            return None
        self._found[account] = answer["account"]
        grants = list(_grants(account, subject, answer["holds"]))
        return Held(answer["account"], grants, answer.get("held_by", []), answer["complete"])


def _grants(account: str | None, subject: str, holds: list[Json]) -> Iterator[PlannedGrant]:
    for each in holds:
        kind = GrantKind(each["kind"])
        document = None if kind in _LINKING else document_text(each["document"])
        is_named = kind in (*_LINKING, GrantKind.INLINE, GrantKind.MEMBERSHIP)
        yield PlannedGrant(account, subject, kind, each["name"] if is_named else "", document)
