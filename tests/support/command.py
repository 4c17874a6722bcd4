"""Runs `detector` as a user would."""

import json
import os
import subprocess
import sys
from pathlib import Path

from tests.support.forked import needs_new_interpreter, run_forked

DETECTOR = str(Path(sys.executable).with_name("detector"))


def detector(*args, stdin=b"", env=None, cwd=None, expect=0):
    """The finished process, with its output as text. `expect=None` takes any exit status."""
    command = [DETECTOR, *map(str, args)]
    stdin = stdin.encode() if isinstance(stdin, str) else stdin
    options = {"env": os.environ | (env or {}), "cwd": cwd, "timeout": 240}
    if needs_new_interpreter(env):
        result = subprocess.run(command, input=stdin, capture_output=True, **options)
    else:
        result = run_forked(command, stdin, **options)
    result.stdout, result.stderr = result.stdout.decode(), result.stderr.decode()
    assert "Traceback" not in result.stderr, result.stderr
    assert expect is None or result.returncode == expect, result.stderr + result.stdout
    return result


def detector_json(*args, **options):
    return json.loads(detector(*args, "--format", "json", **options).stdout)


def scan(*args, **options):
    return detector_json("scan", *args, **options)
