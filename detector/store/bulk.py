"""Statements on many rows at once."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import chain
from operator import itemgetter
from typing import Any

import sqlalchemy as sa
from sqlalchemy import Connection

from detector.store.database import is_data_fault

KEYS: sa.BindParameter[Any] = sa.bindparam("keys", expanding=True)
"""The list that `select_among` fills in."""
_KEYS_A_STATEMENT = 500
# SQLite compiles and keeps a statement for each number of rows. PostgreSQL is a round trip away.
_ROWS_A_STATEMENT = {"sqlite": 32, "postgresql": 1000}
_PLACEHOLDERS = {"sqlite": "?", "postgresql": "%s"}


class BulkUpsert:
    """An INSERT into a table whose primary key is its first columns.

    It goes straight to the driver, since SQLAlchemy's work on each value would cost the most.
    """

    def __init__(self, table: sa.Table, update: str = "", *, returns_keys: bool = False) -> None:
        """`update` follows DO UPDATE SET. The old row is `stored`, and the new `excluded`.

        Without it, a row that is there already stays as it is.
        """
        key = _names(table.primary_key)
        self._key_of = itemgetter(slice(len(table.primary_key)))
        self._sql = (
            f"INSERT INTO {table.name} AS stored ({_names(table.columns)}) VALUES {{rows}} "
            f"ON CONFLICT ({key}) DO {f'UPDATE SET {update}' if update else 'NOTHING'}"
        ) + (f" RETURNING {key}" if returns_keys else "")

    def run(self, connection: Connection, rows: Iterable[tuple[Any, ...]]) -> list[Any]:
        """Returns the keys of the rows that were written, if asked for.

        Each row has a value for every column. Of rows with the same key, the last is taken. They
        are written in key order, so that writers cannot deadlock.
        """
        unique = {self._key_of(row): row for row in rows}
        return execute_with_values(connection, self._sql, [unique[key] for key in sorted(unique)])


def overwriting(*columns: str) -> str:
    """An `update` that takes these columns from the new row."""
    return ", ".join(f'"{name}" = excluded."{name}"' for name in columns)


def execute_with_values(
    connection: Connection, sql: str, rows: Sequence[tuple[Any, ...]]
) -> list[Any]:
    """Runs `sql` on a page of rows at a time, in place of `{rows}`. Returns the rows it gives.

    Each value is as the driver takes it: see `storable`.
    """
    dialect = connection.dialect.name
    size, returned = _ROWS_A_STATEMENT[dialect], list[Any]()
    for start in range(0, len(rows), size):
        page = rows[start : start + size]
        statement = _with_placeholders(sql, dialect, len(page), len(page[0]))
        result = connection.exec_driver_sql(statement, tuple(chain.from_iterable(page)))
        if result.returns_rows:
            returned += result.all()
    return returned


def select_among(
    connection: Connection, query: sa.Executable, keys: Iterable[bytes | int], **given: object
) -> list[Any]:
    """The rows of a query with `IN KEYS`, which is run on a few hundred at a time, in key order.

    SQLite's driver keeps its last statements compiled, and one long list takes a megabyte there.
    """
    in_order, rows = sorted(keys), list[Any]()
    for start in range(0, len(in_order), _KEYS_A_STATEMENT):
        page = in_order[start : start + _KEYS_A_STATEMENT]
        rows += connection.execute(query, {"keys": page, **given}).all()
    return rows


def update_where_accepted(connection: Connection, update: sa.Update) -> None:
    """Runs the update, and passes over each row that is refused.

    Nothing is reported: such a row fails again, alone, when it is next worked on.
    """
    if _is_accepted(connection, update):
        return
    key = list(update.table.primary_key)
    assert update.whereclause is not None
    concerned = sa.select(*key).where(update.whereclause).order_by(*key)
    for row in connection.execute(concerned).all():
        _is_accepted(connection, update.where(sa.tuple_(*key) == tuple(row)))


def _is_accepted(connection: Connection, update: sa.Update) -> bool:
    try:
        with connection.begin_nested():
            connection.execute(update)
    except sa.exc.DBAPIError as error:
        if not is_data_fault(error):
            raise
        return False
    return True


@lru_cache(maxsize=256)
def _with_placeholders(sql: str, dialect: str, rows: int, columns: int) -> str:
    row = f"({', '.join([_PLACEHOLDERS[dialect]] * columns)})"
    return sql.format(rows=", ".join([row] * rows))


def _names(columns: Iterable[sa.Column[Any]]) -> str:
    return ", ".join(f'"{column.name}"' for column in columns)
