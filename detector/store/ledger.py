"""Reads the ledger: grants, their documents, and callers' attempts."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any

import msgspec
import sqlalchemy as sa
from msgspec.structs import replace
from sqlalchemy import Connection

from detector.access.attempt_log import AttemptedCall, AttemptLog
from detector.access.denials import DeniedCall
from detector.access.ledger import FOREVER, History, Ledger, LedgerRow, denials_topic, grants_topic
from detector.cloudtrail.subjects import SubjectKey
from detector.rules.entry import denials_among
from detector.store.bulk import KEYS, select_among
from detector.store.database import try_to_share
from detector.store.packed_minutes import PackedCalls
from detector.store.schema import attempts, documents, ledger
from detector.store.timelines import digest_of, entries_between, storage_key
from detector.store.usage import load_calls
from detector.store.watches import Read
from detector.util.durations import MINUTE

# Readers look a little further back each time they ask, so this much more is loaded at once.
_MARGIN, _ATTEMPTS_MARGIN = 30 * MINUTE, 3 * MINUTE
_decode_row = msgspec.msgpack.Decoder(LedgerRow).decode
_decode_attempt = msgspec.msgpack.Decoder(AttemptedCall).decode
_WITH_TEXT = sa.select(ledger.c.holder, ledger.c.body, documents.c.text).outerjoin(
    documents, documents.c.digest == ledger.c.document
)
_OF_HOLDERS = _WITH_TEXT.where(
    ledger.c.holder.in_(KEYS),
    ledger.c.until >= sa.bindparam("since"),
    ledger.c.time <= sa.bindparam("as_of"),
)

_ATTEMPTS = (
    sa.select(attempts.c.body)
    .where(attempts.c.topic == sa.bindparam("topic"))
    .where(attempts.c.time.between(sa.bindparam("start"), sa.bindparam("end")))
)


class StoredLedger(Ledger):
    """The ledger as one transaction sees it."""

    def __init__(self, connection: Connection) -> None:
        super().__init__()
        self.connection = connection
        self.as_of = FOREVER
        """Later changes are not loaded. A reader may move it back, and never forward."""
        self._logs: dict[str, list[tuple[int, int, AttemptLog]]] = defaultdict(list)
        self._usage: dict[tuple[SubjectKey, str | None], PackedCalls] = {}
        self._read: dict[tuple[str, str], tuple[int, int]] = {}

    def watch(self, topic: str, start: int, end: int, like: str = "") -> None:
        since, until = self._read.get((topic, like), (start, end))
        self._read[topic, like] = min(since, start), min(max(until, end), FOREVER)

    def take_watches(self, reader: SubjectKey) -> Read:
        """The period read of each topic since the last call, less the reader's own events."""
        read, self._read, self.remembered = self._read, {}, {}  # The next reader watches anew.
        for own in (grants_topic(reader), denials_topic(reader)):
            read.pop((own, ""), None)
        return read

    def prefetch(self, keys: Collection[SubjectKey], since: int) -> None:
        start = since - _MARGIN
        for key, rows in self.load_rows(self._unloaded(keys, since), start).items():
            self._histories[key] = History(rows, start)

    def load_rows(
        self, keys: Collection[SubjectKey], since: int
    ) -> dict[SubjectKey, list[LedgerRow]]:
        """Each holder's grants that were in place at a time, and its changes since."""
        wanted = {storage_key(key): key for key in keys}
        rows: dict[SubjectKey, list[LedgerRow]] = {key: [] for key in keys}
        found = select_among(self.connection, _OF_HOLDERS, wanted, since=since, as_of=self.as_of)
        for holder, body, text in found:
            rows[wanted[holder]].append(_with_document(body, text))
        return rows

    def load_history(self, key: SubjectKey, since: int) -> History:
        self.prefetch([key], since)
        return self._histories[key]

    def load_second(self, key: SubjectKey, time: int) -> History:
        in_place = (ledger.c.time <= time, ledger.c.until >= time)
        query = _WITH_TEXT.where(ledger.c.holder == storage_key(key), *in_place)
        found = self.connection.execute(query)
        return History((_with_document(body, text) for _, body, text in found), time)

    def load_holders(self, key: SubjectKey, since: int) -> Iterable[tuple[LedgerRow, int]]:
        found = self.connection.execute(_links(key, since, ledger.c.body, ledger.c.until))
        return [(_decode_row(body), until) for body, until in found]

    def load_attempts(self, topic: str, start: int, end: int) -> AttemptLog:
        for since, until, log in reversed(self._logs[topic]):
            if since <= start and end <= until:
                return log
        since, until = start - _ATTEMPTS_MARGIN, end + _ATTEMPTS_MARGIN
        given = {"topic": digest_of(topic), "start": since, "end": until}
        log = AttemptLog(map(_decode_attempt, self.connection.scalars(_ATTEMPTS, given).all()))
        self._logs[topic].append((since, until, log))
        return log

    def load_usage(self, key: SubjectKey, action: str | None) -> PackedCalls:
        if (key, action) not in self._usage:
            self._usage[key, action] = load_calls(self.connection, key, action)
        return self._usage[key, action]

    def forget(self) -> None:
        super().forget()
        self._usage.clear()

    def load_denials(self, key: SubjectKey, start: int, end: int) -> list[DeniedCall]:
        stored = storage_key(key)
        found = entries_between(self.connection, stored, start - 1, end, denials_only=True)
        return denials_among(key, found)


class FoldLedger(StoredLedger):
    """The ledger for a fold, which holds the locks of its own accounts and may read others.

    A role's fold reads the policy of a bucket in another account. A replica that is changing that
    policy cannot see the fold's watch yet, nor the fold its change. To wait for it could deadlock.
    """

    def __init__(self, connection: Connection, accounts: Iterable[str | None]) -> None:
        super().__init__(connection)
        self._accounts = {None, *accounts}
        self.has_raced = False
        """An account was read while another replica was writing to it."""

    def load_rows(
        self, keys: Collection[SubjectKey], since: int
    ) -> dict[SubjectKey, list[LedgerRow]]:
        self._keep_writers_out(*keys)
        return super().load_rows(keys, since)

    def load_second(self, key: SubjectKey, time: int) -> History:
        self._keep_writers_out(key)
        return super().load_second(key, time)

    def load_usage(self, key: SubjectKey, action: str | None) -> PackedCalls:
        self._keep_writers_out(key)
        return super().load_usage(key, action)

    def _keep_writers_out(self, *keys: SubjectKey) -> None:
        for account in {key.account for key in keys} - self._accounts:
            self._accounts.add(account)
            self.has_raced |= not try_to_share(self.connection, account_lock(account))


def account_lock(account: str | None) -> str:
    """The name of the lock that a writer of an account's events holds."""
    return f"account {account or ''}"


def count_links(connection: Connection, key: SubjectKey, since: int, most: int) -> int:
    """How many rows `load_holders` would give, counted up to `most`."""
    return len(connection.execute(_links(key, since, ledger.c.until).limit(most)).all())


def _links(key: SubjectKey, since: int, *columns: Any) -> sa.Select[*tuple[Any, ...]]:
    is_held = ledger.c.until > since, ledger.c.until > ledger.c.time  # A removal is not.
    return sa.select(*columns).where(ledger.c.link == storage_key(key), *is_held)


def _with_document(body: bytes, text: bytes | None) -> LedgerRow:
    row = _decode_row(body)
    return row._replace(grant=replace(row.grant, document=text.decode() if text else None))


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
