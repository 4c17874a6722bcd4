"""Usage in the store. The calls of a holder that differ only in their resource share a row.

So a row has at most `MOST_RESOURCES` calls, and stays where it is when they give way to one call
on ANY. A commit reads only the rows of its own calls, and writes only those that gain a minute.

The row that holds an account's coverage is also summarised in `usage_coverage` whenever it
changes. So the coverage of all accounts is one small read, with no minutes to unpack.
"""

import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from hashlib import blake2b
from typing import Any

import msgspec
import sqlalchemy as sa
from sqlalchemy import Connection

from detector.access.ledger import FOREVER, usage_topic
from detector.cloudtrail.subjects import SubjectKey
from detector.store.bulk import KEYS, BulkUpsert, execute_with_values, overwriting, select_among
from detector.store.packed_minutes import NO_HEADER, PackedCalls, add_to, outline, pack, unpack
from detector.store.schema import usage, usage_coverage
from detector.store.watches import News, watched_among
from detector.usage.calls import (
    ANY,
    COVERAGE,
    LOGGED,
    MOST_RESOURCES,
    Calls,
    Outcomes,
    Usage,
    Use,
    coverage_key,
    overflowing,
)
from detector.usage.coverage import Coverage, Seen
from detector.usage.minutes import Minutes
from detector.util.durations import HOUR

# A page waits for the writer and for the lock of its account, so each turn must be short.
CALLS_PER_COMMIT = 4000
_TIDIED_AT_ONCE = 200
# A row's calls are too short to deflate well alone, so this text stands before them. It ends as
# an encoded `Use` mostly does. Stored rows rest on it: never change it.
_COMMON_TEXT = (
    b".amazonaws.com :Describe :List :Get us-west-2 eu-west-1 us-east-1 arn:aws:s3::: "
    b":user/ :role/ arn:aws:iam:: \xc0\xc0\xc0\xc2\xc0"
)

_encode = msgspec.msgpack.Encoder().encode
_decode_uses = msgspec.msgpack.Decoder(list[Use]).decode
_decode_minutes = msgspec.msgpack.Decoder(list[bytes]).decode
_SAVE = BulkUpsert(usage, overwriting("weight", "calls", "minutes"))
_SAVE_COVERAGE = BulkUpsert(usage_coverage, overwriting("first_at", "last_at", "days"))
_OF_HOLDER = sa.select(usage).where(usage.c.holder == sa.bindparam("holder"))
_OF_ACTION = _OF_HOLDER.where(usage.c.action == sa.bindparam("action"))
_WEIGHTS = (
    sa.select(usage.c.holder, usage.c.action, sa.func.sum(usage.c.weight))
    .where(usage.c.holder.in_(KEYS))
    .group_by(usage.c.holder, usage.c.action)
)
# CROSS JOIN makes SQLite start from the keys.
_WITH_KEYS = """
    WITH wanted (holder, action, variant) AS (VALUES {rows})
    SELECT usage.* FROM wanted CROSS JOIN usage
    WHERE usage.holder = wanted.holder AND usage.action = wanted.action
        AND usage.variant = wanted.variant
"""
_ONE_ROW = [column == sa.bindparam(f"its_{column.name}") for column in usage.primary_key]

_RowKey = tuple[int, int, int]
_Packed = dict[Use, bytes]
"""The calls of a row, each with its packed minutes."""


@dataclass(slots=True)
class _Row:
    """A row as it is stored, and the calls that are to be merged into it."""

    key: SubjectKey
    new: Calls = field(default_factory=dict)
    stored: _Packed = field(default_factory=dict)

    def overflow(self) -> None:
        """Replaces all the calls with one on ANY."""
        apart = [use for use in self.stored if use.resource != ANY]
        calls = [*self.new.items(), *((use, unpack(self.stored.pop(use))) for use in apart)]
        union = Outcomes()
        for _, outcomes in calls:
            union.merge(outcomes)
        self.new = {use.on_any: union for use, _ in calls[:1]}

    def merge(self) -> Minutes:
        """Merges the new calls into the stored ones, and returns the minutes that they gained."""
        gained = Minutes()
        for use, outcomes in self.new.items():
            if merged := add_to(self.stored.get(use), outcomes):
                self.stored[use], minutes = merged
                gained.merge(minutes)
        return gained


