import os
import subprocess
import sys
import zipfile

import pytest

from tests.support.shared import REPOSITORY
from tests.support.tools import TOOLS


@pytest.mark.slow
def test_the_wheel_holds_all_that_the_demo_needs(tmp_path):
    """Rules, migrations and templates are data files, which a build can leave out."""
    build = [TOOLS / "uv/bin/uv", "build", "--quiet", "--wheel", "--out-dir", tmp_path]
    subprocess.run(build, cwd=REPOSITORY, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")

    def from_wheel(*args):
        options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(tmp_path / "site")}}
        return subprocess.check_output([sys.executable, *args], text=True, **options)

    assert from_wheel("-c", "import detector; print(detector.__file__)").startswith(str(tmp_path))
    assert "ALERT" in from_wheel("-m", "detector", "demo", "--once")
    story = REPOSITORY / "tests/scenarios/inline-policy/renamed.jsonl"
    assert "role/orders-api" in from_wheel("-m", "detector", "scan", story, "--format", "html")
