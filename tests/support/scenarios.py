"""The stories in tests/scenarios, with their model-labelled answers."""

import json
from pathlib import Path
from typing import NamedTuple

FOLDER = Path(__file__).parents[1] / "scenarios"


class Scenario(NamedTuple):
    name: str
    path: Path
    expected: list

    @property
    def records(self):
        return [json.loads(line) for line in self.path.read_text().splitlines()]


SCENARIOS = [
    Scenario(name, answers.with_name(f"{name}.jsonl"), story["incidents"])
    for answers in sorted(FOLDER.glob("*/expected.json"))
    for name, story in json.loads(answers.read_text()).items()
]


def cut_to(actual, expected):
    """`actual` with only the keys that `expected` has, at any depth."""
    if isinstance(actual, dict) and isinstance(expected, dict):
        return {key: cut_to(actual.get(key), value) for key, value in expected.items()}
    if isinstance(actual, list) and isinstance(expected, list) and len(actual) == len(expected):
        return [cut_to(*pair) for pair in zip(actual, expected, strict=True)]
    return actual
