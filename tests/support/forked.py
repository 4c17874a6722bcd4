"""Runs `detector` in a forked process whose imports are done, as they are most of a short run."""

import contextlib
import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

_COMMANDS = (Path(__file__).parents[2] / "detector/cli").glob("[a-z]*.py")
_ON_FIRST_USE = ["pydantic.type_adapter", "alembic.command", "rich.console", "psycopg"]

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(
    [__name__, *(f"detector.cli.{each.stem}" for each in _COMMANDS), *_ON_FIRST_USE]
)


def run_forked(args, stdin, *, env, cwd, timeout):
    """As `subprocess.run` with `capture_output`."""
    reader, writer = _context.Pipe(duplex=False)
    with tempfile.TemporaryDirectory() as folder:
        outputs = [Path(folder, name) for name in ("out", "err")]
        arguments = (args, env, cwd or Path.cwd(), reader, outputs)
        process = _context.Process(target=_main, args=arguments)
        with reader:
            process.start()
        try:
            with (
                writer,
                contextlib.suppress(BrokenPipeError),
                open(writer.fileno(), "wb", closefd=False) as pipe,
            ):
                pipe.write(stdin)
            process.join(timeout)
            if process.exitcode is None:
                raise subprocess.TimeoutExpired(args, timeout)
        finally:
            process.kill()
        return subprocess.CompletedProcess(args, process.exitcode, *map(Path.read_bytes, outputs))


def _main(args, env, cwd, reader, outputs):
    from detector.cli import main

    os.dup2(reader.fileno(), 0)
    for number, path in enumerate(outputs, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), number)
    sys.stdin, sys.argv = open(0, closefd=False), args  # noqa: SIM115
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    main()
