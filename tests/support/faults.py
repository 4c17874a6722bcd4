"""Faults to put around a real process: a wrong clock, a pause, and a connection that hangs."""

import signal
import socket
import threading
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import pytest


class SkewedClock:
    """The clocks of each process that is started with `env`."""

    def __init__(self, folder):
        self._file, self._wall, self._elapsed = folder / "skew", 0, 0
        site = Path(__file__).with_name("clock_site")
        self.env = {"PYTHONPATH": str(site), "SKEWED_CLOCK": str(self._file)}
        self.set(0)

    def set(self, seconds_ahead):
        """Steps the wall clock."""
        self._wall = seconds_ahead
        draft = self._file.with_suffix(".new")
        draft.write_text(f"{self._wall + self._elapsed} {self._elapsed}")
        draft.replace(self._file)

    def skip(self, seconds):
        """Moves the monotonic clock too, as if that much time had passed."""
        self._elapsed += seconds
        self.set(self._wall)


@pytest.fixture
def clock(tmp_path):
    return SkewedClock(tmp_path)


@contextmanager
def paused(running):
    process = running.process
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


class Relay:
    """Passes TCP connections on to a port on loopback. `on_request` sees what clients send."""

    def __init__(self, port):
        self.on_request = lambda data: None
        self._upstream, self._sockets, self._hung = port, [], set()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def hang(self):
        """The connections that are open now stay open, and pass nothing more. New ones work."""
        self._hung |= set(self._sockets)

    def cut_hung(self):
        for each in list(self._hung):
            _shut(each)

    def close(self):
        for each in (self._listener, *self._sockets):
            _shut(each)
            each.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                try:
                    far = socket.create_connection(("127.0.0.1", self._upstream))
                except ConnectionError:
                    near.close()
                    continue
                self._sockets += [near, far]
                for ends in ((near, far, True), (far, near, False)):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source, sink, is_request):
        with suppress(OSError):
            while data := source.recv(65536):
                if is_request:
                    self.on_request(data)
                if source not in self._hung:
                    sink.sendall(data)
        if source not in self._hung:
            _shut(sink)


def _shut(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


@pytest.fixture
def relay():
    """Makes a `Relay` for the server at a URL, and gives it a `url` of its own."""
    made = []

    def make(url):
        port = urlsplit(url).port
        made.append(Relay(port))
        made[-1].url = url.replace(f":{port}", f":{made[-1].port}")
        return made[-1]

    yield make
    for each in made:
        each.close()
