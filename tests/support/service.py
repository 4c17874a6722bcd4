"""The real service as a child process, and a loopback server for it to notify."""

import json
import os
import signal
import sqlite3
import subprocess
import threading
import time
import urllib.error
import urllib.request
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.command import DETECTOR, detector
from tests.support.forked import Forked, needs_new_interpreter
from tests.support.records import lines
from tests.support.servers import eventually


class Service:
    """By default it has no `hold`, and follows a file that `feed` appends to."""

    def __init__(self, folder, env=None, **config):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.env = folder, env or {}
        self.trail, self.config_file = folder / "trail.jsonl", folder / "config.yaml"
        self.trail.touch()
        source = {"type": "file", "path": str(self.trail), "delay": 0}
        self.config = {"listen": "127.0.0.1:0", "hold": 0, "sources": [source]}
        self.configure(**config)
        self.process = self.url = None
        self._log = folder / "log.jsonl"

    def configure(self, **changes):
        """Takes effect at the next start or reload."""
        self.config |= changes
        self.config_file.write_text(json.dumps(self.config))

    def launch(self):
        """Starts the process without waiting for it."""
        with self._log.open("ab") as log:
            command = [DETECTOR, "run", "--config", self.config_file]
            self.process = subprocess.Popen(command, env=os.environ | self.env, stderr=log)

    def start(self):
        earlier = len(self.logged("started"))
        self.launch()
        self.until(lambda: self.logged("started")[earlier:])
        self.url = self.logged("started")[-1]["url"].replace("0.0.0.0", "127.0.0.1")
        return self

    def reload(self, **changes):
        """Sends SIGHUP, and returns the log's entry on how the reload ended."""

        def outcomes():
            return self.logged("reloaded", "cannot reload; nothing has changed")

        if changes:
            self.configure(**changes)
        earlier = len(outcomes())
        self.process.send_signal(signal.SIGHUP)
        return self.until(lambda: outcomes()[earlier:])[0]

    def stop(self):
        self.process.terminate()
        assert self.process.wait(60) == 0, self.log

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def until(self, probe, timeout=60):
        """The first true value of `probe`. If there is none, the failure shows the log."""

        def alive_and_true():
            assert self.process.poll() is None, self.log
            return probe()

        return eventually(alive_and_true, timeout, what=lambda: self.log[-6000:])

    def feed(self, records):
        """Appends to the file, and waits until a running service has committed it all."""
        running = self.process and self.process.poll() is None
        before = self.metric("detector_events_total") if running else 0
        with self.trail.open("a") as trail:
            trail.write(lines(records))
        if running:
            self.until(lambda: self.metric("detector_events_total") >= before + len(records))

    @contextmanager
    def store_locked(self):
        """Holds the write lock of its SQLite store."""
        with closing(sqlite3.connect(self.folder / "detector.db", timeout=60)) as rival:
            rival.execute("BEGIN IMMEDIATE")
            yield

    def command(self, *args, **options):
        return detector(*args, "--config", self.config_file, env=self.env, **options)

    @property
    def log(self):
        return self._log.read_text() if self._log.exists() else ""

    def logged(self, *events):
        whole = [line for line in self.log.splitlines() if line[:1] + line[-1:] == "{}"]
        return [entry for entry in map(json.loads, whole) if entry["event"] in events]

    def get(self, path, headers=None):
        """The status and the text of the answer."""
        request = urllib.request.Request(self.url + path, headers=headers or {})
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with direct.open(request, timeout=30) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            with error:
                return error.code, error.read().decode()

    def incidents(self, status="all"):
        """Oldest first, as `scan` gives them, and without the withdrawn."""
        token = self.config.get("token")
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        found, path = [], f"/api/v1/incidents?status={status}&limit=1000"
        while path:
            code, text = self.get(path, headers)
            assert code == 200, text
            page = json.loads(text)
            found, path = found + page["incidents"], page["next"]
        return comparable_order(one for one in found if one["resolution"] != "withdrawn")

    def metric(self, name, **labels):
        """The sum of the samples that have these labels."""
        families = text_string_to_metric_families(self.get("/metrics")[1])
        samples = (sample for family in families for sample in family.samples)
        return sum(
            each.value
            for each in samples
            if each.name == name and labels.items() <= each.labels.items()
        )


class ForkedService(Service):
    """A service that skips its imports, which are most of what a short test costs."""

    def launch(self):
        if needs_new_interpreter(self.env):
            return super().launch()
        command = [DETECTOR, "run", "--config", self.config_file]
        self.process = Forked(command, env=os.environ | self.env, stderr=self._log)
        return self.process.give_input(b"")


def comparable_order(incidents):
    def key(each):
        return (
            each["started_at"],
            each["account"] or "",
            each["subject"],
            each["rule"],
            each["resolved_at"] or "~",
        )

    return sorted(incidents, key=key)


def without_ids(incidents):
    """For comparing a service's incidents with those of `scan`."""
    return [
        json.loads(json.dumps(each | {"alert_id": None}).replace(each["id"], ""))
        for each in comparable_order(incidents)
    ]


@pytest.fixture
def service(tmp_path):
    """Makes a `Service` from config keys. Each is killed when the test ends."""
    made = []

    def make(**config):
        made.append(ForkedService(tmp_path / f"service-{len(made)}", **config))
        return made[-1]

    yield make
    for each in made:
        each.kill()


@dataclass
class Request:
    path: str
    headers: dict
    body: bytes
    at: float
    status: int | None = None

    @property
    def json(self):
        return json.loads(self.body)


class Endpoint:
    """Records each POST. `answer` gives (status, body, headers), or None to answer nothing."""

    def __init__(self):
        self.requests = []
        self.answer = lambda request: (200, "ok", {})
        self._closing = threading.Event()
        endpoint = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                length = int(self.headers["Content-Length"])
                body = self.rfile.read(length)
                if len(body) == length:  # Less, if the sender was killed.
                    endpoint._handle(
                        self, Request(self.path, dict(self.headers), body, time.time())
                    )

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *_: None
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    @property
    def accepted(self):
        """The bodies of the requests that were answered with success."""
        return [each.json for each in self.requests if each.status and each.status < 300]

    def close(self):
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()

    def _handle(self, handler, request):
        answer = self.answer(request)
        request.status = answer and answer[0]
        self.requests.append(request)
        if answer is None:
            self._closing.wait()
            return
        status, body, headers = answer
        data = (body if isinstance(body, str) else json.dumps(body)).encode()
        handler.send_response(status)
        for name, value in {"Content-Length": len(data), **headers}.items():
            handler.send_header(name, str(value))
        handler.end_headers()
        handler.wfile.write(data)


@pytest.fixture
def endpoint():
    """Makes an `Endpoint`."""
    made = []

    def make():
        made.append(Endpoint())
        return made[-1]

    yield make
    for each in made:
        each.close()


class PagerDuty:
    """An `Endpoint` that answers as the Events API does, with the config to reach it."""

    def __init__(self, endpoint):
        self.endpoint = endpoint
        self.config = {"type": "pagerduty", "routing_key": "k" * 32, "url": endpoint.url}
        endpoint.answer = lambda request: (202, {"status": "success"}, {})

    @property
    def actions(self):
        return [(each["event_action"], each["dedup_key"]) for each in self.endpoint.accepted]

    @property
    def firing(self):
        """The keys whose last word was a trigger."""
        last = {key: action for action, key in self.actions}
        return {key for key, action in last.items() if action == "trigger"}


@pytest.fixture
def pagerduty(endpoint):
    return PagerDuty(endpoint())