def load_calls(connection: Connection, key: SubjectKey, action: str | None) -> PackedCalls:
    """The holder's calls of one action, or of all."""
    query = _OF_HOLDER if action is None else _OF_ACTION
    rows = connection.execute(query, {"holder": _id(key), "action": _id(action)})
    return PackedCalls(dict(call for row in rows for call in _calls_in(row).items()))


def load_coverage(connection: Connection, accounts: Iterable[str | None] | None = None) -> Coverage:
    """The coverage of these accounts, or of all."""
    query, coverage = sa.select(usage_coverage), Coverage()
    if accounts is None:
        rows = list(connection.execute(query))
    else:
        query = query.where(usage_coverage.c.holder.in_(KEYS))
        holders = {_id(coverage_key(account)) for account in accounts}
        rows = select_among(connection, query, holders)
    for _, category, account, first_at, last_at, days in rows:
        coverage.add(account, category, Seen(first_at, last_at, int.from_bytes(days)))
    return coverage


def count_calls(connection: Connection) -> int:
    """How many calls are stored. It reads the whole table."""
    in_row = sa.case((usage.c.weight > MOST_RESOURCES, 1), else_=usage.c.weight)
    calls = sa.select(sa.func.sum(in_row)).where(
        usage.c.action.not_in([_id(COVERAGE), _id(LOGGED)])
    )
    return connection.scalar(calls) or 0


def record_usage(connection: Connection, new: Usage, tidy_at: float) -> News:
    """Merges usage into the store. Lock its accounts first.

    Returns the new minutes of the topics that some timeline watches.
    """
    rows = _load_rows(connection, new)
    _apply_limits(connection, rows)
    saved, covered = [], []
    gained: defaultdict[str, list[Minutes]] = defaultdict(list)
    for row_key, row in rows.items():
        if minutes := row.merge():
            saved.append((*row_key, _on_the_hour(tidy_at), *_columns(row.stored).values()))
            action = next(iter(row.new)).action
            gained[usage_topic(row.key, action)].append(minutes)
            gained[usage_topic(row.key, None)].append(minutes)
            for use in row.new if action == COVERAGE else ():
                summary = _summary(row.stored[use]).values()
                covered.append((_id(row.key), use.resource, row.key.account, *summary))
    _SAVE.run(connection, saved)
    _SAVE_COVERAGE.run(connection, covered)
    return {topic: _as_news(gained[topic]) for topic in watched_among(connection, gained)}


def tidy_usage(
    connection: Connection, clock: float, kept_from: tuple[int, int, int], again_at: float
) -> bool:
    """Coarsens a batch of the calls that are due, as `Minutes.coarsened` does. False if none is."""
    due = sa.select(usage).where(usage.c.tidy_at <= int(clock)).limit(_TIDIED_AT_ONCE)
    kept, gone, room = [], [], _TIDIED_AT_ONCE
    for row in connection.execute(due.with_for_update(skip_locked=True)).all():
        key = {"its_holder": row.holder, "its_action": row.action, "its_variant": row.variant}
        calls = _calls_in(row)
        if left := _coarsened(calls, kept_from):
            kept.append(key | _columns(left) | {"tidy_at": _on_the_hour(again_at)})
        else:
            gone.append(key)
        for use in calls if row.action == _id(COVERAGE) else ():
            _tidy_coverage(connection, row.holder, use, left.get(use))
        if (room := room - len(calls)) <= 0:
            break
    for statement, rows in ((usage.update(), kept), (usage.delete(), gone)):
        if rows:
            connection.execute(statement.where(*_ONE_ROW), rows)
    return bool(kept or gone)


