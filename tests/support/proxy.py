"""A loopback server that stands before an emulator, and injects the faults that AWS has."""

import http.client
import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


@dataclass
class Call:
    operation: str
    """As in GetRecords; for S3, the method."""
    path: str
    headers: dict
    body: bytes
    upstream: str | None

    @property
    def json(self):
        return json.loads(self.body)

    def forward(self, body=None):
        """The emulator's status, headers and body."""
        data = self.body if body is None else json.dumps(body).encode()
        headers = self.headers | {"Content-Length": str(len(data))}
        connection = http.client.HTTPConnection(self.upstream.removeprefix("http://"), timeout=60)
        try:
            connection.request("POST" if data else self.operation, self.path, data, headers)
            response = connection.getresponse()
            return response.status, dict(response.getheaders()), response.read()
        finally:
            connection.close()

    def forward_json(self, body=None):
        return json.loads(self.forward(body)[2])


def answer(value, status=200):
    return status, {"Content-Type": "application/x-amz-json-1.1"}, json.dumps(value).encode()


def refusal(code, status=400):
    return answer({"__type": code, "message": "injected"}, status)


def s3_refusal(code, status):
    return status, {}, f"<Error><Code>{code}</Code><Message>injected</Message></Error>".encode()


class Proxy:
    """`faults` maps an operation to a function of a Call. If that gives None, it is forwarded."""

    def __init__(self, upstream):
        self.faults, self.calls = {}, []
        proxy = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                operation = self.headers.get("X-Amz-Target", self.command).rpartition(".")[2]
                call = Call(operation, self.path, dict(self.headers), body, upstream)
                proxy.calls.append(call)
                fault = proxy.faults.get(operation)
                status, headers, data = (fault and fault(call)) or call.forward()
                self.send_response(status)
                headers = {name.lower(): value for name, value in headers.items()}
                headers.pop("transfer-encoding", None)
                headers = {"content-length": len(data), **headers, "connection": "close"}
                for name, value in headers.items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.writelines([data] if isinstance(data, bytes) else data)

            do_GET = do_POST  # noqa: N815

            def log_message(self, *_):
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = 128

            def handle_error(self, *_):
                pass  # A client that is killed hangs up.

        self._server = Server(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def count(self, operation):
        return sum(call.operation == operation for call in self.calls)

    def close(self):
        self._server.shutdown()
        self._server.server_close()


@pytest.fixture
def proxy():
    """Makes a `Proxy` for the emulator at a URL."""
    made = []

    def make(upstream=None):
        made.append(Proxy(upstream))
        return made[-1]

    yield make
    for each in made:
        each.close()
