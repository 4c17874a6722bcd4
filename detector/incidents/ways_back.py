"""The ways back of stored incidents, from the stored ledger."""

from collections.abc import Iterable

from sqlalchemy import Connection

from detector.correlation.incident import Incident
from detector.recovery.way_back import WayBack
from detector.report.analysis import read_way_back
from detector.store.ledger import StoredLedger


def read_ways_back(connection: Connection, incidents: Iterable[Incident]) -> list[WayBack | None]:
    ledger = StoredLedger(connection)
    return [read_way_back(ledger, incident) for incident in incidents]
