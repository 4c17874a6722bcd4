"""What `explain` found."""

from collections import Counter
from collections.abc import Mapping

from rich.console import Console
from rich.text import Text

from detector.diagnosis.explain.findings import Explanation
from detector.report.access import Json, lost_by_sentence
from detector.report.text import print_diagnosis
from detector.util.text import printable


def print_explanations(
    console: Console, found: Counter[Explanation], lost_by: Mapping[Explanation, Json]
) -> None:
    for each, count in found.items():
        diagnosis, times = each.diagnosis, f"({count:,} times)" if count > 1 else None
        heading = printable("  ".join(filter(None, [each.resource, each.action, times])))
        cause = (diagnosis.cause, "bold red")
        console.print(Text.assemble(cause, (f"  {heading}".rstrip(), "bold")))
        change = lost_by.get(each)
        notes = [("Change", lost_by_sentence(change))] if change else []
        print_diagnosis(console, diagnosis, each.loss, notes)
        console.print()
    if not found:
        console.print("No known error was found in this text.")
