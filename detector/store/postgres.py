"""Connections to PostgreSQL that wait for nothing without a deadline, and keep no one waiting."""

import threading
import time
import weakref
from collections.abc import Generator
from contextlib import suppress
from typing import Any

import psycopg
import sqlalchemy as sa

STATEMENT_SECONDS = 15
# A replica that is silent for this long in a transaction is paused or gone, and loses its locks.
SILENT_SECONDS = 10
_KEEPALIVE_SECONDS = 2
# For the server to report its own timeout, before the client gives up on it.
_GRACE_SECONDS = 5

_OPTIONS = {
    "client_encoding": "utf8",
    "connect_timeout": "5",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "tcp_user_timeout": "30000",
}
# SQL_ASCII keeps whatever bytes it is given.
_FIT_ENCODINGS = ("UTF8", "SQL_ASCII")

# The server's own timeout does not cover a client that stops within a pipeline or a result.
END_STALLED = sa.text(f"""
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity AS activity
    WHERE datname = current_database() AND usename = session_user
      AND state = 'active' AND wait_event_type = 'Client'
      AND state_change < statement_timestamp() - interval '{SILENT_SECONDS} s'
      AND EXISTS (
        SELECT FROM pg_locks
        WHERE pid = activity.pid AND mode IN ('RowShareLock', 'RowExclusiveLock')
          AND relation = ANY (CAST(CAST(:tables AS text[]) AS regclass[]))
      )
""")


class _Connection(psycopg.Connection[Any]):
    """A connection with a deadline on every answer, and a keep-alive in long transactions."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.statement_seconds: float = STATEMENT_SECONDS
        self._heard_at = time.monotonic()
        self._ending = threading.RLock()

    def wait(self, gen: Any, *args: Any, **kwargs: Any) -> Any:
        """Runs one exchange with the server, within the deadline. Every exchange passes here."""
        return super().wait(self._within_deadline(gen), *args, **kwargs)

    def commit(self) -> None:
        with self._ending:
            super().commit()
            self.statement_seconds = STATEMENT_SECONDS

    def rollback(self) -> None:
        with self._ending:
            super().rollback()
            self.statement_seconds = STATEMENT_SECONDS

    def close(self) -> None:
        with self._ending:
            super().close()

    def keep_alive(self) -> None:
        """Tells the server that a transaction is busy computing, and not abandoned."""
        if time.monotonic() > self._heard_at + _KEEPALIVE_SECONDS:
            with self._ending, suppress(psycopg.Error):  # Its owner will meet the error too.
                if self.info.transaction_status == psycopg.pq.TransactionStatus.INTRANS:
                    self.execute("SELECT 1")

    def _within_deadline(self, exchange: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        self._heard_at, patience = time.monotonic(), self.statement_seconds + _GRACE_SECONDS
        try:
            awaited = next(exchange)
            while True:
                if ready := (yield awaited):
                    self._heard_at = time.monotonic()
                elif time.monotonic() > self._heard_at + patience:
                    self.pgconn.finish()
                    raise psycopg.OperationalError(f"no answer within {patience:.0f} s")
                awaited = exchange.send(ready)
        except StopIteration as done:
            return done.value


def create_engine(url: sa.URL, closed: threading.Event) -> sa.Engine:
    """An engine whose connections are kept alive until `closed` is set."""
    url = url.set(drivername="postgresql+psycopg", query={**_OPTIONS, **url.query})
    engine = sa.create_engine(url)
    connections: set[weakref.ref[_Connection]] = set()

    @sa.event.listens_for(engine, "do_connect")
    def connect(_dialect: object, _record: object, args: Any, options: Any) -> _Connection:
        connection = _Connection.connect(*args, **options)
        try:
            _configure(connection)
        except psycopg.Error:
            connection.close()
            raise
        connections.add(weakref.ref(connection, connections.discard))
        return connection

    def keep_alive() -> None:
        while not closed.wait(_KEEPALIVE_SECONDS):
            for connection in filter(None, (reference() for reference in connections.copy())):
                connection.keep_alive()

    threading.Thread(target=keep_alive, name="store-keepalive", daemon=True).start()
    return engine


def allow_statements(connection: sa.Connection, seconds: int) -> None:
    connection.exec_driver_sql(f"SET LOCAL statement_timeout = '{seconds}s'")
    driver = connection.connection.driver_connection
    assert isinstance(driver, _Connection)
    driver.statement_seconds = seconds


def _configure(connection: _Connection) -> None:
    encoding = connection.info.parameter_status("server_encoding")
    if encoding not in _FIT_ENCODINGS:
        raise psycopg.OperationalError(
            f"the database's encoding is {encoding}, which cannot hold every event; "
            "create one with ENCODING 'UTF8', and move any data with pg_dump"
        )
    connection.execute(f"SET statement_timeout = '{STATEMENT_SECONDS}s'")
    connection.execute(f"SET idle_in_transaction_session_timeout = '{SILENT_SECONDS}s'")
    connection.commit()
