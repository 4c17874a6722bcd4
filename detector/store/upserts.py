"""Inserts many rows. SQLAlchemy's work on each value would cost more than the database's."""

from collections.abc import Iterable
from functools import lru_cache
from itertools import chain
from operator import itemgetter
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy import Connection

# SQLite compiles and keeps a statement for each number of rows. PostgreSQL is a round trip away.
_ROWS_A_STATEMENT = {"sqlite": 32, "postgresql": 1000}
_PLACEHOLDERS = {"sqlite": "?", "postgresql": "%s"}


class BulkUpsert(NamedTuple):
    """An INSERT into a table whose primary key is its first columns."""

    table: sa.Table
    on_conflict: str
    """The SQL after DO UPDATE SET. The old row is `stored`, and the new one `excluded`."""
    returns_keys: bool = False

    def run(self, connection: Connection, rows: Iterable[tuple[Any, ...]]) -> list[Any]:
        """Each row has a value for every column, as the driver takes it: see `storable`.

        Of rows with the same key, the last is taken. They are written in key order, so that
        writers cannot deadlock. Returns the keys of those that were written, if asked for.
        """
        dialect, key_of = connection.dialect.name, itemgetter(slice(len(self.table.primary_key)))
        unique = {key_of(row): row for row in rows}
        in_order, size = [unique[key] for key in sorted(unique)], _ROWS_A_STATEMENT[dialect]
        written: list[Any] = []
        for start in range(0, len(in_order), size):
            page = in_order[start : start + size]
            sql = _sql(self, dialect, len(page))
            result = connection.exec_driver_sql(sql, tuple(chain.from_iterable(page)))
            if self.returns_keys:
                written += result.all()
        return written


def overwriting(*columns: str) -> str:
    """An `on_conflict` that takes these columns from the new row."""
    return ", ".join(f'"{name}" = excluded."{name}"' for name in columns)


@lru_cache(maxsize=256)
def _sql(upsert: BulkUpsert, dialect: str, rows: int) -> str:
    table = upsert.table
    row = f"({', '.join([_PLACEHOLDERS[dialect]] * len(table.columns))})"
    columns, key = _names(table.columns), _names(table.primary_key)
    return (
        f"INSERT INTO {table.name} AS stored ({columns}) VALUES {', '.join([row] * rows)} "
        f"ON CONFLICT ({key}) DO UPDATE SET {upsert.on_conflict}"
    ) + (f" RETURNING {key}" if upsert.returns_keys else "")


def _names(columns: Iterable[sa.Column[Any]]) -> str:
    return ", ".join(f'"{column.name}"' for column in columns)
