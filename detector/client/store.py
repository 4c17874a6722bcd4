"""The client that opens the store itself."""

import time
from collections.abc import Callable
from pathlib import Path

import msgspec

from detector.alerting import lookup
from detector.alerting.drills import DrillRun, drill_progress
from detector.alerting.silence_request import SilenceRequest, place_silence
from detector.alerting.silences import describe_silence
from detector.config import Config
from detector.incidents.resolve import (
    Resolved,
    Shown,
    require_ended,
    resolve_alert,
    resolve_incident,
)
from detector.incidents.rulebook import Rulebook
from detector.incidents.search import Search
from detector.queries.answers import answer
from detector.queries.questions import Asked
from detector.report.access import Json
from detector.store.database import Store
from detector.store.incidents import list_stored
from detector.store.ledger import StoredLedger
from detector.store.silences import expire_silence, list_silences
from detector.util.terminal import console


class StoreClient:
    def __init__(self, config: Config, store: Store, config_file: Path) -> None:
        self._config, self._store = config, store
        self._store_option = ["--config", str(config_file)]

    def incident(self, incident_id: str) -> Json:
        return lookup.describe_incident(
            self._store.query(lookup.load_incident, self._config, incident_id)
        )

    def print_incident(self, incident_id: str) -> None:
        found = self._store.query(lookup.load_incident, self._config, incident_id)
        lookup.print_stored(console(), self._config, found, self._store_option, time.time())

    def incidents(self, search: Search, *, brief: bool = False) -> Json:
        """A table needs only the `brief` keys."""
        found = self._store.query(
            list_stored, search.to_filter(time.time(), self._config.directory.ids)
        )
        if brief:
            described = list(map(lookup.describe_briefly, found))
        else:
            ways_back = self._store.query(lookup.read_ways_back, [e.incident for e in found])
            described = list(map(lookup.describe_stored, found, ways_back))
        return {"incidents": described, "account_names": self._config.directory.names}

    def alert(self, alert_id: str) -> Json:
        found = self._store.query(lookup.load_whole_alert, self._config, alert_id)
        return lookup.describe_alert(found, self._store_option)

    def ask(self, question: Asked) -> Json:
        account_ids = self._config.directory.ids
        return self._store.query(
            lambda c: answer(StoredLedger(c), question, time.time(), account_ids)
        )

    def resolve_incident(
        self, incident_id: str, by: str, reason: str, shown: Shown | None = None
    ) -> Json:
        """The incident as it then is, and what was `resolved`."""
        outcome = self._resolve(resolve_incident, incident_id, by, reason, shown)
        return self.incident(incident_id) | outcome

    def resolve_alert(self, alert_id: str, by: str, reason: str) -> Json:
        """The alert as it then is, and what was `resolved` and `left_open`."""
        outcome = self._resolve(resolve_alert, alert_id, by, reason, None)
        return self.alert(alert_id) | outcome

    def drill_progress(self, drill: DrillRun) -> Json:
        progress = self._store.query(drill_progress, self._config, drill, time.time())
        return dict(msgspec.to_builtins(progress))

    def silences(self) -> list[Json]:
        return list(map(describe_silence, self._store.query(list_silences, time.time())))

    def add_silence(self, request: SilenceRequest) -> Json:
        with self._store.transaction() as connection:
            return describe_silence(place_silence(connection, self._config, request, time.time()))

    def expire_silence(self, silence_id: str) -> None:
        with self._store.transaction() as connection:
            expire_silence(connection, silence_id, time.time())

    def _resolve(
        self, resolve: Callable[..., Resolved], which: str, by: str, why: str, shown: Shown | None
    ) -> Json:
        rulebook = Rulebook(self._config.load_rules())
        with self._store.transaction() as connection:
            rulebook.register(connection)
            resolved = resolve(connection, which, by, why, rulebook, time.time(), shown)
        require_ended(resolved)
        return lookup.describe_resolved(resolved)
