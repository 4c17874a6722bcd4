"""The results as Markdown, for a comment on a pull request or the summary of a job."""

import re
from collections.abc import Iterator

from detector.check.formats import wording
from detector.check.inputs.report import BrokenCalls, Finding, Results
from detector.util.durations import format_time
from detector.util.text import counted, listed, printable

# GitHub takes 65,536 characters in a comment.
_MOST_CHARACTERS = 60_000
_MOST_ROWS = 50
_MARKUP = re.compile(r"[\\`*_\[\]<>&|~$#!]")
_LINKED = re.compile(r"(?i)(?<=@)|(?<=:)(?=//)|(?<=www)(?=\.)|(?<=:)(?=[a-z][\w\\+-]*:)")


def render_markdown(results: Results) -> str:
    blocks = ["## detector check", wording.summary(results)]
    if results.coverage:
        blocks.append(" ".join(wording.coverage_sentences(results.coverage)))
    room, left_out = _MOST_CHARACTERS, 0
    for block in _blocks(results):
        if len(block) < room:
            blocks.append(block)
            room -= len(block) + 2
        else:
            left_out += 1
    if left_out:
        blocks.append(f"{counted(left_out, 'part')} did not fit. `--format json` has them all.")
    return "\n\n".join(blocks) + "\n"


def _blocks(results: Results) -> Iterator[str]:
    yield from (f"**Not read:** {_escaped(problem)}" for problem in results.problems)
    errors_first = sorted(results.findings(), key=lambda pair: pair[1].diagnosis.level)
    yield from (_finding(name, finding) for name, finding in errors_first)
    suppressed = [
        [found.diagnosis.cause, found.resource or n, why] for n, found, why in results.suppressed()
    ]
    for title, header, rows in (
        ("Access that changes", ["Principal", "Change", "Access"], wording.changes(results)),
        ("Suppressed", ["Finding", "In", "Reason"], suppressed),
        ("Skipped", ["File", "What"], list(map(list, results.skipped()))),
    ):
        if rows:
            yield f"### {title}\n\n{_table(header, rows)}"


def _finding(name: str, finding: Finding) -> str:
    diagnosis, (file, line) = finding.diagnosis, wording.place_of(name, finding)
    where = [f"{file}:{line}" if line else file, finding.resource, finding.field, diagnosis.path]
    calls = list(map(_row, finding.calls))
    # Indented, since no text can close such a block as it could a fence.
    code = (f"    {printable(text)}" for text in (finding.snippet or "").split("\n") if text)
    parts = [
        f"### {diagnosis.level.capitalize()}: `{diagnosis.cause}`",
        f"In {_escaped(', '.join(filter(None, where)))}",
        f"**Cause:** {_escaped(diagnosis.detail)}",
        finding.loss and f"**Danger:** {_escaped(finding.loss)}",
        _table(["Action", "Calls", "Last", "For example"], calls) if calls else None,
        *(f"**Suspect:** {_escaped(suspect)}" for suspect in diagnosis.suspects),
        diagnosis.fix and f"**Fix:** {_escaped(diagnosis.fix)}",
        "\n".join(code),
    ]
    return "\n\n".join(filter(None, parts))


def _row(calls: BrokenCalls) -> list[str]:
    times = f"{calls.times:,}" if calls.times else ""
    return [calls.action, times, format_time(calls.last_at), listed(list(calls.examples), 3)]


def _table(header: list[str], rows: list[list[str]]) -> str:
    if len(rows) > _MOST_ROWS:
        rows = [*rows[:_MOST_ROWS], [f"and {len(rows) - _MOST_ROWS:,} more"]]
    cells = [header, ["---"] * len(header), *([_escaped(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(row)} |" for row in cells)


def _escaped(text: str) -> str:
    """The text as itself. An empty comment keeps GitHub from making a link, mention or emoji."""
    return _LINKED.sub("<!-- -->", _MARKUP.sub(r"\\\g<0>", printable(text)))
