"""Finds where in the ledger an answer lies, without reading a row's body or document.

Changes are walked from the newest back, a few at a time, so a reader pays only for what it takes.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy import Connection

from detector.access.directory import start_of
from detector.access.grants import GrantKind
from detector.access.ledger import EXISTENCE, FOREVER
from detector.cloudtrail.subjects import SubjectKey
from detector.store.bulk import KEYS, select_among
from detector.store.ledger_writes import slot_key
from detector.store.schema import Bytes, allows, ledger, subjects
from detector.store.timelines import storage_key

_BATCH, _SCANNED_AT_ONCE = 200, 20_000
_KEY = ledger.c.account, ledger.c.subject, ledger.c.region
_PLACE = sa.tuple_(ledger.c.time, ledger.c.holder)
_NEWEST_FIRST = ledger.c.time.desc(), ledger.c.holder.desc()

Place = tuple[int, bytes]
"""A second and a holder's stored key, by which changes are ordered."""
Condition = sa.ColumnElement[bool]


class Moment(NamedTuple):
    """A second in which a holder may have changed."""

    place: Place
    key: SubjectKey | None
    """The holder, or None for a moment that only marks how far a search has got."""


def moments_of(
    connection: Connection, key: SubjectKey, since: int, before: Place
) -> Iterator[Moment]:
    """The seconds in which the holder changed, or a policy or group that it had in the period."""
    holder = storage_key(key)
    end = before[0] if holder < before[1] else before[0] - 1

    def links_of(holders: Any) -> sa.Select[Any]:
        rows = ledger.alias()
        was_held = rows.c.until >= since, rows.c.time <= end
        return sa.select(rows.c.link).where(rows.c.holder.in_(holders), *was_held)

    # A user has groups, and those have policies.
    linked = links_of([holder]), links_of(links_of([holder]))
    sources = ledger.c.holder.in_(sa.union(sa.select(sa.literal(holder, Bytes)), *linked))
    times = sa.select(ledger.c.time).distinct().where(sources).order_by(ledger.c.time.desc())
    while found := connection.scalars(
        times.where(ledger.c.time.between(since, end)).limit(_BATCH)
    ).all():
        yield from (Moment((time, holder), key) for time in found)
        end = found[-1] - 1 if len(found) == _BATCH else since - 1


def moments_of_holders(
    connection: Connection, key: SubjectKey, since: int, before: Place
) -> Iterator[Moment]:
    """The seconds in which a policy or group was given to a holder, or taken from one."""
    return _moments(connection, [ledger.c.link == storage_key(key)], (since, b""), before)


def moments_of_changes(
    connection: Connection, account: str | None, caller: str | None, since: int, before: Place
) -> Iterator[Moment]:
    """The changes in access: of an account or of no account, and by a part of `changed_by`."""
    scanned: list[Condition] = [ledger.c.changed_by.is_not(None)]
    if account:
        scanned.append((ledger.c.account == account) | ledger.c.account.is_(None))
    wanted = (
        [*scanned, ledger.c.changed_by.contains(caller, autoescape=True)] if caller else scanned
    )
    places = sa.select(ledger.c.time, ledger.c.holder).where(*scanned, ledger.c.time >= since)
    far = places.order_by(*_NEWEST_FIRST).offset(_SCANNED_AT_ONCE).limit(1)
    # A rare caller's changes are far apart, and the reader must be able to stop between them.
    while caller and (edge := connection.execute(far.where(before > _PLACE)).first()):
        yield from _moments(connection, wanted, place := (edge.time, edge.holder), before)
        yield Moment(place, None)
        before = place
    yield from _moments(connection, wanted, (since, b""), before)


def _moments(
    connection: Connection, conditions: list[Condition], oldest: Place, before: Place
) -> Iterator[Moment]:
    query = sa.select(ledger.c.time, ledger.c.holder, *_KEY).where(*conditions, oldest <= _PLACE)
    query = query.order_by(*_NEWEST_FIRST).limit(_BATCH)
    while found := connection.execute(query.where(before > _PLACE)).all():
        yield from dict.fromkeys(Moment(row[:2], SubjectKey(*row[2:])) for row in found)
        before = found[-1][:2]


