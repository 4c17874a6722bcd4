"""One page of a subject's history: its newest changes, what it holds, and its incidents."""

from collections.abc import Mapping
from typing import NamedTuple

from sqlalchemy import Connection

from detector.access.losses import change_times
from detector.cloudtrail.resources import RESOURCE_TYPES
from detector.cloudtrail.subjects import SubjectKey, subject_key
from detector.queries.answers import describe_history
from detector.queries.questions import Question, scope_of
from detector.report.access import Json
from detector.store.incidents import Filter, StoredIncident, list_stored
from detector.store.ledger import StoredLedger

# A controller in a loop makes thousands of changes, and each takes an evaluation to describe.
_SECONDS_ON_A_PAGE = 50
_INCIDENTS_ON_A_PAGE = 20


class SubjectHistory(NamedTuple):
    described: Json
    """As `detector history` gives it."""
    older_at: int | None
    """The time of the newest change that is left out."""
    incidents: list[StoredIncident]


def is_in_ledger(connection: Connection, key: SubjectKey) -> bool:
    """Whether the subject has a history. The ledger's own notes, such as `changes`, have none."""
    is_resource = key.subject.partition("/")[0] in RESOURCE_TYPES
    return is_resource and key in StoredLedger(connection).subjects(key.subject)


def load_history(
    connection: Connection, question: Question, clock: float, account_ids: Mapping[str, str]
) -> SubjectHistory:
    ledger = StoredLedger(connection)
    key, since, at = scope_of(ledger, question, clock, account_ids)
    older = list(change_times(ledger, key, since, at))[:-_SECONDS_ON_A_PAGE]
    described = describe_history(ledger, key, older[-1] + 1 if older else since, at)
    wanted = Filter(account=key.account, name=key.subject, since=since, until=at)
    incidents = list_stored(connection, wanted, _INCIDENTS_ON_A_PAGE)
    own = [
        each
        for each in incidents
        if each.incident.timeline.region == key.region
        and subject_key(each.incident.subject) == key.subject
    ]
    return SubjectHistory(described, older[-1] if older else None, own)
