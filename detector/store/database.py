"""Connections, transactions and locks: all that differs between SQLite and PostgreSQL."""

import asyncio
import fcntl
import re
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

import sqlalchemy as sa
from sqlalchemy import Connection
from sqlalchemy.dialects import postgresql, sqlite

from detector.store.schema import REVISION
from detector.util.errors import UserError

P = ParamSpec("P")
T = TypeVar("T")

_SQLITE_BUSY_SECONDS = 5
# Without these, a server that vanishes leaves a replica waiting, and a replica that vanishes
# leaves its locks held.
_POSTGRES_OPTIONS = {
    "connect_timeout": "5",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "tcp_user_timeout": "30000",
}
_POSTGRES_IDLE_TRANSACTION = "SET idle_in_transaction_session_timeout = '120s'"


class StoreError(UserError):
    """The database is locked, full or out of reach. Nothing was committed; try again."""


class Store:
    """Runs query functions, each in a transaction of its own.

    A query function takes a connection as its first argument. The service awaits `write` and
    `read`, which have a thread each, so that a long write never holds up a scrape.
    """

    def __init__(self, url: str) -> None:
        parsed = _parse(url)
        self.name = parsed.set(query={}).render_as_string(hide_password=True)
        self.file = Path(parsed.database or "") if parsed.drivername == "sqlite" else None
        self._engine = _sqlite_engine(parsed) if self.file else _postgres_engine(parsed)
        self._writer = ThreadPoolExecutor(1, "store-writer")
        self._reader = ThreadPoolExecutor(1, "store-reader")
        self._held = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._writer.shutdown(cancel_futures=True)
        self._reader.shutdown(cancel_futures=True)
        self._engine.dispose()
        self._held.close()

    def claim_for_service(self) -> None:
        """Takes the lock that lets one `run` at a time use a SQLite store."""
        if self.file is None:
            return
        path = Path(f"{self.file.resolve()}.lock")
        try:
            fcntl.flock(self._held.enter_context(path.open("a")), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UserError(
                f"{self.file} is in use by another `detector run`. SQLite serves one process; "
                "for several replicas, use PostgreSQL as the store."
            ) from None
        except OSError as error:
            raise UserError(f"store: {path}: {error.strerror}") from None

    def migrate(self) -> None:
        with self.transaction(writes=False) as connection:
            if _revision(connection) == REVISION:
                return
        with self.transaction() as connection:
            lock(connection, "migrate")
            _upgrade(connection, self.name)

    @contextmanager
    def transaction(self, *, writes: bool = True) -> Iterator[Connection]:
        try:
            with self._engine.connect() as connection, connection.begin():
                if self.file:
                    # A deferred transaction that starts to write fails at once, without waiting.
                    connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")
                yield connection
        except sa.exc.DBAPIError as error:
            cause = " ".join(str(error.orig).split())
            raise StoreError(f"store {self.name}: {cause}") from None

    async def write(
        self, query: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        work = partial(self._run, True, lambda connection: query(connection, *args, **kwargs))
        return await asyncio.get_running_loop().run_in_executor(self._writer, work)

    async def read(
        self, query: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        work = partial(self._run, False, lambda connection: query(connection, *args, **kwargs))
        return await asyncio.get_running_loop().run_in_executor(self._reader, work)

    def _run(self, writes: bool, query: Callable[[Connection], T]) -> T:
        with self.transaction(writes=writes) as connection:
            return query(connection)


def upsert(connection: Connection, table: sa.Table) -> sqlite.Insert | postgresql.Insert:
    """An INSERT that takes ON CONFLICT."""
    return sqlite.insert(table) if connection.dialect.name == "sqlite" else postgresql.insert(table)


def lock(connection: Connection, name: str) -> None:
    """Waits for a named lock, held to the end of the transaction. SQLite has one writer anyway."""
    if connection.dialect.name == "postgresql":
        key = sa.cast(zlib.crc32(f"detector {name}".encode()), sa.BigInteger)
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(key)))


def _parse(url: str) -> sa.URL:
    # After a bare @, the rest of a password would pass for the host, and be shown in errors.
    if not re.match(r"[^:]+://[^:/]*:[^@]*@.*@", url):
        with suppress(ValueError, sa.exc.ArgumentError):  # Their messages can quote the password.
            return sa.make_url(url)
    raise UserError("store: not a URL; %-encode a password's punctuation")


def _sqlite_engine(url: sa.URL) -> sa.Engine:
    # SQLite compiles and caches an INSERT for each number of rows, so the number is kept small.
    options = {"timeout": _SQLITE_BUSY_SECONDS}
    engine = sa.create_engine(url, connect_args=options, insertmanyvalues_page_size=32)

    @sa.event.listens_for(engine, "connect")
    def configure(driver: Any, _: object) -> None:
        driver.isolation_level = None  # `Store.transaction` says BEGIN itself.
        driver.execute("PRAGMA journal_mode = WAL")
        # A commit is followed by an acknowledgement, so it must survive a power cut.
        driver.execute("PRAGMA synchronous = FULL")
        driver.execute("PRAGMA cache_size = -8000")
        driver.execute("PRAGMA wal_autocheckpoint = 10000")
        driver.execute("PRAGMA journal_size_limit = 67108864")

    return engine


def _postgres_engine(url: sa.URL) -> sa.Engine:
    url = url.set(drivername="postgresql+psycopg", query={**_POSTGRES_OPTIONS, **url.query})
    try:
        engine = sa.create_engine(url, pool_pre_ping=True)
    except ImportError:
        raise UserError(
            "store: PostgreSQL needs the extra: cloudtrail-detector[postgres]"
        ) from None

    @sa.event.listens_for(engine, "connect")
    def configure(driver: Any, _: object) -> None:
        driver.execute(_POSTGRES_IDLE_TRANSACTION)
        driver.commit()

    return engine


def _revision(connection: Connection) -> str | None:
    if not sa.inspect(connection).has_table("alembic_version"):
        return None
    return connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()


def _upgrade(connection: Connection, name: str) -> None:
    from alembic import command, config, util

    settings = config.Config(attributes={"connection": connection})
    folder = str(Path(__file__).with_name("migrations"))
    settings.set_main_option("script_location", folder.replace("%", "%%"))
    try:
        command.upgrade(settings, "head")
    except util.CommandError:
        raise UserError(
            f"store {name} has format {_revision(connection)}, written by a later release; "
            f"this one reads up to {REVISION}"
        ) from None
