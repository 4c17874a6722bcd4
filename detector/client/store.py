"""The client that opens the store itself."""

import time
from collections.abc import Callable
from pathlib import Path

import msgspec

from detector.alerting import lookup
from detector.alerting.drills import DrillRun, drill_progress
from detector.alerting.silence_request import (
    Extension,
    SilenceRequest,
    draft_silence,
    end_silence,
    extend_silence,
    place_silence,
)
from detector.alerting.silences import describe_silence
from detector.check.replay.gathering import gather
from detector.check.replay.stored import Facts, Wanted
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
from detector.queries.paste import Paste, explain_findings
from detector.queries.questions import Asked
from detector.recovery.plan import RestorePlan
from detector.recovery.way_back import WayBack
from detector.report.access import Json
from detector.store.database import Store
from detector.store.incidents import Filter, StoredIncident, list_stored, require_incident
from detector.store.ledger import StoredLedger
from detector.store.silences import Silence, list_silences, require_silence
from detector.util.terminal import console


class StoreClient:
    def __init__(self, config: Config, store: Store, config_file: Path) -> None:
        self._config, self._store = config, store
        self._store_option = ["--config", str(config_file)]

    def incident(self, incident_id: str) -> Json:
        found = self._store.query(lookup.load_incident, self._config, incident_id)
        return lookup.describe_incident(self._config, found)

    def plan(self, incident_id: str) -> RestorePlan:
        """The whole way back, however many holders it has."""
        incident = self._store.query(require_incident, incident_id).incident
        return self._store.query(lambda c: WayBack(incident, StoredLedger(c)).plan)

    def print_incident(self, incident_id: str) -> None:
        found = self._store.query(lookup.load_incident, self._config, incident_id)
        lookup.print_stored(console(), self._config, found, self._store_option, time.time())

    def incidents(self, search: Search, *, brief: bool = False) -> Json:
        """The matching incidents. With `brief`, only the keys that a table needs."""
        found = self._store.query(
            list_stored, search.to_filter(time.time(), self._config.directory.ids)
        )
        described = self._store.query(lookup.describe_listed, found, brief=brief)
        return {"incidents": described, "account_names": self._config.directory.names}

    def alert(self, alert_id: str) -> Json:
        return self._alert_with(alert_id, self._store.query(list_stored, Filter(alert=alert_id)))

    def post_mortem(self, kind: lookup.Kind, which: str) -> str:
        from detector.alerting.post_mortem import post_mortem  # Jinja is slow to import.

        return self._store.query(post_mortem, self._config, kind, which, time.time())

    def ask(self, question: Asked) -> Json:
        account_ids = self._config.directory.ids
        return self._store.query(
            lambda c: answer(StoredLedger(c), question, time.time(), account_ids)
        )

    def explain(self, paste: Paste) -> Json:
        return self._store.query(explain_findings, paste.findings(), int(time.time()))

    def facts(self, wanted: Wanted) -> Facts:
        return self._store.query(gather, self._config.directory, wanted)

    def resolve_incident(
        self, incident_id: str, by: str, reason: str, shown: Shown | None = None
    ) -> Json:
        """The incident as it then is, and what was `resolved`."""
        outcome = self._resolve(resolve_incident, incident_id, by, reason, shown)
        return self.incident(incident_id) | outcome

    def resolve_alert(self, alert_id: str, by: str, reason: str) -> Json:
        """The alert less its incidents, and what was `resolved`, `left_open` and `remaining`."""
        outcome = self._resolve(resolve_alert, alert_id, by, reason, None)
        return self._alert_with(alert_id, []) | outcome

    def drill_progress(self, drill: DrillRun) -> Json:
        progress = self._store.query(drill_progress, self._config, drill, time.time())
        return dict(msgspec.to_builtins(progress))

    def silences(self, *, expired: bool, text: str) -> list[Json]:
        now = time.time()
        found = self._store.query(list_silences, now, expired=expired, text=text)
        return [describe_silence(silence, now) for silence in found]

    def silence(self, silence_id: str) -> Json:
        return self._with_matches(self._store.query(require_silence, silence_id))

    def preview_silence(self, request: SilenceRequest) -> Json:
        draft = self._store.query(draft_silence, self._config, request, time.time())
        return self._with_matches(draft) | {"id": None}

    def add_silence(self, request: SilenceRequest) -> Json:
        return describe_silence(self._change(place_silence, self._config, request), time.time())

    def extend_silence(self, silence_id: str, asked: Extension) -> Json:
        return describe_silence(self._change(extend_silence, silence_id, asked), time.time())

    def expire_silence(self, silence_id: str, by: str) -> None:
        self._change(end_silence, silence_id, by)

    def _alert_with(self, alert_id: str, members: list[StoredIncident]) -> Json:
        return self._store.query(
            lookup.describe_alert, self._config, alert_id, members, self._store_option
        )

    def _with_matches(self, silence: Silence) -> Json:
        return self._store.query(lookup.describe_with_matches, self._config, silence, time.time())

    def _change(self, change: Callable[..., Silence], *args: object) -> Silence:
        with self._store.transaction() as connection:
            return change(connection, *args, time.time())

    def _resolve(
        self, resolve: Callable[..., Resolved], which: str, by: str, why: str, shown: Shown | None
    ) -> Json:
        rulebook = Rulebook(self._config.load_rules())
        with self._store.transaction() as connection:
            rulebook.register(connection)
            resolved = resolve(connection, which, by, why, rulebook, time.time(), shown)
        require_ended(resolved)
        return lookup.describe_resolved(resolved)
