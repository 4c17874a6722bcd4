import json

import pytest

from deploy.refresh import fresh_copies
from tests.deploy.checkers import DEPLOY
from tests.support.command import detector

COPIES = fresh_copies([])


@pytest.mark.parametrize("path", COPIES, ids=lambda path: path.name)
def test_no_copy_is_stale(path):
    assert path.read_text() == COPIES[path], "run `make deploy-files`"


@pytest.mark.slow
def test_the_module_and_the_template_have_the_pattern_that_the_command_prints():
    printed = detector("rules", "pattern").stdout
    assert json.loads((DEPLOY / "terraform/pattern.json").read_text()) == json.loads(printed)
    assert f" - {printed}" in (DEPLOY / "cloudformation/forwarder.yaml").read_text()
