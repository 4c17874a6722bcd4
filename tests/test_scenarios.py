import random

import pytest

from tests.support.command import scan
from tests.support.records import lines
from tests.support.scenarios import SCENARIOS, cut_to


@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda each: each.name)
@pytest.mark.slow
def test_scan_gives_the_answer_however_the_lines_are_shuffled_or_repeated(scenario, tmp_path):
    incidents = scan(scenario.path)["incidents"]
    assert cut_to(incidents, scenario.expected) == scenario.expected

    records = scenario.records * 2
    random.Random(scenario.name).shuffle(records)
    (tmp_path / "shuffled.jsonl").write_text(lines(records))
    assert scan(tmp_path / "shuffled.jsonl")["incidents"] == incidents
