"""All that a subject's page shows: its history, usage, activity and incidents."""

from collections.abc import Mapping
from typing import NamedTuple

from sqlalchemy import Connection

from detector.cloudtrail.subjects import SubjectKey, subject_key
from detector.queries.answers import answer
from detector.queries.history import SHARED_KINDS, describe_history
from detector.queries.ledger import end_time, start_time
from detector.queries.questions import ActivityQuestion, Asked, Question, UsageQuestion
from detector.report.access import Json
from detector.store.incidents import Filter, StoredIncident, list_stored
from detector.store.ledger import StoredLedger
from detector.util.durations import DAY, duration_option, format_time, parse_duration

_CHANGES, _INCIDENTS, _HOLDERS = 20, 20, 200


class SubjectQuestion(Asked, frozen=True, kw_only=True):
    """What a subject's page is asked for. The `cursor` pages through its changes."""

    subject: str
    region: str | None = None
    since: str | None = None
    at: str | None = None
    last: str | None = None
    """How long a period the activity covers, such as `7d`."""
    holders: str | None = None
    """The cursor of a policy's or a resource's usage."""


class Subject(NamedTuple):
    history: Json
    """The answer of `history`. With `more_holders`, it has only some of a policy's holders."""
    usage: Json | None
    """The answer of `usage`. None for an earlier time, or a policy that was never seen."""
    activity: Json | None
    """The answer of `activity`. None for a policy or a group, which makes no calls."""
    last: str | None
    """The length of the activity's period. None if that begins at `since`."""
    incidents: list[StoredIncident]


def load_subject(
    connection: Connection, asked: SubjectQuestion, clock: float, account_ids: Mapping[str, str]
) -> Subject:
    of_history = Question(
        subject=asked.subject,
        account=account_ids.get(asked.account or "", asked.account),
        region=asked.region,
        since=asked.since,
        at=asked.at,
        cursor=asked.cursor,
        limit=_CHANGES,
    )
    history = describe_history(StoredLedger(connection), of_history, clock, _HOLDERS + 1)
    holders = history["held_by"]
    history |= {"held_by": holders[:_HOLDERS], "more_holders": len(holders) > _HOLDERS}
    key = SubjectKey(*(history[name] for name in SubjectKey._fields))
    since, until = start_time(asked.since, clock), min(end_time("at", asked.at, clock), int(clock))
    incidents = _incidents(connection, key, since, until if asked.at else None)
    if last := asked.last or (None if asked.since else _fitting_period(incidents, until)):
        since = max(0, until - int(duration_option("last", last)))

    same: Json = {"subject": asked.subject, "account": key.account, "region": key.region}
    of_usage = UsageQuestion(**same, since=asked.since, cursor=asked.holders)
    of_activity = ActivityQuestion(**same, since=format_time(since), until=format_time(until))
    ledger = StoredLedger(connection)  # Usage leaves it fresh, and its calls are slow to load.
    is_shared = key.subject.startswith(SHARED_KINDS)
    is_unseen = is_shared and not history["holds"]
    usage = None if asked.at or is_unseen else answer(ledger, of_usage, clock)
    activity = None if is_shared else answer(ledger, of_activity, clock)
    return Subject(history, usage, activity, last, incidents)


def _incidents(
    connection: Connection, key: SubjectKey, since: int, until: int | None
) -> list[StoredIncident]:
    wanted = Filter(account=key.account, name=key.subject, since=since, until=until)
    return [
        stored
        for stored in list_stored(connection, wanted, _INCIDENTS)
        if stored.incident.timeline.region == key.region
        and subject_key(stored.incident.subject) == key.subject
    ]


def _fitting_period(incidents: list[StoredIncident], until: int) -> str:
    """The picture's period: a week, or less if that would squeeze the newest incident."""
    age = until - incidents[0].incident.started_at if incidents else DAY
    return next((name for name in ("30m", "3h", "1d") if 3 * age < parse_duration(name)), "7d")
