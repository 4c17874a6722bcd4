"""Queries on the ledger: grants, their documents, and callers' attempts."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import msgspec
import sqlalchemy as sa
from msgspec.structs import replace
from sqlalchemy import Connection

from detector.access.denials import DeniedCall
from detector.access.holdings import link_of
from detector.access.ledger import (
    FOREVER,
    AttemptedCall,
    History,
    Ledger,
    LedgerRow,
    denials_topic,
    grants_topic,
    in_period,
)
from detector.cloudtrail.subjects import SubjectKey
from detector.rules.entry import TimelineEntry
from detector.store.database import built_once, upsert
from detector.store.schema import attempts, documents, ledger
from detector.store.timelines import digest_of, entries_between, storage_key
from detector.util.durations import MINUTE

# Readers look a little further back each time they ask, so this much more is loaded at once.
_MARGIN = 30 * MINUTE
_encode = msgspec.msgpack.Encoder().encode
_decode_row = msgspec.msgpack.Decoder(LedgerRow).decode
_decode_attempt = msgspec.msgpack.Decoder(AttemptedCall).decode
_WITH_TEXT = sa.select(ledger.c.holder, ledger.c.body, documents.c.text).outerjoin(
    documents, documents.c.digest == ledger.c.document
)
_OF_HOLDERS = _WITH_TEXT.where(
    ledger.c.holder.in_(sa.bindparam("holders", expanding=True)),
    ledger.c.until >= sa.bindparam("since"),
)

_ATTEMPTS = (
    sa.select(attempts.c.body)
    .where(attempts.c.topic == sa.bindparam("topic"))
    .where(attempts.c.time.between(sa.bindparam("start"), sa.bindparam("end")))
    .order_by(attempts.c.time, attempts.c.event)
)
_FIRST_ATTEMPT = _ATTEMPTS.limit(1)
_LATER_ATTEMPTS = _ATTEMPTS.offset(1)


class StoredLedger(Ledger):
    """The ledger as one transaction sees it."""

    def __init__(self, connection: Connection) -> None:
        super().__init__()
        self._connection = connection
        self._attempts: dict[str, tuple[int, int, list[AttemptedCall]]] = {}
        self._read: dict[str, tuple[int, int]] = {}

    def watch(self, topic: str, start: int, end: int) -> None:
        since, until = self._read.get(topic, (start, end))
        self._read[topic] = min(since, start), min(max(until, end), FOREVER)

    def take_watches(self, reader: SubjectKey) -> dict[str, tuple[int, int]]:
        """The period read of each topic since the last call, less the reader's own events."""
        read, self._read = self._read, {}
        for own in (grants_topic(reader), denials_topic(reader)):
            read.pop(own, None)
        return read

    def prefetch(self, keys: Collection[SubjectKey], since: int) -> None:
        """Loads many holders with one query."""
        since -= _MARGIN
        wanted = {
            storage_key(key): key
            for key in keys
            if key not in self._histories or since + _MARGIN < self._histories[key].since
        }
        rows: dict[bytes, list[LedgerRow]] = {key: [] for key in wanted}
        given = {"holders": list(wanted), "since": since}
        for holder, body, text in (
            self._connection.execute(_OF_HOLDERS, given).all() if wanted else ()
        ):
            rows[holder].append(_with_document(body, text))
        self._histories |= {key: History(rows[stored], since) for stored, key in wanted.items()}

    def subjects(self, subject: str) -> list[SubjectKey]:
        columns = (ledger.c[name] for name in SubjectKey._fields)
        query = sa.select(*columns).where(ledger.c.subject == subject).distinct()
        return [SubjectKey._make(row) for row in self._connection.execute(query)]

    def load_history(self, key: SubjectKey, since: int) -> History:
        self.prefetch([key], since)
        return self._histories[key]

    def load_second(self, key: SubjectKey, time: int) -> History:
        in_place = (ledger.c.time <= time, ledger.c.until >= time)
        query = _WITH_TEXT.where(ledger.c.holder == storage_key(key), *in_place)
        found = self._connection.execute(query)
        return History((_with_document(body, text) for _, body, text in found), time)

    def load_holders(self, key: SubjectKey, start: int, end: int) -> Iterable[LedgerRow]:
        period = (ledger.c.until > start, ledger.c.time <= end)
        query = sa.select(ledger.c.body).where(ledger.c.link == storage_key(key), *period)
        return map(_decode_row, self._connection.scalars(query).all())

    def load_attempts(self, topic: str, start: int, end: int) -> Iterator[AttemptedCall]:
        since, until, calls = self._attempts.get(topic, (FOREVER, -1, []))
        if start < since or end > until:
            since, until = min(since, start - _MARGIN), max(until, end + _MARGIN)
            found = self._read_attempts(_ATTEMPTS, topic, since, until)
            calls = sorted(found, key=lambda each: (each.event.time, each.event.id))
            self._attempts[topic] = since, until, calls
        return in_period(calls, start, end)

    def load_refusals(self, topic: str, start: int, end: int) -> Iterator[AttemptedCall]:
        # A broken rollout has thousands within minutes, and the first is nearly always enough.
        for first in self._read_attempts(_FIRST_ATTEMPT, topic, start, end):
            yield first
            yield from self._read_attempts(_LATER_ATTEMPTS, topic, start, end)

    def _read_attempts(
        self, query: sa.Select[Any], topic: str, start: int, end: int
    ) -> Iterator[AttemptedCall]:
        given = {"topic": digest_of(topic), "start": start, "end": end}
        return map(_decode_attempt, self._connection.scalars(query, given).all())

    def load_denials(self, key: SubjectKey, start: int, end: int) -> Iterator[DeniedCall]:
        found = entries_between(
            self._connection, storage_key(key), start - 1, end, denials_only=True
        )
        return (DeniedCall(key, e.subject, e.event, e.denial) for e in found if e.denial)


