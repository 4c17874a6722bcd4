"""The organisation's accounts as last read, for restarts, other replicas and commands."""

from collections.abc import Iterable

import msgspec
import sqlalchemy as sa
from sqlalchemy import Connection

from detector.accounts import Member, with_leavers
from detector.store.database import lock
from detector.store.incidents import IS_OPEN
from detector.store.schema import accounts, heartbeats, incidents


def save_members(connection: Connection, members: Iterable[Member], clock: float) -> None:
    """Replaces the accounts. One that has left the organisation stays, as `with_leavers` has it."""
    lock(connection, "members")
    rows = [
        {"id": member.id, "read_at": clock, "body": msgspec.msgpack.encode(member)}
        for member in with_leavers(members, list_members(connection))
    ]
    if rows:
        connection.execute(accounts.delete())
        connection.execute(accounts.insert(), rows)


def list_members(connection: Connection) -> list[Member]:
    bodies = connection.scalars(sa.select(accounts.c.body).order_by(accounts.c.id))
    return [msgspec.msgpack.decode(body, type=Member) for body in bodies]


def members_read_at(connection: Connection) -> float:
    """When the accounts were last read, or zero if they never were."""
    return connection.scalar(sa.select(sa.func.max(accounts.c.read_at))) or 0


def accounts_seen(connection: Connection) -> set[str]:
    """The accounts that have a heartbeat or an open incident."""
    query = sa.union(sa.select(heartbeats.c.account), sa.select(incidents.c.account).where(IS_OPEN))
    return set(filter(None, connection.scalars(query)))
