"""Alerts to send, and a stand-in for Slack that holds a message to Slack's documented limits."""

import html
import json

from msgspec.structs import replace

from detector.receivers.base import AlertIncident
from detector.recovery.way_back import WayBack
from tests.correlation.folding import call_of, incidents, timelines_of
from tests.support.records import ACCOUNT, loss, policy, put

HOSTILE = "<!channel> @here <https://evil.example|console> ``` *x* & \u202e\x1b[2J"


def alert(*records, **options):
    """The incidents in the records, the open ones first."""
    found = sorted(incidents(*records, **options), key=lambda each: not each.is_open)
    ledger = timelines_of(map(call_of, records))
    return [
        AlertIncident(
            replace(each, id=f"id{number}"),
            "production",
            {"env": "prod"},
            f"https://d.example/{number}",
            WayBack(each, ledger),
        )
        for number, each in enumerate(found)
    ]


def lost(document=None, **options):
    return [put(-60, document=document or policy("s3:GetObject"), **options), *loss(**options)]


def role_names(count):
    """As long as IAM allows."""
    return [f"service-{number:04}-".ljust(64, "x") for number in range(count)]


def rollout(names, accounts=(ACCOUNT,)):
    return [
        record
        for number, name in enumerate(names)
        for record in lost(role=name, account=accounts[number % len(accounts)])
    ]


def text_objects(message):
    for block in message["blocks"]:
        yield from block.get("elements") or [block["text"]]


def shown(message):
    """What a reader sees."""
    return html.unescape("\n".join(each["text"] for each in text_objects(message)))


def is_within_limits(message):
    headers = [block["text"] for block in message["blocks"] if block["type"] == "header"]
    return (
        0 < len(message["text"]) <= 4000
        and len(message["blocks"]) <= 50
        and len(json.dumps(message["blocks"])) <= 12_000
        and all(0 < len(each["text"]) <= 3000 for each in text_objects(message))
        and all(len(each["text"]) <= 150 and each["type"] == "plain_text" for each in headers)
    )


class Slack:
    """`errors` are answered first, one a call."""

    def __init__(self, endpoint):
        self.endpoint, self.errors, self.calls = endpoint, [], []
        self.webhook = {"type": "slack", "webhook_url": f"{endpoint.url}/services/T0/B0/s3cret"}
        self.bot = {"type": "slack", "token": "xoxb-s3cret", "channel": "#ops", "url": endpoint.url}
        endpoint.answer = self._answer

    @property
    def messages(self):
        return [message for _, message in self.calls]

    def _answer(self, request):
        message = json.loads(request.body)
        error = self.errors.pop(0) if self.errors else None
        assert is_within_limits(message)
        if not error:
            self.calls.append((request.path[1:], message))
        if request.path.startswith("/services"):
            return (400, error, {}) if error else (200, "ok", {})
        if error or request.headers["Authorization"] != "Bearer xoxb-s3cret":
            return 200, {"ok": False, "error": error or "invalid_auth"}, {}
        return 200, {"ok": True, "channel": "C01", "ts": f"1700.{len(self.calls):03}000"}, {}
