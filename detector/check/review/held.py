"""Asks the ledger what the holders in a change have now, wherever that ledger is."""

from collections.abc import Callable, Iterator

from detector.access.grants import GrantKind
from detector.check.review.generated import Match
from detector.check.review.model import Held, PlannedGrant, account_id
from detector.cloudtrail.call import document_text
from detector.cloudtrail.subjects import is_global, resource_name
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
        if "*" in subject or "${?" in subject:  # It stands in for a name that is not known.
            return None
        asked = account_id(account) or self._found.get(account) or self._default
        if not is_global(subject) and len(self.search(asked, subject)) != 1:
            return None  # A change does not say in which region it is applied.
        try:
            answer = self._ask(Question(subject=subject, account=asked, since="now"))
        except UnknownHolderError:
            return None
        self._found[account] = answer["account"]
        grants = list(_grants(account, subject, answer["holds"]))
        holders, named_by = answer.get("held_by", []), tuple(answer.get("named_by", ()))
        return Held(answer["account"], grants, holders, answer["complete"], named_by)

    def search(self, account: str | None, pattern: str) -> list[Match]:
        question = Question(subject=pattern, account=account or self._default, like=True)
        return [
            Match(resource_name(holder["subject"]), holder["account"], holder["grants"])
            for holder in self._ask(question)["holders"]
        ]


def _grants(account: str | None, subject: str, holds: list[Json]) -> Iterator[PlannedGrant]:
    for each in holds:
        kind = GrantKind(each["kind"])
        document = None if kind in _LINKING else document_text(each["document"])
        is_named = kind in (*_LINKING, GrantKind.INLINE, GrantKind.MEMBERSHIP)
        yield PlannedGrant(account, subject, kind, each["name"] if is_named else "", document)
