"""Fixtures that start real servers and emulators on loopback."""

import contextlib
import fcntl
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import psycopg
import pytest

from tests.support.tools import POSTGRES


def eventually(probe, timeout=60, what=None):
    """The first true value of `probe`."""
    deadline = time.monotonic() + timeout
    while not (value := probe()):
        assert time.monotonic() < deadline, f"gave up waiting for {what() if what else probe}"
        time.sleep(0.05)
    return value


def free_port():
    """A port that stays this process's until it exits, also while its server is stopped.

    It lies below the range that the kernel gives to outgoing connections, and a locked file keeps
    other workers off it.
    """
    folder = Path(tempfile.gettempdir(), f"detector-test-ports-{os.getuid()}")
    folder.mkdir(exist_ok=True)
    for port in range(21_000, 32_000):
        lock = os.open(folder / str(port), os.O_CREAT | os.O_RDWR)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            os.close(lock)
        else:
            return port
    raise AssertionError("no port is free")


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def serving(command, port, **options):
    """Runs `command` for the length of the block, which starts once `port` answers."""
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, **options)
        try:
            eventually(lambda: process.poll() is not None or is_listening(port), timeout=120)
            assert process.poll() is None, os.pread(log.fileno(), 8000, 0).decode()
            yield process
        finally:
            process.kill()
            process.wait()


@pytest.fixture(scope="session")
def moto():
    """The address of moto. Tests share it, so each uses names of its own."""
    with serving_moto() as url:
        yield url


@contextlib.contextmanager
def serving_moto():
    port = free_port()
    command = [Path(sys.executable).with_name("moto_server"), "-H", "127.0.0.1", "-p", port]
    with serving(command, port):
        yield f"http://127.0.0.1:{port}"


class Postgres:
    def __init__(self, programs, folder):
        self._programs, self._folder, self._port = programs, folder, free_port()
        self.log = folder / "log"

    def run(self, program, *args):
        # PostgreSQL will not run as root.
        user = "postgres" if os.geteuid() == 0 else None
        if user:
            shutil.chown(self._folder, user)
        command = [self._programs / program, "-D", self._folder / "data", *args]
        subprocess.run(command, user=user, cwd=self._folder, check=True, stdout=subprocess.DEVNULL)

    def start(self):
        options = f"-h 127.0.0.1 -p {self._port} -k '' -c fsync=off"
        self.run("pg_ctl", "-w", "-l", self.log, "-o", options, "start")

    def stop(self):
        self.run("pg_ctl", "-w", "-m", "fast", "stop")

    def new_database(self):
        """The URL of an empty database."""
        server, name = f"postgresql://postgres@127.0.0.1:{self._port}", f"t{uuid.uuid4().hex}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{server}/{name}"


@pytest.fixture(scope="session")
def postgres():
    with serving_postgres() as server:
        yield server


@contextlib.contextmanager
def serving_postgres():
    programs = POSTGRES.require().resolve().parent
    with tempfile.TemporaryDirectory() as folder:
        server = Postgres(programs, Path(folder))
        server.run("initdb", "--auth=trust", "--username=postgres", "--no-sync", "--encoding=UTF8")
        server.start()
        try:
            yield server
        finally:
            server.stop()


@pytest.fixture(params=["sqlite", "postgresql"])
def store_url(request, tmp_path):
    """An empty store, once on each database."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/store.db"
    return request.getfixturevalue("postgres").new_database()