def has_rows(connection: Connection, key: SubjectKey, time: int = FOREVER) -> bool:
    """Whether a change or an IAM snapshot of the holder had been seen by that time."""
    own = sa.exists().where(ledger.c.holder == storage_key(key), ledger.c.time <= time)
    return bool(connection.scalar(sa.select(own)))


def organization_subjects(connection: Connection) -> list[str]:
    """The subjects that are in no account, such as the policies of Organizations."""
    query = sa.select(ledger.c.subject).distinct().where(ledger.c.account.is_(None))
    return list(connection.scalars(query))


def holders_of(
    connection: Connection, keys: Collection[SubjectKey], time: int, limit: int | None = None
) -> dict[SubjectKey, str]:
    """The holders of these policies or members of these groups, each with its spelling."""
    later = ledger.alias("later")
    was_deleted = sa.exists().where(
        later.c.holder == ledger.c.holder,
        later.c.slot == slot_key(EXISTENCE),
        later.c.time.between(ledger.c.time + 1, time),
    )
    name = sa.select(subjects.c.name).where(subjects.c.key == ledger.c.holder).scalar_subquery()
    query = _linked(time).add_columns(name).where(~was_deleted).limit(limit)
    found = select_among(connection, query, map(storage_key, keys))
    return {SubjectKey(account, subject): name or subject for account, subject, name in found}


def holders_linked_to(
    connection: Connection, keys: Collection[SubjectKey], time: int
) -> set[SubjectKey]:
    """The holders that `holders_of` gives, and perhaps some deleted ones. It is far cheaper."""
    found = select_among(connection, _linked(time), map(storage_key, keys))
    return {SubjectKey(account, subject) for account, subject in found}


def _linked(time: int) -> sa.Select[Any]:
    is_linked = ledger.c.link.in_(KEYS)
    return sa.select(*_KEY[:2]).where(is_linked, *_in_place(time))


def holders_allowing(
    connection: Connection, action: str, resource: str, accounts: set[str] | None, time: int
) -> set[SubjectKey]:
    """The roles, users, groups and policies with a document of their own that may allow a request.

    A wildcard in `resource` stands for any of the resources that it matches.
    """
    start = start_of(resource)
    reaches: Condition = allows.c.resource.in_(_prefixes(start))
    if start != resource.encode(errors="replace"):
        reaches |= allows.c.resource.between(start, start + b"\xff")
    is_action = allows.c.action.in_(_prefixes(start_of(action.lower())))
    documents = sa.select(allows.c.document).where(is_action, reaches)
    query = sa.select(*_KEY[:2]).where(ledger.c.document.in_(documents), *_in_place(time))
    return _keys(connection, query, accounts)


def unseen_policies(
    connection: Connection, accounts: set[str] | None, time: int
) -> set[SubjectKey]:
    """The managed policies whose default version's document may never have been seen."""
    is_seen = sa.exists().where(
        ledger.c.holder == subjects.c.key,
        ledger.c.slot == slot_key((GrantKind.POLICY, "")),
        ledger.c.document.is_not(None),
        *_in_place(time),
    )
    is_policy = (subjects.c.subject.startswith(kind) for kind in ("policy/", "aws-policy/"))
    query = sa.select(subjects.c.account, subjects.c.subject).where(sa.or_(*is_policy), ~is_seen)
    return _keys(connection, query, accounts)


def _keys(
    connection: Connection, query: sa.Select[Any], accounts: set[str] | None
) -> set[SubjectKey]:
    if accounts is not None:
        query = query.where(query.selected_columns.account.in_(accounts))
    found: Sequence[Any] = connection.execute(query).all()
    return {SubjectKey(account, subject) for account, subject in found}


def _in_place(time: int) -> tuple[Condition, Condition]:
    # The sum keeps SQLite from walking the index on `until`, where every grant in place is equal.
    return ledger.c.time <= time, ledger.c.until + 0 > min(time, FOREVER - 1)


def _prefixes(text: bytes) -> list[bytes]:
    return [text[:length] for length in range(len(text) + 1)]
