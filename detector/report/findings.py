"""What `explain` and `check` found."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from rich.console import Console
from rich.text import Text

from detector.diagnosis.check.report import Report
from detector.diagnosis.explain.findings import Explanation
from detector.policy.finding import Diagnosis
from detector.report.access import Json, lost_by_sentence
from detector.report.text import print_field
from detector.util.text import counted, printable

_LEVEL_STYLES = {"error": "bold red", "warning": "bold yellow"}


def print_explanations(
    console: Console, found: Counter[Explanation], lost_by: Mapping[Explanation, Json]
) -> None:
    for each, count in found.items():
        times = f"({count:,} times)" if count > 1 else None
        heading = printable("  ".join(filter(None, [each.resource, each.action, times])))
        console.print(
            Text.assemble((each.diagnosis.cause, "bold red"), (f"  {heading}".rstrip(), "bold"))
        )
        _print_diagnosis(console, each.diagnosis, each.loss, lost_by.get(each))
    if not found:
        console.print("No known error was found in this text.")


def print_reports(console: Console, reports: dict[str, Report]) -> None:
    levels: Counter[str] = Counter()
    for name, report in reports.items():
        for each in report.findings:
            level = each.diagnosis.level
            levels[level] += 1
            place = printable(f"{name}:{each.line}" if each.line else name)
            within = printable(" ".join(filter(None, ["", each.resource, each.field])))
            badge = (f"{level} {each.diagnosis.cause}", _LEVEL_STYLES[level])
            console.print(Text.assemble((place, "bold"), ": ", badge, f"  {within}".rstrip()))
            _print_diagnosis(console, each.diagnosis, each.loss)
    for name, report in reports.items():
        for note in report.skipped:
            console.print(Text(printable(f"Skipped in {name}: {note}"), "dim"))
    policies = sum(report.policies for report in reports.values())
    checked = f"{counted(policies, 'policy document')} in {counted(len(reports), 'file')}"
    errors, warnings = counted(levels["error"], "error"), counted(levels["warning"], "warning")
    console.print(f"Checked {checked}: {errors}, {warnings}.")


def describe_reports(reports: dict[str, Report]) -> dict[str, Any]:
    named = [(printable(name), report) for name, report in reports.items()]
    return {
        "findings": [
            {"file": name} | each.to_json() for name, report in named for each in report.findings
        ],
        "skipped": [
            {"file": name, "detail": note} for name, report in named for note in report.skipped
        ],
        "policies": sum(report.policies for report in reports.values()),
    }


def _print_diagnosis(
    console: Console, diagnosis: Diagnosis, loss: str | None, lost_by: Json | None = None
) -> None:
    fields = [
        ("Danger", loss),
        ("Where", diagnosis.path),
        ("Cause", diagnosis.detail),
        ("Change", lost_by_sentence(lost_by) if lost_by else None),
        *(("Suspect", suspect) for suspect in diagnosis.suspects),
        ("Fix", diagnosis.fix),
    ]
    for label, text in fields:
        if text:
            print_field(console, label, text)
    console.print()
