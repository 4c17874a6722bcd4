"""Sends many rows in one statement. SQLAlchemy's work on each value would cost the most."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import chain
from operator import itemgetter
from typing import Any

import sqlalchemy as sa
from sqlalchemy import Connection

# SQLite compiles and keeps a statement for each number of rows. PostgreSQL is a round trip away.
_ROWS_A_STATEMENT = {"sqlite": 32, "postgresql": 1000}
_PLACEHOLDERS = {"sqlite": "?", "postgresql": "%s"}


class BulkUpsert:
    """An INSERT into a table whose primary key is its first columns."""

    def __init__(self, table: sa.Table, on_conflict: str, *, returns_keys: bool = False) -> None:
        """`on_conflict` follows DO UPDATE SET. The old row is `stored`, and the new `excluded`."""
        key = _names(table.primary_key)
        self._key_of = itemgetter(slice(len(table.primary_key)))
        self._sql = (
            f"INSERT INTO {table.name} AS stored ({_names(table.columns)}) VALUES {{rows}} "
            f"ON CONFLICT ({key}) DO UPDATE SET {on_conflict}"
        ) + (f" RETURNING {key}" if returns_keys else "")

    def run(self, connection: Connection, rows: Iterable[tuple[Any, ...]]) -> list[Any]:
        """Returns the keys of the rows that were written, if asked for.

        Each row has a value for every column. Of rows with the same key, the last is taken. They
        are written in key order, so that writers cannot deadlock.
        """
        unique = {self._key_of(row): row for row in rows}
        return execute_with_values(connection, self._sql, [unique[key] for key in sorted(unique)])


def overwriting(*columns: str) -> str:
    """An `on_conflict` that takes these columns from the new row."""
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


@lru_cache(maxsize=256)
def _with_placeholders(sql: str, dialect: str, rows: int, columns: int) -> str:
    row = f"({', '.join([_PLACEHOLDERS[dialect]] * columns)})"
    return sql.format(rows=", ".join([row] * rows))


def _names(columns: Iterable[sa.Column[Any]]) -> str:
    return ", ".join(f'"{column.name}"' for column in columns)
