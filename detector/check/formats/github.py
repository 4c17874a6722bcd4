"""The results as the workflow commands that GitHub Actions turns into annotations."""

from collections.abc import Iterable, Iterator

from detector.check.formats import wording
from detector.check.inputs.report import Results
from detector.util.text import printable

_IN_MESSAGE = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_IN_PROPERTY = _IN_MESSAGE | str.maketrans({":": "%3A", ",": "%2C"})


def github_lines(results: Results) -> Iterator[str]:
    """Text from the input stands only inside a command, where it cannot start another."""
    for name, finding in results.findings():
        file, line = wording.place_of(name, finding)
        level, text = finding.diagnosis.level, wording.message(finding)
        yield _command(level, text, file=file, line=line, title=finding.diagnosis.cause)
    yield from (
        _command("error", printable(problem), title="Not read") for problem in results.problems
    )
    yield from _notice("Access that changes", map(" ".join, wording.changes(results)))
    yield from _notice("Skipped", (f"{name}: {note}" for name, note in results.skipped()))
    yield from _notice("Replay", wording.coverage_sentences(results.coverage))
    yield wording.summary(results)


def _notice(title: str, lines: Iterable[str]) -> Iterator[str]:
    """One notice for all the lines, as GitHub shows only ten notices of a step."""
    if text := "\n".join(map(printable, lines)):
        yield _command("notice", text, title=title)


def _command(name: str, text: str, **properties: object) -> str:
    given = ((key, printable(str(value))) for key, value in properties.items() if value)
    pairs = ",".join(f"{key}={value.translate(_IN_PROPERTY)}" for key, value in given)
    return f"::{name} {pairs}::{text.translate(_IN_MESSAGE)}"
