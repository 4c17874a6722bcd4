"""Moves timelines that were read from history into the store."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from sqlalchemy import Connection

from detector.alerting.grouping import REVIEW_BATCH, adopt
from detector.config import Config
from detector.correlation.incident import Incident
from detector.correlation.timelines import Timelines
from detector.correlation.verdict import in_report_order
from detector.incidents.append import append_entries
from detector.incidents.recompute import lock_accounts, recompute_stale
from detector.incidents.rulebook import Rulebook
from detector.rules.entry import TimelineEntry, by_timeline
from detector.store.alerts import alerts_of
from detector.store.database import Store
from detector.store.ledger_writes import record_attempts, record_grants
from detector.store.usage import CALLS_PER_COMMIT
from detector.util.errors import UserError

ENTRIES_PER_COMMIT = 2000
# SQLite has no queue for its lock. Without a pause, a running service would never get it.
_PAUSE_SECONDS = 0.1


@dataclass(frozen=True, slots=True)
class Loaded:
    incidents: list[Incident]
    """The incidents that were added or changed, oldest first."""
    too_late: int
    alerts: dict[str, str | None]
    """The id of each incident's alert, by the incident's id."""


def load_timelines(
    store: Store, config: Config, rulebook: Rulebook, timelines: Timelines, now: int
) -> Loaded:
    # The ledger goes first, since a loss on one timeline can have its repair on another.
    for entries in _whole_timelines(timelines):
        with _turn(store) as connection:
            lock_accounts(connection, (key.account for key, _ in entries))
            record_grants(connection, grouped := by_timeline(entries), time.time())
            record_attempts(connection, grouped, time.time())
    changes, too_late, more = [], 0, True
    for usage in timelines.all_usage.in_parts(CALLS_PER_COMMIT):
        with _turn(store) as connection:
            append_entries(connection, [], rulebook, time.time(), usage=usage, fold_later=True)
    for entries in _whole_timelines(timelines):
        with _turn(store) as connection:
            appended = append_entries(connection, entries, rulebook, time.time(), now)
        changes += appended.changes
        too_late += appended.too_late
    while more:
        with _turn(store) as connection:
            changed, failures, more = recompute_stale(connection, rulebook, time.time(), now)
        if failures:
            raise UserError(f"cannot work out {failures[0].item.subject}: {failures[0].error}")
        changes += changed
    # Oldest first, as they were once alerted, so that each alert takes the id that it had.
    incidents = sorted(
        {change.after.id: change.after for change in changes}.values(), key=in_report_order
    )
    still_open = [incident.id for incident in incidents if incident.is_open]
    for start in range(0, len(still_open), REVIEW_BATCH):
        with store.transaction() as connection:
            adopt(connection, config, still_open[start : start + REVIEW_BATCH], time.time())
    ids = [incident.id for incident in incidents]
    alerts: dict[str, str | None] = {}
    with store.transaction(writes=False) as connection:
        for start in range(0, len(ids), REVIEW_BATCH):
            alerts |= alerts_of(connection, ids[start : start + REVIEW_BATCH])
    return Loaded(incidents, too_late, alerts)


@contextmanager
def _turn(store: Store) -> Iterator[Connection]:
    """A transaction that lets a running service in after it."""
    with store.transaction() as connection:
        yield connection
    if store.file:
        time.sleep(_PAUSE_SECONDS)


def _whole_timelines(timelines: Timelines) -> Iterator[list[TimelineEntry]]:
    """Batches of whole timelines, so a running service never sees a loss without its repair."""
    batch: list[TimelineEntry] = []
    for key, entries in timelines:
        batch += [(key, entry) for entry in entries]
        if len(batch) >= ENTRIES_PER_COMMIT:
            yield batch
            batch = []
    yield batch
