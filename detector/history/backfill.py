"""Moves timelines that were read from history into the store."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from detector.alerting.grouping import REVIEW_BATCH, adopt
from detector.config import Config
from detector.correlation.incident import Incident
from detector.correlation.timelines import Timelines
from detector.correlation.verdict import in_report_order
from detector.incidents.append import append_entries
from detector.incidents.rulebook import Rulebook
from detector.rules.entry import TimelineEntry
from detector.store.database import Store

ENTRIES_PER_COMMIT = 2000
# SQLite has no queue for its lock. Without a pause, a running service would never get it.
_PAUSE_SECONDS = 0.1


@dataclass(slots=True)
class Loaded:
    incidents: list[Incident] = field(default_factory=list)
    """Those that were added or changed, oldest first."""
    too_late: int = 0


def load_timelines(
    store: Store, config: Config, rulebook: Rulebook, timelines: Timelines, now: int
) -> Loaded:
    loaded = Loaded()
    for number, entries in enumerate(_whole_timelines(timelines)):
        if number and store.file:
            time.sleep(_PAUSE_SECONDS)
        with store.transaction() as connection:
            appended = append_entries(connection, entries, rulebook, time.time(), now)
        loaded.incidents += [change.after for change in appended.changes]
        loaded.too_late += appended.too_late
    # Oldest first, as they were once alerted, so that each alert takes the id that it had.
    loaded.incidents.sort(key=in_report_order)
    still_open = [incident.id for incident in loaded.incidents if incident.is_open]
    for start in range(0, len(still_open), REVIEW_BATCH):
        with store.transaction() as connection:
            adopt(connection, config, still_open[start : start + REVIEW_BATCH], time.time())
    return loaded


def _whole_timelines(timelines: Timelines) -> Iterator[list[TimelineEntry]]:
    """Batches of whole timelines, so a running service never sees a loss without its repair."""
    batch: list[TimelineEntry] = []
    for key, entries in timelines:
        batch += [(key, entry) for entry in entries]
        if len(batch) >= ENTRIES_PER_COMMIT:
            yield batch
            batch = []
    yield batch
