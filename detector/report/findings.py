"""What `explain` found."""

from collections import Counter
from collections.abc import Mapping

from rich.console import Console
from rich.text import Text

from detector.diagnosis.explain.findings import Explanation
from detector.policy.finding import Diagnosis
from detector.report.access import Json, lost_by_sentence
from detector.report.text import print_field
from detector.util.text import printable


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
