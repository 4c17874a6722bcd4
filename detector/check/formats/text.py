"""The results as text for a terminal."""

from rich.console import Console
from rich.text import Text

from detector.check.formats import wording
from detector.check.inputs.report import Finding, Results
from detector.report.text import print_diagnosis, print_field
from detector.util.text import printable

_LEVEL_STYLES = {"error": "bold red", "warning": "bold yellow"}


def print_results(console: Console, results: Results) -> None:
    for report in results.reports.values():
        for difference in report.differences:
            console.print(Text(printable(wording.holder_of(difference)), "bold"))
            for verb, what in wording.effects(difference):
                print_field(console, verb.capitalize(), what)
        if report.differences:
            console.print()
    for name, finding in results.findings():
        _print_finding(console, name, finding)
    for note in wording.notes(results):
        console.print(Text(printable(note), "dim"))
    for sentence in wording.coverage_sentences(results.coverage):
        console.print(sentence)
    console.print(wording.summary(results))


def _print_finding(console: Console, name: str, finding: Finding) -> None:
    diagnosis = finding.diagnosis
    place = printable(f"{name}:{finding.line}" if finding.line else name)
    within = printable(" ".join(filter(None, [finding.resource, finding.field])))
    badge = (f"{diagnosis.level} {diagnosis.cause}", _LEVEL_STYLES[diagnosis.level])
    console.print(Text.assemble((place, "bold"), ": ", badge, f"  {within}".rstrip()))
    if finding.source:
        print_field(console, "Source", f"{finding.source.file}:{finding.source.line}")
    calls = [("Calls", wording.describe_calls(broken)) for broken in finding.calls]
    print_diagnosis(console, diagnosis, finding.loss, calls)
    for line in finding.snippet.split("\n") if finding.snippet else ():
        console.print(f"    {printable(line)}")
    console.print()
