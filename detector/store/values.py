"""Sends many rows in one statement. SQLAlchemy's work on each value would cost the most."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from typing import Any

from sqlalchemy import Connection

# SQLite compiles and keeps a statement for each number of rows. PostgreSQL is a round trip away.
_ROWS_A_STATEMENT = {"sqlite": 32, "postgresql": 1000}
_PLACEHOLDERS = {"sqlite": "?", "postgresql": "%s"}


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
