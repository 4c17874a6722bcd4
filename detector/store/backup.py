"""Copies a SQLite store that may be in use. The file alone lacks the commits in its log."""

import os
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from detector.store.database import Store
from detector.util.errors import UserError

_OWN_SUFFIXES = ("", "-wal", "-shm", "-journal", ".lock")


def back_up(store: Store, target: Path) -> int:
    """Puts a whole copy at `target`, or changes nothing there. Returns its size in bytes.

    The store is not migrated, so the release that wrote it can open the copy.
    """
    if store.file is None:
        raise UserError(
            f"store {store.name} is PostgreSQL: use your database's snapshots, or "
            "`pg_dump --format=custom --file=FILE URL`, which is safe while the service runs"
        )
    try:
        if not store.file.is_file():
            raise UserError(f"there is no store at {store.file}")
        if reason := _reason_to_keep(target, store.file.resolve()):
            raise UserError(f"{target} {reason}; give the copy another name")
        # In the same file system, so that the rename is atomic. Only its owner can enter it.
        with tempfile.TemporaryDirectory(prefix=".detector-backup-", dir=target.parent) as folder:
            copy = Path(folder, "copy.db").absolute()
            copy.touch(0o600)
            _copy(store.file, copy)
            _sync(copy)
            copy.replace(target)
        _sync(target.parent)
        return target.stat().st_size
    except OSError as error:
        raise UserError(f"{target}: {error.strerror}") from None
    except sqlite3.Error as error:
        raise UserError(f"cannot copy {store.file} to {target}: {error}") from None


def _reason_to_keep(target: Path, store: Path) -> str | None:
    """Why a copy must not take the place of `target`, if it must not."""
    own = [f"{store}{suffix}" for suffix in _OWN_SUFFIXES]
    if os.path.realpath(target) in own or (target.exists() and target.samefile(store)):
        return "is the store itself, or one of its files"
    if Path(f"{target}-wal").exists():  # SQLite would apply that log to the copy.
        return f"is a database in use, or was not closed: there is a {target.name}-wal"
    if target == Path("-") or (target.exists() and not target.is_file()):
        return "is not a regular file"
    if target.exists() and target.stat().st_size and not _is_store(target):
        return "exists, and is no earlier backup"
    return None


def _is_store(file: Path) -> bool:
    """Whether a file that is not in use is a store, and not some other program's database."""
    # As immutable, it gets no journal or log beside it.
    with closing(sqlite3.connect(f"{file.absolute().as_uri()}?immutable=1", uri=True)) as database:
        try:
            database.execute(
                "SELECT version_num FROM alembic_version, timelines, watermark LIMIT 1"
            )
        except sqlite3.DatabaseError:
            return False
    return True


def _copy(store: Path, copy: Path) -> None:
    with closing(sqlite3.connect(store)) as connection:
        # An empty file is a database too, and its copy would replace a good one.
        connection.execute("SELECT version_num FROM alembic_version").fetchall()
        connection.execute("VACUUM INTO ?", [str(copy)])


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
