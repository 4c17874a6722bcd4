"""`detector --help`, which must start as quickly as the lightest command."""

import re

import pytest

from tests.support.command import detector

ERROR = "An error occurred (MalformedPolicyDocument) when calling the PutRolePolicy operation: No."


def imported_by(*args, stdin=""):
    trace = detector(*args, stdin=stdin, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    return set(re.findall(r"(?m)^import time: +\d+ \| +\d+ \| +(\S+)$", trace))


@pytest.mark.slow
def test_it_imports_no_command_and_less_than_explain_does():
    for_help, for_explain = imported_by("--help"), imported_by("explain", stdin=ERROR)
    own = {module for module in for_help if module.startswith("detector.")}
    assert {module for module in own if not module.startswith("detector.util")} == {"detector.cli"}
    assert len(for_help) < len(for_explain)


@pytest.mark.slow
def test_each_command_that_it_lists_has_help_of_its_own():
    names = re.findall(r"(?m)^│ ([a-z][a-z-]+) ", detector("--help").stdout)
    assert {"scan", "backup", "rules"} <= set(names)
    for name in names:
        shown = detector(name, "--help").stdout
        assert f"Usage: detector {name} " in shown
        assert "<bool>" not in shown
    for command in ((), ("silence", "add")):
        assert "<bool>" not in detector(*command, "--help").stdout
    assert "Did you mean 'scan'?" in detector("scam", expect=2).stderr
