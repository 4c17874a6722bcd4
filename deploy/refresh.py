"""Rewrites the deployment files that are copies of something else: `make deploy-files`."""

import argparse
import json
import re
from pathlib import Path

from detector.rules.loading import load_rules
from detector.rules.pattern import SUCCESSFUL_READS, Pattern, compact, forwarding_for

DEPLOY = Path(__file__).parent
# Helm reads nothing outside its chart.
CHART_FILES = DEPLOY / "helm/cloudtrail-detector/files"
IN_THE_CHART = (
    DEPLOY / "prometheus/detector.rules.yaml",
    DEPLOY / "prometheus/incidents.rules.yaml",
    DEPLOY.parent / "grafana/dashboards/cloudtrail-detector.json",
)


def fresh_copies(rule_folders: list[Path]) -> dict[Path, str]:
    pattern, _ = forwarding_for(load_rules(rule_folders).values())
    template = DEPLOY / "cloudformation/forwarder.yaml"
    text = _with_pattern(template.read_text(), " - ", pattern)
    return {
        DEPLOY / "terraform/pattern.json": json.dumps(pattern, indent=2) + "\n",
        DEPLOY / "terraform/reads_pattern.json": json.dumps(SUCCESSFUL_READS, indent=2) + "\n",
        template: _with_pattern(text, "EventPattern: ", SUCCESSFUL_READS),
        **{CHART_FILES / path.name: path.read_text() for path in IN_THE_CHART},
    }


def _with_pattern(template: str, after: str, pattern: Pattern) -> str:
    """The template, with `pattern` in place of the one that follows the text `after`."""
    return re.sub(rf'(?<={after})\{{"detail-type".*', lambda _: compact(pattern), template)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--rules", type=Path, action="append", default=[], help="a folder of your own rules"
    )
    for path, text in fresh_copies(parser.parse_args().rules).items():
        path.write_text(text)


if __name__ == "__main__":
    main()