def _load_rows(connection: Connection, new: Usage) -> dict[_RowKey, _Row]:
    """The rows that the new calls belong in, whether they are stored yet or not."""
    rows: dict[_RowKey, _Row] = {}
    for key, calls in new.items():
        for use, outcomes in calls:
            variant = use.region, use.principal, use.by_person, *filter(None, [use.via])
            row_key = _id(key), _id(use.action), _id(variant)
            rows.setdefault(row_key, _Row(key)).new[use] = outcomes
    for found in execute_with_values(connection, _WITH_KEYS, sorted(rows)):
        row = rows[found[:3]]
        row.stored = _calls_in(found)
        if next(iter(row.stored)).resource == ANY:
            row.overflow()
    return rows


def _apply_limits(connection: Connection, rows: dict[_RowKey, _Row]) -> None:
    """Overflows the actions that new calls take past a limit. Adds their other rows to `rows`."""
    added: defaultdict[int, Counter[int]] = defaultdict(Counter)
    keys = {}
    for (holder, action, _), row in rows.items():
        if weight := _weight(use for use in row.new if use not in row.stored):
            added[holder][action] += weight
            keys[holder] = row.key
    stored: defaultdict[int, Counter[int]] = defaultdict(Counter)
    for holder, action, weight in select_among(connection, _WEIGHTS, added):
        stored[holder][action] = weight
    overflowed = {holder: overflowing(stored[holder] + added[holder]) for holder in added}
    for holder, actions in overflowed.items():
        if newly := [action for action in actions if 0 < stored[holder][action] <= MOST_RESOURCES]:
            query = _OF_HOLDER.where(usage.c.action.in_(newly))
            for found in connection.execute(query, {"holder": holder}):
                rows.setdefault(found[:3], _Row(keys[holder], stored=_calls_in(found)))
    for (holder, action, _), row in rows.items():
        if action in overflowed.get(holder, ()):
            row.overflow()


def _coarsened(calls: _Packed, kept_from: tuple[int, int, int]) -> _Packed:
    """The calls that have a minute left."""
    left = {}
    for use, packed in calls.items():
        old = unpack(packed)
        new = Outcomes(old.succeeded.coarsened(*kept_from), old.denied.coarsened(*kept_from))
        if new.succeeded or new.denied:
            left[use] = packed if new == old else pack(new)
    return left


def _tidy_coverage(connection: Connection, holder: int, use: Use, left: bytes | None) -> None:
    table = usage_coverage
    statement = table.update().values(_summary(left)) if left else table.delete()
    connection.execute(statement.where(table.c.holder == holder, table.c.category == use.resource))


def _summary(packed: bytes) -> dict[str, Any]:
    """The last columns of `usage_coverage`."""
    first_at, last_at, day_bits = Seen.of(outline(packed))
    days = day_bits.to_bytes((day_bits.bit_length() + 7) // 8)
    return {"first_at": first_at, "last_at": last_at, "days": days}


def _calls_in(row: Any) -> _Packed:
    uses = _decode_uses(zlib.decompressobj(NO_HEADER, _COMMON_TEXT).decompress(row.calls))
    return dict(zip(uses, _decode_minutes(row.minutes), strict=True))


def _columns(calls: _Packed) -> dict[str, Any]:
    """The values of a row that follow from its calls, in the table's order."""
    # For so short a text, most of the time would go to clearing the default tables.
    deflater = zlib.compressobj(wbits=NO_HEADER, memLevel=4, zdict=_COMMON_TEXT)
    return {
        "weight": _weight(calls),
        "calls": deflater.compress(_encode(list(calls))) + deflater.flush(),
        "minutes": _encode(list(calls.values())),
    }


def _weight(uses: Iterable[Use]) -> int:
    return sum(use.weight for use in uses)


def _as_news(parts: list[Minutes]) -> list[tuple[int, str]]:
    union = Minutes()
    for minutes in parts:
        union.merge(minutes)
    return [(time, "") for time in union.between(0, FOREVER)]


def _on_the_hour(time: float) -> int:
    """The time rounded down, since PostgreSQL's index keeps equal values only once."""
    return int(time) // HOUR * HOUR


@lru_cache(maxsize=16384)
def _id(value: str | tuple[str | bool | None, ...] | None) -> int:
    """A 64-bit digest."""
    return int.from_bytes(blake2b(_encode(value), digest_size=8).digest(), signed=True)
