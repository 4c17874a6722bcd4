"""The incidents of an alert, for dispatchers that check it again and again.

Decoding 10,000 takes most of a second, during which no other alert could be sent. So those of a
large alert are kept, only the changed ones are read again, and only so many at a time.
"""

import time
from typing import NamedTuple

from sqlalchemy import Connection

from detector.store.alerts import stamps_of
from detector.store.incidents import StoredIncident, with_ids
from detector.util.durations import MINUTE

READ_AT_ONCE = 1000
KEPT_FROM = 200
"""The incidents of a smaller alert are read anew each time."""
_KEPT_FOR = 3 * MINUTE  # Longer than between two refreshes of an alert.


class Members(NamedTuple):
    """An alert's incidents, as far as they have been read."""

    incidents: list[StoredIncident] | None
    """Oldest first. None while some that have joined, ended or reopened have yet to be read."""
    is_current: bool
    """False if some lack their latest details. A flood of denials must not hold back a page."""


class MemberCache:
    """The decoded incidents of large alerts, for all dispatchers. Use it in the writing thread."""

    def __init__(self) -> None:
        self._kept: dict[str, tuple[float, dict[str, StoredIncident]]] = {}

    def read(self, connection: Connection, alert: str) -> Members:
        """The alert's members. While they are not current, each call reads some more."""
        stamps, (_, known) = stamps_of(connection, alert), self._kept.pop(alert, (0, {}))
        needed, outdated = [], []
        for key, stamp in stamps.items():
            if (stored := known.get(key)) is None or stored.ended_at != stamp[2]:
                needed.append(key)
            elif (stored.version, stored.opened_at) != stamp[:2]:
                outdated.append(key)
        wanted = needed + outdated
        known |= {row.incident.id: row for row in with_ids(connection, wanted[:READ_AT_ONCE])}
        known = {key: known[key] for key in stamps if key in known}
        if len(stamps) >= KEPT_FROM:
            self._kept[alert] = time.monotonic(), known
        incidents = list(known.values()) if len(needed) <= READ_AT_ONCE else None
        return Members(incidents, len(wanted) <= READ_AT_ONCE)

    def forget_unused(self) -> None:
        since = time.monotonic() - _KEPT_FOR
        self._kept = {alert: kept for alert, kept in self._kept.items() if kept[0] > since}
