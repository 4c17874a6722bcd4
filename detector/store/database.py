"""Connections, transactions and locks: all that differs between SQLite and PostgreSQL."""

import asyncio
import fcntl
import re
import sqlite3
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

import sqlalchemy as sa
from sqlalchemy import Connection

from detector.store.schema import REVISION, metadata
from detector.util.durations import HOUR, MINUTE
from detector.util.errors import UserError

P = ParamSpec("P")
T = TypeVar("T")

_SQLITE_BUSY_SECONDS = 5
# SQLite's writers do not queue, so one can miss many turns. The service's tasks retry by
# themselves; a command has only this.
_COMMAND_WAITS_SECONDS = 2 * MINUTE
_SLOW_TO_BEGIN_SECONDS = 2
_POSTGRES_LIMIT_EXCEEDED = "54"
# One for each of the four lines in which HTTP requests take turns, and one left for the service.
READERS = 5
_LOCK = sa.text("SELECT pg_advisory_xact_lock(key) FROM unnest(CAST(:keys AS bigint[])) AS key")
_SHARED_LOCK = sa.text(_LOCK.text.replace("_lock(", "_lock_shared("))
_REVISION = sa.text("SELECT version_num FROM alembic_version")


class StoreError(UserError):
    """The database is locked, full or out of reach. Nothing was committed; try again."""


class UnsavableError(StoreError):
    """The database refuses these values, and would again."""


class OutdatedError(StoreError):
    """Another release has migrated the store since this process opened it."""


class _ConnectionLostError(StoreError):
    """The connection was lost before the commit was sent."""


