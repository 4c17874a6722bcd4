"""Runs `detector` as a user would."""

import json
import os
import subprocess
import sys
from pathlib import Path

DETECTOR = str(Path(sys.executable).with_name("detector"))


def detector(*args, stdin=b"", env=None, cwd=None, expect=0):
    """The finished process, with its output as text. `expect=None` takes any exit status."""
    result = subprocess.run(
        [DETECTOR, *map(str, args)],
        input=stdin.encode() if isinstance(stdin, str) else stdin,
        env=os.environ | (env or {}),
        cwd=cwd,
        capture_output=True,
        timeout=240,
    )
    result.stdout, result.stderr = result.stdout.decode(), result.stderr.decode()
    assert "Traceback" not in result.stderr, result.stderr
    assert expect is None or result.returncode == expect, result.stderr + result.stdout
    return result


def detector_json(*args, **options):
    return json.loads(detector(*args, "--format", "json", **options).stdout)


def scan(*args, **options):
    return detector_json("scan", *args, **options)
