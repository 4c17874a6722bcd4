"""A new sign is one module and its rule: the command line, on a copy of the package."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import detector
from detector.rules.loading import builtin_folder
from tests.access.stories import role
from tests.support import iam
from tests.support.records import lines

BY_HAND = """
from detector.correlation.evidence import Finding
from detector.correlation.signs import Sign

class ByHand(Sign):
    def due(self, loss):
        if loss.event.tool == "aws-cli":
            yield Finding(self.rule.id, loss, loss.time + self.rule.wait)
"""
# With `within: 3d`, this looks further than any built-in does.
DENIED_LATE = """
from detector.correlation.signs import Sign

class DeniedLate(Sign):
    def counts(self, denied, loss, age):
        return age > 86400
"""
RULE = """
id: newcomer
severity: critical
title: "{subject} misses {missing}"
shape: removal
evidence: newcomer
grants: all
within: 3d
quiet: null
"""


@pytest.mark.parametrize("module", [BY_HAND, DENIED_LATE], ids=["timer", "denial"])
def test_a_module_and_a_rule_make_a_sign(tmp_path, module):
    package = shutil.copytree(Path(detector.__file__).parent, tmp_path / "detector")
    rules = shutil.copytree(builtin_folder(), tmp_path / "rules")
    (package / "correlation/signs/newcomer.py").write_text(module)
    (rules / "newcomer.yaml").write_text(RULE)
    # No other rule has anything to say of either role, so screening keeps one for the new sign.
    story = [*role(), iam.delete(0, agent="aws-cli/2.17.0"), iam.denied(2 * 86400)]
    story += [*role(holder="role/web"), iam.delete(0, holder="role/web")]
    (tmp_path / "trail.jsonl").write_text(lines(story))

    command = [sys.executable, "-m", "detector", "scan", "trail.jsonl", "--format", "json"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)

    assert result.stdout, result.stderr
    found = json.loads(result.stdout)["incidents"]
    assert [(incident["rule"], incident["subject"]) for incident in found] == [
        ("newcomer", "role/api")
    ]
