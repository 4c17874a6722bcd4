"""Queries on the page's sessions. They are in the store so that all replicas share them."""

from collections.abc import Collection

import sqlalchemy as sa
from sqlalchemy import Connection

from detector.store.schema import sessions


def begin_session(connection: Connection, digest: bytes, clock: float, seconds: float) -> None:
    """Adds a session and deletes the expired ones, so the table needs no other clean-up."""
    connection.execute(sessions.delete().where(sessions.c.expires_at <= clock))
    connection.execute(sessions.insert().values(digest=digest, expires_at=clock + seconds))


def find_session(connection: Connection, digests: Collection[bytes], clock: float) -> bytes | None:
    """The digest, among these, of a session that is in force."""
    in_force = (sessions.c.digest.in_(digests), sessions.c.expires_at > clock)
    found: bytes | None = connection.scalar(sa.select(sessions.c.digest).where(*in_force))
    return found


def end_sessions(connection: Connection, digests: Collection[bytes]) -> None:
    connection.execute(sessions.delete().where(sessions.c.digest.in_(digests)))
