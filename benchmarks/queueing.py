"""`run` from SQS on SQLite, against a bare consumer."""

import hashlib
import itertools
import json
import threading
import time
import uuid
from collections import deque
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import orjson

from benchmarks.dataset import Dataset
from benchmarks.feeding import wait_for_folds
from benchmarks.measure import compare, contender, finish, run
from benchmarks.scanning import check_incidents
from benchmarks.streaming import with_and_without_usage
from tests.support.service import Service

# With ten messages a call, even the bare loop would take minutes over a million.
SHARE_OF_EVENTS = 0.04
ROUNDS = 2


def benchmark(options, folder):
    dataset = Dataset(options.corpus, int(options.events * SHARE_OF_EVENTS))
    bodies = [enveloped(each) for records in dataset.files() for each in records]

    def bare():
        with serving(bodies) as queue:
            cost, output = run([*contender("bare_sqs"), queue.url])
            assert int(output) == dataset.size
            assert queue.is_empty()
        return cost

    def detector(usage):
        with serving(bodies) as queue:
            source = {"type": "sqs", "queue_url": queue.url, "delay": 0}
            env = {"AWS_ENDPOINT_URL_SQS": queue.url}
            service = Service(folder / uuid.uuid4().hex, env, sources=[source], usage=usage)
            service.start()
            try:
                service.until(queue.is_empty, timeout=600)
                assert service.metric("detector_events_total") == dataset.size
                wait_for_folds(service)
                check_incidents(service.incidents(), dataset)
            finally:
                service.process.terminate()
            return finish(service.process)

    compare(
        "run from SQS",
        dataset.size,
        {"bare loop": bare, **with_and_without_usage(detector)},
        options.rounds or ROUNDS,
    )


def enveloped(record):
    """As EventBridge delivers it."""
    detail = orjson.loads(record)
    return orjson.dumps(
        {
            "version": "0",
            "id": detail["eventID"],
            "detail-type": "AWS API Call via CloudTrail",
            "source": f"aws.{detail['eventSource'].partition('.')[0]}",
            "account": detail["recipientAccountId"],
            "time": detail["eventTime"],
            "region": detail["awsRegion"],
            "resources": [],
            "detail": detail,
        }
    )


class Queue:
    """The calls of SQS that a consumer makes. The emulators are slower than either contender."""

    def __init__(self, url, bodies):
        self.url = url
        self._waiting, self._hidden, self._ids = deque(bodies), set(), itertools.count()
        self._sent = {"SentTimestamp": str(int(time.time() * 1000))}
        self._lock = threading.Lock()

    def is_empty(self):
        with self._lock:
            return not (self._waiting or self._hidden)

    def answer(self, action, request):
        if action == "ReceiveMessage" and not self._waiting:
            time.sleep(request.get("WaitTimeSeconds", 0))
        with self._lock:
            if action == "ReceiveMessage":
                count = min(request["MaxNumberOfMessages"], len(self._waiting))
                return {"Messages": [self._take() for _ in range(count)]} if count else {}
            if action == "GetQueueAttributes":
                attributes = {
                    "ApproximateNumberOfMessages": str(len(self._waiting)),
                    "ApproximateNumberOfMessagesNotVisible": str(len(self._hidden)),
                    "VisibilityTimeout": "30",
                }
                return {"Attributes": attributes}
            if action == "DeleteMessageBatch":
                self._hidden -= {each["ReceiptHandle"] for each in request["Entries"]}
            return {"Successful": [{"Id": each["Id"]} for each in request["Entries"]], "Failed": []}

    def _take(self):
        body, number = self._waiting.popleft(), next(self._ids)
        self._hidden.add(handle := f"{number:0400}")
        return {
            "MessageId": str(uuid.UUID(int=number)),
            "ReceiptHandle": handle,
            "MD5OfBody": hashlib.md5(body).hexdigest(),
            "Body": body.decode(),
            "Attributes": self._sent,
        }


@contextmanager
def serving(bodies):
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            action = self.headers["X-Amz-Target"].partition(".")[2]
            answer = orjson.dumps(queue.answer(action, request))
            self.send_response(200)
            self.send_header("Content-Type", "application/x-amz-json-1.0")
            self.send_header("Content-Length", str(len(answer)))
            self.end_headers()
            self.wfile.write(answer)

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

        def handle_error(self, *_):
            """A consumer that stops leaves its long polls behind."""

    with Server(("127.0.0.1", 0), Handler) as server:
        queue = Queue(f"http://127.0.0.1:{server.server_port}", bodies)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield queue
        finally:
            server.shutdown()
