from typing import Protocol

from detector.incidents.questions import Question
from detector.report.access import Json


class Client(Protocol):
    """Each method raises UserError if it fails, and NotFoundError for an unknown id or subject."""

    def incident(self, incident_id: str) -> Json:
        """As `GET /api/v1/incidents/{id}`."""

    def alert(self, alert_id: str) -> Json:
        """As `GET /api/v1/alerts/{id}`."""

    def ask(self, question: Question) -> Json:
        """As `GET /api/v1/history` or `GET /api/v1/can`."""
