"""Inserts many rows, or updates those that are there."""

from collections.abc import Iterable
from operator import itemgetter
from typing import Any

import sqlalchemy as sa
from sqlalchemy import Connection

from detector.store.values import execute_with_values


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


def _names(columns: Iterable[sa.Column[Any]]) -> str:
    return ", ".join(f'"{column.name}"' for column in columns)
