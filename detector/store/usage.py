"""Usage in the store: one row for each call of a holder.

The rows that hold an account's coverage are also summarised in `usage_coverage` whenever they
change. So the coverage of all accounts is one small read, with no minutes to unpack.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
import sqlalchemy as sa
from isal import isal_zlib
from sqlalchemy import Connection

from detector.access.ledger import usage_topic
from detector.cloudtrail.subjects import SubjectKey
from detector.store.database import select_among
from detector.store.schema import usage, usage_coverage
from detector.store.timelines import digest_of, storage_key
from detector.store.upserts import BulkUpsert, overwriting
from detector.store.watches import News
from detector.usage.calls import (
    ANY,
    COVERAGE,
    MOST_CALLS,
    MOST_RESOURCES,
    Calls,
    HolderUsage,
    Outcomes,
    Usage,
    Use,
    coverage_key,
    coverage_use,
)
from detector.usage.coverage import CATEGORIES, Coverage, Seen
from detector.usage.minutes import Minutes

_BYTES_A_DAY = 1440 // 8
_TIDIED_AT_ONCE = 2000
_encode = msgspec.msgpack.Encoder().encode
_decode_use = msgspec.msgpack.Decoder(Use).decode
_decode_days = msgspec.msgpack.Decoder(tuple[dict[int, bytes], dict[int, bytes]]).decode
_SAVE = BulkUpsert(usage, overwriting("minutes"))
_OF_GROUPS = sa.select(usage).where(usage.c.calls.in_(sa.bindparam("keys", expanding=True)))
_OF_HOLDER = sa.select(usage).where(
    usage.c.calls.between(sa.bindparam("low"), sa.bindparam("high"))
)
_ROW = usage.c.calls == sa.bindparam("group"), usage.c.call == sa.bindparam("use")
_CATEGORY_OF_CALL = {_encode(coverage_use(category)): category for category in CATEGORIES}
_SAVE_COVERAGE = BulkUpsert(usage_coverage, overwriting("first_at", "last_at", "days"))


def load_calls(connection: Connection, key: SubjectKey, action: str | None) -> Calls:
    """The holder's calls of one action, or of all."""
    if action is None:
        return dict(_calls(connection.execute(_OF_HOLDER, _range(key))))
    return load_calls_among(connection, [key], action)


def load_calls_among(connection: Connection, keys: Iterable[SubjectKey], action: str) -> Calls:
    """The calls of one action by all these holders."""
    return dict(_calls(select_among(connection, _OF_GROUPS, (_group(k, action) for k in keys))))


def load_coverage(connection: Connection, accounts: Iterable[str | None] | None = None) -> Coverage:
    """The coverage of these accounts, or of all."""
    query, coverage = sa.select(usage_coverage), Coverage()
    if accounts is None:
        rows = list(connection.execute(query))
    else:
        query = query.where(usage_coverage.c.calls.in_(sa.bindparam("keys", expanding=True)))
        groups = {_group(coverage_key(account), COVERAGE) for account in accounts}
        rows = select_among(connection, query, groups)
    for _, category, account, first_at, last_at, days in rows:
        coverage.add(account, category, Seen(first_at, last_at, int.from_bytes(days)))
    return coverage


def count_calls(connection: Connection) -> int:
    """How many calls are stored. It reads the whole table."""
    rows, of_coverage = (
        connection.scalar(sa.select(sa.func.count()).select_from(table)) or 0
        for table in (usage, usage_coverage)
    )
    return rows - of_coverage


def record_usage(connection: Connection, new: Usage, tidy_at: float) -> News:
    """Merges usage into the store, and returns its new minutes. Lock its accounts first."""
    groups = {_group(key, action): key for key in new for action in ("", *new[key].by_action)}
    stored: defaultdict[SubjectKey, Calls] = defaultdict(dict)
    for row in select_among(connection, _OF_GROUPS, groups):
        stored[groups[row.calls]].update(_calls([row]))
    news: defaultdict[str, list[tuple[int, str]]] = defaultdict(list)
    saved, gone, covered = [], [], []
    for key, calls in new.items():
        before = stored[key]
        if _has_new_call(before, calls) and _may_be_full(connection, key, calls):
            before = load_calls(connection, key, None)
        after = HolderUsage()
        for use, outcomes in (*before.items(), *calls):
            after.outcomes(use).merge(outcomes)
        for use, outcomes in after:
            if outcomes != (old := before.get(use)):
                saved.append(
                    (_group(key, use.action), _encode(use), int(tidy_at), _packed(outcomes))
                )
                if use.action == COVERAGE:
                    row_key = _group(key, COVERAGE), use.resource
                    covered.append((*row_key, key.account, *_summary(outcomes).values()))
                times = [(time, "") for time in _new_times(outcomes, old or Outcomes())]
                news[usage_topic(key, use.action)] += times
                news[usage_topic(key, None)] += times
        merged = (use for use in before if use not in after.by_action[use.action])
        gone += [{"group": _group(key, use.action), "use": _encode(use)} for use in merged]
    _SAVE.run(connection, saved)
    _SAVE_COVERAGE.run(connection, covered)
    if gone:
        connection.execute(usage.delete().where(*_ROW), gone)
    return {topic: times for topic, times in news.items() if times}


