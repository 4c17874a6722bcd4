"""Adds to the ledger, and deletes what is old."""

from collections import defaultdict
from functools import lru_cache
from itertools import pairwise
from typing import Any

import msgspec
import sqlalchemy as sa
from msgspec.structs import replace
from sqlalchemy import Connection

from detector.access.attempt_log import AttemptedCall
from detector.access.directory import (
    Listing,
    allowed_starts,
    changed_by,
    listings_of_row,
    named_link,
)
from detector.access.grants import EDITABLE, GrantKind, Slot
from detector.access.ledger import FOREVER, LedgerRow
from detector.cloudtrail.subjects import SubjectKey
from detector.rules.entry import EntriesByTimeline, Entry
from detector.store.bulk import BulkUpsert, execute_with_values, overwriting
from detector.store.ledger_directory import delete_old_listings, record_listings
from detector.store.schema import allows, attempts, documents, incidents, ledger, storable, watches
from detector.store.timelines import digest_of, event_key, storage_key
from detector.util.durations import DAY

_LONGEST_KEY_WAIT = 31 * DAY  # KMS waits up to 30 days, and may take one more.
_encode = msgspec.msgpack.Encoder().encode
_DOCUMENTS = BulkUpsert(documents, overwriting("stored_at"))
_GRANTS = BulkUpsert(ledger, overwriting("document", "body", "changed_by"))
_ALLOWS = BulkUpsert(allows)
_ATTEMPTS = BulkUpsert(attempts, overwriting("body"))

_IN_SLOT = "FROM ledger other WHERE other.holder = changed.holder AND other.slot = changed.slot"
_NEXT_CHANGE = f"coalesce((SELECT min(time) {_IN_SLOT} AND time > ledger.time), {FOREVER})"
# Ends each grant in a slot at the slot's next change: the new rows, and the one before them.
_SET_UNTIL = f"""
    WITH changed (holder, slot, oldest, newest) AS (VALUES {{rows}})
    UPDATE ledger SET until = {_NEXT_CHANGE} FROM changed
    WHERE ledger.holder = changed.holder AND ledger.slot = changed.slot
        AND time BETWEEN coalesce((SELECT max(time) {_IN_SLOT} AND time < oldest), 0) AND newest
        AND until > time AND until != {_NEXT_CHANGE}
"""


def record_grants(connection: Connection, entries: EntriesByTimeline, clock: float) -> None:
    """Adds the entries' grants to the ledger, with their documents and the indexes of both."""
    digests: dict[str, bytes] = {}
    values, changed = [], []
    listings: list[Listing] = []
    allowed: list[tuple[bytes, ...]] = []
    for key, own in entries.items():
        if not (by_slot := _by_slot(own)):
            continue
        holder, name = storage_key(key), tuple(map(storable, key))
        for slot, rows in by_slot.items():
            stored_slot, times = slot_key(slot), sorted({row.event.time for row in rows})
            ends = dict(pairwise([*times, FOREVER]))
            changed.append((holder, stored_slot, times[0], times[-1]))
            for row in rows:
                subject, event, grant = row
                link, is_deletion = named_link(key, grant), row.is_deletion
                if grant.kind is GrantKind.NAMED_BY:
                    link = SubjectKey.parse(grant.name)
                # Later edits start from what the removal of a queue's or topic's policy left.
                stays = grant.puts or is_deletion or grant.kind in EDITABLE
                if text := grant.document:
                    digests[text] = digests.get(text) or digest_of(text)
                    allowed += [(*starts, digests[text]) for starts in allowed_starts(grant)]
                    grant = replace(grant, document=None)
                until = ends[event.time] if stays else event.time
                where = holder, stored_slot, event.time, event_key(event), until, *name
                what = storage_key(link) if link else None, is_deletion, digests.get(text or "")
                body = _encode((subject, event, grant))
                values.append((*where, *what, clock, body, storable(changed_by(key, row))))
                listings += listings_of_row(key, row)
    _DOCUMENTS.run(connection, ((digest, clock, text.encode()) for text, digest in digests.items()))
    _ALLOWS.run(connection, allowed)
    _GRANTS.run(connection, values)
    record_listings(connection, listings, clock)
    execute_with_values(connection, _SET_UNTIL, sorted(changed))


