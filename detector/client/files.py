"""The client that asks about files, by way of a store in memory."""

import time

from detector.access.directory import listings_of_usage
from detector.accounts import AccountDirectory
from detector.check.replay.gathering import gather
from detector.check.replay.stored import Facts, Wanted
from detector.queries.answers import answer
from detector.queries.paste import Paste, explain_findings
from detector.queries.questions import Asked
from detector.report.access import Json
from detector.scanning.ledger import read_ledger
from detector.store.database import Store
from detector.store.ledger import StoredLedger
from detector.store.ledger_directory import record_listings
from detector.store.ledger_writes import record_grants
from detector.store.schema import metadata
from detector.store.usage import load_coverage, record_usage


class FilesClient:
    """Answers as a store would that had read the same events, and keeps no incidents."""

    def __init__(self, inputs: list[str]) -> None:
        timelines, self._store, clock = read_ledger(inputs), Store("sqlite://"), time.time()
        self._timelines = timelines
        with self._store.transaction() as connection:
            metadata.create_all(connection)
            changes = {key: [entry for entry in own if entry.grants] for key, own in timelines}
            record_grants(connection, changes, clock)
            record_usage(connection, timelines.all_usage, clock)
            record_listings(connection, listings_of_usage(timelines.all_usage), clock)

    def ask(self, question: Asked) -> Json:
        return self._store.query(lambda c: answer(StoredLedger(c), question, time.time()))

    def facts(self, wanted: Wanted) -> Facts:
        return self._store.query(gather, AccountDirectory({}, None, ()), wanted)

    def explain(self, paste: Paste) -> Json:
        """The JSON of `detector explain`, as of the last event in the files."""
        accounts = self._store.query(load_coverage).values()
        ends = [entries[-1].event.time for _, entries in self._timelines]
        ends += (seen.last_at for account in accounts for seen in account.seen.values())
        now = max(ends, default=0)
        return self._store.query(explain_findings, paste.findings(), now, self._timelines)