def tidy_usage(
    connection: Connection, clock: float, kept_from: tuple[int, int, int], again_at: float
) -> bool:
    """Coarsens a batch of the calls that are due, as `Minutes.coarsened` does. False if none is."""
    due = sa.select(usage).where(usage.c.tidy_at <= clock).limit(_TIDIED_AT_ONCE)
    kept, gone = [], []
    for row in connection.execute(due.with_for_update(skip_locked=True)).all():
        old, key = _unpacked(row.minutes), {"group": row.calls, "use": row.call}
        new = Outcomes(old.succeeded.coarsened(*kept_from), old.denied.coarsened(*kept_from))
        if new.succeeded or new.denied:
            kept.append(key | {"minutes": _packed(new), "tidy_at": int(again_at)})
        else:
            gone.append(key)
        if category := _CATEGORY_OF_CALL.get(row.call):
            _tidy_coverage(connection, row.calls, category, new)
    for statement, rows in ((usage.update(), kept), (usage.delete(), gone)):
        if rows:
            connection.execute(statement.where(*_ROW), rows)
    return bool(kept or gone)


def _tidy_coverage(connection: Connection, group: bytes, category: str, left: Outcomes) -> None:
    table = usage_coverage
    statement = table.update().values(_summary(left)) if left.succeeded else table.delete()
    connection.execute(statement.where(table.c.calls == group, table.c.category == category))


def _summary(outcomes: Outcomes) -> dict[str, Any]:
    """The last columns of `usage_coverage`."""
    first_at, last_at, day_bits = Seen.of(outcomes.succeeded)
    days = day_bits.to_bytes((day_bits.bit_length() + 7) // 8)
    return {"first_at": first_at, "last_at": last_at, "days": days}


def _has_new_call(stored: Calls, new: HolderUsage) -> bool:
    overflowed = {use.action for use in stored if use.resource == ANY}
    return "" not in overflowed and any(
        use not in stored and use.action not in overflowed for use, _ in new
    )


def _may_be_full(connection: Connection, key: SubjectKey, new: HolderUsage) -> bool:
    """Whether the holder's whole usage must be read, as it may pass its limit of calls."""
    query = _OF_HOLDER.with_only_columns(sa.func.count(sa.distinct(usage.c.calls)))
    actions = (connection.scalar(query, _range(key)) or 0) + len(new.by_action)
    return actions * (MOST_RESOURCES + 1) > MOST_CALLS


def _new_times(outcomes: Outcomes, old: Outcomes) -> Iterator[int]:
    """The minutes that `old` lacks."""
    new = outcomes.succeeded.without(old.succeeded)
    new.merge(outcomes.denied.without(old.denied))
    return new.between(0, 2**40)


def _group(key: SubjectKey, action: str) -> bytes:
    """The key of a holder's calls of one action. Those of one holder sort together."""
    return storage_key(key) + digest_of(action, 6)


def _range(key: SubjectKey) -> dict[str, bytes]:
    return {"low": storage_key(key), "high": storage_key(key) + b"\xff" * 6}


def _calls(rows: Iterable[Any]) -> Iterator[tuple[Use, Outcomes]]:
    return ((_decode_use(row.call), _unpacked(row.minutes)) for row in rows)


def _packed(outcomes: Outcomes) -> bytes:
    both = (outcomes.succeeded, outcomes.denied)
    days = [{day: bits.to_bytes(_BYTES_A_DAY) for day, bits in each.items()} for each in both]
    return isal_zlib.compress(_encode(days))


def _unpacked(packed: bytes) -> Outcomes:
    both = _decode_days(isal_zlib.decompress(packed))
    return Outcomes(
        *(Minutes(zip(each, map(int.from_bytes, each.values()), strict=True)) for each in both)
    )
