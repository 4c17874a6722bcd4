"""The client that asks a running service, over its API."""

import re
import urllib.error
import urllib.request
from http.client import HTTPException
from urllib.parse import quote, urlencode

import msgspec

from detector.incidents.questions import Question
from detector.policy.documents import parse_document
from detector.report.access import Json
from detector.util.errors import NotFoundError, UserError
from detector.util.nested import text_at

_TIMEOUT = 60


class ServiceClient:
    def __init__(self, url: str, token: str) -> None:
        if not re.match(r"https?://[^/@\s]+(/\S*)?$", url):
            raise UserError("--url: Expected one such as https://detector.example.com")
        self._url, self._token = url, token

    def incident(self, incident_id: str) -> Json:
        return self._call(f"incidents/{quote(incident_id, safe='')}", "rule")

    def alert(self, alert_id: str) -> Json:
        return self._call(f"alerts/{quote(alert_id, safe='')}", "incidents")

    def ask(self, question: Question) -> Json:
        return self._call(
            f"{'can' if question.action else 'history'}?{_query(question)}", "complete"
        )

    def _call(self, route: str, expected_key: str) -> Json:
        """The answer. `expected_key` tells it from another server's, such as a sign-on page."""
        request = urllib.request.Request(f"{self._url.rstrip('/')}/api/v1/{route}")
        if self._token:
            request.add_unredirected_header("Authorization", f"Bearer {self._token}")
        try:
            with urllib.request.urlopen(request, timeout=_TIMEOUT) as response:
                described = parse_document(response.read())
        except urllib.error.HTTPError as error:
            raise self._refusal(error) from None
        except (OSError, HTTPException) as error:
            raise UserError(f"{self._url}: {getattr(error, 'reason', error)}") from None
        except ValueError:  # Its message would quote the token.
            raise UserError(
                "DETECTOR_TOKEN or --url holds a character that HTTP cannot carry"
            ) from None
        if not (isinstance(described, dict) and expected_key in described):
            raise UserError(f"{self._url}: the answer is not the detector's")
        return described

    def _refusal(self, error: urllib.error.HTTPError) -> UserError:
        reason = text_at(parse_document(error.read()), "error")
        if error.code == 404 and reason:
            return NotFoundError(reason)
        hint = "; set DETECTOR_TOKEN" if error.code == 401 else ""
        return UserError(f"{self._url}: HTTP {error.code}: {reason or error.reason}{hint}")


def _query(values: msgspec.Struct) -> str:
    given = {key: value for key, value in msgspec.to_builtins(values).items() if value}
    return urlencode(given, doseq=True)
