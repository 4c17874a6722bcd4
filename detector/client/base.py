from typing import Protocol

from detector.alerting.drills import DrillRun
from detector.alerting.silence_request import SilenceRequest
from detector.incidents.resolve import Shown
from detector.incidents.search import Search
from detector.queries.questions import Question
from detector.report.access import Json


class Client(Protocol):
    """The operations of the API, with its JSON. Each raises UserError if it fails."""

    def incident(self, incident_id: str) -> Json: ...

    def print_incident(self, incident_id: str) -> None:
        """Prints its report for a terminal."""

    def incidents(self, search: Search, *, brief: bool = False) -> Json:
        """`incidents`, all that match, and `account_names`. A table needs only the `brief` keys."""

    def alert(self, alert_id: str) -> Json: ...

    def ask(self, question: Question) -> Json:
        """The answer of `history` or `can`."""

    def resolve_incident(
        self, incident_id: str, by: str, reason: str, shown: Shown | None = None
    ) -> Json:
        """The incident as it then is, and what was `resolved`."""

    def resolve_alert(self, alert_id: str, by: str, reason: str) -> Json:
        """The alert as it then is, and what was `resolved` and `left_open`."""

    def drill_progress(self, drill: DrillRun) -> Json: ...

    def silences(self) -> list[Json]: ...

    def add_silence(self, request: SilenceRequest) -> Json: ...

    def expire_silence(self, silence_id: str) -> None: ...
