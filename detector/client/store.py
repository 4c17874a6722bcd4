"""The client that opens the store itself."""

import time

from detector.config import Config
from detector.incidents import lookup
from detector.incidents.questions import Question, answer
from detector.report.access import Json
from detector.store.database import Store
from detector.store.ledger import StoredLedger


class StoreClient:
    def __init__(self, config: Config, store: Store) -> None:
        self._config, self._store = config, store

    def incident(self, incident_id: str) -> Json:
        with self._store.transaction(writes=False) as connection:
            found = lookup.load_incident(connection, incident_id)
        return lookup.describe_incident(*found)

    def alert(self, alert_id: str) -> Json:
        with self._store.transaction(writes=False) as connection:
            found = lookup.load_alert(connection, alert_id)
        return lookup.describe_alert(found)

    def ask(self, question: Question) -> Json:
        with self._store.transaction(writes=False) as connection:
            return answer(StoredLedger(connection), question, time.time(), self._config.account_ids)
