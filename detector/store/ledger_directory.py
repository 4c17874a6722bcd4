"""The directory of subjects: all that the ledger or usage names, found by a part of its name."""

import re
from collections.abc import Iterable
from typing import Any

import sqlalchemy as sa
from sqlalchemy import Connection

from detector.access.directory import Listing
from detector.access.service_accounts import SERVICE_ACCOUNT
from detector.cloudtrail.subjects import SubjectKey
from detector.policy.patterns import matches
from detector.store.bulk import BulkUpsert
from detector.store.incidents import is_id
from detector.store.schema import incidents, ledger, storable, subjects
from detector.store.timelines import storage_key
from detector.util.durations import DAY

_MOST_TRIGRAMS, _SHORTEST_ID = 12, 6
# A subject that is named all day is written once that day.
_LIST = BulkUpsert(
    subjects,
    "name = coalesce(excluded.name, stored.name), seen_at = excluded.seen_at WHERE "
    "stored.seen_at < excluded.seen_at OR (stored.name IS NULL AND excluded.name IS NOT NULL)",
)
_KEY = subjects.c.account, subjects.c.subject, subjects.c.region
_IS_PATTERN = subjects.c.subject.contains("*") | subjects.c.subject.contains("?")
_NAMED = sa.select(*_KEY, subjects.c.name).where(~_IS_PATTERN).group_by(*_KEY, subjects.c.name)


def record_listings(connection: Connection, listings: Iterable[Listing], clock: float) -> None:
    """Lists the subjects in the directory, as named today."""
    today, rows = int(clock) // DAY * DAY, []
    for key, name, through in dict.fromkeys(listings):
        texts = map(storable, (*key, name, through.subject if through else None))
        rows.append((storage_key(key), storage_key(through or key), *texts, today))
    _LIST.run(connection, rows)


def delete_old_listings(connection: Connection, before: float) -> None:
    """Deletes the subjects that were last named by then, and of which the ledger has nothing."""
    held = sa.exists().where(ledger.c.holder == subjects.c.holder)
    linked = sa.exists().where(ledger.c.link == subjects.c.key)
    old = sa.select(subjects.c.key, subjects.c.holder).where(subjects.c.seen_at < before - DAY)
    unlocked = old.where(~held, ~linked).with_for_update(skip_locked=True).correlate(None)
    connection.execute(subjects.delete().where(sa.tuple_(*subjects.primary_key).in_(unlocked)))


def find_subjects(connection: Connection, names: list[str]) -> dict[SubjectKey, bool]:
    """The subjects of these names in any account and region, and whether the ledger has each."""
    has_rows = sa.exists().where(ledger.c.holder == subjects.c.key)
    found = connection.execute(sa.select(*_KEY, has_rows).where(subjects.c.subject.in_(names)))
    return {SubjectKey(*key): bool(is_held) for *key, is_held in found}


def subjects_matching(connection: Connection, pattern: str, account: str | None) -> list[Listing]:
    """The subjects that fit a pattern such as `role/app-*`, in one account or in any."""
    escaped = re.sub(r"[\\%_]", r"\\\g<0>", pattern)
    is_like = subjects.c.subject.like(escaped.replace("*", "%").replace("?", "_"), escape="\\")
    query = _NAMED.where(is_like, *([subjects.c.account == account] if account else ()))
    # SQLite's LIKE ignores case.
    return [
        found for found in _listings(connection, query, None) if matches(pattern, found.key.subject)
    ]


def service_accounts_like(connection: Connection, subject: str) -> list[Listing]:
    """The listings of a service account, and those of every pattern of service accounts."""
    is_like = (subjects.c.subject == subject) | (
        subjects.c.subject.startswith(SERVICE_ACCOUNT) & _IS_PATTERN
    )
    found = connection.execute(sa.select(*_KEY[:2], subjects.c.through).where(is_like))
    return [
        Listing(SubjectKey(account, name), through=SubjectKey(account, through))
        for account, name, through in found
    ]


def subjects_containing(
    connection: Connection, text: str, account: str | None, limit: int
) -> list[Listing]:
    """The subjects with a text in their name.

    One with that very name comes first, then those whose name starts so, then the shortest.
    """
    subject = subjects.c.subject
    is_name = subject.iendswith(f"/{text}", autoescape=True)
    starts_so = subject.icontains(f"/{text}", autoescape=True)
    query = _NAMED.where(subject.icontains(text, autoescape=True))
    query = query.where(subjects.c.account == account) if account else query
    return _listings(connection, query.order_by(is_name.desc(), starts_so.desc()), limit)


def subjects_resembling(connection: Connection, name: str, limit: int) -> list[Listing]:
    """The subjects that share the most runs of three characters with a name."""
    starts = range(0, max(len(name) - 2, 1), len(name) // _MOST_TRIGRAMS + 1)
    parts = (subjects.c.subject.icontains(name[at : at + 3], autoescape=True) for at in starts)
    shared = sum((sa.case((part, 1), else_=0) for part in parts), start=sa.literal(0))
    return _listings(connection, _NAMED.order_by(shared.desc()), limit)


def incident_ids_starting(connection: Connection, text: str, limit: int) -> list[str]:
    """The ids of incidents that start so. A few characters would be a word as often as an id."""
    if len(text) < _SHORTEST_ID or not is_id(text):
        return []
    query = sa.select(incidents.c.id).where(incidents.c.id.startswith(text))
    return list(connection.scalars(query.order_by(incidents.c.id).limit(limit)))


def known_accounts(connection: Connection, limit: int) -> list[str | None]:
    return list(connection.scalars(sa.select(subjects.c.account).distinct().limit(limit)))


def _listings(connection: Connection, query: sa.Select[Any], limit: int | None) -> list[Listing]:
    in_order = query.order_by(sa.func.length(subjects.c.subject), _KEY[1], _KEY[0], _KEY[2])
    found = connection.execute(in_order.limit(limit))
    return [Listing(SubjectKey._make(row[:3]), row.name or row.subject) for row in found]
