"""Runs `detector` in a forked process whose imports are done, as they are most of a short run."""

import contextlib
import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

_COMMANDS = (Path(__file__).parents[2] / "detector/cli").glob("[a-z]*.py")
_ON_FIRST_USE = [
    *("aiobotocore.session", "aiokafka", "alembic.command", "psycopg", "pydantic.type_adapter"),
    *("rich.console", "sqlalchemy.dialects.postgresql", "sqlalchemy.dialects.sqlite"),
    "tests.support.compiled_templates",
]

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(
    [__name__, *(f"detector.cli.{each.stem}" for each in _COMMANDS), *_ON_FIRST_USE]
)


class Forked:
    """A running command, with the methods of `subprocess.Popen` that tests use."""

    def __init__(self, args, *, env, cwd=None, stdout=os.devnull, stderr):
        """`stdout` and `stderr` are files to append to."""
        reader, self._stdin = _context.Pipe(duplex=False)
        arguments = (list(map(str, args)), env, cwd or Path.cwd(), reader, (stdout, stderr))
        self.args, self._process = args, _context.Process(target=_main, args=arguments)
        with reader:
            self._process.start()
        self.pid, self.terminate = self._process.pid, self._process.terminate
        self.kill = self._process.kill

    def give_input(self, data):
        with (
            self._stdin,
            contextlib.suppress(BrokenPipeError),
            open(self._stdin.fileno(), "wb", closefd=False) as pipe,
        ):
            pipe.write(data)

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)


def needs_new_interpreter(env):
    return any(name.startswith("PYTHON") for name in env or ())


def run_forked(args, stdin, *, env, cwd, timeout):
    """As `subprocess.run` with `capture_output`."""
    with tempfile.TemporaryDirectory() as folder:
        out, err = Path(folder, "out"), Path(folder, "err")
        process = Forked(args, env=env, cwd=cwd, stdout=out, stderr=err)
        try:
            process.give_input(stdin)
            status = process.wait(timeout)
        finally:
            process.kill()
        return subprocess.CompletedProcess(args, status, out.read_bytes(), err.read_bytes())


def _main(args, env, cwd, reader, outputs):
    from detector.cli import main

    os.dup2(reader.fileno(), 0)
    for number, path in enumerate(outputs, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND), number)
    sys.stdin, sys.argv = open(0, closefd=False), args  # noqa: SIM115
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    main()
