"""Where the deployment files are, and a way to run their checkers."""

import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"


def run(tool, *args, stdin=None, env=None, cwd=None, expect=0):
    """Its standard output; or if it is expected to fail, its standard error."""
    result = subprocess.run(
        [tool.require(), *map(str, args)],
        input=stdin,
        env=os.environ | (env or {}),
        cwd=cwd,
        capture_output=True,
        text=True,
    )
    assert result.returncode == expect, result.stdout + result.stderr
    return result.stderr if expect else result.stdout
