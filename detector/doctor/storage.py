"""Looks at the store without creating, migrating or claiming it: the service may be running."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import sqlalchemy as sa

from detector.accounts import Member
from detector.decoding.outcomes import Heartbeat
from detector.doctor.result import Result, Status
from detector.store.accounts import list_members
from detector.store.database import Store, revision_of
from detector.store.heartbeats import list_heartbeats
from detector.store.schema import REVISION, watermark
from detector.store.usage import load_coverage
from detector.usage.coverage import Coverage
from detector.util.errors import UserError


class StoreReport(NamedTuple):
    """The store's check, with its contents if a service of this release has used it."""

    result: Result
    heartbeats: list[Heartbeat] | None = None
    members: Sequence[Member] = ()
    coverage: Coverage | None = None


def check_store(url: str) -> StoreReport:
    try:
        with Store(url) as store:
            return _check(store)
    except UserError as error:
        fix = "Check `store` in the config, and that the database is up and lets this user write."
        return StoreReport(Result("store", Status.FAIL, str(error), fix))


def _check(store: Store) -> StoreReport:
    if result := _without_contents(store):
        return StoreReport(result)
    with store.transaction() as connection:
        connection.execute(watermark.delete().where(sa.false()))
        heartbeats, members = list_heartbeats(connection), list_members(connection)
        coverage = load_coverage(connection)
    result = Result("store", Status.OK, f"{store.name} can be read and written")
    return StoreReport(result, heartbeats, members, coverage)


def _without_contents(store: Store) -> Result | None:
    """The result for a store whose tables this release cannot read as they are."""
    if store.file and (blocked := _unwritable(store.file)):
        fix = "Create it, give it to the service's user, or point `store` somewhere else."
        return Result("store", Status.FAIL, f"{blocked} is missing or cannot be written", fix)
    if store.file and not store.file.exists():
        return Result("store", Status.OK, f"`detector run` will create {store.file}")
    revision = store.query(revision_of)
    if revision is None or revision < REVISION:
        return Result("store", Status.OK, f"{store.name} answers; `detector run` will migrate it")
    if revision > REVISION:
        detail = f"{store.name} has format {revision}, and this release reads up to {REVISION}"
        return Result("store", Status.FAIL, detail, "Upgrade the detector.")
    return None


def _unwritable(file: Path) -> Path | None:
    """The file or its folder, where SQLite keeps its log, if that cannot be written."""
    paths = [file.parent, file] if file.exists() else [file.parent]
    return next((path for path in paths if not os.access(path, os.W_OK)), None)
