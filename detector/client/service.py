"""The client that asks a running service, over its API."""

import re
import urllib.error
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPException
from urllib.parse import quote, urlencode, urlsplit

import msgspec

from detector.alerting.drills import DrillRun
from detector.alerting.lookup import Kind
from detector.alerting.silence_request import Extension, SilenceRequest
from detector.check.replay.stored import Facts, Wanted
from detector.client.ledger import RemoteLedger
from detector.incidents.resolve import Shown
from detector.incidents.search import Search
from detector.policy.documents import parse_document
from detector.queries.ledger_parts import Part, PartWanted
from detector.queries.paste import Paste
from detector.queries.questions import Asked
from detector.recovery.plan import RestorePlan
from detector.recovery.way_back import WayBack
from detector.report.access import Json
from detector.util.errors import NotFoundError, UserError
from detector.util.nested import text_at
from detector.util.text import printable

_TIMEOUT = 60
_PAGE_SIZE = 1000


class ServiceClient:
    def __init__(self, url: str, token: str) -> None:
        if not re.match(r"https?://[^/@\s]+(/\S*)?$", url):
            raise UserError("--url: Expected one such as https://detector.example.com")
        self._url, self._token = url, token

    def incident(self, incident_id: str) -> Json:
        return self._call("GET", f"incidents/{_segment(incident_id)}", "rule")

    def plan(self, incident_id: str) -> RestorePlan:
        """The whole way back, however many holders it has. It is planned here."""
        incident = self._part(PartWanted(incident=incident_id)).incident
        assert incident is not None
        return WayBack(incident, RemoteLedger(self._part)).plan

    def print_incident(self, incident_id: str) -> None:
        route = f"incidents/{_segment(incident_id)}/report?url={_segment(self._url)}"
        report = self._call("GET", route, "lines")
        print(*map(printable, report["lines"]), sep="\n")

    def incidents(self, search: Search, *, brief: bool = False) -> Json:
        query = f"{_query(search)}&limit={_PAGE_SIZE}&brief={brief}"
        return self._all_pages("incidents", query, "incidents")

    def alert(self, alert_id: str) -> Json:
        return self._all_pages(f"alerts/{_segment(alert_id)}", "", "incidents")

    def post_mortem(self, kind: Kind, which: str) -> str:
        return str(self._call("GET", f"{kind}/{_segment(which)}/post-mortem", "html")["html"])

    def ask(self, question: Asked) -> Json:
        return self._call("GET", f"{question.route}?{_query(question)}", "next_cursor")

    def explain(self, paste: Paste) -> Json:
        return self._call("POST", "explain", "findings", paste)

    def facts(self, wanted: Wanted) -> Facts:
        with self._same_release():
            return msgspec.convert(self._call("POST", "check", "usage", wanted), Facts)

    def resolve_incident(
        self, incident_id: str, by: str, reason: str, shown: Shown | None = None
    ) -> Json:
        body = {"by": by, "reason": reason, **({"shown": shown} if shown else {})}
        return self._call("POST", f"incidents/{_segment(incident_id)}/resolve", "rule", body)

    def resolve_alert(self, alert_id: str, by: str, reason: str) -> Json:
        body = {"by": by, "reason": reason}
        return self._call("POST", f"alerts/{_segment(alert_id)}/resolve", "incidents", body)

    def drill_progress(self, drill: DrillRun) -> Json:
        return self._call("GET", f"drill?{_query(drill)}", "policy_in_place")

    def silences(self, *, expired: bool, text: str) -> list[Json]:
        query = urlencode({"expired": expired, "text": text}, errors="replace")
        return list(self._all_pages("silences", query, "silences")["silences"])

    def silence(self, silence_id: str) -> Json:
        return self._call("GET", f"silences/{_segment(silence_id)}", "matches")

    def preview_silence(self, request: SilenceRequest) -> Json:
        return self._call("GET", f"silences/preview?{_query(request)}", "matches")

    def add_silence(self, request: SilenceRequest) -> Json:
        return self._call("POST", "silences", "expires_at", request)

    def extend_silence(self, silence_id: str, asked: Extension) -> Json:
        return self._call("POST", f"silences/{_segment(silence_id)}/extend", "expires_at", asked)

    def expire_silence(self, silence_id: str, by: str) -> None:
        self._call("DELETE", f"silences/{_segment(silence_id)}", "id", {"by": by})

    def _part(self, wanted: PartWanted) -> Part:
        with self._same_release():
            encoded = msgspec.convert(self._call("POST", "ledger", "part", wanted)["part"], bytes)
            return msgspec.msgpack.decode(encoded, type=Part)

    @contextmanager
    def _same_release(self) -> Iterator[None]:
        """For the routes whose form may change with a release."""
        try:
            yield
        except (NotFoundError, msgspec.DecodeError) as error:
            raise UserError(f"{self._url}: {error}; is the service of this release?") from None

    def _all_pages(self, route: str, query: str, key: str) -> Json:
        """The last page, with the items under `key` of them all."""
        found = []
        while True:
            page = self._call("GET", f"{route}?{query}", key)
            found += page[key]
            # The path of `next` lacks a proxy's prefix.
            if not (query := urlsplit(page.get("next") or "").query):
                return page | {key: found}

    def _call(self, method: str, route: str, expected_key: str, body: object = None) -> Json:
        """The answer. `expected_key` tells it from another server's, such as a sign-on page."""
        url = f"{self._url.rstrip('/')}/api/v1/{route}"
        request = urllib.request.Request(url, method=method)
        if body is not None:
            request.data = msgspec.json.encode(body)
            request.add_header("Content-Type", "application/json")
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


def _segment(text: str) -> str:
    return quote(text, safe="", errors="replace")


def _query(values: msgspec.Struct) -> str:
    given = {key: value for key, value in msgspec.to_builtins(values).items() if value}
    return urlencode(given, doseq=True, errors="replace")
