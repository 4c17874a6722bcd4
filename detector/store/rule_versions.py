"""Queries on the saved versions of rules."""

from collections.abc import Collection, Mapping

import sqlalchemy as sa
from sqlalchemy import Connection

from detector.store.bulk import BulkUpsert
from detector.store.incidents import IS_OPEN
from detector.store.schema import incidents, rule_versions
from detector.util.grouping import grouped


def save_versions(connection: Connection, sources: Mapping[str, bytes]) -> None:
    BulkUpsert(rule_versions).run(connection, sources.items())


def load_version(connection: Connection, version: str) -> bytes:
    query = sa.select(rule_versions.c.source).where(rule_versions.c.version == version)
    source: bytes = connection.execute(query).scalar_one()
    return source


def versions_in_use(connection: Connection) -> set[str]:
    """The versions under which the open incidents began."""
    return set(connection.scalars(sa.select(incidents.c.rule_version).where(IS_OPEN).distinct()))


def versions_by_timeline(connection: Connection, keys: Collection[bytes]) -> dict[bytes, list[str]]:
    """For each of these timelines, the versions under which its open incidents began."""
    query = sa.select(incidents.c.timeline, incidents.c.rule_version)
    return grouped(connection.execute(query.where(IS_OPEN, incidents.c.timeline.in_(keys))).all())
