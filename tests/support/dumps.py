"""Loads the SQL dump of an earlier release's store."""

import gzip
import sqlite3
from contextlib import closing

import sqlalchemy as sa
from alembic import command, config

import detector.store
from detector.store.database import Store


def load_dump(url, dump, edits=""):
    """Copies the dump's rows into an empty store of its format, after the SQL in `edits`."""
    text = gzip.decompress(dump.read_bytes()).decode() if dump.suffix == ".gz" else dump.read_text()
    with closing(sqlite3.connect(":memory:")) as old, Store(url) as store:
        old.executescript(f"{text}\n{edits}")
        old.row_factory = sqlite3.Row
        with store.transaction() as connection:
            settings = config.Config(attributes={"connection": connection})
            settings.set_main_option("script_location", f"{detector.store.__path__[0]}/migrations")
            command.upgrade(settings, old.execute("SELECT * FROM alembic_version").fetchone()[0])
            tables = sa.MetaData()
            tables.reflect(connection)
            for name, table in tables.tables.items():
                connection.execute(table.delete())
                if rows := list(map(dict, old.execute(f"SELECT * FROM {name}"))):
                    connection.execute(table.insert(), rows)


def select(url, query):
    """The rows of a query on a store of any format."""
    with Store(url) as store, store.transaction(writes=False) as connection:
        return connection.execute(sa.text(query)).all()