class Store:
    """Runs query functions, each in a transaction of its own.

    A query function takes a connection as its first argument. The service awaits `write` and
    `read`, which have threads of their own, so that a long write never holds up a scrape.

    After `migrate`, each write first checks that no other release has migrated the store since.
    """

    def __init__(self, url: str) -> None:
        parsed = _parse(url)
        self.name = parsed.set(query={}).render_as_string(hide_password=True)
        self.file = Path(parsed.database or "") if parsed.drivername == "sqlite" else None
        self.on_interruption: Callable[[float], None] = lambda since: None
        """Told the monotonic start of each `write` that the store failed or kept waiting."""
        self.outdated: str | None = None
        """Why this process may use the store no more, once it has found another format there."""
        self._is_migrated = False
        self._unreachable = (0.0, "")
        """When connecting last failed, and why."""
        self._closed = threading.Event()
        self._engine = (
            _sqlite_engine(parsed) if self.file else _postgres_engine(parsed, self._closed)
        )
        self._writer = ThreadPoolExecutor(1, "store-writer")
        self._reader = ThreadPoolExecutor(READERS, "store-reader")
        self._held = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._writer.shutdown(cancel_futures=True)
        self._reader.shutdown(cancel_futures=True)
        self._closed.set()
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
        """Brings the store to this release's format. Raises UserError if it has a later one."""
        if self.query(revision_of) != REVISION:
            with self.transaction() as connection:
                allow_statements(connection, HOUR)
                lock(connection, "migrate")
                _upgrade(connection, self.name)
        self._is_migrated = True

    def check_format(self, connection: Connection) -> None:
        """Raises OutdatedError if the store's format is no longer this release's."""
        if (found := connection.scalar(_REVISION)) != REVISION:
            self.outdated = (
                f"store {self.name} now has format {found}, which another release wrote; "
                f"this one works on {REVISION}"
            )
            raise OutdatedError(self.outdated)

    @contextmanager
    def transaction(
        self, *, writes: bool = True, checked: bool = True, patience: float = _COMMAND_WAITS_SECONDS
    ) -> Iterator[Connection]:
        """A connection in a transaction, which commits unless the block raises.

        `patience` is the seconds for which to go on asking for SQLite's write lock.
        """
        if self.outdated:
            raise OutdatedError(self.outdated)
        connection, is_committing = None, False
        try:
            with self._engine.connect() as connection, connection.begin():
                if self.file:
                    _begin_on_sqlite(connection, writes, patience)
                if writes and checked and self._is_migrated:
                    # A migration waits for this transaction, or this transaction for it.
                    lock(connection, "migrate", shared=True)
                    self.check_format(connection)
                yield connection
                is_committing = True
        except sa.exc.DBAPIError as error:
            message = f"store {self.name}: {' '.join(str(error.orig).split())}"
            if connection is None:
                self._unreachable = (time.monotonic(), message)
            if error.connection_invalidated and not is_committing:
                raise _ConnectionLostError(message) from None
            raise (UnsavableError if is_data_fault(error) else StoreError)(message) from None

    def query(
        self, query: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Reads in the calling thread, as a command does."""
        with self.transaction(writes=False) as connection:
            return query(connection, *args, **kwargs)

    async def write(
        self, query: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        return await self._submit(lambda c: query(c, *args, **kwargs), writes=True, checked=True)

    async def write_progress(
        self, query: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Writes a lease, a position or a watermark, without the check of the format.

        These are all that an idle service writes, and the check would add a third to its load.
        """
        return await self._submit(lambda c: query(c, *args, **kwargs), writes=True, checked=False)

    async def read(
        self, query: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        return await self._submit(lambda c: query(c, *args, **kwargs), writes=False, checked=False)

    async def _submit(self, query: Callable[[Connection], T], *, writes: bool, checked: bool) -> T:
        asked_at = time.monotonic()

        def run() -> T:
            # Or each call in the queue would wait for the deadlines of all that are before it.
            failed_at, why = self._unreachable
            if failed_at > asked_at:
                self.on_interruption(asked_at)
                raise StoreError(why)
            with suppress(_ConnectionLostError):  # The server may be well, and give a new one.
                return self._run_once(query, writes, checked)
            return self._run_once(query, writes, checked)

        thread = self._writer if writes else self._reader
        return await asyncio.get_running_loop().run_in_executor(thread, run)

    def _run_once(self, query: Callable[[Connection], T], writes: bool, checked: bool) -> T:
        began = time.monotonic()
        try:
            with self.transaction(writes=writes, checked=checked, patience=0) as connection:
                if writes and time.monotonic() > began + _SLOW_TO_BEGIN_SECONDS:
                    self.on_interruption(began)
                return query(connection)
        except StoreError as error:
            if writes and not is_data_fault(error):
                self.on_interruption(began)
            raise


def is_data_fault(error: Exception) -> bool:
    """Whether a transaction failed for what it worked on, and not for the state of the store."""
    if isinstance(error, sa.exc.DBAPIError):
        code = getattr(error.orig, "sqlstate", None) or ""
        is_refused = isinstance(error, sa.exc.DataError | sa.exc.IntegrityError)
        return is_refused or code.startswith(_POSTGRES_LIMIT_EXCEEDED)
    if isinstance(error, UserError):
        return isinstance(error, UnsavableError)
    return not isinstance(error, MemoryError | OSError)


def lock(connection: Connection, *names: str, shared: bool = False) -> None:
    """Waits for named locks in turn, and holds them to the end of the transaction.

    SQLite has one writer anyway.
    """
    if names and connection.dialect.name == "postgresql":
        connection.execute(_SHARED_LOCK if shared else _LOCK, {"keys": list(map(_lock_key, names))})


def try_to_share(connection: Connection, name: str) -> bool:
    """Takes a shared lock if that needs no wait. Returns whether it did."""
    attempt = sa.func.pg_try_advisory_xact_lock_shared(sa.cast(_lock_key(name), sa.BigInteger))
    return connection.dialect.name != "postgresql" or bool(connection.scalar(sa.select(attempt)))


def allow_statements(connection: Connection, seconds: int) -> None:
    """Lets the statements of this transaction run longer than usual."""
    if connection.dialect.name == "postgresql":
        from detector.store import postgres

        postgres.allow_statements(connection, seconds)


def end_stalled_sessions(connection: Connection) -> int:
    """Frees the locks of replicas that have stopped in mid-statement. Returns how many had."""
    if connection.dialect.name != "postgresql":
        return 0
    from detector.store import postgres

    return len(connection.execute(postgres.END_STALLED, {"tables": [*metadata.tables]}).all())


def _lock_key(name: str) -> int:
    return zlib.crc32(f"detector {name}".encode())


def _begin_on_sqlite(connection: Connection, writes: bool, patience: float) -> None:
    give_up_at = time.monotonic() + patience
    while True:
        try:
            # A deferred transaction that starts to write fails at once, without waiting.
            connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")
            return
        except sa.exc.OperationalError as error:
            is_busy = getattr(error.orig, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY
            if not is_busy or time.monotonic() >= give_up_at:
                raise


def _parse(url: str) -> sa.URL:
    # After a bare @, the rest of a password would pass for the host, and be shown in errors.
    if not re.match(r"[^:]+://[^:/]*:[^@]*@.*@", url):
        with suppress(ValueError, sa.exc.ArgumentError):  # Their messages can quote the password.
            return sa.make_url(url)
    raise UserError("store: not a URL; %-encode a password's punctuation")


def _sqlite_engine(url: sa.URL) -> sa.Engine:
    # Without an adapter, the driver looks for one on each such value, which is slower.
    for kind in (bytes, bool, type(None)):
        sqlite3.register_adapter(kind, lambda value: value)
    engine = sa.create_engine(url, connect_args={"timeout": _SQLITE_BUSY_SECONDS})

    @sa.event.listens_for(engine, "connect")
    def configure(driver: Any, _: object) -> None:
        driver.isolation_level = None  # `Store.transaction` says BEGIN itself.
        # An entry with a document overflows a smaller page. An existing file keeps its size.
        driver.execute("PRAGMA page_size = 8192")
        driver.execute("PRAGMA journal_mode = WAL")
        # A commit is followed by an acknowledgement, so it must survive a power cut.
        driver.execute("PRAGMA synchronous = FULL")
        driver.execute("PRAGMA cache_size = -8000")
        # Or a statement of many rows copies each page that it changes to a temporary file.
        driver.execute("PRAGMA temp_store = MEMORY")
        driver.execute("PRAGMA wal_autocheckpoint = 7500")
        driver.execute("PRAGMA journal_size_limit = 67108864")

    return engine


def _postgres_engine(url: sa.URL, closed: threading.Event) -> sa.Engine:
    try:
        from detector.store import postgres
    except ImportError:
        raise UserError(
            "store: PostgreSQL needs the extra: cloudtrail-detector[postgres]"
        ) from None
    return postgres.create_engine(url, closed)


def revision_of(connection: Connection) -> str | None:
    """The store's format, or None for an empty database."""
    if not sa.inspect(connection).has_table("alembic_version"):
        return None
    return connection.execute(_REVISION).scalar()


def _upgrade(connection: Connection, name: str) -> None:
    from alembic import command, config, util

    settings = config.Config(attributes={"connection": connection})
    folder = str(Path(__file__).with_name("migrations"))
    settings.set_main_option("script_location", folder.replace("%", "%%"))
    try:
        command.upgrade(settings, "head")
    except util.CommandError:
        raise UserError(
            f"store {name} has format {revision_of(connection)}, written by a later release; "
            f"this one reads up to {REVISION}"
        ) from None
