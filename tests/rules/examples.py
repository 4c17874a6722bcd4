"""Rules as users write them."""

from pathlib import Path

import yaml

DYNAMODB = Path(__file__).parents[2] / "docs/examples/dynamodb-table-policy-lost.yaml"
ECR = Path(__file__).with_name("own_ecr_rule.yaml")
"""The example that release 0.2 gave its users."""


def repeat_rule(match="ec2:RunInstances", **keys):
    head = {"id": "mine", "severity": "warning", "title": "{subject} again", "shape": "repeat"}
    return head | {"match": match, "count": 2, "quiet": "10m"} | keys


def save(folder, rule, name="mine.yaml"):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(rule if isinstance(rule, str) else yaml.safe_dump(rule))
    return path
