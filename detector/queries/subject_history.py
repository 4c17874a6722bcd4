"""One page of a subject's history: its newest changes, what it holds, and its incidents."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace
from sqlalchemy import Connection

from detector.access.directory import is_resource
from detector.cloudtrail.subjects import SubjectKey, subject_key
from detector.queries.answers import answer
from detector.queries.ledger import end_time, start_time
from detector.queries.questions import Question
from detector.report.access import Json
from detector.store.incidents import Filter, StoredIncident, list_stored
from detector.store.ledger import StoredLedger
from detector.store.ledger_queries import has_rows

_CHANGES_ON_A_PAGE, _HOLDERS_ON_A_PAGE, _INCIDENTS_ON_A_PAGE = 50, 200, 20


class SubjectHistory(NamedTuple):
    described: Json
    """As `detector history` gives it, with only the first of its holders."""
    older_at: int | None
    """The time of the newest change that is left out."""
    incidents: list[StoredIncident]
    more_holders: int


def is_in_ledger(connection: Connection, key: SubjectKey) -> bool:
    """Whether the subject has a history. The ledger's own notes, such as `changes`, have none."""
    return is_resource(key) and has_rows(connection, key)


def load_history(
    connection: Connection, question: Question, clock: float, account_ids: Mapping[str, str]
) -> SubjectHistory:
    question = replace(question, limit=_CHANGES_ON_A_PAGE)
    described = answer(StoredLedger(connection), question, clock, account_ids)
    key = SubjectKey(*(described[name] for name in SubjectKey._fields))
    since, at = start_time(question.since, clock), end_time("--at", question.at, clock)
    wanted = Filter(account=key.account, name=key.subject, since=since, until=at)
    own = [
        stored
        for stored in list_stored(connection, wanted, _INCIDENTS_ON_A_PAGE)
        if stored.incident.timeline.region == key.region
        and subject_key(stored.incident.subject) == key.subject
    ]
    holders, older_at = described["held_by"], described["older_at"]
    return SubjectHistory(
        described | {"held_by": holders[:_HOLDERS_ON_A_PAGE]},
        older_at and end_time("older_at", older_at, clock),
        own,
        len(holders[_HOLDERS_ON_A_PAGE:]),
    )
