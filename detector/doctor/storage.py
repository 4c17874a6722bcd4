"""Looks at the store without creating, migrating or claiming it: the service may be running."""

import os
import time
from collections.abc import Iterator
from pathlib import Path

import sqlalchemy as sa
from alembic.runtime.migration import MigrationContext

from detector.decoding.outcomes import Heartbeat
from detector.doctor.result import Result, Status
from detector.store.database import Store
from detector.store.heartbeats import list_heartbeats
from detector.store.schema import REVISION, watermark
from detector.util.durations import MINUTE, format_duration
from detector.util.errors import UserError
from detector.util.text import counted, listed

_SILENT_AFTER = 15 * MINUTE


def check_store(url: str) -> list[Result]:
    try:
        with Store(url) as store:
            return list(_check(store))
    except UserError as error:
        fix = "Check `store` in the config, and that the database is up and lets this user write."
        return [Result("store", Status.FAIL, str(error), fix)]


def _check(store: Store) -> Iterator[Result]:
    if store.file and (blocked := _unwritable(store.file)):
        fix = "Create it, give it to the service's user, or point `store` somewhere else."
        yield Result("store", Status.FAIL, f"{blocked} is missing or cannot be written", fix)
        return
    if store.file and not store.file.exists():
        yield Result("store", Status.OK, f"`detector run` will create {store.file}")
        return
    with store.transaction(writes=False) as connection:
        revision = MigrationContext.configure(connection).get_current_revision()
    if revision is None or revision < REVISION:
        yield Result("store", Status.OK, f"{store.name} answers; `detector run` will migrate it")
    elif revision > REVISION:
        detail = f"{store.name} has format {revision}, and this release reads up to {REVISION}"
        yield Result("store", Status.FAIL, detail, "Upgrade the detector.")
    else:
        with store.transaction() as connection:
            connection.execute(watermark.delete().where(sa.false()))
            heartbeats = list_heartbeats(connection)
        yield Result("store", Status.OK, f"{store.name} can be read and written")
        if heartbeats:
            yield _judge_heartbeats(heartbeats)


def _unwritable(file: Path) -> Path | None:
    """SQLite keeps its log beside the file, so the folder counts too."""
    paths = [file.parent, file] if file.exists() else [file.parent]
    return next((path for path in paths if not os.access(path, os.W_OK)), None)


def _judge_heartbeats(heartbeats: list[Heartbeat]) -> Result:
    clock = time.time()
    silent = [
        f"{each.account} in {each.region} ({format_duration(clock - each.time)})"
        for each in sorted(heartbeats, key=lambda each: each.time)
        if clock - each.time > _SILENT_AFTER
    ]
    if not silent:
        return Result(
            "heartbeats", Status.OK, f"{counted(len(heartbeats), 'forwarder')} heard from"
        )
    return Result(
        "heartbeats",
        Status.WARN,
        f"nothing lately from {listed(silent)}",
        "If the service is running, check the forwarder's stack there, and the bus's policy.",
    )