def _with_document(body: bytes, text: bytes | None) -> LedgerRow:
    row = _decode_row(body)
    return row._replace(grant=replace(row.grant, document=text.decode() if text else None))


def record_grants(connection: Connection, entries: Sequence[TimelineEntry], clock: float) -> None:
    changes = [(key, row) for key, entry in entries for row in entry.ledger_rows()]
    texts = {digest_of(text): text for _, row in changes if (text := row.grant.document)}
    # In order, since writers in different accounts can meet on a document.
    stored = [{"digest": e, "text": texts[e].encode(), "stored_at": clock} for e in sorted(texts)]
    _upsert(connection, documents, stored, "stored_at")
    rows = [_ledger_row(key, row, clock) for key, row in changes]
    _upsert(connection, ledger, rows, "document", "body")
    newest_first = sorted(rows, key=lambda row: -row["time"])
    earliest = {(row["holder"], row["slot"]): row["time"] for row in newest_first}
    changed = [
        {"of_holder": holder, "in_slot": slot, "from_time": time}
        for (holder, slot), time in earliest.items()
    ]
    if changed:
        connection.execute(_SET_UNTIL, changed)


def _ledger_row(key: SubjectKey, row: LedgerRow, clock: float) -> dict[str, Any]:
    grant, link = row.grant, link_of(key, row)
    return key._asdict() | {
        "holder": storage_key(key),
        "slot": digest_of(" ".join(grant.slot), 12),
        "time": row.time,
        "event": digest_of(row.event.id, 12),
        "until": FOREVER if grant.puts or row.is_deletion else row.time,
        "link": storage_key(link) if link and grant.puts else None,
        "deletes_holder": row.is_deletion,
        "document": digest_of(grant.document) if grant.document else None,
        "stored_at": clock,
        "body": _encode(row._replace(grant=replace(grant, document=None))),
    }


def record_attempts(connection: Connection, entries: Sequence[TimelineEntry], clock: float) -> None:
    calls = ((key, AttemptedCall(e.event, e.attempt)) for key, e in entries if e.attempt)
    rows = [
        {
            "topic": digest_of(topic),
            "time": call.event.time,
            "event": digest_of(call.event.id, 12),
            "stored_at": clock,
            "body": _encode(call),
        }
        for key, call in calls
        for topic in call.topics(key.account)
    ]
    _upsert(connection, attempts, rows, "body")


def delete_old_grants(connection: Connection, before: float) -> None:
    """Deletes what was over by then: changes, holders that were deleted, and their documents."""
    old = ledger.c.stored_at < before
    connection.execute(ledger.delete().where(old, ledger.c.until < before))
    last = ledger.alias("last")
    deleted = (last.c.deletes_holder, last.c.time < before, last.c.stored_at < before)
    with_holder = sa.exists().where(
        last.c.holder == ledger.c.holder, last.c.time >= ledger.c.time, *deleted
    )
    connection.execute(
        ledger.delete().where(
            ledger.c.holder.in_(sa.select(last.c.holder).where(*deleted)), with_holder
        )
    )
    in_use = sa.exists().where(ledger.c.document == documents.c.digest)
    connection.execute(documents.delete().where(documents.c.stored_at < before, ~in_use))


def delete_old_attempts(connection: Connection, before: float) -> None:
    connection.execute(
        attempts.delete().where(attempts.c.stored_at < before, attempts.c.time < before)
    )


def _upsert(
    connection: Connection, table: sa.Table, rows: list[dict[str, Any]], *updated: str
) -> None:
    if rows:
        connection.execute(_updating(connection, table, updated), rows)


@built_once
def _updating(connection: Connection, table: sa.Table, columns: tuple[str, ...]) -> sa.Executable:
    insert = upsert(connection, table)
    values = {column: insert.excluded[column] for column in columns}
    return insert.on_conflict_do_update(index_elements=list(table.primary_key), set_=values)


def _set_until() -> sa.Update:
    """Ends each grant in a slot at the slot's next change, from the one before a new row on."""
    other = ledger.alias("other")
    given: list[Any] = [sa.bindparam(name) for name in ("of_holder", "in_slot", "from_time")]
    holder, slot, time = given
    alike = (other.c.holder == holder, other.c.slot == slot)
    following = sa.select(sa.func.min(other.c.time)).where(*alike, other.c.time > ledger.c.time)
    preceding = sa.select(sa.func.max(other.c.time)).where(*alike, other.c.time < time)
    return (
        ledger.update()
        .where(ledger.c.holder == holder, ledger.c.slot == slot, ledger.c.until > ledger.c.time)
        .where(ledger.c.time >= sa.func.coalesce(preceding.scalar_subquery(), 0))
        .values(until=sa.func.coalesce(following.scalar_subquery(), FOREVER))
    )


_SET_UNTIL = _set_until()


def recent_ties(connection: Connection, since: int) -> list[tuple[SubjectKey, int]]:
    """The holders and seconds in which a slot was both put and removed."""
    put = ledger.alias("put")
    same = (put.c[name] == ledger.c[name] for name in ("holder", "slot", "time"))
    query = (
        sa.select(ledger.c.account, ledger.c.subject, ledger.c.time)
        .where(ledger.c.until.between(since, FOREVER - 1), ledger.c.until == ledger.c.time)
        .where(sa.exists().where(*same, put.c.until == FOREVER))
    )
    return [
        (SubjectKey(account, subject), time) for account, subject, time in connection.execute(query)
    ]