def _by_slot(entries: list[Entry]) -> dict[Slot, list[LedgerRow]]:
    """The entries' rows by slot.

    Each label has a slot of its own, so that an edit does not end the document that it edits.
    """
    by_slot = defaultdict(list)
    for entry in entries:
        for row in entry.ledger_rows():
            grant = row.grant
            slot = (grant.kind, f"label {grant.edit.label}") if grant.edit else grant.slot
            by_slot[slot].append(row)
    return by_slot


@lru_cache(maxsize=1024)
def slot_key(slot: Slot) -> bytes:
    return digest_of(" ".join(slot), 12)


def record_attempts(connection: Connection, entries: EntriesByTimeline, clock: float) -> None:
    """Files each refused write and each creation of a role under all of its topics."""
    rows = []
    for key, own in entries.items():
        for call in (AttemptedCall(entry.event, entry.attempt) for entry in own if entry.attempt):
            rest = call.event.time, event_key(call.event), clock
            for topic, filed in call.filings(key.account):
                rows.append((digest_of(topic), *rest, _encode(filed)))
    _ATTEMPTS.run(connection, rows)


def delete_old_grants(connection: Connection, before: float, margin: int) -> None:
    """Deletes what was over by then: changes, holders that were deleted, and their documents.

    A stored incident may be folded again, so it keeps its subject's changes, and all that its
    account held `margin` either side of its start.
    """

    def is_needed(row: sa.FromClause, since: Any, until: Any) -> sa.ColumnElement[bool]:
        start = incidents.c.started_at
        was_held = sa.and_(since <= start + margin, until >= start - margin)
        needs = sa.or_(incidents.c.timeline == row.c.holder, was_held)
        is_near = incidents.c.account == row.c.account, start < before + margin
        return sa.exists().where(*is_near, needs).correlate(row)

    old = ledger.c.stored_at < before, ledger.c.until < before
    connection.execute(
        ledger.delete().where(*old, ~is_needed(ledger, ledger.c.time, ledger.c.until))
    )
    last, again = ledger.alias("last"), ledger.alias("again")
    # By the end of a key's wait, a deletion that was cancelled has gone with the old changes above.
    wait = sa.case((last.c.subject.startswith("key/"), _LONGEST_KEY_WAIT), else_=0)
    born = sa.select(sa.func.min(again.c.time)).where(again.c.holder == last.c.holder)
    deleted = (
        *(last.c.deletes_holder, last.c.time + wait < before, last.c.stored_at < before),
        ~is_needed(last, born.correlate(last).scalar_subquery(), last.c.time),
    )
    # A holder that is created again in the second of its deletion has that second's grants.
    same = (again.c[name] == last.c[name] for name in ("holder", "slot", "time"))
    is_recreated = sa.exists().where(*same, ~again.c.deletes_holder).correlate(last)
    went = sa.or_(ledger.c.time < last.c.time, sa.and_(ledger.c.time == last.c.time, ~is_recreated))
    with_holder = sa.exists().where(last.c.holder == ledger.c.holder, went, *deleted)
    connection.execute(
        ledger.delete().where(
            ledger.c.holder.in_(sa.select(last.c.holder).where(*deleted)), with_holder
        )
    )
    # Only a note of a naming has both a link and a document. It goes with the holder that left it.
    is_note = (
        ledger.c.link.is_not(None),
        ledger.c.document.is_not(None),
        ledger.c.stored_at < before,
    )
    connection.execute(
        ledger.delete().where(*is_note, ~sa.exists().where(last.c.holder == ledger.c.link))
    )
    in_use = sa.exists().where(ledger.c.document == documents.c.digest)
    connection.execute(documents.delete().where(documents.c.stored_at < before, ~in_use))
    is_stored = sa.exists().where(documents.c.digest == allows.c.document)
    connection.execute(allows.delete().where(~is_stored))
    delete_old_listings(connection, before)


def delete_old_attempts(connection: Connection, before: float) -> None:
    """Deletes the old attempts that no timeline would read again if it were folded afresh."""
    is_watched = sa.exists().where(
        watches.c.topic == attempts.c.topic,
        attempts.c.time.between(watches.c.since, watches.c.until),
    )
    old = attempts.c.stored_at < before, attempts.c.time < before
    connection.execute(attempts.delete().where(*old, ~is_watched))
