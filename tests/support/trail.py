"""A stand-in for CloudTrail: a proxy to moto that writes each IAM call as a record."""

import re
import threading
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from tests.support.records import lines, record, seconds_until_now

_ERROR = re.compile(r"<Code>(.*?)</Code>.*?<Message>(.*?)</Message>", re.DOTALL)


@contextmanager
def recording(account, trail):
    """Yields an endpoint for `account`, whose IAM calls are appended to the file `trail`."""
    lock = threading.Lock()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            with closing(HTTPConnection(urlsplit(account.url).netloc)) as moto:
                moto.request("POST", self.path, body, dict(self.headers))
                response = moto.getresponse()
                answer = response.read()
            if "/iam/" in self.headers["Authorization"]:
                written = _record_of(body, answer, self.headers["User-Agent"], account.id)
                with lock, trail.open("a") as file:
                    file.write(lines([written]))
            self.send_response(response.status)
            self.send_header("Content-Length", str(len(answer)))
            self.end_headers()
            self.wfile.write(answer)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def _record_of(body, answer, agent, account):
    form = dict(parse_qsl(body.decode()))
    action = form.pop("Action")
    request = {key[0].lower() + key[1:]: value for key, value in form.items() if key != "Version"}
    error = _ERROR.search(answer.decode())
    options = {"error": error and error.groups(), "agent": agent, "account": account}
    return record(seconds_until_now(), f"iam:{action}", request, **options)
